"""Which weights the final training delivers, and what they are scored on."""

import time
from dataclasses import replace

import numpy as np
import pytest

from aoa.studies.errors import StopRequested
from aoa.studies.reporting.summary import describe_model
from aoa.studies.storage.checkpoint_keys import MODEL, CheckpointKey
from aoa.studies.training.final_training import ScoringPlan, plan_scoring, run_final_training
from aoa.trainers.checkpoints.metadata import read_metadata
from aoa.trainers.checkpoints.serialization import serialize_model
from aoa.trainers.data import dataset_from_arrays
from aoa.trainers.errors import TrainingDivergedError


def set_iou(metadata, iou, *, final=False):
    return metadata.model_copy(update={"validation": {"iou": iou}, "final": final})


def deliver_model(training, sample_count, *, subset_iou=None, plan=None, has_previous_model=True):
    """Train, against untrained previous weights that claim a subset IoU of 0.5."""
    previous_model = serialize_model(training.trainer.network, set_iou(training.metadata, 0.5))

    def train():
        training.train(sample_count, decay=True)
        _, metadata = training.measure(sample_count)
        return metadata if subset_iou is None else set_iou(metadata, subset_iou)

    model, _ = run_final_training(
        training, train, previous_model if has_previous_model else None, plan or ScoringPlan()
    )
    return read_metadata(model)


@pytest.mark.parametrize(
    ("intersections", "sample_count", "discarded_iou"),
    [((60, 60, 60), 16, None), ((39, 40, 41), 0, 0.4), ((10, 55, 55), 16, None), ((45,), 16, None), ((30,), 0, 0.3)],
    ids=["better", "worse on every scene", "worse on one scene", "small loss on the only scene", "large loss on it"],
)
def test_loss_on_the_subset_is_checked_on_the_whole_split(
    context, create_training, intersections, sample_count, discarded_iou
):
    def evaluate_validation(_, metadata):
        counts = intersections if metadata.samples else [50] * len(intersections)
        return set_iou(metadata, np.mean(counts) / 100, final=True), tuple((count, 100) for count in counts)

    context.evaluator.evaluate_validation = evaluate_validation
    metadata = deliver_model(create_training(), 16, subset_iou=0.1)
    assert (metadata.final, metadata.samples, metadata.discarded_iou) == (True, sample_count, discarded_iou)


@pytest.mark.parametrize(("subset_iou", "sample_count"), [(0.45, 16), (0.3, 0)])
def test_without_time_for_the_whole_split_only_a_large_loss_discards(create_training, subset_iou, sample_count):
    plan = ScoringPlan(deadline=time.time() + 100, validation_seconds=60)
    metadata = deliver_model(create_training(), 16, subset_iou=subset_iou, plan=plan)
    assert (metadata.final, metadata.samples) == (True, sample_count)


@pytest.mark.parametrize("subset_iou", [0.6, 0.45])
def test_trained_weights_are_stored_before_the_scoring_that_a_deadline_may_interrupt(
    context, create_training, subset_iou
):
    def interrupt_validation(*_):
        raise StopRequested

    context.evaluator.evaluate_validation = interrupt_validation
    with pytest.raises(StopRequested):
        deliver_model(create_training(), 16, subset_iou=subset_iou, plan=ScoringPlan(deadline=time.time() + 100))
    metadata = read_metadata(context.artifacts.read(CheckpointKey(0, MODEL).name))
    assert (metadata.final, metadata.samples) == (False, 16)


def test_diverged_training_delivers_the_previous_model_if_there_is_one(create_training):
    metadata = deliver_model(create_training(learning_rate=1e38, optimizer="sgd"), 400)
    assert (metadata.samples, metadata.discarded_iou) == (0, 0)
    with pytest.raises(TrainingDivergedError):
        deliver_model(create_training(learning_rate=1e38, optimizer="sgd"), 400, has_previous_model=False)


def test_limited_final_score_states_its_share_of_the_split(context, create_training, arrays):
    large = dataset_from_arrays(*(stack[:1].repeat(32, 1).repeat(32, 2) for stack in arrays))
    context.dataset = replace(context.dataset, val=large.train)
    context.run_config = context.run_config.model_copy(update={"final_validation_pixels": 4 * 256**2})
    metadata = deliver_model(create_training(), 16, has_previous_model=False)
    assert metadata.validation_fraction == pytest.approx(4 * 256**2 / len(large.train.labels), rel=0.5)
    assert f"on {metadata.validation_fraction:.1%} of the validation split" in describe_model(metadata)


def test_test_split_is_scored_only_if_there_is_time(context, create_training, arrays):
    mislabeled = dataset_from_arrays(arrays[0], np.roll(arrays[1], 32, axis=(1, 2)))
    context.dataset = replace(context.dataset, test=mislabeled.test)
    metadata = deliver_model(create_training(), 800)
    assert (metadata.final, metadata.samples) == (True, 800)
    assert metadata.test["iou"] < 0.1 < 0.5 < metadata.validation["iou"]
    training = create_training(1)
    late = deliver_model(training, 8, plan=plan_scoring(training, time.time()))
    assert (late.final, late.test) == (True, {})
