"""What a study has shown, in the sentences that the closing summary and the report share."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from aoa.search_spaces import Choice, Float, Int, SearchSpace
from aoa.search_spaces.common import NEGLIGIBLE_DECAY
from aoa.studies.config.run_config import RunConfig
from aoa.studies.search import scheduler
from aoa.studies.search.history import SearchHistory, estimate_paired_standard_error
from aoa.studies.search.strategy import get_curves, get_rung_measurements
from aoa.studies.search.trial_queries import get_best_trial, get_outcome, get_score, is_enqueued, is_trained
from aoa.trainers.checkpoints.metadata import ModelMetadata

SYNTHETIC_WARNING = (
    "These scenes are synthetic: the scores say nothing about real imagery. Give your own with --data DIR."
)
_BOUNDARY_FRACTION = 0.05  # of a range


@dataclass(frozen=True)
class Gain:
    """The scores of a trial and of the starting configuration at the highest `cost` that the search compared."""

    cost: float
    score: float
    starting_score: float
    standard_deviation: float  # of their difference, from the sampling of tiles and the drift between rungs


def compute_gain(run_config: RunConfig, history: SearchHistory, trial: int) -> Gain | None:
    """Return the gain of `trial` over the starting configuration, or None if there is nothing to compare."""
    starting_trial, trial_cost = history.starting_trial, run_config.trial_cost
    curves = {curve.trial: curve for curve in get_curves(history, trial_cost)}
    if trial == starting_trial or trial not in curves:
        return None
    # Measurements during a final training are left out, since its decay would count as a gain.
    search_costs = [
        max((each.end_cost or 0 for each in history.get_segments(number) if each.state == "complete"), default=0)
        for number in (trial, starting_trial)
    ]
    measurements = (get_rung_measurements(history, number, trial_cost) for number in (trial, starting_trial))
    pairs = [pair for pair in zip(*measurements, strict=False) if pair[0].cost <= min(search_costs)]
    if not pairs:
        return None
    first, second = pairs[-1]
    noise = scheduler.estimate_noise(list(curves.values()), curves[trial], curves[starting_trial], len(pairs) - 1)
    standard_error = estimate_paired_standard_error(first.tile_counts, second.tile_counts)
    return Gain(first.cost, first.score, second.score, max(noise, standard_error))


def format_value(value: Any) -> str:
    """Return a parameter's `value` as text."""
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def format_parameters(parameters: Mapping[str, Any]) -> str:
    """Return `parameters` on one line."""
    return ", ".join(f"{name}={format_value(value)}" for name, value in parameters.items())


def describe_study(run_config: RunConfig, history: SearchHistory, metadata: ModelMetadata | None) -> list[str]:
    """Return the summary: the delivered model with the `metadata`, its gain, and then the trials."""
    if metadata is None:
        return _describe_trials(run_config, history)
    lines = [describe_model(metadata), f"Hyperparameters: {format_parameters(metadata.parameters)}"]
    if metadata.schedule:
        lines.append(f"Adapted during training, ending at: {format_parameters(metadata.schedule[-1].parameters)}")
    if metadata.discarded_iou is not None:
        result = "scored no better" if metadata.discarded_iou else "diverged"
        weights = "from before it" if metadata.samples else "of --init-from"
        lines.append(f"The final training {result}, so the weights {weights} are kept.")
    lines += describe_origin(run_config)
    return [*lines, _describe_gain(run_config, history, metadata.trial), *_describe_trials(run_config, history)]


def describe_origin(run_config: RunConfig) -> list[str]:
    """Return what a fine-tuning study reuses from its source, or nothing for a study from scratch."""
    origin = run_config.init_from
    return [f"Fine-tuning from {origin.path}.", *origin.notes] if origin else []


def describe_model(metadata: ModelMetadata) -> str:
    """Return the origin and the scores of the model with the `metadata`."""
    scores = metadata.validation
    origin = f"{metadata.network}, trial {metadata.trial}, {metadata.samples:,} samples"
    if not metadata.final:
        return (
            f"Model so far ({origin}): road IoU {scores['iou']:.3f} on {metadata.validation_scope}. "
            "Its final training is not finished: run the same command again, or `aoa-tune train`."
        )
    test = f" On the test split, which chose nothing: road IoU {metadata.test['iou']:.3f}." if metadata.test else ""
    return (
        f"Final model ({origin}) on {metadata.validation_scope}: road IoU {scores['iou']:.3f}, "
        f"F1 {scores['f1']:.3f}, precision {scores['precision']:.3f}, recall {scores['recall']:.3f}, "
        f"at threshold {metadata.threshold:.2f}.{test}"
    )


def _describe_gain(run_config: RunConfig, history: SearchHistory, trial: int) -> str:
    if trial == history.starting_trial:
        if len(history.trials) == 1:
            return "It has the starting configuration, the only one tried."
        return "It has the starting configuration. No other had a confirmed lead, so the search gained 0."
    origin = f"the starting configuration (trial {history.starting_trial})"
    if (gain := compute_gain(run_config, history, trial)) is None:
        return f"There is no gain to report, because {origin} has no score."
    uncertainty = f"± {gain.standard_deviation:.3f}" if gain.standard_deviation else "(noise unknown)"
    return (
        f"Gain over {origin} at equal cost, {run_config.format_cost(gain.cost)}: "
        f"{gain.score - gain.starting_score:+.3f} {uncertainty} IoU on the validation subset "
        f"({gain.score:.3f} against {gain.starting_score:.3f})."
    )


def _describe_trials(run_config: RunConfig, history: SearchHistory) -> list[str]:
    trials = history.trials
    counts = ", ".join(f"{count} {name}" for name, count in Counter(map(get_outcome, trials)).most_common())
    lines = [f"{len(trials)} trial{'s' * (len(trials) != 1)}" + (f": {counts}." if trials else ".")]
    if get_best_trial(trials) is None:
        return [*lines, "No trial has trained to its end."]
    named_trials = {
        "start" if run_config.init_from else "baseline": trials[0],
        "recommended": trials[history.starting_trial] if history.starting_trial else None,
        "best searched": get_best_trial(trials[history.starting_trial + 1 :]),
    }
    scores = [
        f"{name} (trial {trial.number}) " + (f"{get_score(trial):.3f}" if is_trained(trial) else get_outcome(trial))
        for name, trial in named_trials.items()
        if trial
    ]
    lines.append(f"Subset IoU after a trial's {run_config.format_cost(run_config.trial_cost)}: {', '.join(scores)}.")
    failures = [segment for segment in history.get_segments() if segment.error]
    return lines + [f"Trial {segment.trial} could not continue: {segment.error}" for segment in failures[-3:]]


def get_warnings(run_config: RunConfig, history: SearchHistory, metadata: ModelMetadata | None) -> list[str]:
    """Return the warnings about a study whose delivered model has the `metadata`."""
    searched = [
        trial for trial in history.trials if metadata and trial.number == metadata.trial and not is_enqueued(trial)
    ]
    warnings = [warning for trial in searched for warning in get_boundary_warnings(run_config.space, trial.params)]
    warnings += run_config.init_from.warnings if run_config.init_from else ()
    return warnings + [SYNTHETIC_WARNING] * run_config.synthetic


def get_boundary_warnings(space: SearchSpace, values: Mapping[str, Any]) -> list[str]:
    """Return a warning for each of the `values` that is near a bound of `space` which could be moved."""
    warnings = []
    for name, parameter in space.parameters.items():
        if isinstance(parameter, Choice) or name not in values:
            continue
        position = parameter.normalize(values[name])
        if min(position, 1 - position) <= _BOUNDARY_FRACTION and not _is_natural_bound(name, parameter, position):
            side = "lower" if position < 0.5 else "upper"
            warnings.append(
                f"The best {name}, {format_value(values[name])}, is at the {side} edge of its range ({parameter}). "
                "A wider range may do better."
            )
    return warnings


def _is_natural_bound(name: str, parameter: Float | Int, position: float) -> bool:
    """Nothing lies beyond a fraction of 0 or 1, below a count of 1, or below a negligible weight decay."""
    if position > 0.5:
        return name == "dice_weight" and parameter.high == 1
    return (
        parameter.low == 0
        or (name, parameter.low) == ("weight_decay", NEGLIGIBLE_DECAY)
        or (isinstance(parameter, Int) and parameter.low == 1)
    )
