"""EXIF orientation, which viewers and annotation tools apply and GDAL does not."""

import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, TiffImagePlugin, WebPImagePlugin

# The plugins parse only the header. Unlike Image.open, they have no pixel limit.
HEADER_PARSERS: dict[str, Callable[[BinaryIO], Image.Image]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WEBP": WebPImagePlugin.WebPImageFile,
}
BIGTIFF_VERSION = 43


def read_orientation(path: Path, driver: str) -> int:
    """Return the orientation (1 to 8) of `path`, which GDAL opens with `driver`. A corrupt tag is 1, as in viewers."""
    try:
        with path.open("rb") as file:
            orientation = _read_orientation_tag(file, driver)
    except (SyntaxError, ValueError, OSError, struct.error):
        return 1
    return orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1


def read_tiff_tags(file: BinaryIO) -> TiffImagePlugin.ImageFileDirectory_v2:
    """Return the first directory of `file`, which must stay open. Unlike TiffImageFile, it may be multispectral."""
    header = file.read(16)
    tags = TiffImagePlugin.ImageFileDirectory_v2(header if header[2] == BIGTIFF_VERSION else header[:8])
    file.seek(tags.next)
    tags.load(file)
    return tags


def _read_orientation_tag(file: BinaryIO, driver: str) -> object:
    if driver == "GTiff":
        return read_tiff_tags(file).get(ExifTags.Base.Orientation)
    exif = Image.Exif()
    if driver in HEADER_PARSERS:
        exif.load(HEADER_PARSERS[driver](file).info.get("exif", b""))
    return exif.get(ExifTags.Base.Orientation)


def orient_array(array: np.ndarray, orientation: int) -> np.ndarray:
    """Return a view of the stored pixels `array` (..., height, width) as they are displayed under `orientation`."""
    if orientation > 4:
        array = array.swapaxes(-1, -2)
    return array[..., :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
