"""The best model of a run directory: verified on every access, and restored from the checkpoints if it is damaged."""

import json
import logging
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aoa.studies.storage.base import verify_artifact
from aoa.studies.storage.filesystem import FileArtifactStore
from aoa.trainers.atomic_write import FileInUseError, write_atomically, write_unless_in_use
from aoa.trainers.checkpoints.metadata import CorruptCheckpointError, ModelMetadata, read_metadata

BEST_FILE, MODEL_FILE, PREDICTIONS_FILE = "best.json", "best.safetensors", "predictions.png"
PENDING_MODEL_FILE = "best.pending.safetensors"  # the best model while another program has MODEL_FILE open
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredModel:
    """The `path` of a verified model file, and its `metadata`."""

    path: Path
    metadata: ModelMetadata


def _get_rank(metadata: ModelMetadata) -> tuple[bool, float]:
    return metadata.final, metadata.validation["iou"]


@dataclass(frozen=True)
class ModelFile:
    """The model files of the run in `directory`. Methods other than `read_intact` require the results lock."""

    directory: Path

    def read_intact(self) -> StoredModel | None:
        """Return the model if it needs no repair. This writes nothing, so it works in a read-only directory."""
        if not (self.directory / PENDING_MODEL_FILE).exists():
            with suppress(FileNotFoundError, CorruptCheckpointError):
                return self._read_verified(MODEL_FILE)
        return None

    def repair(self) -> StoredModel | None:
        """Return the model after restoring it if necessary, or None if the run has none.

        Raises:
            CorruptCheckpointError: The model is damaged or missing, and no checkpoint is as good as it was.
        """
        try:
            return self._write_model(self._read_verified(PENDING_MODEL_FILE).path.read_bytes())
        except FileNotFoundError:
            pass
        except CorruptCheckpointError as error:
            _logger.warning("%s It is discarded.", error)
            (self.directory / PENDING_MODEL_FILE).unlink()
        recorded_rank = self._read_recorded_rank()
        try:
            return self._read_verified(MODEL_FILE)
        except FileNotFoundError:
            if recorded_rank is None:
                return None
            problem = f"{self.directory / MODEL_FILE} is missing."
        except CorruptCheckpointError as error:
            problem = str(error)
        checkpoint = self._find_best_checkpoint()
        if checkpoint is None or (recorded_rank and _get_rank(checkpoint.metadata) < recorded_rank):
            raise CorruptCheckpointError(
                f"{problem} The directory has no intact copy. "
                "Run the study's command again to retrain the model or to fetch it from the database."
            )
        self._keep_damaged_copy()
        _logger.warning("%s Restored it from %s.", problem, checkpoint.path)
        return self._write_model(checkpoint.path.read_bytes())

    def update(self, content: bytes, preview: bytes | None) -> bool:
        """Store the model `content` and its `preview` unless the current model is as good; return whether it was."""
        current_model = None
        try:
            current_model = self.repair()
        except CorruptCheckpointError:
            _logger.warning("%s is damaged or missing. Replacing it.", self.directory / MODEL_FILE)
            self._keep_damaged_copy()
        metadata = read_metadata(content)
        if current_model and _get_rank(metadata) <= _get_rank(current_model.metadata):
            if preview and metadata == current_model.metadata:  # in case the stored preview is damaged
                write_unless_in_use(self.directory / PREDICTIONS_FILE, preview)
            return False
        if preview:
            write_unless_in_use(self.directory / PREDICTIONS_FILE, preview)
        self._write_model(content)
        return True

    def read_preview(self) -> bytes | None:
        """Return the model's preview image, restored from the checkpoints if necessary, or None if there is none."""
        path = self.directory / PREDICTIONS_FILE
        try:
            verify_artifact(preview := path.read_bytes(), path)
            return preview
        except FileNotFoundError:
            pass
        except CorruptCheckpointError as error:
            _logger.warning("%s", error)
        model, checkpoint = self.read_intact(), self._find_best_checkpoint()
        if not (model and checkpoint and model.metadata == checkpoint.metadata):
            return None
        if restored_preview := FileArtifactStore(self.directory).read(checkpoint.path.with_suffix(".png").name):
            write_unless_in_use(path, restored_preview)
        return restored_preview

    def _read_verified(self, name: str) -> StoredModel:
        path = self.directory / name
        verify_artifact(path.read_bytes(), path)
        return StoredModel(path, read_metadata(path))

    def _write_model(self, content: bytes) -> StoredModel:
        path, pending_path = self.directory / MODEL_FILE, self.directory / PENDING_MODEL_FILE
        try:
            write_atomically(path, content)
        except FileInUseError as error:
            write_atomically(pending_path, content)
            _logger.warning("%s The new model is in %s until the next command.", error, pending_path)
            return StoredModel(pending_path, read_metadata(content))
        pending_path.unlink(missing_ok=True)
        return StoredModel(path, read_metadata(content))

    def _keep_damaged_copy(self) -> None:
        with suppress(FileNotFoundError):
            shutil.copyfile(self.directory / MODEL_FILE, self.directory / f"{MODEL_FILE}.damaged")

    def _read_recorded_rank(self) -> tuple[bool, float] | None:
        with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            record = json.loads((self.directory / BEST_FILE).read_bytes())["model"]
            return bool(record["final"]), float(record["validation"]["iou"])
        return None

    def _find_best_checkpoint(self) -> StoredModel | None:
        artifacts = FileArtifactStore(self.directory)
        models = [
            StoredModel(artifacts.get_path(name), read_metadata(content))
            for name in sorted(artifacts.list_names())
            if name.endswith("model.safetensors") and (content := artifacts.read(name))
        ]
        return max(models, key=lambda model: _get_rank(model.metadata), default=None)
