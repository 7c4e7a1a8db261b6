"""Scores networks on the validation subset, the validation split and the test split."""

import math
import timeit
from collections.abc import Callable, Iterable
from functools import cached_property
from statistics import median

import numpy as np
import torch

from aoa.studies.config.run_config import RunConfig
from aoa.studies.search.history import GroupCounts
from aoa.trainers.checkpoints.loading import create_predictor
from aoa.trainers.checkpoints.metadata import ModelMetadata
from aoa.trainers.data import Dataset
from aoa.trainers.models.network import Network
from aoa.trainers.scores.previews import render_preview_png, select_example_tiles
from aoa.trainers.scores.tiles import REPRESENTATIVE_PIXEL_COUNT, TILE_SIZE, Scene, select_validation_subset
from aoa.trainers.scores.validation import ValidationResult, validate_predictor

_MAX_GROUP_COUNT = 16  # bounds what a measurement stores
_MIN_TILE_SIZE = 128
_DURATION_MARGIN = 1.4


class Evaluator:
    """Each `evaluate_*` method returns a copy of the given metadata with the new scores."""

    def __init__(
        self, run_config: RunConfig, dataset: Dataset, device: torch.device, after_batch: Callable[[], None]
    ) -> None:
        self._run_config, self._dataset, self._device, self._after_batch = run_config, dataset, device, after_batch

    @cached_property
    def validation_subset(self) -> list[Scene]:
        """The tiles on which all trials are compared."""
        config = self._run_config
        is_format_1 = config.subset_pixels is None
        # Errors are spatially correlated, so many small tiles represent the split better than a few large ones.
        tile_size = TILE_SIZE if is_format_1 else min(max(2 * config.starting_crop_size, _MIN_TILE_SIZE), TILE_SIZE)
        return select_validation_subset(
            self._dataset.val,
            config.subset_pixel_count,
            max(tile_size, config.space.crop),
            includes_extremes=is_format_1,
        )

    @cached_property
    def final_validation_scenes(self) -> list[Scene]:
        """The validation split or, if the run's timeout does not afford that, tiles of it."""
        config, scenes = self._run_config, self._dataset.val
        if config.final_validation_pixels is None:
            return list(scenes)
        return select_validation_subset(scenes, config.final_validation_pixels, max(TILE_SIZE, config.space.crop))

    @cached_property
    def _example_tiles(self) -> list[Scene]:
        return select_example_tiles(select_validation_subset(self._dataset.val, REPRESENTATIVE_PIXEL_COUNT))

    def evaluate_subset(self, network: Network, metadata: ModelMetadata) -> tuple[ModelMetadata, GroupCounts]:
        """Also return the intersection and union of each group of tiles, from which the noise is estimated."""
        result = self._validate(network, metadata, self.validation_subset)
        return _add_validation(metadata, result, final=False), _count_groups(result)

    def evaluate_validation(self, network: Network, metadata: ModelMetadata) -> tuple[ModelMetadata, GroupCounts]:
        """Choose the threshold on `final_validation_scenes`, and also return the counts of each group of them."""
        result = self._validate(network, metadata, self.final_validation_scenes)
        pixel_count = sum(labels.size for _, labels in self.final_validation_scenes)
        metadata = metadata.model_copy(update={"validation_fraction": pixel_count / len(self._dataset.val.labels)})
        return _add_validation(metadata, result, final=True), _count_groups(result)

    def evaluate_test(self, network: Network, metadata: ModelMetadata) -> ModelMetadata:
        """Score the test split at the threshold of `metadata`."""
        result = self._validate(network, metadata, self._dataset.test, metadata.threshold)
        return metadata.model_copy(update={"test": result.scores})

    def render_preview(self, network: Network, metadata: ModelMetadata) -> bytes:
        """Return a PNG image of predictions on validation tiles."""
        predictor = create_predictor(network, metadata, self._device)
        return render_preview_png(predictor, self._example_tiles)

    def create_duration_estimator(
        self, network: Network, metadata: ModelMetadata
    ) -> Callable[[Iterable[Scene]], float]:
        """Time a few predictions, and return a function that bounds the seconds for scoring any scenes."""
        predictor = create_predictor(network, metadata, self._device)

        def count_window_pixels(scenes: Iterable[Scene]) -> int:
            return sum(
                math.prod(predictor.plan_windows(side).weights.size for side in labels.shape) for _, labels in scenes
            )

        def measure_pixel_seconds(scenes: list[Scene], repeat_count: int) -> float:
            durations = timeit.repeat(lambda: validate_predictor(predictor, scenes), number=1, repeat=repeat_count)
            return median(durations) / count_window_pixels(scenes)

        # The median, because the first call is slow and any other may be disturbed.
        pixel_seconds = measure_pixel_seconds(
            self._example_tiles[:1] * (predictor.batch_pixel_count // TILE_SIZE**2), 3
        )
        image, labels = max(self._dataset.val, key=lambda scene: scene[1].size)
        window = tuple(slice(predictor.plan_windows(side).size) for side in labels.shape)
        if labels[window].size > predictor.batch_pixel_count:  # beyond the cache, a pixel can take twice as long
            pixel_seconds = max(pixel_seconds, measure_pixel_seconds([(image[window], labels[window])], 1))
        return lambda scenes: _DURATION_MARGIN * pixel_seconds * count_window_pixels(scenes)

    def _validate(
        self, network: Network, metadata: ModelMetadata, scenes: Iterable[Scene], threshold: float | None = None
    ) -> ValidationResult:
        predictor = create_predictor(network, metadata, self._device)
        return validate_predictor(predictor, scenes, self._after_batch, threshold=threshold)


def _count_groups(result: ValidationResult) -> GroupCounts:
    counts = np.array([(each.true_positive, each.true_positive + each.error_count) for each in result.scene_counts])
    group_count = min(len(counts), _MAX_GROUP_COUNT)
    groups = (counts[index::group_count].sum(axis=0) for index in range(group_count))
    return tuple((int(intersection), int(union)) for intersection, union in groups)


def _add_validation(metadata: ModelMetadata, result: ValidationResult, *, final: bool) -> ModelMetadata:
    changes = {"threshold": result.threshold, "validation": result.scores, "final": final, "test": {}}
    return metadata.model_copy(update=changes)
