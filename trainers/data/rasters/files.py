"""Image files through GDAL, restricted to the supported formats, to known sidecars and to the local file system."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import rasterio
from PIL.PngImagePlugin import PngImageFile
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from aoa.trainers.data.rasters.bands import parse_band_meanings
from aoa.trainers.data.rasters.base import ALL_COLUMNS, FORMAT_NAMES, Raster
from aoa.trainers.data.rasters.exif import orient_array, read_orientation
from aoa.trainers.data.rasters.footprint import Footprint, create_footprint
from aoa.trainers.data.rasters.sidecars import add_sidecar_georeference, find_sidecars
from aoa.trainers.data.rasters.vrt import find_vrt_sources, is_vrt
from aoa.trainers.errors import InputError

DRIVERS = ["GTiff", "PNG", "JPEG", "JP2OpenJPEG", "WEBP"]
MAX_SIDE = 100_000
MAX_PIXELS = 4_000_000_000
MAX_BANDS = 512
MAX_BLOCK_BYTES = 1 << 30
MAX_PIXELS_PER_BYTE = 10_000  # above the compression ratio of a blank PNG or JPEG
END_MARKERS = {"PNG": b"IEND\xaeB`\x82", "JPEG": b"\xff\xd9"}
GDAL_OPTIONS = {
    "GDAL_CACHEMAX": 256 << 20,
    # GDAL would open a neighboring .msk, .ovr or .aux file with any driver, including those that use the network.
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": True,  # otherwise the missing part of a truncated JPEG decodes as gray
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": False,  # see FileRaster._is_intact_png
}
_warning_filter_lock = threading.RLock()


@contextmanager
def suppress_georeference_warning() -> Iterator[None]:
    """Ignore NotGeoreferencedWarning, under a lock because warning filters are global."""
    with _warning_filter_lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert GDAL and I/O errors into an InputError that names `path`."""
    try:
        yield
    except (RasterioError, OSError, UnicodeError) as error:
        cause = str(error.__cause__ or error).rstrip(".")
        raise InputError(f"{path} cannot be read as a {FORMAT_NAMES} image: {cause}.") from error


