"""The figures of a run."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from optuna import Study
from optuna.trial import FrozenTrial

from aoa.plots import escape_mathtext, plot_convergence
from aoa.search_spaces import Choice, Int, Parameter
from aoa.studies.config.run_config import RunConfig
from aoa.studies.search.history import SearchHistory
from aoa.studies.search.trial_queries import get_outcome, get_score, is_trained
from aoa.trainers.checkpoints.metadata import ModelMetadata

_SUBSET_LABEL = "Road IoU on the validation subset"
# In drawing order.
_COLORS = {
    "pruned": "0.7",
    "diverged": "tab:red",
    "complete": "tab:blue",
    "starting": "0.15",
    "delivered": "tab:orange",
}
_COST_LABELS = {
    "samples": "Training samples",
    "flops": "Training cost, in samples of the start",
    "seconds": "Training seconds",
}
_COLUMN_COUNT = 3


def render_png(figure: Figure) -> bytes:
    """Return `figure` as a PNG file."""
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about glyphs that the font lacks
        figure.savefig(content, format="png", dpi=110)
    return content.getvalue()


def plot_search(run_config: RunConfig, history: SearchHistory, metadata: ModelMetadata | None) -> Figure:
    """Draw the learning curves, with that of the delivered model in front, and each trial's value by its number."""
    figure, (curve_axes, trial_axes) = _create_panels(1, 2, 4.2, top_margin=0.75)
    groups = _group_trials(history, metadata)
    for group, trials in groups.items():
        # One broken line for each group, since matplotlib's time grows with the number of lines.
        points = [
            point
            for trial in trials
            for point in [
                *((each.cost, each.score) for each in history.get_measurements(trial.number)),
                (np.nan, np.nan),
            ]
        ]
        line_width = 2.2 if group == "delivered" else 1.0
        curve_axes.plot(
            *np.reshape(points, (-1, 2)).T, marker="o", markersize=3, linewidth=line_width, color=_COLORS[group]
        )
        trial_axes.scatter([trial.number for trial in trials], list(map(get_score, trials)), 22, _COLORS[group])
    curve_axes.update_datalim([(run_config.trial_cost, 0), (2 * run_config.trial_cost, 0)], updatey=False)
    _use_log_scale(curve_axes, 2)
    curve_axes.set(xlabel=_COST_LABELS[run_config.cost_unit], ylabel=_SUBSET_LABEL)
    if trained_trials := list(filter(is_trained, history.trials)):
        best_values = np.maximum.accumulate(list(map(get_score, trained_trials)))
        numbers = [*(trial.number for trial in trained_trials), history.trials[-1].number]
        trial_axes.step(numbers, [*best_values, best_values[-1]], where="post", color="tab:blue", linewidth=1, zorder=0)
    trial_axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    is_relative = run_config.cost_unit == "flops"  # its unit is too long for this label, and the left panel has it
    cost = f"a cost of {run_config.trial_cost:,.0f}" if is_relative else run_config.format_cost(run_config.trial_cost)
    trial_axes.set_xlabel(f"Trial number, each after {cost}")
    title = escape_mathtext(run_config.label) + " on synthetic scenes" * run_config.synthetic
    if metadata and metadata.final:
        title += f": road IoU {metadata.validation['iou']:.3f} on {metadata.validation_scope}"
    figure.suptitle(title)
    _add_legend(figure, groups, 0.93)
    return figure


def plot_comparison(studies: Mapping[str, Sequence[Study]], delivered_trials: Mapping[str, Sequence[int]]) -> Figure:
    """Draw the learning curves of the `delivered_trials` and the convergence of their `studies`, by the same labels."""
    figure = Figure(figsize=(13, 4.5), layout="constrained")
    curve_axes, trial_axes, time_axes = figure.subplots(1, 3)
    for index, (label, group) in enumerate(studies.items()):
        for study, trial in zip(group, delivered_trials[label], strict=True):
            points = [(each.seconds, each.score) for each in SearchHistory(study).get_measurements(trial)]
            curve_axes.plot(*np.reshape(points, (-1, 2)).T, marker="o", markersize=3, color=f"C{index}")
    curve_axes.set(title="Delivered models", xlabel=_COST_LABELS["seconds"], ylabel=_SUBSET_LABEL)
    curve_axes.grid(alpha=0.25)
    time_axes.sharey(trial_axes)
    plot_convergence(studies, ax=trial_axes).set(title="Best trial at the first rung", ylabel="")
    plot_convergence(studies, x="time", ax=time_axes).set(title="The same by time", ylabel="")
    time_axes.legend().remove()
    return figure


