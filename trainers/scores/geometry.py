"""Morphology and boundary distances of boolean masks, in pixels."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.spatial import KDTree


def _iterate_shifts(mask: np.ndarray, radius: int) -> Iterator[np.ndarray]:
    """Yield `mask` shifted by every offset in a disk. Combining these is many times faster than SciPy's morphology."""
    height, width = mask.shape
    padded = np.pad(mask, radius)
    for top, left in product(range(2 * radius + 1), repeat=2):
        if (top - radius) ** 2 + (left - radius) ** 2 <= radius**2:
            yield padded[top : top + height, left : left + width]


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Return the pixels within the Euclidean distance `radius` of `mask`."""
    dilated = np.zeros_like(mask)
    for shifted in _iterate_shifts(mask, radius):
        dilated |= shifted
    return dilated


def find_boundary(mask: np.ndarray) -> np.ndarray:
    """Return the pixels of `mask` that are 4-adjacent to the background or to the image border."""
    eroded = mask.copy()
    for shifted in _iterate_shifts(mask, 1):
        eroded &= shifted
    return mask & ~eroded


def compute_boundary_distances(first_mask: np.ndarray, second_mask: np.ndarray) -> np.ndarray:
    """Return the distances from each boundary pixel of `first_mask` to the boundary of `second_mask`, and vice versa.

    Neither mask may be empty.
    """
    points = [
        np.column_stack(np.divmod(np.flatnonzero(find_boundary(mask)), mask.shape[1]))
        for mask in (first_mask, second_mask)
    ]
    trees = [KDTree(coordinates, balanced_tree=False) for coordinates in points]
    return np.concatenate([trees[1].query(points[0])[0], trees[0].query(points[1])[0]])
