"""Optuna's journal file, with a backup and with recovery from truncation and corruption."""

import gzip
import io
import json
import logging
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock
import optuna
from optuna.storages.journal import BaseJournalBackend, JournalFileBackend

from aoa.studies.storage.base import POLL_SECONDS
from aoa.trainers.atomic_write import write_atomically
from aoa.trainers.errors import InputError
from aoa.trainers.file_locks import create_file_lock

# What Optuna raises when it replays an invalid record.
_REPLAY_ERRORS = (ValueError, LookupError, TypeError, AttributeError, AssertionError)
_logger = logging.getLogger(__name__)


def _create_journal_lock(journal_path: Path) -> filelock.BaseFileLock:
    return create_file_lock(journal_path.parent / "locks" / "journal.lock")


class _RepairingLock:
    """The journal's write lock. It removes a truncated last line, which Optuna would merge with the next."""

    def __init__(self, journal_path: Path) -> None:
        self._journal_path = journal_path

    @cached_property
    def _lock(self) -> filelock.BaseFileLock:  # created lazily, so that a read-only directory can be read
        return _create_journal_lock(self._journal_path)

    def acquire(self) -> bool:
        self._lock.acquire(poll_interval=POLL_SECONDS)
        try:
            with self._journal_path.open("rb+") as file:
                if file.seek(0, os.SEEK_END) and file.seek(-1, os.SEEK_END) >= 0 and file.read(1) != b"\n":
                    file.seek(0)
                    file.truncate(file.read().rfind(b"\n") + 1)
        except BaseException:
            self._lock.release()
            raise
        return True

    def release(self) -> None:
        self._lock.release()


def open_journal(path: Path, *, discard_corrupt_tail: bool = False) -> optuna.storages.JournalStorage:
    """Open a journal file, creating it if necessary. The part that its backup covers is verified and restored.

    Args:
        path: The journal file.
        discard_corrupt_tail: On a corrupt line that the backup does not cover, discard it and all later lines instead
            of raising `InputError`. Later records refer to earlier ones by position, so no line can be skipped.
    """
    if _find_mismatching_backup(path):
        _restore_from_backup(path)
    with suppress(*_REPLAY_ERRORS):
        return _replay_journal(path)
    with _create_journal_lock(path):
        lines = list(io.BytesIO(_read_complete_lines(path)))
        if (valid_count := _count_valid_lines(lines)) < len(lines):
            problem = f"Line {valid_count + 1} of {path} is corrupt."
            if not discard_corrupt_tail:
                raise InputError(f"{problem} Run the study's command again to recompute the trials from there on.")
            damaged_path = _replace_journal(path, b"".join(lines[:valid_count]))
            get_backup_path(path).unlink(missing_ok=True)
            _logger.warning(
                "%s The trials from there on are recomputed. The file is kept as %s.", problem, damaged_path
            )
    return _replay_journal(path)


def get_backup_path(journal_path: Path) -> Path:
    """Return the path of the backup of the journal at `journal_path`."""
    return journal_path.with_name(f"{journal_path.name}.backup.gz")


def back_up_journal(path: Path) -> None:
    """Update the backup of the journal at `path`, unless the journal no longer matches the previous backup."""
    with suppress(OSError), _create_journal_lock(path):  # on a full disk the previous backup stays
        if not _find_mismatching_backup(path):
            write_atomically(get_backup_path(path), gzip.compress(_read_complete_lines(path), compresslevel=1))


def _read_complete_lines(path: Path) -> bytes:
    content = path.read_bytes() if path.exists() else b""
    return content[: content.rfind(b"\n") + 1]


def _find_mismatching_backup(path: Path) -> bytes | None:
    """Return the backup if it is not a prefix of the append-only journal. Its gzip checksum rules out a damaged one."""
    try:
        backup = gzip.decompress(get_backup_path(path).read_bytes())
    except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error):
        return None
    return None if _read_complete_lines(path).startswith(backup) else backup


def _restore_from_backup(path: Path) -> None:
    with _create_journal_lock(path):
        if backup := _find_mismatching_backup(path):
            content = _read_complete_lines(path)
            is_aligned = content[: len(backup)].endswith(backup.splitlines(keepends=True)[-1])
            _replace_journal(path, backup + (content[len(backup) :] if is_aligned else b""))
            _logger.warning("%s is damaged or missing. Restored it from %s.", path, get_backup_path(path))


def _replace_journal(path: Path, content: bytes) -> Path:
    damaged_path = path.with_name(f"{path.name}.damaged")
    if path.exists():
        write_atomically(damaged_path, path.read_bytes())
    write_atomically(path, content)
    return damaged_path


def _replay_journal(path: Path) -> optuna.storages.JournalStorage:
    backend = JournalFileBackend(str(path), lock_obj=_RepairingLock(path))  # type: ignore[arg-type]
    storage = optuna.storages.JournalStorage(backend)
    # Optuna ignores a corrupt last line until the next write, which would make every reader fail.
    if content := _read_complete_lines(path):
        json.loads(content[content.rfind(b"\n", 0, -1) + 1 :])
    return storage


def _count_valid_lines(lines: list[bytes]) -> int:
    backend = _InMemoryJournalBackend()
    storage = optuna.storages.JournalStorage(backend)
    for index, line in enumerate(lines):
        try:
            backend.lines.append(line.decode())
            storage.get_all_studies()  # replays the new line
        except _REPLAY_ERRORS:
            return index
    return len(lines)


class _InMemoryJournalBackend(BaseJournalBackend):
    def __init__(self) -> None:
        self.lines: list[str] = []

    def read_logs(self, log_number_from: int) -> Iterable[dict[str, Any]]:
        return map(json.loads, self.lines[log_number_from:])

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.lines += [json.dumps(log) + "\n" for log in logs]


def serialize_as_journal(study: optuna.Study) -> str:
    """Return the content of a journal file with a copy of `study`, which can be read without its database."""
    journal = _InMemoryJournalBackend()
    optuna.copy_study(
        from_study_name=study.study_name,
        from_storage=study._storage,
        to_storage=optuna.storages.JournalStorage(journal),
    )
    return "".join(journal.lines)
