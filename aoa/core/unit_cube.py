"""A search space as a unit cube: log scales applied, and one cell for each step or category."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Axis(NamedTuple):
    """The range of one parameter. `step` is 0 if it is continuous; categories are indices with a step of 1."""

    low: float
    high: float
    step: float = 0.0
    log: bool = False
    categorical: bool = False


class UnitCube:
    """Converts rows of parameter values to points in [0, 1] and back. NaN marks an absent parameter and is preserved.

    Args:
        axes: One range per column.
    """

    def __init__(self, axes: Sequence[Axis]) -> None:
        self.axes = tuple(axes)
        self.dimension_count = len(axes)
        self._low, self._high, step, log, categorical = np.array(axes, dtype=float).T
        self._is_log, self.is_categorical, self.is_discrete = log > 0, categorical > 0, step > 0
        self._step = step
        self._origin = self._apply_log_scale(self._low - step / 2)
        self._half_width = self._apply_log_scale(self._high + step / 2) / 2 - self._origin / 2
        self._half_width[self._half_width == 0] = 1.0
        self.level_counts = np.full(self.dimension_count, np.inf)
        spans = self._high[self.is_discrete] - self._low[self.is_discrete]
        self.level_counts[self.is_discrete] = np.rint(spans / step[self.is_discrete]) + 1

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        """Convert `values` to points. Values outside their range map outside the cube."""
        return (self._apply_log_scale(values) / 2 - self._origin / 2) / self._half_width

    def from_unit(self, points: np.ndarray) -> np.ndarray:
        """Convert `points` to values, rounded to their step and clipped to their range."""
        # Halving prevents overflow when the bounds span the whole float range.
        values = 2 * (self._origin / 2 + points * self._half_width)
        if self._is_log.any():
            values[..., self._is_log] = np.exp(values[..., self._is_log])
            values = np.where(points <= 0, self._low, np.where(points >= 1, self._high, values))  # Exact bounds.
        if self.is_discrete.any():
            discrete = self.is_discrete
            low, step = self._low[discrete], self._step[discrete]
            indices = np.minimum(np.rint((values[..., discrete] - low) / step), self.level_counts[discrete] - 1)
            values[..., discrete] = low + indices * step
        return np.minimum(np.maximum(values, self._low), self._high)

    def snap_to_grid(self, points: np.ndarray) -> np.ndarray:
        """Round the discrete coordinates of `points` to the nearest valid value."""
        return self.to_unit(self.from_unit(points)) if self.is_discrete.any() else points

    def create_grid(self) -> np.ndarray:
        """Return every point of a fully discrete space."""
        indices = np.indices(self.level_counts.astype(int).tolist()).reshape(self.dimension_count, -1).T
        return self.to_unit(self._low + indices * self._step)

    def _apply_log_scale(self, values: np.ndarray) -> np.ndarray:
        values = np.array(values, dtype=float)
        if self._is_log.any():
            values[..., self._is_log] = np.log(np.maximum(values[..., self._is_log], np.finfo(float).tiny))
        return values


def hash_points(points: np.ndarray) -> np.ndarray:
    """Return one integer per row of `points`, equal for rows that differ only by rounding error."""
    cells = np.rint(np.fmax(points, -2.0) * 2.0**40).astype(np.int64)
    return cells @ np.cumprod(np.full(points.shape[1], 0x5851F42D4C957F2D))
