"""Overlapping windows along one axis of a scene, and the weights that blend them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

MAX_WINDOW_SIZE = 896  # larger windows spend less time on overlaps, but need more memory


@dataclass(frozen=True)
class WindowLayout:
    """The common `size`, the `starts` and the blending `weights` of the windows along one axis."""

    size: int
    starts: list[int]
    weights: np.ndarray  # (windows, size) float32; at every pixel they sum to 1

    @property
    def end(self) -> int:
        """The exclusive end of the last window, which may exceed the scene."""
        return self.starts[-1] + self.size


def plan_windows(length: int, stride: int, receptive_radius: int | None, crop_size: int) -> WindowLayout:
    """Return the fewest windows of equal size that cover an axis.

    Args:
        length: The length of the axis, in pixels.
        stride: The network's total stride. Windows start at multiples of it, so that pooling grids coincide.
        receptive_radius: The network's receptive-field radius, or None if it depends on its whole input.
        crop_size: The side of a training crop, which is the window size if `receptive_radius` is None.
    """

    def round_to_stride(value: float) -> int:
        return -int(-value // stride) * stride

    if receptive_radius is None:
        max_size = round_to_stride(crop_size)
        overlap = min(round_to_stride(crop_size / 4), max_size - stride)
    else:
        overlap = round_to_stride(2 * receptive_radius)
        max_size = round_to_stride(max(MAX_WINDOW_SIZE, 2 * overlap))
    length = round_to_stride(length)
    window_count = max(1, -((overlap - length) // (max_size - overlap)))
    size = max_size if receptive_radius is None else round_to_stride(overlap + (length - overlap) / window_count)
    starts = [(length - size) // stride * index // max(window_count - 1, 1) * stride for index in range(window_count)]

    # Adjacent windows cross-fade at the center of their overlap, where both have their full receptive field.
    fade_length = max(1, overlap if receptive_radius is None else overlap // 4)
    weights = np.ones((window_count, size), np.float32)
    pixel_centers = np.arange(size) + 0.5
    for index, (start, next_start) in enumerate(pairwise(starts)):
        overlap_center = (start + size + next_start) / 2
        weights[index] *= np.clip(0.5 - (start + pixel_centers - overlap_center) / fade_length, 0, 1)
        weights[index + 1] *= np.clip(0.5 + (next_start + pixel_centers - overlap_center) / fade_length, 0, 1)
    pixel_indices = np.add.outer(starts, np.arange(size))
    weight_sums = np.bincount(pixel_indices.ravel(), weights.ravel())
    return WindowLayout(size, starts, (weights / weight_sums[pixel_indices]).astype(np.float32))
