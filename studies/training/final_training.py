"""The final training: a learning-rate decay over the remaining budget, and the final scores."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from aoa.studies.search.history import estimate_paired_standard_error
from aoa.studies.storage.checkpoint_keys import MODEL, CheckpointKey, write_model
from aoa.studies.training.context import TrainingContext
from aoa.studies.training.resumable_training import ResumableTraining
from aoa.trainers.checkpoints.loading import load_predictor
from aoa.trainers.checkpoints.metadata import ModelMetadata, read_metadata
from aoa.trainers.checkpoints.serialization import serialize_model
from aoa.trainers.errors import TrainingDivergedError
from aoa.trainers.models.network import Network

MIN_IOU_RATIO = 0.8  # where the noise cannot be estimated, the new weights need this share of the previous IoU
_PREVIOUS_MODEL_MARGIN = 2  # standard errors by which the weights from before the final training must beat it
_MAX_TEST_FRACTION = 0.05  # of the time left; a slower test split is left to `aoa-tune evaluate`
_SUBSET_PASSES, _SAVING_SECONDS = 3, 1.0  # for the last measurement, the preview and writing the model


@dataclass(frozen=True)
class ScoringPlan:
    """How a deadline is divided between training and scoring."""

    deadline: float = math.inf
    training_deadline: float = math.inf
    validation_seconds: float = 0.0
    test_seconds: float | None = 0.0  # None if the test split is not scored

    def has_time_for_second_validation(self) -> bool:
        """Return whether two models can still get their final validation score."""
        return time.time() + 2 * self.validation_seconds < self.deadline


def plan_scoring(training: ResumableTraining, deadline: float) -> ScoringPlan:
    """Reserve the time that scoring the network of `training` will take before `deadline`."""
    if deadline == math.inf:
        return ScoringPlan()
    dataset, evaluator = training.context.dataset, training.context.evaluator
    estimate_seconds = evaluator.create_duration_estimator(training.trainer.network, training.metadata)
    validation_seconds = estimate_seconds(evaluator.final_validation_scenes)
    test_seconds = estimate_seconds(dataset.test)
    includes_test = test_seconds < _MAX_TEST_FRACTION * (deadline - time.time())
    reserved_seconds = validation_seconds + includes_test * test_seconds + _SAVING_SECONDS
    reserved_seconds += _SUBSET_PASSES * estimate_seconds(evaluator.validation_subset)
    return ScoringPlan(
        deadline, deadline - reserved_seconds, validation_seconds, test_seconds if includes_test else None
    )


def run_final_training(
    training: ResumableTraining, train: Callable[[], ModelMetadata], previous_model: bytes | None, plan: ScoringPlan
) -> tuple[bytes, bytes]:
    """Return the better of the new weights and `previous_model`, with its final scores, and its preview image.

    Args:
        training: The training that `train` advances.
        train: Trains to the end, and returns the metadata with the scores on the validation subset.
        previous_model: The model from before this training, if one is stored.
        plan: Which scores there is time for.

    Raises:
        TrainingDivergedError: The training diverged, and there is no previous model.
    """
    context = training.context
    try:
        metadata = train()
        with training.trainer.use_averaged_weights() as network:
            if plan.deadline < math.inf and _is_acceptable_on_subset(metadata, previous_model):
                # If the deadline interrupts the scoring, these weights are delivered with their subset scores.
                key = CheckpointKey(metadata.trial, MODEL)
                write_model(context.artifacts, key, serialize_model(network, metadata), None)
            metadata, previous = _compare_with_previous(context, network, metadata, previous_model, plan)
            if previous is None:
                return _finalize_model(context, network, metadata, plan)
        discarded_iou = metadata.validation["iou"]
    except TrainingDivergedError:
        if previous_model is None:
            raise
        previous, discarded_iou = _load_model(context, previous_model), 0.0
    network, metadata = previous
    return _finalize_model(context, network, metadata.model_copy(update={"discarded_iou": discarded_iou}), plan)


def _is_acceptable_on_subset(metadata: ModelMetadata, previous_model: bytes | None) -> bool:
    if previous_model is None:
        return True
    previous = read_metadata(previous_model)
    return not previous.final and metadata.validation["iou"] >= MIN_IOU_RATIO * previous.validation["iou"]


def _load_model(context: TrainingContext, model: bytes) -> tuple[Network, ModelMetadata]:
    return load_predictor(model, context.device, context.model_factory).network, read_metadata(model)


def _compare_with_previous(
    context: TrainingContext, network: Network, metadata: ModelMetadata, previous_model: bytes | None, plan: ScoringPlan
) -> tuple[ModelMetadata, tuple[Network, ModelMetadata] | None]:
    """Return `metadata` with any new scores, and the previous model if that is the better one.

    The subset favors the weights that it selected, so it can accept the new ones, but rejects only a large loss.
    """
    if previous_model is None:
        return metadata, None
    previous_metadata = read_metadata(previous_model)
    if not previous_metadata.final:
        has_time = plan.has_time_for_second_validation()
        if metadata.validation["iou"] >= (1 if has_time else MIN_IOU_RATIO) * previous_metadata.validation["iou"]:
            return metadata, None
        if not has_time:
            return metadata, _load_model(context, previous_model)
    previous_network, _ = _load_model(context, previous_model)
    metadata, counts = context.evaluator.evaluate_validation(network, metadata)
    margin = 0.0
    if not previous_metadata.final:
        previous_metadata, previous_counts = context.evaluator.evaluate_validation(previous_network, previous_metadata)
        # On a few validation scenes, barely trained weights can lead by chance.
        margin = _PREVIOUS_MODEL_MARGIN * estimate_paired_standard_error(counts, previous_counts)
        if len(counts) == 1:  # one scene gives no standard error
            margin = (1 - MIN_IOU_RATIO) * previous_metadata.validation["iou"]
    is_improved = metadata.validation["iou"] + margin > previous_metadata.validation["iou"]
    return metadata, None if is_improved else (previous_network, previous_metadata)


def _finalize_model(
    context: TrainingContext, network: Network, metadata: ModelMetadata, plan: ScoringPlan
) -> tuple[bytes, bytes]:
    evaluator = context.evaluator
    if not metadata.final:
        metadata, _ = evaluator.evaluate_validation(network, metadata)
    has_time_for_test = plan.test_seconds is not None and time.time() + plan.test_seconds < plan.deadline
    if has_time_for_test and len(context.dataset.test) and not metadata.test:
        metadata = evaluator.evaluate_test(network, metadata)
    return serialize_model(network, metadata), evaluator.render_preview(network, metadata)
