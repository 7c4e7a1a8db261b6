"""Strip-wise reading of image files and arrays. Importing this package does not import rasterio."""

from aoa.trainers.data.rasters.bands import match_bands
from aoa.trainers.data.rasters.base import FORMAT_NAMES, RASTER_SUFFIXES, NamedArray, Pair, Raster, open_raster
from aoa.trainers.data.rasters.footprint import Footprint
from aoa.trainers.data.rasters.resampling import get_resampled_shape, resample_strips
from aoa.trainers.data.rasters.sidecars import find_dependencies

__all__ = [
    "FORMAT_NAMES",
    "RASTER_SUFFIXES",
    "Footprint",
    "NamedArray",
    "Pair",
    "Raster",
    "find_dependencies",
    "get_resampled_shape",
    "match_bands",
    "open_raster",
    "resample_strips",
]
