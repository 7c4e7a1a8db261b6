"""Projection of candidates onto valid points, and removal of duplicates."""

from __future__ import annotations

import numpy as np

from aoa.core.conditional_parameters import ConditionalParameters
from aoa.core.observations import Observations
from aoa.core.unit_cube import UnitCube, hash_points


class CandidateFilter:
    """Converts arbitrary points to candidates that are on the grid, on one conditional branch, and not yet evaluated.

    Args:
        cube: The search space.
        observations: The finished trials.
        pending_points: The points of running trials.
        fixed_point: The coordinates that are already decided, NaN elsewhere.
        is_required: A mask of the parameters that the trial requests on every branch.
    """

    def __init__(
        self,
        cube: UnitCube,
        observations: Observations,
        pending_points: np.ndarray,
        fixed_point: np.ndarray | None = None,
        is_required: np.ndarray | None = None,
    ) -> None:
        self.cube, self.pending_points = cube, pending_points
        self._fixed_point = np.full(cube.dimension_count, np.nan) if fixed_point is None else fixed_point
        self._is_fixed = ~np.isnan(self._fixed_point)
        self._is_required = self._is_fixed if is_required is None else self._is_fixed | is_required
        self._conditionals = ConditionalParameters(_drop_incomplete_points(observations), cube)
        self.is_time_dependent = self._conditionals.is_time_dependent
        self._seen_hashes = np.sort(hash_points(np.concatenate([observations.points, pending_points])))

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Snap `points` to the grid, set the fixed coordinates, and mask inactive parameters."""
        points = np.where(self._is_fixed, self._fixed_point, self.cube.snap_to_grid(points))
        return np.where(self._is_required, points, self._conditionals.mask_inactive(points))

    def filter_new(self, points: np.ndarray) -> np.ndarray:
        """Project `points` and return the distinct new ones, in order. Later calls treat them as duplicates."""
        points = self.project_points(points)
        hashes, rows = np.unique(hash_points(points), return_index=True)
        if len(self._seen_hashes):
            rows = rows[self._seen_hashes.take(np.searchsorted(self._seen_hashes, hashes), mode="clip") != hashes]
        self._seen_hashes = np.sort(np.concatenate([self._seen_hashes, hashes]), kind="stable")
        return points[np.sort(rows)]

    def sample_uniform(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return up to `count` random new points; none only if the space is exhausted."""
        if np.log(self.cube.level_counts).sum() < np.log(4 * len(self._seen_hashes) + 1000):
            return self.filter_new(rng.permutation(self.cube.create_grid()))[:count]
        return self.filter_new(rng.random((1000, self.cube.dimension_count)))[:count]

    def deduplicate_point(self, point: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Project `point`, resampling as few coordinates as possible to make it new. An exhausted space repeats it."""
        new_points = self.filter_new(point[None])
        if not len(new_points):
            is_resampled = rng.random((64, len(point))) < np.linspace(0, 1, 64)[:, None]
            new_points = self.filter_new(np.where(is_resampled, rng.random(is_resampled.shape), point))
        if not len(new_points):
            new_points = self.sample_uniform(rng, 1)
        return new_points[0] if len(new_points) else self.project_points(point[None])[0]


def _drop_incomplete_points(observations: Observations) -> np.ndarray:
    """Return the points, except those of trials that failed before requesting all their parameters."""
    is_failed = observations.is_failed
    if is_failed.all() or not is_failed.any():
        return observations.points
    absent_counts = np.isnan(observations.points).sum(axis=1)
    return observations.points[absent_counts <= absent_counts[~is_failed].max()]
