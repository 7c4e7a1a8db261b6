"""Formats search spaces, data set summaries and metrics as plain text."""

from collections.abc import Sequence
from typing import Any

from aoa.names import format_unknown_name
from aoa.search_spaces import AUTO, STUDY_NAMES, SearchSpace, get_study_space
from aoa.trainers.errors import InputError
from aoa.trainers.scores.metric_names import METRIC_NAMES

_SPLIT_DESCRIPTIONS = {
    "test": "the test split",
    "validation": "the validation split, which chose this model: the data has no test split",
    "other": "the given data",
}


def _describe_parameters(space: SearchSpace) -> dict[str, str]:
    searched = {
        name: f"{parameter}; baseline {parameter.start}"
        + f", recommended {space.recommended.get(name)}" * (name in space.recommended)
        for name, parameter in space.parameters.items()
    }
    return searched | {name: f"fixed at {value}" for name, value in space.fixed.items()}


def describe_spaces(study: str | None) -> str:
    """Return the search space of `study`, or those of all studies, as text."""
    if study is not None and study not in STUDY_NAMES:
        raise InputError(format_unknown_name("study", study, STUDY_NAMES))
    lines = []
    for name in [study] if study else STUDY_NAMES:
        space = get_study_space(name)
        lines.append(f"{name}: {space.summary}")
        if study or name != AUTO:  # whose parameters repeat the list
            full, compact = map(_describe_parameters, (space, get_study_space(name, compact=True)))
            for key in full | compact:
                difference = f"  (compact: {compact.get(key, 'default')})" * (full.get(key) != compact.get(key))
                lines.append(f"  {key:<20} {full.get(key, 'default')}{difference}")
        lines.append("")
    footer = (
        "Trial 0 has the baseline values, trial 1 the recommended ones. A CPU uses compact spaces unless --full-size."
    )
    return "\n".join([*lines, footer])


def describe_data(summary: dict[str, Any], warnings: Sequence[str]) -> str:
    """Format the `summary` that `describe_dataset` returns, followed by the lines in `warnings`."""
    shapes = summary["smallest_scene"], summary["largest_scene"]
    sizes = dict.fromkeys(f"{width} x {height}" for height, width in shapes)
    lines = [f"{name}: {', '.join(split['scene_names']) or 'none'}" for name, split in summary["splits"].items()]
    lines += [
        "",
        f"Scenes: {summary['scenes']}, of {' to '.join(sizes)} px",
        f"Bands: {', '.join(map(str, summary['bands']))} ({summary['dtype']})",
        f"Splits: {summary['split_method']}",
        f"  {'':<6}{'scenes':>7}{'Mpx':>9}{'road':>8}{'no data':>9}",
    ]
    for name, split in [*summary["splits"].items(), ("all", summary)]:
        fractions = f"{split['road_share']:>8.1%}{split['no_data_share']:>9.1%}"
        lines.append(f"  {name:<6}{split['scenes']:>7}{split['pixels'] / 1e6:>9.1f}{fractions}")
    if summary["has_centerline_masks"]:
        lines.append("Warning: the masks are centerlines of about 1 px. Widen them with --road-width METERS.")
    return "\n".join([*lines, *warnings, f"Contact sheet: {summary['contact_sheet']}"])


def describe_scores(scores: dict[str, Any]) -> str:
    """Format the `scores` that `TrainedRun.evaluate` returns."""
    count = f"{scores['scene_count']} {'synthetic ' * scores['synthetic']}scene{'s' * (scores['scene_count'] != 1)}"
    lines = [f"On {_SPLIT_DESCRIPTIONS[scores['split']]} ({count}), at threshold {scores['threshold']:.2f}:"]
    lines += [
        f"  {name.title:<33}" + ("-" if scores.get(key) is None else f"{scores[key]:.3f}")
        for key, name in METRIC_NAMES.items()
    ]
    if scores["left_out_count"] is not None:
        lines.append(f"Left out {scores['left_out_count']} scene(s) that trained or chose the model, or overlap one.")
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in scores["warnings"])])
