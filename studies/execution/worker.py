"""One worker: it claims tasks, new ones or those of dead workers, until the study is done or its command stops.

The same function runs in a local process, on Dask, and on each host that shares a database.
"""

import os
import socket
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import optuna
from optuna.trial import TrialState

from aoa.search_spaces import SearchSpace, Value
from aoa.studies.config.budget import SearchBudget
from aoa.studies.errors import DeviceError, StopRequested, format_error, is_storage_error
from aoa.studies.search.history import Measurement, SearchHistory, Segment
from aoa.studies.search.proposals import LearningCurveSampler
from aoa.studies.search.pruner import HalfwayPruner
from aoa.studies.search.samplers import create_sampler, create_warm_start
from aoa.studies.search.scheduler import StartTrial
from aoa.studies.search.strategy import Done, FinalLimits, ResumeTrial, SearchStrategy, get_curves
from aoa.studies.search.trial_queries import RECOMMENDED_ATTRIBUTE
from aoa.studies.storage.base import StudyConnection
from aoa.studies.storage.checkpoint_keys import FINAL_MODEL, STATE, CheckpointKey, delete_checkpoint, list_checkpoints
from aoa.studies.storage.location import StudyLocation
from aoa.trainers.errors import TrainingDivergedError

MAX_CRASH_COUNT = 5  # of workers on one task, with no checkpoint in between
WORST_SCORE = 0.0
_CRASH_MESSAGE = f"Its worker died {MAX_CRASH_COUNT} times: it crashed, or was killed for lack of memory."
_POLL_SECONDS = 0.2

Parameters = Mapping[str, Value]


class Objective(Protocol):
    """Trains what a worker has claimed. Each method resumes from the trial's checkpoint, and leaves one."""

    def run_trial(self, trial: optuna.Trial, parameters: Parameters) -> Measurement:
        """Train a new configuration to the first rung, or raise `optuna.TrialPruned`."""

    def continue_trial(self, segment: Segment, parameters: Parameters) -> Measurement:
        """Train `segment.trial` to `segment.end_cost`."""

    def finish_trial(
        self, segment: Segment, parameters: Parameters, limits: FinalLimits, record: Callable[[Measurement], None]
    ) -> None:
        """Run the final training, pass its learning curve to `record`, and store the final model."""


@dataclass(frozen=True)
class WorkerJob:
    """What a command sends to each of its workers."""

    location: StudyLocation
    create_objective: Callable[["Worker"], Objective]
    space: SearchSpace
    budget: SearchBudget
    supervisor_lock: str  # held by the command for as long as its workers should run
    sampler: str = "aoa"
    seed: int = 0
    prune: bool = True
    source_trials: Sequence[tuple[Parameters, float]] = ()  # the parameters and scores that warm-start the sampler


