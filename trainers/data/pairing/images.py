"""Lists the images to predict on. A file is skipped as a mask only if both its name and its pixels say so."""

from pathlib import Path

import numpy as np

from aoa.trainers.data.dataset import SkippedFile
from aoa.trainers.data.pairing.listing import is_contact_sheet, list_directory
from aoa.trainers.data.pairing.matching import match_by_key
from aoa.trainers.data.rasters import RASTER_SUFFIXES, Raster, open_raster
from aoa.trainers.errors import InputError

SAMPLE_ROW_COUNT = 16
MAX_MASK_VALUES = 16
MIN_SATURATED_FRACTION = 0.9  # of a mask with compression noise or smoothed edges
SATURATION_MARGIN = 8


def find_images(directory: Path) -> tuple[list[Path], list[SkippedFile]]:
    """Return the images in and below `directory`, and every other file with the reason why it is skipped."""
    listing = list_directory(directory, RASTER_SUFFIXES)
    paired_masks = {mask.path for _, mask in match_by_key(listing.files)}
    paths, skipped = [], listing.skipped
    for file in listing.files:
        if is_contact_sheet(file.path):
            skipped.append(SkippedFile(file.path, "contact sheet"))
        elif (file.mask_score > 0 or file.path in paired_masks) and _has_mask_pixels(file.path):
            skipped.append(SkippedFile(file.path, "mask, by its name and its pixels"))
        else:
            paths.append(file.path)
    return paths, skipped


def _has_mask_pixels(path: Path) -> bool:
    try:
        with open_raster(path) as raster:
            values = _sample_values(raster)
    except InputError:
        return False  # it stays an input, whose check reports the error
    if len(np.unique(values)) <= MAX_MASK_VALUES:
        return True
    top = 1 if values.dtype.kind == "f" else 255
    distances = np.minimum(np.abs(values.astype(np.float32)), np.abs(top - values.astype(np.float32)))
    return bool(np.mean(distances <= top * SATURATION_MARGIN / 255) >= MIN_SATURATED_FRACTION)


def _sample_values(raster: Raster) -> np.ndarray:
    height = raster.shape[0]
    first_rows = sorted({height * index // 8 for index in range(8)})
    return np.concatenate(
        [raster.decode_rows(slice(row, min(row + SAMPLE_ROW_COUNT, height)), (1,)).ravel() for row in first_rows]
    )
