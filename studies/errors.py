"""Exceptions of a study, and helpers for error messages."""

import errno

from aoa.trainers.atomic_write import FileInUseError
from aoa.trainers.errors import InputError as InputError


class StudyError(RuntimeError):
    """The study cannot continue, or produced no model. Its finished trials and checkpoints are stored."""


def is_storage_error(error: BaseException) -> bool:
    """Return whether `error` is a storage failure (full disk, lost database), which must not fail the trial."""
    if isinstance(error, FileInUseError):
        return True
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
    return type(error).__module__.startswith("sqlalchemy") or type(error).__name__ == "StorageInternalError"


def format_error(error: BaseException) -> str:
    """Return the type and message of `error` on one line."""
    error = getattr(error, "orig", None) or error  # SQLAlchemy's wrapper adds the statement and a link
    return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"


class StopRequested(BaseException):
    """The current task must stop and remain resumable. A BaseException, so that `except Exception` ignores it."""


class DeviceError(RuntimeError):
    """The trial left the device unusable for this process."""
