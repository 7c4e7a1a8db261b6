"""APLS between two sources of the same road networks, and of masks drawn from them after vectorization.

python -m benchmarks.graphs.lines FIRST_DIRECTORY SECOND_DIRECTORY

The directories hold GeoJSON files of lines, with equal names for the same area.
"""

import argparse
from pathlib import Path

import numpy as np
import pyogrio.raw
import shapely
from rasterio.features import rasterize
from rasterio.warp import transform

from aoa.trainers.graphs.apls import compute_apls
from aoa.trainers.graphs.road_mask import RoadMask
from aoa.trainers.graphs.vectorization import vectorize_mask

MASK_SETTINGS = [(0.3, 4), (0.3, 7), (1.0, 4), (1.0, 7), (0.1, 7)]  # resolution and road width in meters


def read_pair(paths: list[Path]) -> list[np.ndarray]:
    """Return the lines of both files in meters, on a local projection."""
    networks = [shapely.from_wkb(pyogrio.raw.read(path, columns=[], force_2d=True)[2]) for path in paths]
    longitude, latitude = shapely.get_coordinates(networks[0]).mean(axis=0)
    crs = f"+proj=aeqd +lon_0={longitude} +lat_0={latitude} +datum=WGS84"
    return [shapely.transform(lines, lambda xy: np.transpose(transform("EPSG:4326", crs, *xy.T))) for lines in networks]


def score_round_trip(lines: np.ndarray, resolution: float, road_width: float) -> float:
    """Return the APLS of the vectorized mask of `lines`, which covers their bounding box."""
    bounds = shapely.total_bounds(lines)
    lines = shapely.transform(lines, lambda points: points - bounds[:2])
    polygons = shapely.transform(shapely.buffer(lines, road_width / 2), lambda points: points / resolution)
    shape = np.ceil((bounds[2:] - bounds[:2]) / resolution).astype(int)[::-1]
    graph = vectorize_mask(RoadMask.from_array(rasterize(polygons, tuple(shape), dtype="uint8").view(bool)))
    return compute_apls(lines, graph.scale_lines(tuple(shape * resolution)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs=2)
    directories = parser.parse_args().directories
    names = sorted(path.name for path in directories[0].glob("*.geojson"))
    pairs = [read_pair([directory / name for directory in directories]) for name in names]

    def report(title: str, scores: list[float]) -> None:
        print(f"{title}: mean {np.mean(scores):.3f}, minimum {min(scores):.3f}, {np.round(scores, 2)}")

    report("One source against the other", [compute_apls(*pair) for pair in pairs])
    for resolution, road_width in MASK_SETTINGS:
        scores = [score_round_trip(lines, resolution, road_width) for pair in pairs for lines in pair]
        report(f"Masks at {resolution} m with roads of {road_width} m", scores)


if __name__ == "__main__":
    main()
