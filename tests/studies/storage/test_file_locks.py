"""Locks on a file system without `flock`."""

import errno
import socket
import time
from contextlib import closing

import optuna
import pytest

from aoa.studies.storage.filesystem import FileLockManager
from aoa.studies.storage.location import StudyLocation
from aoa.studies.storage.run_directory import RunDirectory
from aoa.trainers import file_locks

fcntl = pytest.importorskip("fcntl")
LEASE_SECONDS = 0.9


@pytest.fixture(autouse=True)
def disable_flock(monkeypatch, request):
    def raise_unsupported(*_):
        raise OSError(getattr(request, "param", errno.ENOSYS), "flock is not supported")

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    monkeypatch.setattr(file_locks, "LEASE_SECONDS", LEASE_SECONDS)


def abandon_lock_on_other_host(directory, name):
    """Leave the marker file of the lock `name` as a crashed host would."""
    with FileLockManager(directory).hold(name):
        path = directory / "locks" / f"{name}.lease"
        marker = path.read_text()
    assert socket.gethostname() in marker
    path.write_text(marker.replace(socket.gethostname(), "crashed-host"))


def is_acquired_within(locks, name, timeout):
    deadline = time.monotonic() + timeout
    while not (is_acquired := locks.try_acquire(name)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return is_acquired


def test_lock_of_crashed_host_expires(tmp_path):
    abandon_lock_on_other_host(tmp_path, "trial-1")
    with closing(FileLockManager(tmp_path)) as locks:
        assert locks.is_locked("trial-1")
        assert is_acquired_within(locks, "trial-1", 20)


def test_lock_of_live_owner_does_not_expire(tmp_path):
    with FileLockManager(tmp_path).hold("trial-1"):
        assert not is_acquired_within(FileLockManager(tmp_path), "trial-1", 1.5 * LEASE_SECONDS)


def test_journal_and_results_locks_of_crashed_host_expire(tmp_path):
    for name in ("journal", "results"):
        abandon_lock_on_other_host(tmp_path, name)
    with closing(StudyLocation(tmp_path, "one").connect()) as connection:
        study = connection.open_study("one")
        study.add_trial(optuna.trial.create_trial(value=1.0))
    with RunDirectory(tmp_path).get_results_lock(), RunDirectory(tmp_path).get_results_lock():
        assert study.best_value == 1.0


@pytest.mark.parametrize("disable_flock", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], indirect=True)
def test_lock_file_copied_from_other_file_system_does_not_block(tmp_path):
    (tmp_path / "locks").mkdir()
    (tmp_path / "locks" / "study.lock").touch()
    with closing(FileLockManager(tmp_path)) as locks:
        assert locks.try_acquire("study")
        assert FileLockManager(tmp_path).is_locked("study")
