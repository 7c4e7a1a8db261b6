"""Nearest-neighbor warping of labels from a mask's grid onto its image's grid."""

from dataclasses import dataclass

import numpy as np
from affine import Affine

from aoa.trainers.data.masks.encoding import MaskInspection, read_labels
from aoa.trainers.data.rasters import Footprint, Raster
from aoa.trainers.data.rasters.footprint import apply_transform

UNCOVERED = 255  # the label of pixels outside the mask
MAX_WINDOW_PIXELS = 1 << 22  # bounds the memory for a mask that is finer than its image, or rotated
MAX_OFFSET = 0.501  # pixels; below it, the nearest neighbor is the pixel with the same index
SAMPLES_PER_SIDE = 9


@dataclass(frozen=True)
class Warp:
    """A mapping from the grid `source` of a mask to the grid `target` of a scene. A missing CRS equals the other."""

    source: Footprint
    target: Footprint

    def is_identity(self) -> bool:
        """Return whether both grids have the same shape and location."""
        if self.source.shape != self.target.shape:
            return False
        target_points, source_points = self._map_window(slice(0, self.target.shape[0]), slice(0, self.target.shape[1]))
        return bool((np.abs(source_points - target_points) < MAX_OFFSET).all())

    def read_labels(self, raster: Raster, rows: slice, mask: MaskInspection) -> np.ndarray:
        """Return the labels in `rows` of the target grid, with UNCOVERED outside the mask `raster`."""
        labels = np.full((rows.stop - rows.start, self.target.shape[1]), UNCOVERED, np.uint8)
        pending = [(rows, slice(0, self.target.shape[1]))]
        while pending:
            target_rows, target_columns = pending.pop()
            source_rows, source_columns = self._find_source_window(target_rows, target_columns)
            pixel_count = _get_length(source_rows) * _get_length(source_columns)
            if pixel_count > MAX_WINDOW_PIXELS and _get_length(target_rows) * _get_length(target_columns) > 1:
                if _get_length(target_rows) > _get_length(target_columns):
                    pending += [(half, target_columns) for half in _split_in_half(target_rows)]
                else:
                    pending += [(target_rows, half) for half in _split_in_half(target_columns)]
            elif pixel_count:
                window = slice(target_rows.start - rows.start, target_rows.stop - rows.start), target_columns
                labels[window] = self._reproject_window(
                    read_labels(raster, source_rows, mask, source_columns),
                    _translate_origin(self.source.transform, source_rows, source_columns),
                    _translate_origin(self.target.transform, target_rows, target_columns),
                    labels[window].shape,
                )
        return labels

    @property
    def _has_two_crs(self) -> bool:
        return bool(self.source.crs and self.target.crs and self.source.crs != self.target.crs)

    def _map_window(self, rows: slice, columns: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return a lattice of (column, row) points in a target window, and the same points on the source grid."""
        from rasterio._err import CPLE_BaseError
        from rasterio.warp import transform

        axes = [np.linspace(axis.start, axis.stop, SAMPLES_PER_SIDE) for axis in (columns, rows)]
        points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        coordinates = apply_transform(self.target.transform, points)
        if self._has_two_crs:
            try:
                coordinates = np.transpose(transform(self.target.crs, self.source.crs, *coordinates.T))
            except CPLE_BaseError:  # the scene lies outside the domain of the mask's CRS
                coordinates = np.full_like(coordinates, np.nan)
        with np.errstate(invalid="ignore"):
            return points, apply_transform(~self.source.transform, coordinates)

    def _find_source_window(self, rows: slice, columns: slice) -> tuple[slice, slice]:
        _, points = self._map_window(rows, columns)
        if not np.isfinite(points).all():
            return slice(0, 0), slice(0, 0)
        margin = 2 + np.ptp(points, axis=0) / 100  # for curvature between the points
        bounds = np.clip([points.min(axis=0) - margin, points.max(axis=0) + margin], 0, self.source.shape[::-1])
        (left, top), (right, bottom) = bounds.astype(int).tolist()
        return slice(top, bottom), slice(left, right)

    def _reproject_window(
        self, labels: np.ndarray, source_transform: Affine, target_transform: Affine, shape: tuple[int, ...]
    ) -> np.ndarray:
        from rasterio.warp import reproject

        from aoa.trainers.data.rasters.files import suppress_georeference_warning

        source_crs, target_crs = (self.source.crs, self.target.crs) if self._has_two_crs else ("EPSG:3857",) * 2
        with suppress_georeference_warning():
            return reproject(
                labels,
                np.empty(shape, np.uint8),
                src_transform=source_transform,
                src_crs=source_crs,
                dst_transform=target_transform,
                dst_crs=target_crs,
                dst_nodata=UNCOVERED,
            )[0]


def _get_length(axis: slice) -> int:
    return axis.stop - axis.start


def _split_in_half(axis: slice) -> tuple[slice, slice]:
    middle = (axis.start + axis.stop) // 2
    return slice(axis.start, middle), slice(middle, axis.stop)


def _translate_origin(transform: Affine, rows: slice, columns: slice) -> Affine:
    x, y = apply_transform(transform, (columns.start, rows.start)).tolist()
    return Affine(transform.a, transform.b, x, transform.d, transform.e, y)
