"""Writes a map as a Cloud-Optimized GeoTIFF, and verifies that it is complete."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rasterio
import rasterio.shutil
from rasterio.io import DatasetWriter

from aoa.trainers.data.rasters.files import GDAL_OPTIONS, open_raster_file, suppress_georeference_warning
from aoa.trainers.errors import InputError
from aoa.trainers.prediction.provenance import SOFTWARE_NAME

COMPRESSION_OPTIONS = {"compress": "deflate", "bigtiff": "if_safer"}
SCRATCH_OPTIONS = {"driver": "GTiff", "tiled": True, "zlevel": 1}
COG_OPTIONS = {"driver": "COG", "level": 1, "overview_resampling": "average"}  # thin roads stay visible in overviews


@contextmanager
def create_map(path: Path, shape: tuple[int, int], dtype: str, georeference: dict[str, Any]) -> Iterator[DatasetWriter]:
    """Provide a one-band file to write rows and their mask to, and convert it to `path` afterwards.

    Args:
        path: The result. Its directory also receives scratch files, which the caller removes.
        shape: The map's height and width.
        dtype: Its pixel type.
        georeference: The input's `get_georeference()`.
    """
    # Overviews precede the pixels in a Cloud-Optimized GeoTIFF, so it cannot be written in one pass.
    scratch_path = path.absolute().with_name(f"scratch-{path.name}")
    layout = {"count": 1, "height": shape[0], "width": shape[1], "dtype": dtype}
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True, GDAL_CACHEMAX=GDAL_OPTIONS["GDAL_CACHEMAX"]):
        with suppress_georeference_warning():
            file = rasterio.open(scratch_path, "w", **SCRATCH_OPTIONS, **COMPRESSION_OPTIONS, **layout, **georeference)
        with file:
            file.update_tags(TIFFTAG_SOFTWARE=SOFTWARE_NAME)
            yield file
        _verify_map(scratch_path)
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"):  # reads the scratch file's own .aux.xml
            rasterio.shutil.copy(scratch_path, path.absolute(), **COG_OPTIONS, **COMPRESSION_OPTIONS)
    _verify_map(path)


def _verify_map(path: Path) -> None:
    """Decode the map, because GDAL writes its last blocks on closing and only logs a failure there."""
    try:
        with open_raster_file(path) as raster:
            for rows in raster.get_strips():
                raster.decode_rows(rows, (1,))
                if raster.read_coverage(rows) is None:
                    raise InputError("The mask is missing.")
    except InputError:
        raise OSError(errno.EIO, "the file is incomplete, so the disk may be full") from None
