"""The band and no-data rules, which training and prediction share."""

from collections.abc import Iterator

import numpy as np

from aoa.trainers.data.rasters.base import STRIP_MULTIPLE, Raster, Strip
from aoa.trainers.errors import InputError

# Undeclared no-data is detected on a grid of cells, which stays small for a scene of any size.
CELL_SIZE = STRIP_MULTIPLE
FILL_CELLS = 5  # the side of the smallest blank square that counts as fill; smaller ones may be roofs
FILL_CELLS_AT_BORDER = 2  # how far that square must extend into the scene
PIXEL_TYPES = ("uint8", "uint16", "float32")
MIN_WHITE_VALUE = 250  # for uint8, where lossy compression perturbs white fill
BLANK_VALUES = {"uint16": (0, 255, 65535), "float32": (0, 1, 255, 65535)}  # black, and white on the usual scales
MIN_VALID_VALUE = -9998  # above the conventional fill values -9999, -32768 and -3.4e38


def count_image_bands(raster: Raster) -> int:
    """Return the number of imagery bands of `raster`. Alpha is excluded, and a palette counts as three."""
    return 3 if raster.palette is not None else raster.band_count - (raster.alpha_band is not None)


def get_pixel_type(raster: Raster) -> str:
    """Return the entry of PIXEL_TYPES that `raster` decodes to."""
    if raster.palette is not None:
        return "uint8"
    return raster.dtype.name if raster.dtype.name in PIXEL_TYPES else "float32"


def check_bands(raster: Raster, bands: tuple[int, ...]) -> None:
    """Raise InputError unless `raster` has all of `bands`."""
    if max(bands) > raster.band_count and max(bands) > count_image_bands(raster):
        requested = ",".join(map(str, bands))
        raise InputError(
            f"{raster.name} has {count_image_bands(raster)} band(s), but the bands to read are {requested}."
        )


def read_strips(raster: Raster, bands: tuple[int, ...]) -> Iterator[Strip]:
    """Yield the rows, the planes of `bands` and the valid pixels of each strip of `raster`. No-data pixels are 0."""
    counts = [
        _count_blank_pixels(_find_blank_pixels(read_bands(raster, rows, bands)[0])) for rows in raster.get_strips()
    ]
    fill_cells = _find_fill_cells(np.concatenate(counts))
    for rows in raster.get_strips():
        pixels, valid = read_bands(raster, rows, bands)
        cells = fill_cells[rows.start // CELL_SIZE : -(-rows.stop // CELL_SIZE)]
        if cells.any():
            near_fill = cells.repeat(CELL_SIZE, axis=1).repeat(CELL_SIZE, axis=0)[: valid.shape[0], : valid.shape[1]]
            valid &= ~(near_fill & _find_blank_pixels(pixels))
        if not valid.all():
            pixels = np.where(valid, pixels, 0) if pixels.dtype.kind == "f" else pixels * valid
        yield rows, pixels, valid


def read_bands(raster: Raster, rows: slice, bands: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return the planes of `bands` in `rows`, and the pixels that `raster` does not declare as no-data."""
    if raster.palette is not None:
        indices = raster.read_rows(rows, (1,))[0]
        return np.stack([raster.palette[:, band - 1][indices] for band in bands]), raster.palette[:, 3][indices] > 0
    alpha = (raster.band_count,) if raster.band_count not in bands and raster.alpha_band else ()
    planes = raster.read_rows(rows, bands + alpha)
    pixels = planes[: len(bands)]
    valid = planes[-1] > 0 if alpha else np.ones(planes.shape[1:], bool)
    if (coverage := raster.read_coverage(rows)) is not None:
        valid &= coverage
    if raster.nodata is not None:
        valid &= (pixels != raster.nodata).any(axis=0)
    with np.errstate(over="ignore"):
        pixels = pixels.astype(get_pixel_type(raster), copy=False)
    if pixels.dtype.kind == "f":
        valid &= ((pixels >= MIN_VALID_VALUE) & (pixels < 1e30)).all(axis=0)
    return pixels, valid


def _find_blank_pixels(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return (pixels.min(axis=0) >= MIN_WHITE_VALUE) | (pixels.max(axis=0) == 0)
    blank = np.logical_or.reduce([pixels[0] == value for value in BLANK_VALUES[pixels.dtype.name]])
    for plane in pixels[1:]:
        blank &= plane == pixels[0]
    return blank


def _count_blank_pixels(blank: np.ndarray) -> np.ndarray:
    """Return the number of blank pixels in each cell."""
    height, width = blank.shape
    padded = np.pad(blank, ((0, -height % CELL_SIZE), (0, -width % CELL_SIZE)), mode="edge")
    # A row of a cell is eight bytes, so one population count sums it.
    row_counts = np.bitwise_count(padded.view(np.uint64))
    return row_counts.reshape(len(padded) // CELL_SIZE, CELL_SIZE, -1).sum(axis=1, dtype=np.uint8)


def _find_fill_cells(counts: np.ndarray) -> np.ndarray:
    """Return the cells whose blank pixels are no-data: those connected to a large blank area, and their neighbors."""
    is_blank = counts == CELL_SIZE * CELL_SIZE
    if np.count_nonzero(is_blank) < FILL_CELLS * FILL_CELLS_AT_BORDER:
        return np.zeros_like(is_blank)
    from scipy import ndimage

    # A square may extend past one border but not past two, so that a roof in a corner stays valid.
    padding = FILL_CELLS - FILL_CELLS_AT_BORDER
    padded = np.pad(is_blank, padding)
    interior = slice(padding, -padding)
    padded[interior, :padding] = padded[interior, -padding:] = True
    padded[:padding, interior] = padded[-padding:, interior] = True
    seeds = ndimage.minimum_filter(padded, FILL_CELLS, mode="constant")
    seeds = ndimage.maximum_filter(seeds, FILL_CELLS)[interior, interior]
    connected = counts >= CELL_SIZE  # along the border, a blank line of one pixel connects cells
    connected[1:-1, 1:-1] = is_blank[1:-1, 1:-1]
    return ndimage.maximum_filter(ndimage.binary_propagation(seeds, np.ones((3, 3)), connected), 3)
