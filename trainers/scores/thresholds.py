"""Selection of the probability threshold for the road class."""

import numpy as np
import torch
from torch import Tensor

from aoa.trainers.data.dataset import BACKGROUND, ROAD
from aoa.trainers.scores.confusion import ConfusionCounts


class ThresholdSweep:
    """Confusion counts for every threshold, from one histogram of probabilities per scene and label."""

    BIN_COUNT = 100

    def __init__(self) -> None:
        self._histograms = np.zeros((3, self.BIN_COUNT), dtype=np.int64)
        self._scene_histograms: list[np.ndarray] = []

    def add_batch(self, probabilities: Tensor, labels: np.ndarray) -> None:
        """Count `probabilities` by their `labels` (scenes, H, W), on the device of `probabilities`."""
        bins = (probabilities * self.BIN_COUNT).short().clamp_(max=self.BIN_COUNT - 1)
        histogram_indices = bins.add_(torch.tensor(labels, device=bins.device), alpha=self.BIN_COUNT)
        counts = [indices.flatten().bincount(minlength=3 * self.BIN_COUNT) for indices in histogram_indices]
        histograms = torch.stack(counts).view(len(counts), 3, -1).cpu().numpy()
        self._histograms += histograms.sum(axis=0)
        self._scene_histograms.extend(histograms)

    def get_counts(self, threshold: float) -> ConfusionCounts:
        """Return the counts for predicting road at probabilities >= `threshold`, a multiple of 1 / BIN_COUNT."""
        return self._count_pixels(self._histograms, threshold)

    def get_scene_counts(self, threshold: float) -> list[ConfusionCounts]:
        """Return the counts at `threshold` for each scene."""
        return [self._count_pixels(histograms, threshold) for histograms in self._scene_histograms]

    def _count_pixels(self, histograms: np.ndarray, threshold: float) -> ConfusionCounts:
        first_bin = round(threshold * self.BIN_COUNT)
        road, background = histograms[ROAD], histograms[BACKGROUND]
        histogram_slices = road[first_bin:], background[first_bin:], road[:first_bin], background[:first_bin]
        return ConfusionCounts(*(int(bins.sum()) for bins in histogram_slices))

    def find_best_threshold(self) -> float:
        """Return the threshold with the highest IoU; among ties, the one nearest to 0.5."""
        thresholds = [bin_index / self.BIN_COUNT for bin_index in range(1, self.BIN_COUNT)]
        return max(thresholds, key=lambda threshold: (self.get_counts(threshold).iou, -abs(threshold - 0.5)))
