"""CPU time and peak memory of the first load of one scene whose labels are a file of many lines in another CRS.

python -m benchmarks.vector_labels [--lines 1000000] [--formats gpkg shp geojson] [--scene-sides 2000 10000]
"""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import rasterio
from rasterio import warp

from aoa.trainers.data import DataSource, load_dataset
from benchmarks.data_decode import measure_loader

CRS, LEFT, TOP = "EPSG:32611", 500_000, 4_100_000
REGION_SIDE = 20_000  # meters
RESOLUTION = 2  # meters per pixel


def write_lines(paths: list[Path], line_count: int) -> None:
    """Write random lines of three vertices, in degrees, to each of `paths`."""
    import pyogrio
    import shapely

    rng = np.random.default_rng(0)
    vertices = rng.uniform(0, REGION_SIDE, (line_count, 1, 2)) + rng.normal(0, 8, (line_count, 3, 2)).cumsum(axis=1)
    x, y = (vertices * (1, -1) + (LEFT, TOP)).reshape(-1, 2).T
    degrees = np.transpose(warp.transform(CRS, "EPSG:4326", x, y)).round(7)
    wkb = shapely.to_wkb(shapely.linestrings(degrees.reshape(-1, 3, 2)))
    classes = rng.choice(np.array(["primary", "residential"], object), line_count)
    for path in paths:
        path.parent.mkdir()
        pyogrio.raw.write(path, wkb, [classes], ["highway"], crs="EPSG:4326", geometry_type="LineString")


def write_scene(path: Path, side: int) -> None:
    grid = {"crs": CRS, "transform": rasterio.Affine(RESOLUTION, 0, LEFT, 0, -RESOLUTION, TOP)}
    with rasterio.open(path, "w", width=side, height=side, count=1, dtype="uint8", **grid) as file:
        file.write(np.full((1, side, side), 100, np.uint8))


def load_directory(directory: Path) -> str:
    return load_dataset(DataSource(str(directory))).label_notes[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--formats", nargs="+", default=["gpkg", "shp", "geojson"])
    parser.add_argument("--scene-sides", nargs="+", type=int, default=[2000, REGION_SIDE // RESOLUTION])
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as temporary_path,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        os.environ["AOA_TUNE_CACHE"] = f"{temporary_path}/cache"
        paths = [Path(temporary_path, suffix, f"roads.{suffix}") for suffix in options.formats]
        pool.submit(write_lines, paths, options.lines).result()
        for side in options.scene_sides:
            for path in paths:
                pool.submit(write_scene, path.with_name("scene.tif"), side).result()
                result = pool.submit(measure_loader, load_directory, path.parent).result()
                print(f"{side:6} px {path.suffix:9}{result}", flush=True)


if __name__ == "__main__":
    main()
