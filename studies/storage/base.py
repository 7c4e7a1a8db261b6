"""The interfaces to a study's shared state: artifacts, locks and Optuna's storage."""

import io
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from aoa.trainers.checkpoints.checksum import verify_checkpoint
from aoa.trainers.checkpoints.metadata import CorruptCheckpointError

if TYPE_CHECKING:  # commands that only read a model do not import Optuna
    import optuna

POLL_SECONDS = 0.005
_logger = logging.getLogger(__name__)


def verify_artifact(content: bytes, name: str | Path) -> None:
    """Raise `CorruptCheckpointError` if `content` is damaged. The suffix of `name` selects the check."""
    if str(name).endswith(".safetensors"):
        verify_checkpoint(content, name)
    elif str(name).endswith(".png"):
        try:
            Image.open(io.BytesIO(content), formats=["PNG"]).verify()
        except (OSError, SyntaxError, ValueError):
            raise CorruptCheckpointError(f"{name} is damaged: it is not a valid PNG file.") from None


class ArtifactStore(ABC):
    """Named binary files of a study: training states, models and preview images."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Atomically store `content` as `name`, replacing any previous content."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Delete `name` if it exists."""

    @abstractmethod
    def list_names(self) -> list[str]:
        """Return the names of all artifacts, without verifying their content."""

    @abstractmethod
    def _read_unverified(self, name: str) -> bytes | None: ...

    def _format_name(self, name: str) -> str:
        """Return a description of the artifact for messages. It must end with `name`."""
        return name

    def read(self, name: str) -> bytes | None:
        """Return the content of `name`, or None if it is missing. A damaged artifact is logged and deleted."""
        if (content := self._read_unverified(name)) is None:
            return None
        try:
            verify_artifact(content, self._format_name(name))
        except CorruptCheckpointError as error:
            _logger.warning("%s It is discarded, and the study recomputes it if it is needed.", error)
            self.delete(name)
            return None
        return content


class LockManager(ABC):
    """Named, non-reentrant locks that are released when the owning process dies."""

    @abstractmethod
    def try_acquire(self, name: str) -> bool:
        """Acquire the lock `name` without blocking, and return whether that succeeded."""

    @abstractmethod
    def release(self, name: str) -> None:
        """Release the lock `name`, which this manager must hold."""

    @abstractmethod
    def close(self) -> None:
        """Release all locks that this manager holds."""

    def is_locked(self, name: str) -> bool:
        """Return whether another manager holds the lock `name`."""
        if not self.try_acquire(name):
            return True
        self.release(name)
        return False

    @contextmanager
    def hold(self, name: str = "study") -> Iterator[None]:
        """Block until the lock `name` is acquired, and release it on exit."""
        while not self.try_acquire(name):
            time.sleep(POLL_SECONDS)
        try:
            yield
        finally:
            self.release(name)


@dataclass(frozen=True)
class StudyConnection:
    """One process's handles to a study's trials, artifacts and locks. Use them from one thread at a time."""

    storage: "optuna.storages.BaseStorage"
    artifacts: ArtifactStore
    locks: LockManager
    on_close: Callable[[], None] = lambda: None
    back_up_trials: Callable[[], None] = lambda: None

    def open_study(self, name: str) -> "optuna.Study":
        """Load the Optuna study `name`, creating it if necessary."""
        import optuna

        with self.locks.hold():
            return optuna.create_study(storage=self.storage, study_name=name, direction="maximize", load_if_exists=True)

    def close(self) -> None:
        """Release all locks and database connections."""
        self.locks.close()
        self.on_close()
