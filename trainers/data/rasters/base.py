"""The interface for reading a raster in strips, from a file or from an array."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from aoa.trainers.data.rasters.footprint import Footprint
from aoa.trainers.errors import InputError

RASTER_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".tif", ".tiff", ".jp2", ".j2k", ".webp", ".vrt"})
FORMAT_NAMES = "PNG, JPEG, TIFF, JPEG 2000, WebP or VRT"
STRIP_VALUES = 1 << 23  # values per strip over all bands; bounds the memory of one reader
STRIP_MULTIPLE = 8
ALL_COLUMNS = slice(None)

Strip = tuple[slice, np.ndarray, np.ndarray]  # rows, planes (bands, rows, width), valid (rows, width)


class Raster:
    """An image or a mask. Bands are numbered from 1."""

    name: str
    shape: tuple[int, int]
    band_count: int  # including alpha
    dtype: np.dtype
    band_meanings: tuple[str, ...]  # "" where the file declares none
    has_alpha_tag: bool = False  # on the last band, which may nevertheless hold near infrared
    has_transparent_color: bool = False  # an RGB PNG's, which `read_coverage` applies
    nodata: float | None = None
    palette: np.ndarray | None = None  # (entries, 4) uint8: RGBA
    is_lossy: bool = False
    declared_orientation: int = 1  # the EXIF tag
    orientation: int = 1  # the EXIF orientation that `shape` and all reads include
    _cached_read: tuple[object, np.ndarray] | None = None

    @cached_property
    def footprint(self) -> Footprint | None:
        """The location of the pixel grid, or None if the raster is not georeferenced."""
        return None

    @property
    def ground_resolution(self) -> float | None:
        """The side in meters of a square with the ground area of one pixel, or None if it is unknown."""
        return self.footprint.ground_resolution if self.footprint else None

    @cached_property
    def alpha_band(self) -> int | None:
        """The number of the alpha band. Assign it to apply a decision that was made for a whole data set."""
        return self.band_count if self.has_alpha_tag and self.compute_alpha_score() >= 0 else None

    def compute_alpha_score(self) -> int:
        """Return the last band's count of pixels at its maximum, minus the count of its other positive pixels.

        GDAL tags the fourth band of an 8-bit TIFF as alpha by default. The score is negative if that band is imagery.
        The maximum stands for opaque, because 16-bit files use 255 or 2047 as well as 65535.
        """
        maximum = opaque_count = positive_count = 0
        for rows in self.get_strips():
            plane = self.decode_rows(rows, (self.band_count,))
            positive = plane[plane > 0]
            if (strip_maximum := positive.max(initial=0)) > maximum:
                maximum, opaque_count = strip_maximum, 0
            opaque_count += int(np.count_nonzero(positive == maximum))
            positive_count += positive.size
        return 2 * opaque_count - positive_count

    def decode_rows(self, rows: slice, bands: tuple[int, ...], columns: slice = ALL_COLUMNS) -> np.ndarray:
        """Decode a window into an array (bands, rows, columns)."""
        raise NotImplementedError

    def read_coverage(self, rows: slice, columns: slice = ALL_COLUMNS) -> np.ndarray | None:
        """Return the valid pixels according to a mask band or a transparent color, or None if there is neither."""
        return None

    def check_truncation(self) -> None:
        """Raise InputError if the file is truncated, without decoding all of it."""

    def read_rows(self, rows: slice, bands: tuple[int, ...], columns: slice = ALL_COLUMNS) -> np.ndarray:
        """Return `decode_rows` from a one-entry cache, since most scenes are one strip. Do not modify the result."""
        if self._cached_read is None or self._cached_read[0] != (rows, bands, columns):
            self._cached_read = (rows, bands, columns), self.decode_rows(rows, bands, columns)
        return self._cached_read[1]

    def get_strips(self) -> list[slice]:
        """Return the row ranges in which to read this raster."""
        return split_into_strips(self.shape, self.band_count)


def split_into_strips(shape: tuple[int, int], band_count: int = 1) -> list[slice]:
    """Return row ranges that cover `shape`, each with at most about STRIP_VALUES values in `band_count` bands."""
    height, width = shape
    step = max(1, STRIP_VALUES // (width * max(3, band_count) * STRIP_MULTIPLE)) * STRIP_MULTIPLE
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


class ArrayRaster(Raster):
    """An array (height, width) or (height, width, bands). Masked elements are no-data."""

    def __init__(self, name: str, array: np.ndarray) -> None:
        if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "buif":
            raise InputError(
                f"{name} must be a numeric array of shape (height, width) or (height, width, bands), "
                f"but has dtype {array.dtype} and shape {array.shape}."
            )
        self.array = np.atleast_3d(array.view(np.uint8) if array.dtype == bool else array)
        self.name, self.dtype = name, self.array.dtype.newbyteorder("=")
        self.shape, self.band_count = (array.shape[0], array.shape[1]), self.array.shape[2]
        self.band_meanings = ("",) * self.band_count

    def decode_rows(self, rows: slice, bands: tuple[int, ...], columns: slice = ALL_COLUMNS) -> np.ndarray:
        return np.stack([np.ma.getdata(self.array)[rows, columns, band - 1] for band in bands], dtype=self.dtype)

    def read_coverage(self, rows: slice, columns: slice = ALL_COLUMNS) -> np.ndarray | None:
        if not np.ma.isMaskedArray(self.array):
            return None
        return np.logical_or.reduce(~np.ma.getmaskarray(self.array[rows, columns]), axis=2)


@dataclass(frozen=True, eq=False)
class NamedArray:
    """An array with the name that error messages use for it."""

    name: str
    array: np.ndarray


@dataclass(frozen=True, eq=False)
class Pair:
    """An image and its mask."""

    name: str
    image: Path | NamedArray
    mask: Path | NamedArray
    split: str | None = None  # as given by the user


@contextmanager
def open_raster(source: Path | NamedArray, *, apply_orientation: bool = True) -> Iterator[Raster]:
    """Open a file or an array for reading.

    Args:
        source: The path or the array.
        apply_orientation: Whether to rotate and flip a file by its EXIF orientation.
    """
    if isinstance(source, NamedArray):
        yield ArrayRaster(source.name, source.array)
    else:
        from aoa.trainers.data.rasters.files import open_raster_file

        with open_raster_file(source, apply_orientation=apply_orientation) as raster:
            yield raster
