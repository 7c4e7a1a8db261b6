"""Artifacts and locks in a directory."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from aoa.studies.storage.base import ArtifactStore, LockManager, StudyConnection
from aoa.trainers.atomic_write import PARTIAL_PREFIX, write_atomically
from aoa.trainers.file_locks import create_file_lock

if TYPE_CHECKING:
    import optuna

_STALE_PARTIAL_FILE_SECONDS = 600


class FileArtifactStore(ArtifactStore):
    """Artifacts as files in `directory`/checkpoints."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory / "checkpoints"

    def get_path(self, name: str) -> Path:
        """Return the path of the artifact `name`."""
        return self._directory / name

    def write(self, name: str, content: bytes) -> None:
        write_atomically(self.get_path(name), content)

    def delete(self, name: str) -> None:
        # Windows refuses while another process has the file open; a later cleanup deletes it.
        with suppress(FileNotFoundError, PermissionError):
            self.get_path(name).unlink()

    def list_names(self) -> list[str]:
        return [path.name for path in self._directory.glob("[!.]*")]

    def _read_unverified(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self.get_path(name).read_bytes()
        return None

    def _format_name(self, name: str) -> str:
        return str(self.get_path(name))

    def delete_partial_files(self) -> None:
        """Delete the temporary files that killed writers left in the store and in its parent directory."""
        for directory in (self._directory, self._directory.parent):
            for path in directory.glob(f"{PARTIAL_PREFIX}*"):
                with suppress(OSError):  # retried on the next close
                    if path.stat().st_mtime < time.time() - _STALE_PARTIAL_FILE_SECONDS:
                        path.unlink()


class FileLockManager(LockManager):
    """File locks in `directory`/locks."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory / "locks"
        self._held_locks: dict[str, filelock.BaseFileLock] = {}
        # A lease expires only for a lock object that has been observing it.
        self._contended_locks: dict[str, filelock.BaseFileLock] = {}

    def try_acquire(self, name: str) -> bool:
        lock = self._contended_locks.pop(name, None) or create_file_lock(self._directory / f"{name}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            self._contended_locks[name] = lock
            return False
        self._held_locks[name] = lock
        return True

    def release(self, name: str) -> None:
        self._held_locks.pop(name).release()

    def close(self) -> None:
        for name in list(self._held_locks):
            self.release(name)
        # These locks are first acquired under the study lock, so no process is about to acquire a deleted file.
        with suppress(OSError), self.hold():
            for path in [*self._directory.glob("trial-*.lock"), *self._directory.glob("command-*.lock")]:
                if not self.is_locked(path.stem):
                    path.unlink(missing_ok=True)


def connect_directory(directory: Path, storage: "optuna.storages.BaseStorage") -> StudyConnection:
    """Return a connection that keeps trials in `storage`, and artifacts and locks in `directory`."""
    artifacts = FileArtifactStore(directory)
    return StudyConnection(storage, artifacts, FileLockManager(directory), artifacts.delete_partial_files)
