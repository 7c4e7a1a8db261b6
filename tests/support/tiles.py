"""Scenes cut into overlapping tiles, whose names say where they were cut."""

import re
from itertools import product

import numpy as np
from affine import Affine

from tests.support.sample_files import save_image

TILE_SIDE = 64


def shift_transform(x, y):
    return Affine(0.5, 0, 500_000 + 0.5 * x, 0, -0.5, 4_100_000 - 0.5 * y)


def generate_road_grid(seed, shape):
    """Return noise with a brighter road every 48 pixels, and the road mask."""
    rng = np.random.default_rng(seed)
    rows, columns = (np.arange(side) + rng.integers(48) for side in shape)
    road = (rows[:, None] % 48 < 4) | (columns % 48 < 4)
    return (rng.integers(20, 120, (*shape, 3)) + 100 * road[..., None]).astype(np.uint8), road


def write_tile(root, name, image, road, **options):
    save_image(root / "images" / name, image, **options)
    save_image((root / "masks" / name).with_suffix(".png"), road * np.uint8(255))


def write_tiles(root, scene_count, tiles_per_side, suffix=".tif", stride=32, first_scene=0):
    """Write `<scene>_<row>_<column>` tiles. Only TIFF tiles are georeferenced."""
    for scene in range(first_scene, first_scene + scene_count):
        image, road = generate_road_grid(scene, [TILE_SIDE + stride * (tiles_per_side - 1)] * 2)
        for row, column in product(range(0, stride * tiles_per_side, stride), repeat=2):
            window = np.s_[row : row + TILE_SIDE, column : column + TILE_SIDE]
            georeference = {
                "crs": "EPSG:32611",
                "transform": shift_transform(9000 * scene + column, row),
            }
            options = georeference if suffix == ".tif" else {}
            write_tile(root, f"{scene}_{row}_{column}{suffix}", image[window], road[window], **options)
    return root


def get_covered_pixels(scenes):
    """Return the (scene, row, column) of every source pixel in `scenes`, which are tiles or blocks of tiles."""
    pixels = set()
    for name, (height, width) in zip(scenes.names, scenes.shapes, strict=True):
        scene, row, column, x, y, *_ = [*map(int, re.findall(r"\d+", name)), 0, 0]
        pixels.update(product([scene], range(row + y, row + y + height), range(column + x, column + x + width)))
    return pixels
