"""CPU time to find the overlap among many tiles and split them, without decoding any file."""

import argparse
import time
from collections import Counter
from itertools import product

import numpy as np
from affine import Affine
from rasterio.crs import CRS

from aoa.trainers.data.overlap.content import ContentAlignment, DecodedRegion
from aoa.trainers.data.overlap.extents import Extents, convert_footprints
from aoa.trainers.data.rasters import Footprint
from aoa.trainers.data.splits import SceneRegion
from aoa.trainers.data.splits.assignment import assign_splits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiles-per-side", type=int, default=142)
    parser.add_argument("--tile-side", type=int, default=64)
    options = parser.parse_args()
    side, stride = options.tile_side, options.tile_side // 2
    origins = list(product(range(0, stride * options.tiles_per_side, stride), repeat=2))
    scenes = [SceneRegion(f"{y}_{x}", i, range(side), range(side), None, True) for i, (y, x) in enumerate(origins)]
    shapes, labels = np.full((len(scenes), 2), side), np.zeros((side, side), np.uint8)
    mosaic = np.random.default_rng(0).integers(0, 256, (*np.add(origins[-1], side), 3), np.uint8)
    decoded = [
        DecodedRegion(scene, mosaic[y : y + side, x : x + side], labels, scene.name)
        for scene, (y, x) in zip(scenes, origins, strict=True)
    ]
    crs = CRS.from_epsg(32611)
    footprints = [Footprint(crs, Affine(1, 0, 5e5 + x, 0, -1, 4e6 - y), (side, side)) for y, x in origins]

    def locate_by_content() -> Extents:
        alignment = ContentAlignment(shapes)
        alignment.add_duplicates(decoded)
        alignment.add_overlaps(decoded)
        return alignment.get_extents()

    for name, locate in (("footprints", lambda: convert_footprints(footprints, shapes)), ("pixels", locate_by_content)):
        start = time.process_time()
        regions, _ = assign_splits(scenes, [locate()], lambda blocks: blocks)
        counts = dict(Counter(region.split for region in regions))
        print(f"{len(scenes):,} tiles by {name}: {time.process_time() - start:.1f} s, {counts}", flush=True)


if __name__ == "__main__":
    main()
