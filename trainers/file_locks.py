"""File locks that a dead process cannot hold forever, on any file system."""

import errno
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import filelock

LEASE_SECONDS = 60.0
_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


def create_file_lock(path: Path, **options: Any) -> filelock.BaseFileLock:
    """Return an operating-system lock, or a lease where the file system has no `flock` (some Lustre and NFS mounts).

    The owner of a lease renews it from a thread. It expires once a contender has seen it unchanged for
    `LEASE_SECONDS`, so a contender must retry with the same lock object.

    Args:
        path: The lock file. Its directory is created if necessary.
        options: Keyword arguments of `filelock.BaseFileLock`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    if _supports_native_locks(path.parent.resolve()):
        return filelock.FileLock(path, fallback_to_soft=False, **options)
    # Another suffix, because a leftover `.lock` file would count as a marker that never expires.
    return filelock.SoftFileLease(path.with_suffix(".lease"), lease_duration=LEASE_SECONDS, **options)


@cache
def _supports_native_locks(directory: Path) -> bool:
    with tempfile.TemporaryFile(dir=directory) as file:
        try:
            filelock.lock_descriptor(file.fileno(), blocking=False)
        except OSError as error:
            if error.errno not in _UNSUPPORTED_ERRNOS:
                raise
            return False
    return True
