"""The names of a study's checkpoints in its artifact store."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from aoa.studies.storage.base import ArtifactStore
from aoa.trainers.checkpoints.metadata import read_metadata

STATE, MODEL, FINAL_MODEL = "state", "model", "final-model"
INITIAL_WEIGHTS_NAME = "initial-weights.safetensors"  # of every trial of a fine-tuning study
_NAME = re.compile(r"(?P<owner>\d+|train-\d+-\d+)\.(?P<kind>[\w-]+)\.(?:safetensors|png)")


@dataclass(frozen=True)
class CheckpointKey:
    """Identifies a checkpoint and its preview image.

    Attributes:
        owner: A trial number, or the name of a continued training (`for_continued_training`).
        kind: `STATE` for everything that training resumes from, `MODEL` for the averaged weights after a segment,
            `FINAL_MODEL` for weights that have their final validation score, or the name of a fork's state.
    """

    owner: int | str
    kind: str

    @classmethod
    def for_continued_training(cls, trial: int, sample_count: int, kind: str) -> "CheckpointKey":
        """Return the key of a training that continues the model of `trial` after `sample_count` samples."""
        return cls(f"train-{trial}-{sample_count}", kind)

    @classmethod
    def parse_all(cls, names: Iterable[str]) -> set["CheckpointKey"]:
        """Return the keys of those artifact `names` that are checkpoints or their previews."""
        matches = filter(None, map(_NAME.fullmatch, names))
        return {
            cls(int(match["owner"]) if match["owner"].isdigit() else match["owner"], match["kind"]) for match in matches
        }

    @property
    def name(self) -> str:
        return f"{self.owner}.{self.kind}.safetensors"

    @property
    def preview_name(self) -> str:
        return f"{self.owner}.{self.kind}.png"


def list_checkpoints(artifacts: ArtifactStore, kind: str) -> list[CheckpointKey]:
    """Return the keys of the stored checkpoints of `kind`, without verifying their content."""
    names = sorted(artifacts.list_names())
    return sorted((key for key in CheckpointKey.parse_all(names) if key.kind == kind and key.name in names), key=str)


def write_model(artifacts: ArtifactStore, key: CheckpointKey, model: bytes, preview: bytes | None) -> None:
    """Store `model` and its `preview` image, or delete the preview of the previous model of `key`."""
    if preview:
        artifacts.write(key.preview_name, preview)
    else:
        artifacts.delete(key.preview_name)
    artifacts.write(key.name, model)


def delete_checkpoint(artifacts: ArtifactStore, key: CheckpointKey) -> None:
    """Delete the checkpoint `key` and its preview image."""
    artifacts.delete(key.name)
    artifacts.delete(key.preview_name)


def offer_final_model(artifacts: ArtifactStore, key: CheckpointKey, model: bytes, preview: bytes | None) -> None:
    """Store `model` as the only final model, unless a stored one has at least its validation IoU."""
    previous_keys, iou = list_checkpoints(artifacts, FINAL_MODEL), read_metadata(model).validation["iou"]
    stored_models = filter(None, (artifacts.read(previous.name) for previous in previous_keys))
    if any(read_metadata(stored).validation["iou"] >= iou for stored in stored_models):
        return
    write_model(artifacts, key, model, preview)
    for previous in set(previous_keys) - {key}:
        delete_checkpoint(artifacts, previous)
