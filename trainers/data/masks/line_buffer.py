"""Rasterizes line segments at a width in meters, on a grid whose pixels may be rectangular or sheared on the ground.

Each row crosses a buffered segment in one interval, which has a closed form. This is exact, and avoids a polygon and
a Python object for each line.
"""

import math
from dataclasses import dataclass

import numpy as np

from aoa.trainers.data.rasters import Footprint

MAX_INTERVALS = 1 << 16  # per batch, so that the arrays fit in the CPU cache
CENTER = 0.5 + 1e-4  # of a pixel; the excess decides ties on the border of a road to one side


@dataclass(frozen=True)
class LineBuffer:
    """The ground within `radius` meters of a line. The pixel x, y lies at `x_scale * x + shear * y`, `y_scale * y`."""

    radius: float
    x_scale: float
    y_scale: float
    shear: float = 0

    @classmethod
    def create(cls, footprint: Footprint | None, road_width: float) -> "LineBuffer | None":
        """Return the buffer of `road_width` meters, and at least one pixel, or None if the units are unknown."""
        if footprint is None or footprint.pixel_axes is None:
            return None
        x_axis, y_axis = footprint.pixel_axes
        x_scale = float(np.linalg.norm(x_axis))
        shear = float(x_axis @ y_axis) / x_scale
        y_scale = math.sqrt(y_axis @ y_axis - shear**2)
        return cls(max(road_width, x_scale, y_scale) / 2, x_scale, y_scale, shear)

    @property
    def margin(self) -> int:
        """The greatest distance in pixels at which a line affects a pixel."""
        return math.ceil(self.radius * (1 + abs(self.shear) / self.y_scale) / min(self.x_scale, self.y_scale)) + 1

    def rasterize_segments(self, starts: np.ndarray, ends: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Return which pixel centers of a grid of `shape` lie in the buffer of a segment.

        Args:
            starts: (count, 2) x and y in pixels from the grid's top left corner.
            ends: The other end of each segment, which may equal its start.
            shape: The height and width of the grid.
        """
        height, width = shape
        is_upward = (starts[:, 1] > ends[:, 1])[:, None]
        tops, bottoms = np.where(is_upward, ends, starts) - CENTER, np.where(is_upward, starts, ends) - CENTER
        first_rows = np.ceil(tops[:, 1] - self.radius / self.y_scale).clip(0, height).astype(int)
        row_counts = np.ceil(bottoms[:, 1] + self.radius / self.y_scale).clip(0, height).astype(int) - first_rows
        changes = np.zeros(height * (width + 1), np.int32)  # of the number of intervals that cover a pixel
        boundaries = np.flatnonzero(np.diff(np.cumsum(row_counts) // MAX_INTERVALS)) + 1
        for batch in np.split(np.arange(len(tops)), boundaries):
            counts = row_counts[batch]
            rows = np.arange(counts.sum()) + np.repeat(first_rows[batch] - np.cumsum(counts) + counts, counts)
            for side in (-1, 1):
                columns = np.ceil(self._find_border(tops[batch], bottoms[batch], counts, rows, side)).clip(0, width)
                np.add.at(changes, rows * (width + 1) + columns.astype(int), np.int32(-side))
        return np.cumsum(changes, out=changes).reshape(height, width + 1)[:, :width] > 0

    def _find_border(
        self, tops: np.ndarray, bottoms: np.ndarray, counts: np.ndarray, rows: np.ndarray, side: int
    ) -> np.ndarray:
        """Return the x of each buffer's left (`side` -1) or right (1) border in its `counts` entries of `rows`."""
        to_ground = np.array([[self.x_scale, 0], [self.shear, self.y_scale]])
        (u, v), (du, dv) = (tops @ to_ground).T, ((bottoms - tops) @ to_ground).T
        dv = np.maximum(dv, 1e-9)
        normal_offset = side * self.radius * du / np.hypot(du, dv)
        u, v, du, dv, normal_offset = (np.repeat(values, counts) for values in (u, v, du, dv, normal_offset))
        # The border belongs to the disk around the point of the segment whose normal reaches the row.
        distance = rows * self.y_scale - v
        fraction = ((distance + normal_offset) / dv).clip(0, 1)
        half_chord = np.sqrt(np.maximum(self.radius**2 - (distance - fraction * dv) ** 2, 0))
        return (u + fraction * du + side * half_chord - rows * self.shear) / self.x_scale
