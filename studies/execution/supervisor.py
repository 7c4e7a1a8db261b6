"""Keeps workers running until a study is done, and stops them for a signal, a deadline or repeated failures."""

import time
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from aoa.studies.errors import format_error, is_storage_error
from aoa.studies.execution.pools import Pool
from aoa.studies.execution.signals import StopReason
from aoa.studies.execution.worker import WorkerJob
from aoa.studies.search.trial_queries import get_best_trial, get_outcome
from aoa.studies.storage.base import StudyConnection
from aoa.trial_timing import get_finished_trials

PollCallback = Callable[[list[FrozenTrial]], None]
MAX_INITIAL_FAILURES, MAX_CONSECUTIVE_FAILURES = 5, 10
_MAX_CRASHES_WITHOUT_PROGRESS = 20  # per worker
_POLL_SECONDS = 0.2
_BACKUP_INTERVAL_SECONDS = 60
_STOP_TIMEOUT_SECONDS, _STOP_TIMEOUT_AT_DEADLINE_SECONDS = 8.0, 1.0


def find_repeated_failure(trials: list[FrozenTrial], skipped_count: int) -> str | None:
    """Return an error message if too many consecutive trials have failed, otherwise None.

    Args:
        trials: All trials of the study.
        skipped_count: Number of finished trials to ignore, since the cause of earlier failures may have been fixed.
    """
    has_trained_trial = get_best_trial(trials) is not None
    failure_outcomes = ("failed",) if has_trained_trial else ("failed", "diverged")
    failures = list(
        takewhile(
            lambda trial: get_outcome(trial) in failure_outcomes, reversed(get_finished_trials(trials)[skipped_count:])
        )
    )
    if len(failures) < (MAX_CONSECUTIVE_FAILURES if has_trained_trial else MAX_INITIAL_FAILURES):
        return None
    last_error = failures[0].user_attrs.get("error", "no message recorded")
    return f"{len(failures)} consecutive trials failed. Last error: {last_error}"


class Supervisor:
    """Runs `job` on the workers of `pool` and restarts those that crash.

    Args:
        job: What each worker runs.
        connection: The supervisor's own connection to the study.
        study: The study, loaded through `connection`.
        pool: Where the workers run.
        worker_count: Number of workers, or None for the pool's default.
    """

    def __init__(
        self, job: WorkerJob, connection: StudyConnection, study: optuna.Study, pool: Pool, worker_count: int | None
    ) -> None:
        self._job, self._connection, self._study, self._pool, self._worker_count = (
            job,
            connection,
            study,
            pool,
            worker_count,
        )
        self._futures: dict[Any, Any] = {}
        self._is_done = False
        self._crash_count = 0

    def run(self, stop_reason: StopReason, callbacks: Sequence[PollCallback] = ()) -> None:
        """Block until the study is done or `stop_reason` is set, passing the trials to `callbacks` at each poll."""
        with self._connection.locks.hold():
            self._connection.locks.try_acquire(self._job.supervisor_lock)
        try:
            self._poll_until_done(stop_reason, callbacks)
        except Exception as error:
            if not is_storage_error(error):
                raise
            stop_reason.error = self._job.location.redact_secrets(format_error(error))
        finally:
            self._stop_workers()
            self._connection.back_up_trials()

    def _poll_until_done(self, stop_reason: StopReason, callbacks: Sequence[PollCallback]) -> None:
        skipped_count = finished_count = len(get_finished_trials(self._study.get_trials(deepcopy=False)))
        next_backup_time = time.monotonic() + _BACKUP_INTERVAL_SECONDS
        while not (
            self._is_done or stop_reason.signal or stop_reason.error or time.time() > self._job.budget.deadlines.end
        ):
            for worker_id in self._pool.list_worker_ids(self._worker_count):
                if worker_id not in self._futures:
                    self._futures[worker_id] = self._pool.start_worker(self._job, worker_id)
            time.sleep(_POLL_SECONDS)
            failure = self._collect_results()
            trials = self._study.get_trials(deepcopy=False)
            if (new_finished_count := sum(trial.state.is_finished() for trial in trials)) > finished_count:
                finished_count, self._crash_count = new_finished_count, 0
                failure = failure or find_repeated_failure(trials, skipped_count)
            stop_reason.error = failure
            for callback in callbacks:
                callback(trials)
            if time.monotonic() > next_backup_time:
                self._connection.back_up_trials()
                next_backup_time = time.monotonic() + _BACKUP_INTERVAL_SECONDS

    def _collect_results(self) -> str | None:
        for worker_id, future in list(self._futures.items()):
            if not future.done():
                continue
            del self._futures[worker_id]
            if future.cancelled():  # the Dask worker left the cluster
                continue
            if error := future.exception():
                self._crash_count += 1
                if self._crash_count > _MAX_CRASHES_WITHOUT_PROGRESS * (self._worker_count or 1):
                    return f"Workers crash repeatedly. {self._job.location.redact_secrets(format_error(error))}"
            elif message := future.result():
                return message
            else:
                self._is_done = True  # a worker returns only when the whole study is done
        return None

    def _stop_workers(self) -> None:
        """Release the supervisor's lock, which tells the workers to save their state and return."""
        try:
            self._connection.locks.release(self._job.supervisor_lock)
        except Exception as error:
            if not is_storage_error(error):  # a lost connection has released the lock already
                raise
        is_past_deadline = time.time() > self._job.budget.deadlines.end
        stop_deadline = time.monotonic() + (
            _STOP_TIMEOUT_AT_DEADLINE_SECONDS if is_past_deadline else _STOP_TIMEOUT_SECONDS
        )
        while (
            not self._is_done
            and time.monotonic() < stop_deadline
            and not all(future.done() for future in self._futures.values())
        ):
            time.sleep(0.05)
        self._pool.close()
