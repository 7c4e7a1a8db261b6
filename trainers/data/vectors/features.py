"""The features of one scene in its pixel coordinates, and their rasterization by window."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from affine import Affine
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.features import rasterize
from shapely import GeometryType

from aoa.trainers.data.dataset import ROAD
from aoa.trainers.data.masks.line_buffer import LineBuffer
from aoa.trainers.data.rasters import Footprint
from aoa.trainers.data.rasters.files import suppress_georeference_warning
from aoa.trainers.data.rasters.footprint import apply_transform

Bounds = tuple[float, float, float, float]


@dataclass(frozen=True)
class SceneWindow:
    """A scene's grid as seen from a layer.

    Attributes:
        footprint: The grid. If it has no CRS, it has the layer's.
        layer_crs: The CRS of the layer, or None if its coordinates need no reprojection.
        line_buffer: Widens lines on the grid. None if its units are unknown.
        boxes: The grid and the margin that a road's width needs, in the layer's coordinates. There are two at the
            antimeridian, and none outside the domain of the layer's CRS.
    """

    footprint: Footprint
    layer_crs: CRS | None
    line_buffer: LineBuffer | None
    boxes: tuple[Bounds, ...]

    @classmethod
    def create(cls, footprint: Footprint, layer_crs: CRS | None, road_width: float) -> "SceneWindow":
        """Locate `footprint` in `layer_crs`, for lines of `road_width` meters. A missing CRS equals the other."""
        footprint = footprint if footprint.crs else replace(footprint, crs=layer_crs)
        line_buffer = LineBuffer.create(footprint, road_width)
        margin, (height, width) = line_buffer.margin if line_buffer else 1, footprint.shape
        pixels = [(x, y) for x in (-margin, width + margin) for y in (-margin, height + margin)]
        corners = apply_transform(footprint.transform, pixels)
        (left, bottom), (right, top) = corners.min(axis=0), corners.max(axis=0)
        if layer_crs is None or layer_crs == footprint.crs:
            return cls(footprint, None, line_buffer, ((left, bottom, right, top),))
        try:
            left, bottom, right, top = warp.transform_bounds(footprint.crs, layer_crs, left, bottom, right, top)
        except CPLE_BaseError:
            return cls(footprint, layer_crs, line_buffer, ())
        intervals = [(left, right)] if left < right else [(left, 180), (-180, right)]
        boxes = tuple((start, bottom, end, top) for start, end in intervals)
        return cls(footprint, layer_crs, line_buffer, boxes if np.isfinite(boxes).all() else ())

    def project_parts(self, tree: shapely.STRtree) -> np.ndarray:
        """Return the parts of the geometries in `tree` that lie in `boxes`, in pixel coordinates."""
        clipped = [_clip_parts(tree.geometries[np.sort(tree.query(shapely.box(*box)))], box) for box in self.boxes]
        return shapely.transform(np.concatenate([np.empty(0, object), *clipped]), self._convert_to_pixels)

    def _convert_to_pixels(self, coordinates: np.ndarray) -> np.ndarray:
        if self.layer_crs and len(coordinates):
            coordinates = np.transpose(warp.transform(self.layer_crs, self.footprint.crs, *coordinates.T))
        return apply_transform(~self.footprint.transform, coordinates)


class SceneFeatures:
    """The lines and polygons among `parts`, which are in the pixels of a scene that is `width` pixels wide."""

    def __init__(self, parts: Sequence[np.ndarray], width: int, line_buffer: LineBuffer | None) -> None:
        geometries = np.concatenate([np.empty(0, object), *parts])
        types = shapely.get_type_id(geometries)
        self.lines = geometries[types == GeometryType.LINESTRING]
        self.polygons = geometries[types == GeometryType.POLYGON]
        self._width, self._line_buffer = width, line_buffer
        vertices, indices = shapely.get_coordinates(self.lines, return_index=True)
        starts = np.flatnonzero(indices[:-1] == indices[1:])
        self._starts, self._ends = vertices[starts], vertices[starts + 1]
        self._line_rows = np.sort([self._starts[:, 1], self._ends[:, 1]], axis=0)
        self._polygon_rows = shapely.bounds(self.polygons)[:, 1::2].T

    def rasterize_rows(self, rows: slice) -> np.ndarray:
        """Return ROAD for each pixel in `rows` whose center lies on a feature, and BACKGROUND for the others."""
        labels = np.zeros((rows.stop - rows.start, self._width), np.uint8)
        if self._line_buffer:
            margin, offset = self._line_buffer.margin, (0, rows.start)
            selected = (self._line_rows[0] < rows.stop + margin) & (self._line_rows[1] > rows.start - margin)
            starts, ends = self._starts[selected] - offset, self._ends[selected] - offset
            labels = self._line_buffer.rasterize_segments(starts, ends, labels.shape).view(np.uint8)
        polygons = self.polygons[(self._polygon_rows[0] < rows.stop) & (self._polygon_rows[1] > rows.start)]
        if len(polygons):
            with suppress_georeference_warning():
                rasterize(polygons, out=labels, transform=Affine.translation(0, rows.start), default_value=ROAD)
        return labels

    def clip_centerlines(self, rows: range, columns: range) -> np.ndarray | None:
        """Return the lines in a block of the scene, in the form of `Scenes.centerlines`."""
        box = columns.start, rows.start, columns.stop, rows.stop
        if len(_clip_parts(self.polygons, box)):
            return None
        lines = _clip_parts(self.lines, box)
        ends = np.cumsum(shapely.get_num_coordinates(lines))
        return np.insert(shapely.get_coordinates(lines) - box[:2], ends, np.nan, axis=0)


def _clip_parts(parts: np.ndarray, box: Bounds) -> np.ndarray:
    """Clip the `parts` that cross the border of `box`, and drop those outside. Vertices inside it are kept."""
    bounds = shapely.bounds(parts)
    is_inside = ((bounds[:, :2] > box[:2]) & (bounds[:, 2:] < box[2:])).all(axis=1)
    is_near = ((bounds[:, 2:] >= box[:2]) & (bounds[:, :2] <= box[2:])).all(axis=1)
    clipped = shapely.get_parts(shapely.clip_by_rect(parts[is_near & ~is_inside], *box))
    return np.concatenate([parts[is_inside], clipped[~shapely.is_empty(clipped)]])
