"""Atomic file writes: a reader, or a restart after a crash, sees either the old or the new content."""

import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PARTIAL_PREFIX = ".partial-"
RENAME_RETRY_SECONDS = (0.01, 0.03, 0.1, 0.3, 1.0, 2.0)
_logger = logging.getLogger(__name__)


class FileInUseError(PermissionError):
    """A file cannot be replaced. On Windows that is the case while another program has it open."""


def replace_file(source: Path, target: Path) -> None:
    """Rename `source` to `target`, waiting a few seconds for readers such as a virus scanner to close `target`."""
    for delay in (0, *RENAME_RETRY_SECONDS):
        time.sleep(delay)
        with suppress(PermissionError):
            source.replace(target)
            return
    raise FileInUseError(f"Cannot replace {target}: it is open in another program, or it is read-only.")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`, and rename it to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix is kept because writers infer the format from it.
    temporary_path = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        replace_file(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Atomically write `content` to `path`, encoding text as UTF-8."""
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_unless_in_use(path: Path, content: str | bytes) -> None:
    """Atomically write `content`, which can be regenerated, to `path`. Log a warning if the file is in use."""
    try:
        write_atomically(path, content)
    except FileInUseError as error:
        _logger.warning(
            "%s It is out of date. Close it, and it is updated by this or the next run of the command.", error
        )
