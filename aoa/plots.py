"""Convergence curves of any Optuna study."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Literal

import numpy as np
from optuna import Study
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from aoa.sampler.constraints import get_constraints
from aoa.trial_timing import get_finished_trials, get_training_seconds

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Studies = Study | Sequence[Study]


def escape_mathtext(text: object) -> str:
    """Escape the dollar signs in `text`, which Matplotlib would parse as mathtext delimiters."""
    return str(text).replace("$", r"\$")


def plot_convergence(
    studies: Studies | Mapping[str, Studies],
    *,
    x: Literal["trials", "time"] = "trials",
    objective: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the best objective value against the trial count or the time, and return the axes.

    Args:
        studies: A study, several repeats, or `{label: study or repeats}`. Repeats give their median and a band from the
            first to the third quartile.
        x: "trials", or "time": the seconds during which at least one trial was running.
        objective: The index of the objective. Required for a multi-objective study.
        ax: The target axes. By default, those of a new pyplot figure.

    Raises:
        ValueError: If `studies` is empty, `x` is unknown, a study lacks the index `objective`, or repeats optimize it
            in opposite directions.
    """
    from matplotlib.ticker import MaxNLocator  # optional in aoa-sampler, where `from aoa import *` must still work

    if x not in ("trials", "time"):
        raise ValueError(f'x must be "trials" or "time", not {x!r}.')
    labeled = studies if isinstance(studies, Mapping) else {"": studies}
    groups = {label: [group] if isinstance(group, Study) else list(group) for label, group in labeled.items()}
    if not groups or not all(groups.values()):
        raise ValueError("studies must contain at least one study, and at least one for each label.")
    if objective is None and any(len(study.directions) > 1 for group in groups.values() for study in group):
        raise ValueError("A study has several objectives. Pass the index of one, as in objective=0.")
    objective = 0 if objective is None else objective
    for label, group in groups.items():
        _check_objective(group, objective, label)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]

    lines = []
    for label, group in groups.items():
        curves = [_compute_curve(study, x, objective) for study in group]
        grid = np.unique(np.concatenate([positions for positions, _, _ in curves]))
        # The quantiles are NaN until every repeat has a value. A shorter repeat is padded with its final value.
        steps = [np.append(np.nan, best)[np.searchsorted(positions, grid, "right")] for positions, _, best in curves]
        low, median, high = np.quantile(steps, [0.25, 0.5, 0.75], axis=0)
        marker = "o" if np.isfinite(median).sum() == 1 else ""  # A line of one point is invisible.
        (line,) = ax.step(
            grid, median, marker=marker, where="post", lw=2, label=escape_mathtext(label) or "best so far"
        )
        lines.append(line)
        if len(group) > 1:
            ax.fill_between(grid, low, high, step="post", color=line.get_color(), alpha=0.2, linewidth=0)
        elif len(groups) == 1:
            ax.scatter(*curves[0][:2], s=16, color=line.get_color(), alpha=0.45, linewidths=0)
    if isinstance(studies, Mapping):
        ax.legend(lines, [escape_mathtext(label) for label in groups], frameon=False)
    if x == "trials":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Trials" if x == "trials" else "Seconds", ylabel="Best value so far")
    ax.grid(alpha=0.25)
    return ax


def _check_objective(repeats: list[Study], objective: int, label: str) -> None:
    """Check that all `repeats` have the index `objective`, and optimize it in the same direction."""
    for study in repeats:
        count = len(study.directions)
        if not isinstance(objective, Integral) or not 0 <= objective < count:
            raise ValueError(
                f"objective must be an index from 0 to {count - 1} for study {study.study_name!r}, not {objective!r}."
            )
    if len({study.directions[objective] for study in repeats}) > 1:
        raise ValueError(
            f"The repeats{f' of {label!r}' if label else ''} have opposite directions for objective {objective}: "
            "some minimize and some maximize. Give each direction its own label, as in {label: repeats}."
        )


def _compute_curve(study: Study, x: str, objective: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each finished trial's x coordinate, its value (NaN unless feasible and finite), and the running best."""
    trials = get_finished_trials(study.get_trials(deepcopy=False))
    if x == "trials":
        trials.sort(key=lambda trial: trial.number)
    values = np.array([_get_feasible_value(trial, objective) for trial in trials], dtype=float)
    values[~np.isfinite(values)] = np.nan
    accumulator = np.fmax if study.directions[objective] == StudyDirection.MAXIMIZE else np.fmin
    return (
        np.arange(1, len(trials) + 1) if x == "trials" else _compute_busy_seconds(trials),
        values,
        accumulator.accumulate(values),
    )


def _get_feasible_value(trial: FrozenTrial, objective: int) -> float:
    is_feasible = trial.state == TrialState.COMPLETE and all(value <= 0 for value in get_constraints(trial).values())
    return trial.values[objective] if is_feasible else np.nan


def _compute_busy_seconds(trials: list[FrozenTrial]) -> np.ndarray:
    """For `trials` sorted by end time, return the cumulative length of the union of their intervals, in seconds."""
    ends = np.array([trial.datetime_complete.timestamp() for trial in trials if trial.datetime_complete])
    starts = ends - [get_training_seconds(trial) for trial in trials]
    earliest_later_start = np.minimum.accumulate(starts[::-1])[::-1]
    return np.cumsum(ends - np.maximum(earliest_later_start, np.append(-np.inf, ends[:-1])))
