"""Road networks with known centerlines."""

import numpy as np
import shapely
from rasterio.features import rasterize

# A crossing at (100, 60), a T-junction at (100, 150), a bend, and a dead end at (30, 150). The scene is 200 x 240.
STREETS = [[(0, 60), (240, 60)], [(100, 0), (100, 150), (190, 200)], [(30, 150), (100, 150)]]
STREETS_SHAPE = (200, 240)


def create_lines(*coordinates):
    return np.array([shapely.LineString(points) for points in coordinates], object)


def draw_roads(coordinates, shape, width=7, scale=1):
    polygons = shapely.transform(shapely.buffer(create_lines(*coordinates), width / 2), lambda points: points * scale)
    return rasterize(polygons, (round(shape[0] * scale), round(shape[1] * scale)), dtype="uint8").view(bool)


def count_degrees(lines):
    """Return the number of line ends at each exact coordinate."""
    ends = shapely.get_coordinates(shapely.get_point(lines[:, None], [0, -1]))
    return sorted(np.unique(ends, axis=0, return_counts=True)[1].tolist())
