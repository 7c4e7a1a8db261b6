"""The default budgets of a study, and the limits of one command."""

import math
from dataclasses import dataclass, field

from aoa.studies.config.run_config import RunConfig

# (on a CPU, on a GPU)
_TRIAL_COUNTS = (16, 40)
_SAMPLE_COUNTS = (500, 4000)
_SYNTHETIC_SAMPLE_COUNTS = (160, 800)
# Sustained in training. These are constants, so that equal commands on different hosts define the same study.
_FLOPS_PER_SECOND = (6e10, 1e13)
_MAX_PIXELS_PER_SECOND = (1.4e6, 5e7)
_PASSES_PER_SAMPLE = 3  # a backward pass costs two forward passes

_TRIAL_SECONDS_PER_ROOT_TIMEOUT = 0.27  # 4 s of 240 and 11 s of 1,800: a longer study has more trials and more rungs
_MIN_TRIAL_COSTS_PER_TIMEOUT = 56  # with fewer, the scheduler's share pays for no challenger
_INFORMATIVE_SAMPLE_COUNT = 128  # shorter trials rank configurations almost by chance
_MAX_TRIAL_FRACTION, _MAX_TRIALS_FRACTION = 1 / 12, 0.4  # of the timeout: for one trial, and for all of `--trials`
_MIN_FINAL_RATIO, _MAX_FINAL_RATIO = 4, 32  # of the cost of all continuations to that of a trial
_CONTINUED_TRAINING_RATIO = 4
_SECONDS_FOR_RESULTS = 6.0
_FINAL_VALIDATION_FRACTION = 0.05  # of the timeout, by an estimate that omits the overlap of windows and the metrics


@dataclass(frozen=True)
class Deadlines:
    """When the last trial starts, when the search pauses for the final training, and when that ends, as `time.time`."""

    start_trials: float = math.inf
    pause_trials: float = math.inf
    end: float = math.inf


@dataclass(frozen=True)
class SearchBudget:
    """The limits of one command. Costs are in the run's `cost_unit`.

    Attributes:
        trial_cost: The cost of one Optuna trial, which is the first rung.
        trial_count: The study's total, or None if the timeout decides it.
        final_cost: The limit on all training beyond the first rung.
        final_sample_count: The same limit in samples, if the user gave one.
        deadlines: From the timeout.
        worker_count: The workers of this command.
        required_trial_count: How many trials start before the scheduler is asked.
        earlier_final_count: The final trainings that were complete when the command started.
    """

    trial_cost: float
    trial_count: int | None
    final_cost: float = math.inf
    final_sample_count: int | None = None
    deadlines: Deadlines = field(default_factory=Deadlines)
    worker_count: int = 1
    required_trial_count: int = 1
    earlier_final_count: int = 0


def get_default_trial_count(on_gpu: bool) -> int:
    """Return the number of trials of a study that has neither `trials` nor `timeout`."""
    return _TRIAL_COUNTS[on_gpu]


def get_default_sample_count(*, on_gpu: bool, synthetic: bool) -> int:
    """Return the samples of the starting configuration per trial, for a study without `samples` and `timeout`."""
    return (_SYNTHETIC_SAMPLE_COUNTS if synthetic else _SAMPLE_COUNTS)[on_gpu]


def estimate_sample_seconds(flops: float, crop_size: int, *, on_gpu: bool) -> float:
    """Estimate the training time of one crop, whose forward pass takes `flops`. Small networks are memory-bound."""
    return _PASSES_PER_SAMPLE * flops / _FLOPS_PER_SECOND[on_gpu] + crop_size**2 / _MAX_PIXELS_PER_SECOND[on_gpu]


def get_trial_seconds(timeout: float, trial_count: int | None, sample_seconds: float) -> float:
    """Return the training time per trial under `timeout`, given the starting configuration's time per sample."""
    seconds = min(_TRIAL_SECONDS_PER_ROOT_TIMEOUT * math.sqrt(timeout), timeout / _MIN_TRIAL_COSTS_PER_TIMEOUT)
    seconds = max(seconds, _INFORMATIVE_SAMPLE_COUNT * sample_seconds)
    limit = timeout * min(_MAX_TRIAL_FRACTION, _MAX_TRIALS_FRACTION / (trial_count or 1))
    return float(f"{min(seconds, limit):.2g}")


def get_final_validation_pixel_count(timeout: float, flops: float, crop_size: int, *, on_gpu: bool) -> int:
    """Return how many pixels `timeout` affords for scoring a final model that takes `flops` to predict a crop."""
    prediction_seconds = estimate_sample_seconds(flops, crop_size, on_gpu=on_gpu) / _PASSES_PER_SAMPLE
    return int(_FINAL_VALIDATION_FRACTION * timeout / prediction_seconds * crop_size**2)


def get_continued_sample_count(trained_sample_count: int) -> int:
    """Return the default of `aoa-tune train --samples` for a model that has seen `trained_sample_count` samples."""
    return _CONTINUED_TRAINING_RATIO * trained_sample_count


def compute_deadlines(run_config: RunConfig, started: float, now: float) -> Deadlines:
    """Return the deadlines of a command that `started` then. The fractions are of the time that is left `now`."""
    if run_config.timeout is None:
        return Deadlines()
    end = started + run_config.timeout - min(_SECONDS_FOR_RESULTS, run_config.timeout / 3)
    has_short_final = run_config.trials is None and run_config.final_samples is not None
    start_fraction, pause_fraction = (0.25, 0.5) if has_short_final else (0.75, 0.85)
    return Deadlines(now + start_fraction * (end - now), now + pause_fraction * (end - now), end)


def create_search_budget(
    run_config: RunConfig, deadlines: Deadlines, *, worker_count: int, earlier_final_count: int
) -> SearchBudget:
    """Return the limits of a command. Continuations get twice the cost of `trials` by default, or else the timeout."""
    final_cost = math.inf
    if run_config.final_samples is None and run_config.trials is not None:
        ratio = min(max(2 * run_config.trials, _MIN_FINAL_RATIO), _MAX_FINAL_RATIO)
        final_cost = ratio * run_config.trial_cost
    return SearchBudget(
        trial_cost=run_config.trial_cost,
        trial_count=run_config.trials,
        final_cost=final_cost,
        final_sample_count=run_config.final_samples,
        deadlines=deadlines,
        worker_count=worker_count,
        required_trial_count=len(run_config.space.initial_trials),
        earlier_final_count=earlier_final_count,
    )