class FileRaster(Raster):
    """An open image file. Use `open_raster_file` to create one."""

    def __init__(self, path: Path, file: DatasetReader, resources: ExitStack, apply_orientation: bool) -> None:
        self.path, self.file = path, file
        self.name, self.shape, self.band_count = str(path), file.shape, file.count
        if len(set(file.dtypes)) != 1:
            raise InputError(f"{path} must have bands of one data type, but has {list(file.dtypes)}.")
        if "complex" in file.dtypes[0]:
            raise InputError(f"{path} holds complex numbers. Save their magnitude instead.")
        self.dtype, self.is_lossy = np.dtype(file.dtypes[0]), _is_lossy(file)
        self._check_size()
        self._sidecars = find_sidecars(path)
        with self._open_with_aux_file() as metadata:
            self._read_metadata(metadata)
        self._mask_file = None
        if "mask" in self._sidecars:
            with suppress(RasterioError), suppress_georeference_warning():  # GDAL writes .msk files as TIFF
                mask_file = resources.enter_context(DatasetReader(self._sidecars["mask"].absolute(), driver=["GTiff"]))
                self._mask_file = mask_file if mask_file.shape == file.shape else None
        self.declared_orientation = orientation = read_orientation(path, file.driver)
        # Georeferencing refers to the stored pixels, and GIS tools ignore the tag.
        if apply_orientation and orientation != 1 and not self.footprint:
            if file.height * file.width * file.count * self.dtype.itemsize > MAX_BLOCK_BYTES:
                raise InputError(f"{path} has EXIF orientation {orientation} and exceeds 1 GB. Save it upright.")
            self.orientation, self.shape = orientation, file.shape[:: -1 if orientation > 4 else 1]

    def _check_size(self) -> None:
        height, width = self.shape
        declaration = f"{self.path} declares {width:,} x {height:,} pixels in {self.band_count} band(s)"
        if max(self.shape) > MAX_SIDE or height * width > MAX_PIXELS or self.band_count > MAX_BANDS:
            raise InputError(
                f"{declaration}. The limits are {MAX_SIDE:,} pixels per side, {MAX_PIXELS:,} pixels in total and "
                f"{MAX_BANDS} bands. If the size is correct, cut the image into tiles."
            )
        if self.file.driver in END_MARKERS and height * width > MAX_PIXELS_PER_BYTE * self.path.stat().st_size:
            raise InputError(f"{declaration}, more than a file of its size can hold. It is corrupt.")
        block_height, block_width = self.file.block_shapes[0]
        if block_height * block_width * self.band_count * self.dtype.itemsize > MAX_BLOCK_BYTES:
            raise InputError(f"{declaration}, in blocks of over 1 GB. Save it as a tiled TIFF.")

    @contextmanager
    def _open_with_aux_file(self) -> Iterator[DatasetReader]:
        """Open the file in a virtual file system that holds only it and its .aux.xml file, if it has one."""
        if "aux" not in self._sidecars or is_vrt(self.path):
            yield self.file
            return
        virtual_name = f"/image{self.path.suffix}"
        paths = {virtual_name: self.path, f"{virtual_name}.aux.xml": self._sidecars["aux"]}

        def open_virtual_file(name: str, mode: str = "rb") -> BinaryIO:
            if name not in paths or "r" not in mode or "+" in mode:
                raise FileNotFoundError(name)
            return paths[name].open("rb")

        with (
            rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"),
            suppress_georeference_warning(),
            rasterio.open(virtual_name, driver=self.file.driver, opener=open_virtual_file) as file,
        ):
            yield file

    def _read_metadata(self, file: DatasetReader) -> None:
        transform = None if file.transform.is_identity else file.transform
        self._georeference = {"transform": transform, "crs": file.crs, "rpcs": file.rpcs}
        gcps, gcp_crs = file.gcps
        if gcps and transform is None:
            self._georeference = {"gcps": gcps, "crs": gcp_crs or CRS(), "rpcs": file.rpcs}
        mask_flags = set(self.file.mask_flag_enums[0])
        self._has_mask_band = mask_flags - {MaskFlags.nodata} == {MaskFlags.per_dataset}
        # GDAL reports each component of an RGB PNG's transparent color as a no-data value as well.
        self.has_transparent_color = mask_flags == {MaskFlags.per_dataset, MaskFlags.nodata}
        self.nodata = None if self.has_transparent_color else file.nodata
        color_tags = file.colorinterp
        self.has_alpha_tag = self.band_count > 1 and color_tags[-1] == ColorInterp.alpha
        self.band_meanings = parse_band_meanings(file.descriptions, [tag.name for tag in color_tags])
        if color_tags[0] == ColorInterp.palette and self.dtype in (np.uint8, np.uint16):
            self.palette = np.tile(np.array([0, 0, 0, 255], np.uint8), (np.iinfo(self.dtype).max + 1, 1))
            colors = file.colormap(1)
            self.palette[list(colors)] = list(colors.values())
            self.band_meanings = ("red", "green", "blue")
            if file.driver == "PNG":  # the palette already holds the transparency
                self.nodata = None

    def get_georeference(self) -> dict[str, Any]:
        """Return the arguments of `rasterio.open` that give a new file the same georeferencing, sidecars included."""
        return add_sidecar_georeference(self._georeference, self._sidecars)

    @cached_property
    def footprint(self) -> Footprint | None:
        return create_footprint(self.get_georeference(), self.file.shape)

    def check_truncation(self) -> None:
        if end_marker := END_MARKERS.get(self.file.driver):  # reaching the last row would decode all rows
            with translate_read_errors(self.path), self.path.open("rb") as file:
                file.seek(-len(end_marker), os.SEEK_END)
                if file.read() == end_marker:
                    return
        self.decode_rows(slice(self.shape[0] - 1, self.shape[0]), (self.band_count,))

    @cached_property
    def _oriented_planes(self) -> np.ndarray:
        """All bands, because a sequential format would be decoded again for each rotated strip."""
        return orient_array(self.file.read(), self.orientation)

    def decode_rows(self, rows: slice, bands: tuple[int, ...], columns: slice = ALL_COLUMNS) -> np.ndarray:
        with translate_read_errors(self.path):
            if self.orientation != 1:
                return np.ascontiguousarray([self._oriented_planes[band - 1, rows, columns] for band in bands])
            window = self._get_window(rows, columns)
            if window == ((0, self.shape[0]), (0, self.shape[1])) and self._is_intact_png():
                with rasterio.Env(GDAL_PNG_WHOLE_IMAGE_OPTIM=True):
                    return self.file.read(bands)
            return self.file.read(bands, window=window)

    def _is_intact_png(self) -> bool:
        """Verify all checksums. GDAL's whole-image decoder is over twice as fast, but does not report corruption."""
        if self.file.driver != "PNG":
            return False
        try:
            with PngImageFile(self.path) as image:
                image.verify()
        except (SyntaxError, ValueError, OSError):
            return False
        return True

    def read_coverage(self, rows: slice, columns: slice = ALL_COLUMNS) -> np.ndarray | None:
        if not self._has_mask_band and self._mask_file is None:
            return None
        read_mask = self.file.read_masks if self._mask_file is None else self._mask_file.read
        with translate_read_errors(self.path):
            if self.orientation != 1:
                return np.ascontiguousarray(orient_array(read_mask(1), self.orientation)[rows, columns]) > 0
            return read_mask(1, window=self._get_window(rows, columns)) > 0

    def _get_window(self, rows: slice, columns: slice) -> tuple[tuple[int, ...], tuple[int, ...]]:
        return (rows.start, rows.stop), columns.indices(self.shape[1])[:2]


def _is_lossy(file: DatasetReader) -> bool:
    structure = file.tags(ns="IMAGE_STRUCTURE")
    if reversibility := structure.get("COMPRESSION_REVERSIBILITY"):
        return reversibility.startswith("LOSSY")
    return file.driver == "JPEG" or structure.get("COMPRESSION", "").endswith("JPEG")


def _open_dataset(path: Path) -> DatasetReader:
    with translate_read_errors(path), suppress_georeference_warning():
        return DatasetReader(path.absolute(), driver=["VRT"] if is_vrt(path) else DRIVERS)


@contextmanager
def open_raster_file(path: Path, *, apply_orientation: bool = True) -> Iterator[FileRaster]:
    """Open an image file.

    Args:
        path: The file.
        apply_orientation: Whether to rotate and flip the pixels by the EXIF orientation.

    Raises:
        InputError: If the file is missing, corrupt, too large or of an unsupported format.
    """
    if not path.is_file():
        raise InputError(f"{path} is not a file, or is a link to a missing file.")
    with rasterio.Env(**GDAL_OPTIONS), ExitStack() as resources:
        has_lossy_source = False
        for source in find_vrt_sources(path) if is_vrt(path) else ():
            with _open_dataset(source) as file:  # GDAL itself would open a source with any driver
                has_lossy_source |= _is_lossy(file)
        file = resources.enter_context(_open_dataset(path))
        with translate_read_errors(path):
            raster = FileRaster(path, file, resources, apply_orientation)
        raster.is_lossy |= has_lossy_source
        yield raster
