"""A mask's pixels as one number each: a gray level, a palette index, or a color as 0xRRGGBB."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from aoa.trainers.data.rasters import Raster
from aoa.trainers.data.rasters.base import ALL_COLUMNS

MISSING = -1  # NaN, a negative value, a declared no-data value, or a pixel outside the mask band
TRANSPARENT = -2
IGNORED = -3  # one of --ignore-values
PURE_BLUE_OFFSET = 1 << 24  # as 0xRRGGBB alone, pure blues would collide with gray levels
VIRIDIS_MINIMUM = 0x440154  # the background of a mask that matplotlib saved with its default colormap
FLAT_TOLERANCE = 8  # the difference between neighboring pixels of one class after lossy compression


@dataclass(frozen=True)
class MaskFormat:
    """The parameters that map a mask's pixels to values."""

    ignore_values: tuple[float, ...] = ()
    nodata_values: tuple[float, ...] = ()
    use_palette_colors: bool = False  # instead of palette indices
    # "apply" yields TRANSPARENT, "discard" yields the underlying color, and "as_values" yields 255 where opaque.
    transparency: Literal["apply", "discard", "as_values"] = "apply"
    alpha_threshold: float = 0  # an alpha band is opaque above it
    color_scale: float = 1  # converts the channels to the range 0 to 255


def has_transparent_color(raster: Raster) -> bool:
    """Return whether `raster` has a transparent RGB color or palette entry."""
    if raster.palette is None:
        return raster.has_transparent_color
    # GDAL also makes the entry of a no-data value transparent.
    return raster.nodata is None and not raster.palette[:, 3].all()


def read_values(
    raster: Raster, rows: slice, mask_format: MaskFormat, columns: slice = ALL_COLUMNS
) -> tuple[np.ndarray, bool]:
    """Return the values in a window of `raster`, and whether any of them is a color."""
    planes = raster.read_rows(rows, tuple(range(1, raster.band_count + 1)), columns)
    coverage, opaque = raster.read_coverage(rows, columns), None
    if raster.band_count in (2, 4):
        planes, opaque = planes[:-1], planes[-1] > mask_format.alpha_threshold
    elif raster.has_transparent_color:
        coverage, opaque = None, coverage
    if raster.palette is not None:
        if has_transparent_color(raster):
            opaque = raster.palette[:, 3][planes[0]] > 0
        if mask_format.use_palette_colors:
            planes = raster.palette[:, :3].T[:, planes[0]]
    if opaque is not None and mask_format.transparency == "as_values":
        return opaque * np.uint8(255), False

    values, is_color = _pack_colors(planes, mask_format.color_scale)
    # Later entries take precedence.
    replacements = [
        (~(planes >= 0).all(axis=0) if planes.dtype.kind in "fi" else None, MISSING),
        (None if coverage is None else ~coverage, MISSING),
        *((values == value, MISSING) for value in mask_format.nodata_values),
        (~opaque if opaque is not None and mask_format.transparency == "apply" else None, TRANSPARENT),
        *((values == value, IGNORED) for value in mask_format.ignore_values),
    ]
    for selected, replacement in replacements:
        if selected is not None and selected.any():
            values = np.where(selected, np.int8(replacement), values)
    return values, is_color


def _pack_colors(planes: np.ndarray, color_scale: float) -> tuple[np.ndarray, bool]:
    if color_scale != 1:
        planes = np.rint(planes * np.float32(color_scale))
    if all(np.array_equal(plane, planes[0], equal_nan=planes.dtype.kind == "f") for plane in planes[1:]):
        return planes[0], False
    red, green, blue = np.nan_to_num(planes).astype(np.int32)
    packed = red << 16 | green << 8 | blue
    values = np.where((red == green) & (red == blue), red, packed + (packed < 256) * np.int32(PURE_BLUE_OFFSET))
    return values * (packed != VIRIDIS_MINIMUM), True


def add_gray_levels(values: tuple[int, ...]) -> tuple[int, ...]:
    """Return `values` and the gray level of each one that is a gray written as 0xRRGGBB."""
    return (*values, *(value & 255 for value in values if value > 0 and value % 0x010101 == 0))


def unpack_channels(values: np.ndarray, is_color: bool) -> np.ndarray:
    """Return `values` as (3, ...) red, green and blue if `is_color`, and otherwise as (1, ...)."""
    if not is_color:
        return values[None].astype(np.float32)
    values = values.astype(np.int32, copy=False)
    packed = np.where(values < 256, values * 0x010101, values)
    return np.stack([packed >> 16 & 255, packed >> 8 & 255, packed & 255])


def get_distance(first: np.ndarray | float, second: np.ndarray | float, is_color: bool) -> np.ndarray:
    """Return the largest absolute channel difference between the values `first` and `second`, which broadcast."""
    first_channels, second_channels = (unpack_channels(side, is_color) for side in np.broadcast_arrays(first, second))
    return np.abs(first_channels - second_channels).max(axis=0)


def count_values(values: np.ndarray) -> dict[float, int]:
    """Return the pixel count of each value."""
    nonzero = values[values != 0]  # a few percent of a mask, so sorting them is fast
    unique_values, counts = np.unique(nonzero, return_counts=True)
    zero_count = {0: values.size - nonzero.size} if nonzero.size < values.size else {}
    return zero_count | dict(zip(unique_values.tolist(), counts.tolist(), strict=True))


def get_flat_pixels(values: np.ndarray, is_color: bool, is_lossy: bool) -> np.ndarray:
    """Return the positive values that equal their four neighbors. A class has such pixels; a soft edge has none."""
    is_positive = values[1:-1, 1:-1] > 0
    centers = values[1:-1, 1:-1][is_positive]
    is_flat = np.ones(len(centers), bool)
    for neighbors in (values[:-2, 1:-1], values[2:, 1:-1], values[1:-1, :-2], values[1:-1, 2:]):
        is_flat &= get_distance(centers, neighbors[is_positive], is_color) <= FLAT_TOLERANCE * is_lossy
    return centers[is_flat]


def format_value(value: float, is_color: bool) -> str:
    """Return `value` as --road-values takes it, followed by its RGB channels if it is a color."""
    if is_color and value > 255:
        return "{} (RGB {},{},{})".format(int(value), *unpack_channels(np.array(value), is_color))
    return f"{value:g}"
