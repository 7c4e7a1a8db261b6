"""The strategy and a real worker in this process, around the stub objective."""

import math
import time
from contextlib import closing
from dataclasses import replace

import pytest

from aoa.studies.config.budget import Deadlines, SearchBudget
from aoa.studies.execution.worker import Worker, WorkerJob
from aoa.studies.search.history import SearchHistory, estimate_paired_standard_error
from aoa.studies.storage.checkpoint_keys import FINAL_MODEL, STATE, delete_checkpoint, list_checkpoints
from aoa.studies.storage.filesystem import FileArtifactStore
from aoa.studies.storage.location import StudyLocation
from aoa.trainers.errors import TrainingDivergedError
from tests.support.stub_study import SPACE, TRIAL_COST, StubObjective


class InjectedKill(BaseException):
    pass


def run_worker(directory, trial_count, objective_type=StubObjective, space=SPACE, **budget_options):
    location = StudyLocation(directory, "stub")
    with closing(location.connect()) as supervisor, closing(location.connect()) as connection:
        history = SearchHistory(supervisor.open_study("stub"))
        supervisor.locks.try_acquire("command-test")
        final_count = len(history.get_complete_finals())
        budget = SearchBudget(TRIAL_COST, trial_count, earlier_final_count=final_count, **budget_options)
        job = WorkerJob(
            location, lambda worker: objective_type(worker, 0, None), space, budget, "command-test", "random"
        )
        Worker(job, connection, 0).run()
        return history.refresh()


def count_continued_samples(history):
    return sum(
        each.measurements[-1].sample_count - each.start_sample_count for each in history.get_segments() if each.index
    )


def describe_segments(history):
    return [(each.trial, each.index, each.end_cost, each.state, each.measurements) for each in history.get_segments()]


@pytest.mark.parametrize(("trial_count", "final_sample_count"), [(1, 700), (5, 0), (12, 400), (12, 5000)])
def test_continuations_spend_exactly_the_final_samples(tmp_path, trial_count, final_sample_count):
    history = run_worker(tmp_path, trial_count, final_sample_count=final_sample_count)
    assert len(history.trials) == trial_count
    assert count_continued_samples(history) == final_sample_count
    assert len(history.get_complete_finals()) == 1


def test_best_configuration_replaces_a_poor_start(tmp_path):
    history = run_worker(tmp_path, 12, final_sample_count=3000)
    (final,) = history.get_complete_finals()
    assert final.trial == max(history.trials, key=lambda trial: trial.value).number != history.starting_trial


def test_rerun_trains_only_what_was_added(tmp_path):
    first = describe_segments(run_worker(tmp_path, 6, final_sample_count=1000))
    assert describe_segments(run_worker(tmp_path, 6, final_sample_count=1000)) == first
    assert describe_segments(run_worker(tmp_path, 6, final_sample_count=200)) == first
    assert count_continued_samples(run_worker(tmp_path, 6, final_sample_count=2500)) == 2500
    extended = run_worker(tmp_path, 8, final_sample_count=2500)
    assert (len(extended.trials), count_continued_samples(extended)) == (8, 5000)


def test_kill_in_every_task_gives_the_same_history(tmp_path):
    killed_tasks = set()

    def kill_once(task):
        if task not in killed_tasks:
            killed_tasks.add(task)
            raise InjectedKill

    class KilledObjective(StubObjective):
        def measure(self, parameters, cost):
            kill_once((parameters["x0"], cost))
            return super().measure(parameters, cost)

    expected = describe_segments(run_worker(tmp_path / "uninterrupted", 8, final_sample_count=2000))
    for _ in expected:
        with pytest.raises(InjectedKill):
            run_worker(tmp_path / "killed", 8, KilledObjective, final_sample_count=2000)
    assert describe_segments(run_worker(tmp_path / "killed", 8, KilledObjective, final_sample_count=2000)) == expected


def test_lost_final_model_is_recomputed(tmp_path):
    run_worker(tmp_path, 4, final_sample_count=400)
    artifacts = FileArtifactStore(tmp_path)
    (key,) = list_checkpoints(artifacts, FINAL_MODEL)
    delete_checkpoint(artifacts, key)
    assert count_continued_samples(run_worker(tmp_path, 4, final_sample_count=400)) == 400
    assert list_checkpoints(artifacts, FINAL_MODEL) == [key]


def test_checkpoint_count_is_bounded(tmp_path):
    run_worker(tmp_path, 70, final_sample_count=3000)
    assert 2 <= len(list_checkpoints(FileArtifactStore(tmp_path), STATE)) <= 35


def test_model_is_delivered_when_every_continuation_diverges(tmp_path):
    class DivergingObjective(StubObjective):
        def continue_trial(self, segment, parameters):
            raise TrainingDivergedError("The loss is not finite.")

    history = run_worker(tmp_path, 6, DivergingObjective, final_sample_count=3000)
    assert any(segment.state == "failed" for segment in history.get_segments())
    assert len(history.get_complete_finals()) == 1


def test_deadline_pauses_a_trial_and_the_next_command_resumes_it(tmp_path):
    class SlowObjective(StubObjective):
        def run_trial(self, trial, parameters):
            while trial.number == 1:
                self.worker.raise_if_stopped()
                time.sleep(0.01)
            return super().run_trial(trial, parameters)

    deadlines = Deadlines(pause_trials=time.time() + 1.5, start_trials=time.time() + 1.5)
    history = run_worker(tmp_path, 3, SlowObjective, final_sample_count=100, deadlines=deadlines)
    assert [trial.state.name for trial in history.trials] == ["COMPLETE", "RUNNING"]
    assert [final.trial for final in history.get_complete_finals()] == [0]
    assert [trial.state.name for trial in run_worker(tmp_path, 3, final_sample_count=100).trials] == ["COMPLETE"] * 3


def test_interrupted_final_training_gets_the_whole_next_timeout(tmp_path):
    class StoppedObjective(StubObjective):
        def finish_trial(self, *arguments):
            raise InjectedKill

    with pytest.raises(InjectedKill):
        run_worker(tmp_path, 2, StoppedObjective, final_sample_count=100)
    history = run_worker(tmp_path, None, deadlines=Deadlines(end=time.time() + 1000))
    assert (len(history.trials), len(history.get_complete_finals())) == (2, 1)


def test_initial_and_portfolio_configurations_come_first(tmp_path):
    space = replace(SPACE, recommended={"x0": 1.0}, portfolio=({"x1": 2.0}, {"x1": 99.0}))
    history = run_worker(tmp_path, 4, space=space, final_sample_count=0)
    assert [(trial.params["x0"], trial.params["x1"]) for trial in history.trials[:3]] == [(4, 4), (1, 4), (1, 2)]
    assert history.trials[3].params["x2"] != 4
    assert history.starting_trial == 1


def test_paired_standard_error_ignores_shared_tile_difficulty():
    def create_counts(intersections):
        return [(each, 100) for each in intersections]

    first = create_counts([10, 40, 60, 90])
    assert estimate_paired_standard_error(first, create_counts([5, 35, 55, 85])) == pytest.approx(0, abs=1e-12)
    # With equal unions, it is the standard error of the mean of the differences 0.1, -0.1, 0.1, -0.1.
    expected = math.sqrt(0.04 / 3) / 2
    assert estimate_paired_standard_error(first, create_counts([0, 50, 50, 100])) == pytest.approx(expected)