def run_worker(job: WorkerJob, device_index: int) -> str | None:
    """Work on `job`, and return any error that stops the study: as text, since a traceback may hold a password."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with closing(job.location.connect()) as connection:
            Worker(job, connection, device_index).run()
    except StopRequested:
        pass
    except DeviceError:
        raise  # the supervisor starts a new process
    except Exception as error:
        return job.location.redact_secrets(format_error(error))
    return None


class Worker:
    """Claims tasks under the study's lock, and holds the lock of a task's trial while the objective trains it."""

    def __init__(self, job: WorkerJob, connection: StudyConnection, device_index: int) -> None:
        self.job, self.connection, self.device_index = job, connection, device_index
        warm_start = create_warm_start(job.space, job.source_trials)
        is_informed = len(job.space.initial_trials) + len(job.space.portfolio) > 1
        self.study = optuna.load_study(
            study_name=job.location.study_name,
            storage=connection.storage,
            sampler=create_sampler(job.sampler, job.seed, job.budget.trial_count, warm_start, is_informed=is_informed),
            pruner=HalfwayPruner() if job.prune else optuna.pruners.NopPruner(),
        )
        self.history = SearchHistory(self.study)
        self._strategy = SearchStrategy(self.history, job.budget)
        self._task: optuna.Trial | Segment | None = None
        self._next_poll_time = 0.0

    def run(self) -> None:
        """Work until the study is complete. Idle workers stay, in case a busy one dies."""
        objective, locks = self.job.create_objective(self), self.connection.locks
        while True:
            self.raise_if_stopped()
            with locks.hold():
                task = self._claim_task()
                # Under the lock, so that the next worker's sampler sees these values.
                parameters = self.job.space.suggest(task) if isinstance(task, optuna.Trial) else {}
            if isinstance(task, Done):
                return
            if task is None:
                time.sleep(_POLL_SECONDS)
                continue
            self._task = task
            try:
                # The check at the top of the loop tells a stopped command from the end of the search.
                with suppress(StopRequested):
                    if isinstance(task, Segment):
                        self._run_segment(objective, task)
                    else:
                        self._run_trial(objective, task, parameters)
            finally:
                self._task = None
                locks.release(_get_lock_name(task.trial if isinstance(task, Segment) else task.number))

    def raise_if_stopped(self) -> None:
        """Raise `StopRequested` once the command has ended, or the time for the search has. Cheap to call."""
        if time.monotonic() < self._next_poll_time:
            return
        self._next_poll_time = time.monotonic() + _POLL_SECONDS
        is_searching = self._task is not None and not (isinstance(self._task, Segment) and self._task.is_final)
        deadline = self.job.budget.deadlines.pause_trials
        if is_searching and time.time() > deadline:
            self.history.refresh()
        if (is_searching and self._strategy.is_past(deadline)) or not self._is_locked(self.job.supervisor_lock):
            self._next_poll_time = 0.0
            raise StopRequested

    def reset_crash_count(self) -> None:
        """Call after a checkpoint: a task that progresses is not what kills its workers."""
        if isinstance(self._task, Segment):
            if self._task.owner["deaths"]:
                self._update_segment(self._task.replace(owner=self._describe_owner(0)))
        elif self._task and self._task.user_attrs["worker"]["deaths"]:
            self._task.set_user_attr("worker", self._describe_owner(0))

    def _is_locked(self, name: str) -> bool:
        return self.connection.locks.is_locked(name)

    def _claim_task(self) -> optuna.Trial | Segment | Done | None:
        """Return a task whose trial lock this worker now holds, or None if it must ask again."""
        history = self.history.refresh()
        open_trials = {trial.number for trial in history.trials if trial.state == TrialState.RUNNING}
        open_trials.update(segment.trial for segment in history.get_segments() if segment.state == "running")
        busy_trials = {number for number in open_trials if self._is_locked(_get_lock_name(number))}
        history.refresh()  # a task may have ended just before its lock was released
        task = self._strategy.get_next_task(
            resumable_trials=self._delete_unneeded_checkpoints(),
            busy_trials=busy_trials,
            has_final_model=bool(list_checkpoints(self.connection.artifacts, FINAL_MODEL)),
        )
        if isinstance(sampler := self.study.sampler, LearningCurveSampler):
            sampler.update_curves(get_curves(self.history, self.job.budget.trial_cost))
        match task:
            case StartTrial():
                return self._start_trial()
            case ResumeTrial():
                return self._resume_orphaned_trial(task.trial)
            case Segment():
                return self._claim_segment(task)
        return task if isinstance(task, Done) else None

    def _delete_unneeded_checkpoints(self) -> set[int]:
        """Return the trials that can still continue. Deleting before each decision makes it independent of kills."""
        artifacts = self.connection.artifacts
        keys = [key for key in CheckpointKey.parse_all(artifacts.list_names()) if key.kind != FINAL_MODEL]
        resumable_trials = {key.owner for key in keys if key.kind == STATE and isinstance(key.owner, int)}
        retained_trials = self._strategy.get_retained_trials(resumable_trials)
        for key in keys:
            if isinstance(key.owner, int) and key.owner not in retained_trials:
                delete_checkpoint(artifacts, key)
        return resumable_trials & retained_trials

    def _acquire_trial_lock(self, number: int) -> None:
        while not self.connection.locks.try_acquire(_get_lock_name(number)):  # its last owner is about to release it
            time.sleep(0.001)

    def _start_trial(self) -> optuna.Trial:
        trials, space = self.history.trials, self.job.space
        values = space.get_enqueued_values(len(trials))
        if values is not None and all(trial.state != TrialState.WAITING for trial in trials):
            is_recommended = 0 < len(trials) < len(space.initial_trials)
            self.study.enqueue_trial(values, {RECOMMENDED_ATTRIBUTE: True} if is_recommended else None)
        trial = self.study.ask()
        self._acquire_trial_lock(trial.number)
        # After a damaged journal was cut back, the number may have belonged to a trial with other parameters.
        for key in CheckpointKey.parse_all(self.connection.artifacts.list_names()):
            if key.owner == trial.number and key.kind != FINAL_MODEL:
                delete_checkpoint(self.connection.artifacts, key)
        trial.set_user_attr("worker", self._describe_owner(0))
        return trial

    def _resume_orphaned_trial(self, number: int) -> optuna.Trial | None:
        storage = self.connection.storage
        study_id = storage.get_study_id_from_name(self.study.study_name)
        trial = optuna.Trial(self.study, storage.get_trial_id_from_study_id_trial_number(study_id, number))
        crash_count = self._count_crashes(trial.user_attrs.get("worker", {}))
        if crash_count >= MAX_CRASH_COUNT:
            self._fail_trial(trial, _CRASH_MESSAGE)
            return None
        self._acquire_trial_lock(number)
        trial.set_user_attr("worker", self._describe_owner(crash_count))
        return trial

    def _claim_segment(self, segment: Segment) -> Segment | None:
        crash_count = self._count_crashes(segment.owner)
        if crash_count >= MAX_CRASH_COUNT and not segment.is_final:
            self.history.write_segment(segment.replace(state="failed", error=_CRASH_MESSAGE))
            return None
        for other in self.history.get_segments():
            if segment.is_final and other.state == "running" and not other.is_final:  # paused by the deadline
                self.history.write_segment(other.replace(state="stopped"))
        self._acquire_trial_lock(segment.trial)
        segment = segment.replace(owner=self._describe_owner(crash_count))
        self.history.write_segment(segment)
        return segment

    def _count_crashes(self, owner: Mapping[str, Any]) -> int:
        """If the owner's whole command has ended, by preemption or Ctrl-C, the task did not cause its death."""
        return owner.get("deaths", 0) + ("command" in owner and self._is_locked(owner["command"]))

    def _describe_owner(self, crash_count: int) -> dict[str, Any]:
        host, lock_name = socket.gethostname(), self.job.supervisor_lock
        return {"host": host, "pid": os.getpid(), "command": lock_name, "deaths": crash_count}

    def _fail_trial(self, trial: optuna.Trial, reason: str) -> None:
        trial.set_user_attr("error", reason)
        self.study.tell(trial, state=TrialState.FAIL)

    def _handle_error(self, error: Exception, record_failure: Callable[[str], None]) -> None:
        if is_storage_error(error):
            raise error
        frame = traceback.extract_tb(error.__traceback__)[-1]
        record_failure(
            self.job.location.redact_secrets(f"{format_error(error)} (in {frame.name}, line {frame.lineno})")
        )
        if isinstance(error, DeviceError):
            raise error

    def _run_trial(self, objective: Objective, trial: optuna.Trial, parameters: Parameters) -> None:
        # Someone else may have finished the trial, in the dashboard or after a lost connection.
        with suppress(optuna.exceptions.UpdateFinishedTrialError):
            try:
                measurement = objective.run_trial(trial, parameters)
            except optuna.TrialPruned:
                self.study.tell(trial, state=TrialState.PRUNED, skip_if_finished=True)
            except TrainingDivergedError as error:
                trial.set_user_attr("error", f"Diverged. {error}")
                self.study.tell(trial, WORST_SCORE, skip_if_finished=True)
            except Exception as error:
                self._handle_error(error, partial(self._fail_trial, trial))
            else:
                segment = Segment(trial=trial.number, index=0, end_cost=measurement.cost, state="complete")
                self.history.write_segment(self.history.refresh().add_measurement(segment, measurement))
                self.study.tell(trial, measurement.score, skip_if_finished=True)

    def _update_segment(self, segment: Segment) -> None:
        self._task = segment
        self.history.write_segment(segment)

    def _run_segment(self, objective: Objective, segment: Segment) -> None:
        parameters = {**self.job.space.fixed, **self.history.trials[segment.trial].params}

        def update(measurement: Measurement | None = None, **changes: Any) -> None:
            assert isinstance(self._task, Segment)
            updated = self._task.replace(**changes)
            self._update_segment(
                self.history.refresh().add_measurement(updated, measurement) if measurement else updated
            )

        try:
            if segment.is_final:
                objective.finish_trial(segment, parameters, self._strategy.get_final_limits(segment), update)
                update(state="complete", requested_sample_count=self.job.budget.final_sample_count)
            else:
                update(objective.continue_trial(segment, parameters), state="complete")
        except TrainingDivergedError as error:
            update(state="failed", error=f"Diverged. {error}")
        except Exception as error:
            if segment.is_final:  # it stops the study, and resumes once the cause is fixed
                raise
            self._handle_error(error, lambda reason: update(state="failed", error=reason))


def _get_lock_name(trial_number: int) -> str:
    return f"trial-{trial_number}"
