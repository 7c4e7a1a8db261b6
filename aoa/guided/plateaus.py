"""Regions where the objective is constant, as with an accuracy or a seeded training.

The surrogate attributes an unusually good result to noise, and would otherwise sample its neighborhood repeatedly.
"""

from __future__ import annotations

import numpy as np

from aoa.core.input_warp import warp_points
from aoa.core.observations import Observations
from aoa.core.unit_cube import UnitCube

RADIUS = 0.01  # As a fraction of each continuous range, after the input warp with `curvatures`.


def _compute_neighbor_mask(
    cube: UnitCube, points: np.ndarray, centers: np.ndarray, curvatures: np.ndarray
) -> np.ndarray:
    points, centers = warp_points(points, curvatures), warp_points(centers, curvatures)
    differences = np.abs(np.fmax(points, -1)[:, None] - np.fmax(centers, -1))
    return (differences <= np.where(cube.is_discrete, 0, RADIUS)).all(axis=2)


def find_plateaus(cube: UnitCube, observations: Observations, curvatures: np.ndarray) -> np.ndarray:
    """Return the points of `observations` that have a neighbor within `RADIUS` with identical losses."""
    is_tied = (observations.losses[:, None] == observations.losses).all(axis=2)
    rows = np.flatnonzero(is_tied.sum(axis=1) > 1)
    points = observations.points[rows]
    if not len(points):
        return points
    is_neighbor = _compute_neighbor_mask(cube, points, points, curvatures)
    return points[(is_tied[np.ix_(rows, rows)] & is_neighbor).sum(axis=1) > 1]


def exclude_plateaus(cube: UnitCube, plateaus: np.ndarray, points: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """Return the rows of `points` that are not within `RADIUS` of any row of `plateaus`."""
    if not len(plateaus):
        return points
    return points[~_compute_neighbor_mask(cube, points, plateaus, curvatures).any(axis=1)]