def plot_schedule(metadata: ModelMetadata) -> Figure:
    """Draw each hyperparameter that changed during the training of the model with the `metadata`."""
    names = list(metadata.schedule[-1].parameters)
    figure, panels = _create_grid(len(names), share_y=False)
    sample_counts = [0, *(entry.samples for entry in metadata.schedule), metadata.samples]
    for axes, name in zip(panels, names, strict=False):
        values = [metadata.parameters[name], *(entry.parameters[name] for entry in metadata.schedule)]
        axes.step(sample_counts, [*values, values[-1]], where="post", color=_COLORS["delivered"], linewidth=2)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.set(title=name, xlabel="Training samples")
    return figure


def plot_parameter_scores(run_config: RunConfig, history: SearchHistory, metadata: ModelMetadata | None) -> Figure:
    """Draw the trials' values against each parameter that some trial has."""
    used_names = {name for trial in history.trials for name in trial.params}
    parameters = {name: parameter for name, parameter in run_config.space.parameters.items() if name in used_names}
    groups = _group_trials(history, metadata)
    figure, panels = _create_grid(len(parameters))
    for axes, (name, parameter) in zip(panels, parameters.items(), strict=False):
        points = [
            (trial, _COLORS[group]) for group, trials in groups.items() for trial in trials if name in trial.params
        ]
        positions = _fit_axis(axes, parameter, [trial.params[name] for trial, _ in points])
        axes.scatter(positions, [get_score(trial) for trial, _ in points], 22, [color for _, color in points])
        axes.set_xlabel(escape_mathtext(name))
    for axes in panels[::_COLUMN_COUNT]:
        axes.set_ylabel("Subset IoU")
    _add_legend(figure, groups, 1.0)
    return figure


def _group_trials(history: SearchHistory, metadata: ModelMetadata | None) -> dict[str, list[FrozenTrial]]:
    """Return the trials that have a value, by the key of their color."""
    special_groups = {history.starting_trial: "starting"} | ({metadata.trial: "delivered"} if metadata else {})
    groups: dict[str, list[FrozenTrial]] = {group: [] for group in _COLORS}
    for trial in history.trials:
        if get_outcome(trial) in groups:
            groups[special_groups.get(trial.number, get_outcome(trial))].append(trial)
    return {group: trials for group, trials in groups.items() if trials}


def _add_legend(figure: Figure, groups: dict[str, list[FrozenTrial]], top: float) -> None:
    titles = {"delivered": "delivered model", "starting": "starting configuration"}
    handles = [
        Line2D(
            [],
            [],
            marker="o",
            linestyle="",
            color=_COLORS[group],
            label=f"{titles[group]} (trial {trials[0].number})" if group in titles else group,
        )
        for group, trials in reversed(groups.items())
    ]
    if handles:
        figure.legend(handles=handles, loc="upper center", bbox_to_anchor=(0.5, top), ncols=len(handles), frameon=False)


def _create_panels(
    row_count: int, column_count: int, height: float, *, top_margin: float = 0.45, share_y: bool = True
) -> tuple[Figure, list[Axes]]:
    """Use fixed margins, because a layout engine would draw everything twice."""
    figure = Figure(figsize=(10, height))
    layout = {"left": 0.075, "right": 0.985, "bottom": 0.55 / height, "top": 1 - top_margin / height}
    layout |= {"hspace": 0.45, "wspace": 0.08 if share_y else 0.3}
    return figure, list(
        figure.subplots(row_count, column_count, sharey=share_y, squeeze=False, gridspec_kw=layout).flat
    )


def _create_grid(panel_count: int, *, share_y: bool = True) -> tuple[Figure, list[Axes]]:
    row_count = max(1, math.ceil(panel_count / _COLUMN_COUNT))
    figure, panels = _create_panels(row_count, _COLUMN_COUNT, 0.6 + 2.3 * row_count, share_y=share_y)
    for axes in panels[panel_count:]:
        axes.set_axis_off()
    return figure, panels


def _use_log_scale(axes: Axes, base: int) -> None:
    axes.set_xscale("log", base=base)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_locator(NullLocator())


def _fit_axis(axes: Axes, parameter: Parameter, values: list) -> Sequence[float]:
    """Fit the x axis to the whole range of `parameter`, so that its bounds show. Return the positions of `values`."""
    if isinstance(parameter, Choice):
        choices = (
            parameter.choices if len(parameter.choices) <= 6 else [each for each in parameter.choices if each in values]
        )
        axes.set_xticks(
            range(len(choices)), list(map(escape_mathtext, choices)), fontsize=10 if len(choices) <= 4 else 6
        )
        axes.set_xlim(-0.5, max(len(choices), 1) - 0.5)
        return list(map(choices.index, values))
    if parameter.log:
        _use_log_scale(axes, 2 if isinstance(parameter, Int) else 10)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=isinstance(parameter, Int)))
    axes.update_datalim(np.array([[parameter.low, 0], [parameter.high, 0]]), updatey=False)
    return values
