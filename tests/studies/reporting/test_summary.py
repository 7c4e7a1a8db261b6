import math
from pathlib import Path

import optuna
import pytest
from matplotlib.colors import to_hex

from aoa.search_spaces import get_space
from aoa.studies.reporting.figures import plot_comparison, plot_schedule, plot_search
from aoa.studies.reporting.importance import compute_importances
from aoa.studies.reporting.summary import describe_study, get_boundary_warnings
from aoa.studies.search.history import Measurement, SearchHistory, Segment
from aoa.studies.storage.run_directory import RunDirectory
from aoa.trainers.checkpoints.metadata import ScheduleEntry

SPACE = get_space("qdcnn")


@pytest.mark.parametrize("seed", range(3))
def test_importance_ranks_the_parameters_that_determine_the_score(seed):
    study, space = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)), get_space("dcnn")
    for _ in range(30):
        values = space.suggest(trial := study.ask())
        trial.report(-((math.log10(values["learning_rate"]) + 2.5) ** 2) - (values["optimizer"] == "sgd"), step=1)
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    importances = compute_importances(space, study.trials)
    assert sum(importances.values()) == pytest.approx(1)
    assert sorted(importances, key=importances.get)[-2:] == ["optimizer", "learning_rate"]


def test_only_movable_bounds_are_warned_about():
    best = {"learning_rate": 0.095, "batch_size": 8, "momentum": 0.5, "dice_weight": 1.0, "circuit_depth": 1}
    upper, lower = get_boundary_warnings(SPACE, best)
    assert "learning_rate, 0.095, is at the upper edge" in upper
    assert "momentum, 0.5, is at the lower edge" in lower


def create_history(scores_by_trial):
    """Trial 1 is the recommended one. Each score is at the next rung, and a negative one is in a final training."""
    study = optuna.create_study(direction="maximize")
    for number, scores in enumerate(scores_by_trial):
        study.add_trial(optuna.trial.create_trial(value=scores[0], user_attrs={"advised": True} if number == 1 else {}))
    history = SearchHistory(study)
    for number, scores in enumerate(scores_by_trial):
        for rung, score in enumerate(scores):
            cost = 320 * 2**rung
            measurement = Measurement(cost=cost, sample_count=cost, seconds=1, score=abs(score), standard_error=0.01)
            end_cost = None if score < 0 else cost
            history.write_segment(
                Segment(trial=number, index=rung, end_cost=end_cost, state="complete", measurements=[measurement])
            )
    return history


@pytest.fixture
def stored_run():
    directory = RunDirectory(Path(__file__).parents[2] / "formats" / "format_1" / "killed_in_continued_training")
    return directory.read_config(), directory.find_model_metadata().model_copy(update={"discarded_iou": None})


def test_gain_is_at_the_highest_rung_that_the_search_compared(stored_run):
    run_config, metadata = stored_run
    history = create_history([[0.1], [0.3, 0.4, 0.45], [0.5], [0.35, 0.46, -0.9]])
    lines = describe_study(run_config, history, metadata)
    assert lines[0].startswith("Final model (unet, trial 3,")
    assert "(trial 1) at equal cost, 640 samples: +0.060 ± 0.0" in lines[2]
    assert lines[-1].endswith("baseline (trial 0) 0.100, recommended (trial 1) 0.300, best searched (trial 2) 0.500.")


def test_no_gain_is_claimed_for_the_starting_configuration(stored_run):
    run_config, metadata = stored_run
    lines = describe_study(run_config, create_history([[0.1], [0.4, -0.6]]), metadata.model_copy(update={"trial": 1}))
    assert "the search gained 0" in lines[2]
    assert "searched" not in lines[-1]


def test_figures_use_trial_numbers_and_show_the_schedule(stored_run):
    run_config, metadata = stored_run
    curve_axes, trial_axes = plot_search(run_config, create_history([[0.1], [0.3], [0.5], [0.35, 0.46]]), metadata).axes
    assert trial_axes.collections[-1].get_offsets().tolist() == [[3, 0.35]]
    assert curve_axes.lines[-1].get_ydata()[:2].tolist() == [0.35, 0.46]
    adapted = metadata.model_copy(update={"schedule": [ScheduleEntry(samples=500, parameters={"batch_size": 9})]})
    assert plot_schedule(adapted).axes[0].lines[0].get_xydata().tolist() == [[0, 5], [500, 9], [920, 9]]


def test_comparison_plots_the_whole_curve_of_each_delivered_model():
    first, second = create_history([[0.1], [0.2, 0.4, -0.6]]), create_history([[0.3, -0.5], [0.2]])
    figure = plot_comparison({"a": [first._study], "b": [second._study]}, {"a": [1], "b": [0]})
    curve_axes, trial_axes, _ = figure.axes
    assert [list(line.get_ydata()) for line in curve_axes.lines] == [[0.2, 0.4, 0.6], [0.3, 0.5]]
    curve_colors, trial_colors = (
        [to_hex(line.get_color()) for line in axes.lines] for axes in (curve_axes, trial_axes)
    )
    assert curve_colors == trial_colors
