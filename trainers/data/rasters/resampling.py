"""Streaming resampling of imagery to another ground resolution."""

from collections.abc import Iterable, Iterator
from math import ceil, floor

import numpy as np

from aoa.trainers.data.rasters.base import Raster, Strip, split_into_strips
from aoa.trainers.data.rasters.footprint import Footprint
from aoa.trainers.errors import InputError

RESOLUTION_TOLERANCE = 1.1
MAX_PIXEL_ASPECT = 1.6  # pixels that are square in degrees stay below this up to 51 degrees of latitude
MAX_UPSAMPLING = 12


def get_resampled_shape(raster: Raster, ground_resolution: float | None) -> tuple[int, int]:
    """Return the shape of `raster` with square pixels of `ground_resolution` meters.

    It is `raster.shape` if either resolution is unknown, or if they agree within the tolerances.
    """
    return compute_resampled_shape(raster.name, raster.footprint, ground_resolution) or raster.shape


def compute_resampled_shape(
    name: str, footprint: Footprint | None, ground_resolution: float | None
) -> tuple[int, int] | None:
    """Return `get_resampled_shape` for the image `name` with `footprint`, or None if it needs no resampling."""
    if ground_resolution is None or footprint is None or footprint.pixel_size is None:
        return None
    scales = np.divide(footprint.pixel_size, ground_resolution)
    scale = np.sqrt(scales.prod())
    if max(scale, 1 / scale) <= RESOLUTION_TOLERANCE and scales.max() / scales.min() <= MAX_PIXEL_ASPECT:
        return None
    if scales.max() > MAX_UPSAMPLING:
        raise InputError(
            f"{name} has pixels of {max(footprint.pixel_size):.3g} m, more than {MAX_UPSAMPLING} times the expected "
            f"ground resolution of {ground_resolution:.3g} m. Check its CRS and transform, or use finer imagery."
        )
    height, width = np.maximum(1, np.round(scales * footprint.shape)).astype(int).tolist()
    return height, width


def resample_strips(strips: Iterable[Strip], shape: tuple[int, int], target_shape: tuple[int, int]) -> Iterator[Strip]:
    """Resample consecutive strips with an antialiased bilinear filter that excludes no-data.

    Args:
        strips: Rows, planes and valid pixels from top to bottom. The planes are 0 at invalid pixels.
        shape: The height and width that `strips` cover.
        target_shape: The height and width of the result, which has the same extent and dtype.
    """
    if tuple(shape) == tuple(target_shape):
        yield from strips
        return
    scale = shape[0] / target_shape[0]
    margin = max(1, scale) + 1  # the filter's support in source rows
    buffered: list[Strip] = []
    next_row = 0
    for strip in strips:
        buffered.append(strip)
        top, bottom = buffered[0][0].start, strip[0].stop
        end_row = target_shape[0] if bottom == shape[0] else floor((bottom - margin) / scale)
        if end_row <= next_row:
            continue
        planes, valid = (np.concatenate([part[index] for part in buffered], axis=-2) for index in (1, 2))
        for part in split_into_strips((end_row - next_row, target_shape[1]), len(planes)):
            rows = slice(next_row + part.start, next_row + part.stop)
            start, stop = rows.start * scale - top, min(rows.stop * scale - top, len(valid))
            window = slice(max(0, floor(start - margin)), ceil(stop + margin))
            box = 0, start - window.start, shape[1], stop - window.start
            yield (
                rows,
                *_resize_window(planes[:, window], valid[window], box, (target_shape[1], part.stop - part.start)),
            )
        next_row = end_row
        offset = max(0, floor(next_row * scale - margin) - top)
        buffered = [(slice(top + offset, bottom), planes[:, offset:], valid[offset:])]


def _resize_window(
    planes: np.ndarray, valid: np.ndarray, box: tuple[float, float, float, float], size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    from PIL import Image

    def resize_plane(plane: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(plane.astype(np.float32)).resize(size, Image.Resampling.BILINEAR, box))

    resized = np.stack([resize_plane(plane) for plane in planes])
    resized_valid = np.ones(resized.shape[1:], bool)
    if not valid.all():
        weights = resize_plane(valid)
        resized_valid = weights > 0.5
        resized *= resized_valid / np.maximum(weights, 0.5)
    return (resized if planes.dtype.kind == "f" else np.rint(resized)).astype(planes.dtype, copy=False), resized_valid
