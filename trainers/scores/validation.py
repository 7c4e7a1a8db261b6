"""Evaluates a network on validation scenes and selects its threshold."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice

import numpy as np

from aoa.trainers.data.dataset import find_image_pixels
from aoa.trainers.errors import TrainingDivergedError
from aoa.trainers.prediction import Predictor
from aoa.trainers.scores.confusion import ConfusionCounts
from aoa.trainers.scores.thresholds import ThresholdSweep
from aoa.trainers.scores.tiles import Scene


@dataclass(frozen=True)
class ValidationResult:
    """The confusion `counts` at `threshold`, which are the sum of the `scene_counts`."""

    threshold: float
    counts: ConfusionCounts
    scene_counts: list[ConfusionCounts]

    @property
    def scores(self) -> dict[str, float]:
        """The metrics that are stored with a model, by key."""
        return self.counts.compute_metrics()


def _iterate_batches(scenes: Iterable[Scene], pixel_count: int) -> Iterator[list[Scene]]:
    """Yield consecutive `scenes` of one shape, up to `pixel_count` pixels and at least one scene at a time."""
    for shape, group in groupby(scenes, lambda scene: scene[1].shape):
        while batch := list(islice(group, max(1, pixel_count // math.prod(shape)))):
            yield batch


def validate_predictor(
    predictor: Predictor,
    scenes: Iterable[Scene],
    after_batch: Callable[[], None] = lambda: None,
    *,
    threshold: float | None = None,
) -> ValidationResult:
    """Count the correct and incorrect pixels of a prediction.

    Args:
        predictor: The model to evaluate. Its own threshold is ignored.
        scenes: Pairs of image and labels.
        after_batch: Called after each batch. It may raise to abort the validation.
        threshold: The threshold to apply. By default the one with the highest IoU.

    Raises:
        TrainingDivergedError: The network outputs NaN.
    """
    sweep = ThresholdSweep()
    for batch in _iterate_batches(scenes, predictor.batch_pixel_count):
        probabilities = predictor.predict_on_device(
            [(image, find_image_pixels(image, labels)) for image, labels in batch]
        )
        if probabilities.sum().isnan():
            raise TrainingDivergedError("The network's output is not finite.")
        sweep.add_batch(probabilities, np.stack([labels for _, labels in batch]))
        after_batch()
    threshold = threshold or sweep.find_best_threshold()
    return ValidationResult(threshold, sweep.get_counts(threshold), sweep.get_scene_counts(threshold))
