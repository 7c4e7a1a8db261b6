"""A family of monotonic maps of [0, 1] onto itself, with one curvature per parameter.

Curvature 0 is the identity. Curvature log(high / low) turns a linear range into a logarithmic one, and a negative
curvature expands the upper end instead. Outside [0, 1] the maps have slope 1.
"""

from __future__ import annotations

import math

import numpy as np

from aoa.core.unit_cube import UnitCube

MAX_CURVATURE = 20.0
MAX_LINEAR_RATIO = 20.0  # A positive range with a larger high / low is likely to lack `log=True`.
DEFAULT_CURVATURE_FRACTION = 0.8


def _avoid_zero(curvatures: np.ndarray) -> np.ndarray:
    return np.where(np.abs(curvatures) < 1e-6, 1e-6, curvatures)


def warp_points(points: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """Apply the map with `curvatures` to each column of `points`."""
    curvatures, clipped = _avoid_zero(curvatures), points.clip(0, 1)
    return np.log1p(np.expm1(curvatures) * clipped) / curvatures + (points - clipped)


def unwarp_points(warped: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """Invert `warp_points` for `warped` in [0, 1]."""
    curvatures = _avoid_zero(curvatures)
    return np.expm1(curvatures * warped) / np.expm1(curvatures)


def compute_warp_gradient(points: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """Return the derivative of `warp_points` with respect to `curvatures`, 0 where a parameter is absent."""
    curvatures, clipped = _avoid_zero(curvatures), np.fmax(points, 0).clip(0, 1)
    stretched = np.expm1(curvatures) * clipped
    return ((stretched + clipped) / (1 + stretched) - np.log1p(stretched) / curvatures) / curvatures


def get_default_curvatures(cube: UnitCube) -> np.ndarray:
    """Return the curvatures that the bounds in `cube` suggest before any trial has finished."""
    log_ratios = [
        math.log(axis.high) - math.log(axis.low) if axis.low > 0 and not axis.log else 0.0 for axis in cube.axes
    ]
    return (DEFAULT_CURVATURE_FRACTION * (np.array(log_ratios) - math.log(MAX_LINEAR_RATIO))).clip(0, MAX_CURVATURE / 2)
