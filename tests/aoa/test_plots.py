from datetime import datetime, timedelta

import numpy as np
import optuna
import pytest
from matplotlib.figure import Figure
from optuna.trial import TrialState, create_trial

import aoa.studies
from aoa import plot_convergence


def create_study(values, direction="minimize", intervals=None):
    study = optuna.create_study(direction=direction)
    for number, value in enumerate(values):
        trial = create_trial(value=value) if value is not None else create_trial(state=TrialState.PRUNED, value=-99)
        if intervals:
            trial.datetime_start, trial.datetime_complete = (
                datetime(2020, 1, 1) + timedelta(seconds=offset) for offset in intervals[number]
            )
        study.add_trial(trial)
    return study


def plot_studies(studies, **options):
    return plot_convergence(studies, ax=Figure().subplots(), **options)


@pytest.mark.parametrize(("direction", "expected"), [("minimize", [3, 3, 3, 1, 1]), ("maximize", [3, 3, 5, 5, 5])])
def test_running_best_uses_only_complete_finite_trials(direction, expected):
    line = plot_studies(create_study([3, None, 5, 1, np.inf], direction)).lines[0]
    assert (line.get_xdata().tolist(), line.get_ydata().tolist()) == ([1, 2, 3, 4, 5], expected)


def test_time_axis_is_union_of_trial_intervals():
    study = create_study([3, 2, 1], intervals=[(0, 10), (2, 6), (1000, 1005)])
    assert plot_studies(study, x="time").lines[0].get_xydata().tolist() == [[6, 2], [10, 2], [15, 1]]


def test_repeats_plot_median_and_interquartile_range():
    axes = plot_studies(
        {"a $": [create_study([9, 1]), create_study([5, 5, 2]), create_study([7])], "b": create_study([4])}
    )
    assert axes.lines[0].get_ydata().tolist() == [7, 5, 2]
    assert len(axes.collections) == 1
    assert len(axes.get_legend().texts) == 2


def test_empty_study_plots_empty_line():
    assert len(plot_convergence(create_study([]), x="time").lines[0].get_xdata()) == 0


def test_multi_objective_study_requires_objective_index():
    study = optuna.create_study(directions=["minimize", "maximize"])
    study.add_trials([create_trial(values=[0, 1]), create_trial(values=[0, 2])])
    with pytest.raises(ValueError, match="objective=0"):
        plot_studies(study)
    assert plot_studies(study, objective=1).lines[0].get_ydata().tolist() == [1, 2]


@pytest.mark.parametrize("objective", [1, -1, 0.0, "loss"])
def test_missing_objective_index_raises_value_error(objective):
    repeats = [optuna.create_study(directions=["minimize", "minimize"]), create_study([1])]
    with pytest.raises(ValueError, match=f"index from 0 to .* not {objective!r}"):
        plot_studies(repeats, objective=objective)


def test_opposite_directions_raise_value_error_only_within_one_label():
    minimized, maximized = create_study([1, 2]), create_study([1, 2], "maximize")
    for studies in ([minimized, maximized], {"a": minimized, "b": [minimized, maximized]}):
        with pytest.raises(ValueError, match="opposite directions"):
            plot_studies(studies)
    axes = plot_studies({"a": minimized, "b": maximized})
    assert [line.get_ydata().tolist() for line in axes.lines] == [[1, 1], [1, 2]]


def test_studies_package_exports_the_same_function():
    assert aoa.studies.plot_convergence is plot_convergence
