"""The weights from which a fine-tuning study starts."""

from torch import Tensor

from aoa.studies.errors import StudyError
from aoa.studies.storage.base import ArtifactStore
from aoa.studies.storage.checkpoint_keys import INITIAL_WEIGHTS_NAME
from aoa.studies.training.resumable_training import ResumableTraining
from aoa.trainers.checkpoints.metadata import read_metadata
from aoa.trainers.checkpoints.serialization import deserialize_checkpoint, serialize_model


def read_initial_weights(artifacts: ArtifactStore) -> dict[str, Tensor]:
    """Return the weights that the command stored among `artifacts`, or raise `StudyError`."""
    if (content := artifacts.read(INITIAL_WEIGHTS_NAME)) is None:
        raise StudyError(f"The artifact {INITIAL_WEIGHTS_NAME} is damaged or missing")
    return deserialize_checkpoint(content)[0]


def select_fallback_model(training: ResumableTraining, trial_model: bytes | None) -> bytes | None:
    """Return the model that the final `training` must beat: `trial_model`, or the initial weights if they are better.

    A short fine-tuning on similar data may not recover from its first steps.
    """
    context, metadata = training.context, training.initial_metadata
    if context.initial_weights is None:
        return trial_model
    network = context.create_network(metadata).to(context.device).eval()
    metadata, _ = context.evaluator.evaluate_subset(network, metadata)
    if trial_model and read_metadata(trial_model).validation["iou"] >= metadata.validation["iou"]:
        return trial_model
    return serialize_model(network, metadata)
