"""Pareto fronts, and hypervolume estimated along random rays from a reference point.

The dominated hypervolume is proportional to the mean, over directions, of the dominated length of each ray, raised to
the number of objectives (Zhang and Golovin, ICML 2020). This needs no box decomposition, so its cost is linear in the
number of objectives.
"""

from __future__ import annotations

import numpy as np

RAY_COUNT = 64


def find_non_dominated(losses: np.ndarray) -> np.ndarray:
    """Return the row indices of the Pareto front of `losses`, an array of shape (trials, objectives)."""
    if losses.shape[1] == 2:
        order = np.lexsort(losses.T[::-1])
        second_losses = losses[order, 1]
        return order[second_losses < np.minimum.accumulate(np.r_[np.inf, second_losses[:-1]])]
    remaining, front = np.lexsort(losses.T), []
    while len(remaining):
        front.append(remaining[0])
        remaining = remaining[(losses[remaining] < losses[remaining[0]]).any(axis=1)]
    return np.array(front)


class ParetoFront:
    """A Pareto front, represented by the length of each ray that it dominates.

    Args:
        losses: The observed losses, of shape (trials, objectives).
        rng: Draws the ray directions.
        margin: The least distance of the reference point from the front, as a fraction of the front's extent.
    """

    def __init__(self, losses: np.ndarray, rng: np.random.Generator, margin: float = 0.1) -> None:
        front = losses[find_non_dominated(losses)]
        ideal, nadir = front.min(axis=0), front.max(axis=0)
        # The reference point lies beyond the nadir, so that extending the front also adds hypervolume.
        self._reference = np.maximum(nadir + margin * (nadir - ideal), np.median(losses[:20], axis=0))
        self._extent = np.where(self._reference > ideal, self._reference - ideal, 1.0)
        rays = np.abs(rng.standard_normal((losses.shape[1], RAY_COUNT))) + 1e-9
        self._rays = rays / np.linalg.norm(rays, axis=0)
        self.size, self.ray_lengths = len(front), np.zeros(RAY_COUNT)
        self.add_points(front)

    def add_points(self, losses: np.ndarray) -> None:
        """Extend the dominated region by `losses`, of shape (points, objectives)."""
        self.ray_lengths = np.maximum(self.ray_lengths, self.compute_ray_lengths(losses.T[:, :, None]).max(axis=0))

    def compute_ray_lengths(self, losses: np.ndarray) -> np.ndarray:
        """Map `losses` of shape (objectives, points, 1 or RAY_COUNT) to dominated lengths (points, RAY_COUNT)."""
        objectives = zip(losses, self._reference, self._extent, self._rays, strict=True)
        return np.minimum.reduce([(reference - loss) / (extent * ray) for loss, reference, extent, ray in objectives])

    def estimate_log_improvement(self, samples: np.ndarray) -> np.ndarray:
        """Return each point's log expected hypervolume improvement, from `samples` of its losses, one per ray."""
        lengths, power = self.compute_ray_lengths(samples), len(samples)
        improvement = np.maximum(np.maximum(lengths, self.ray_lengths) ** power - self.ray_lengths**power, 0)
        # Points with no improvement in any sample are ordered by their distance from the front.
        return np.log(improvement.mean(axis=1) + 1e-30) + np.minimum((lengths - self.ray_lengths).max(axis=1), 0)


def compute_distance_from_front(losses: np.ndarray) -> np.ndarray:
    """Return a sort key per row of `losses`: positive if dominated, else lower the more rays the row determines."""
    front = ParetoFront(losses, np.random.default_rng(0))
    distances = front.ray_lengths - front.compute_ray_lengths(losses.T[:, :, None])
    return distances.min(axis=1) - (distances <= 0).mean(axis=1)
