"""Workers and their supervisor, with real processes and a stub objective."""

import errno
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from aoa.studies.config.budget import Deadlines
from aoa.studies.execution.pools import DaskPool
from aoa.studies.execution.supervisor import MAX_INITIAL_FAILURES
from aoa.studies.execution.worker import MAX_CRASH_COUNT
from aoa.studies.search.trial_queries import get_outcome
from aoa.studies.storage.location import StudyLocation
from tests.support.stub_study import SPACE, run_stub_study


@pytest.fixture
def location(tmp_path):
    return StudyLocation(tmp_path, "stub")


def are_complete_and_distinct(trials, count):
    return [get_outcome(trial) for trial in trials] == ["complete"] * count and count == len(
        {tuple(trial.params.values()) for trial in trials}
    )


def create_worker_killer(number, marker_path=None):
    """Return a function that kills the worker of trial `number`: always, or once if `marker_path` is given."""

    def kill_worker(trial):
        if trial.number == number and not (marker_path and marker_path.exists()):
            if marker_path:
                marker_path.write_text(repr(trial.params))
            os.kill(os.getpid(), signal.SIGKILL)

    return kill_worker


def test_workers_finish_exact_trial_count(location):
    trials, stop_reason = run_stub_study(location, 14, trial_seconds=0.3, worker_count=3)
    assert are_complete_and_distinct(trials, 14)
    assert stop_reason.error is None
    assert trials[0].params == SPACE.start
    assert len({trial.user_attrs["worker"]["pid"] for trial in trials}) > 1
    assert not list((location.directory / "locks").glob("trial-*"))


def test_orphaned_trial_resumes_with_same_parameters(location, tmp_path):
    trials, _ = run_stub_study(location, 4, injected_failure=create_worker_killer(2, tmp_path / "died"))
    assert are_complete_and_distinct(trials, 4)
    assert repr(trials[2].params) == (tmp_path / "died").read_text()


def test_trial_fails_after_max_crash_count(location):
    trials, stop_reason = run_stub_study(location, 3, injected_failure=create_worker_killer(1))
    assert [get_outcome(trial) for trial in trials] == ["complete", "failed", "complete"]
    assert stop_reason.error is None
    assert f"died {MAX_CRASH_COUNT} times" in trials[1].user_attrs["error"]


def test_suspended_worker_keeps_its_trial(location, tmp_path):
    def suspend_worker(trial):
        with (tmp_path / "starts").open("a") as file:
            file.write(f"{trial.number}\n")
        if trial.number == 0:
            os.kill(os.getpid(), signal.SIGSTOP)

    def resume_worker_after_other_trials(trials, _):
        if sum(trial.state.is_finished() for trial in trials) == 3:
            time.sleep(0.5)
            os.kill(trials[0].user_attrs["worker"]["pid"], signal.SIGCONT)

    trials, _ = run_stub_study(
        location, 4, worker_count=2, injected_failure=suspend_worker, on_poll=resume_worker_after_other_trials
    )
    assert are_complete_and_distinct(trials, 4)
    assert sorted((tmp_path / "starts").read_text().split()) == ["0", "1", "2", "3"]


def test_consecutive_failures_stop_study_and_rerun_continues(location):
    def raise_key_error(trial):
        time.sleep(0.3)
        raise KeyError("no such layer")

    trials, stop_reason = run_stub_study(location, 30, injected_failure=raise_key_error)
    assert MAX_INITIAL_FAILURES <= len(trials) < 30
    assert "no such layer" in stop_reason.error
    trials, stop_reason = run_stub_study(location, 30)
    assert len(trials) == 30
    assert get_outcome(trials[-1]) == "complete"
    assert stop_reason.error is None


def test_full_disk_stops_study_without_failing_trial(location):
    def raise_disk_full(trial):
        if trial.number == 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    assert "No space left" in run_stub_study(location, 3, injected_failure=raise_disk_full)[1].error
    assert are_complete_and_distinct(run_stub_study(location, 3)[0], 3)


def test_result_for_finished_trial_is_ignored(location):
    def finish_trial_externally(trial):
        if trial.number == 0:
            trial.study.tell(0, -1.0)

    trials, stop_reason = run_stub_study(location, 2, injected_failure=finish_trial_externally)
    assert (trials[0].value, get_outcome(trials[1]), stop_reason.error) == (-1.0, "complete", None)


def test_only_first_trial_starts_after_deadline(location):
    trials, stop_reason = run_stub_study(location, None, deadlines=Deadlines(start_trials=0, pause_trials=0))
    assert are_complete_and_distinct(trials, 1)
    assert stop_reason.error is None


def test_supervisors_share_study_in_one_database(postgres, tmp_path):
    def run_on_host(name):
        return run_stub_study(StudyLocation(tmp_path / name, "shared", postgres), 12, trial_seconds=0.6)[0]

    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(run_on_host, "ab")
    assert are_complete_and_distinct(first, 12)
    assert first == second
    assert len({trial.user_attrs["worker"]["command"] for trial in first}) == 2


def test_dask_study_survives_killed_worker(postgres, dask_cluster, tmp_path):
    pool, location = DaskPool(dask_cluster.scheduler_address), StudyLocation(tmp_path, "cluster", postgres)
    trials, stop_reason = run_stub_study(
        location,
        8,
        trial_seconds=0.2,
        worker_count=None,
        pool=pool,
        injected_failure=create_worker_killer(3, tmp_path / "died"),
    )
    assert are_complete_and_distinct(trials, 8)
    assert stop_reason.error is None
    assert repr(trials[3].params) == (tmp_path / "died").read_text()


def test_dashboard_shows_running_study(location):
    pytest.importorskip("optuna_dashboard")
    run_stub_study(location, 1)
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        port = free_socket.getsockname()[1]
    program = Path(sys.executable).with_name("optuna-dashboard")
    options = ["--host", "127.0.0.1", "--port", str(port), "--storage-class", "JournalFileStorage"]
    dashboard = subprocess.Popen([program, location.directory / "study.journal", *options], stderr=subprocess.DEVNULL)
    observed_marker, deadline = location.directory / "observed", time.monotonic() + 60

    def wait_until_observed(trial):
        while trial.number == 2 and not observed_marker.exists():
            time.sleep(0.1)

    def poll_dashboard(trials, stop_reason):
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/api/studies/0") as response:
            if b'"Running"' in response.read():
                observed_marker.touch()
        if time.monotonic() > deadline:
            stop_reason.error = "The dashboard never showed the running trial."

    try:
        trials, stop_reason = run_stub_study(location, 5, injected_failure=wait_until_observed, on_poll=poll_dashboard)
    finally:
        dashboard.kill()
        dashboard.wait()
    assert stop_reason.error is None
    assert are_complete_and_distinct(trials, 5)
