"""Miniature scenes, and directories of them."""

import warnings

import numpy as np
import rasterio
from PIL import Image

RASTERIO_DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".jp2": "JP2OpenJPEG"}


def generate_scene(seed=0, shape=(40, 48)):
    """Return a noise image with two brighter crossing roads, and its road mask."""
    rng = np.random.default_rng(seed)
    road = np.zeros(shape, bool)
    row, column = (rng.integers(side - 5) for side in shape)
    road[row : row + 5] = road[:, column : column + 5] = True
    return (rng.integers(20, 120, (*shape, 3)) + 100 * road[..., None]).astype(np.uint8), road


def save_image(path, array, **options):
    """Write a TIFF or JPEG 2000 array with rasterio and anything else with Pillow, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(array, np.ndarray) and path.suffix.lower() in RASTERIO_DRIVERS:
        planes = np.moveaxis(np.atleast_3d(array), -1, 0)
        size = dict(zip(("count", "height", "width"), planes.shape, strict=True))
        with (
            warnings.catch_warnings(action="ignore"),
            rasterio.open(
                path, "w", driver=RASTERIO_DRIVERS[path.suffix.lower()], dtype=planes.dtype, **size, **options
            ) as file,
        ):
            file.write(planes)
    else:
        (Image.fromarray(array) if isinstance(array, np.ndarray) else array).save(path, **options)
    return path


def write_scenes(root, count=4, image="images/{}.png", mask="masks/{}.png", first=0):
    for index in range(first, first + count):
        pixels, road = generate_scene(index)
        save_image(root / image.format(index), pixels)
        if mask:
            save_image(root / mask.format(index), road * np.uint8(255))
    return root


def get_georeference(resolution=0.5, x=500_000, y=4_100_000, crs="EPSG:32611"):
    """Return the `save_image` options of a north-up grid whose top left corner is at `x`, `y`."""
    return {"crs": crs, "transform": rasterio.Affine(resolution, 0, x, 0, -resolution, y)}


def create_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif
