"""Miniature georeferenced scenes and vector label files."""

import warnings

import numpy as np
import pyogrio
import shapely
from rasterio import warp

from aoa.trainers.data import ROAD, DataSource, load_scenes
from tests.support.sample_files import generate_scene, get_georeference, save_image

UTM, LEFT, TOP, SIDE = "EPSG:32611", 500_000, 4_100_000, 64
SCENE_SPACING = 100


def write_images(root, count=1, first=0):
    """Write scenes of 1 m pixels, each `SCENE_SPACING` pixels to the right of the previous one."""
    for index in range(first, first + count):
        georeference = get_georeference(1, LEFT + SCENE_SPACING * index, TOP)
        save_image(root / f"images/tile_{index}.tif", generate_scene(index, (SIDE, SIDE))[0], **georeference)
    return root


def create_row_line(y, scene=0):
    """Return a horizontal line across a scene, in the pixels of the first scene."""
    return shapely.LineString([(SCENE_SPACING * scene - 10, y), (SCENE_SPACING * scene + SIDE + 10, y)])


def write_features(path, geometries, crs=UTM, layer=None, declare_crs=True, include_z=False, **fields):
    """Write `geometries`, which are in the pixels of the first scene, in `crs`."""

    def convert_coordinates(points):
        coordinates = points * (1, -1) + (LEFT, TOP)
        return coordinates if crs == UTM else np.transpose(warp.transform(UTM, crs, *coordinates.T))

    path.parent.mkdir(parents=True, exist_ok=True)
    located = shapely.transform(np.array(geometries, object), convert_coordinates)
    with warnings.catch_warnings(action="ignore"):
        pyogrio.raw.write(
            path,
            shapely.to_wkb(shapely.force_3d(located, 100) if include_z else located),
            [np.array(list(values), object) for values in fields.values()],
            list(fields),
            layer=layer,
            driver="GeoJSON" if path.suffix == ".json" else None,
            crs=crs if declare_crs else None,
            geometry_type="Unknown",
        )
    return path


def write_city(root, scenes=range(4)):
    """Write scenes and one file in degrees, which has a primary road and a footway across each."""
    lines = [create_row_line(y, scene) for scene in scenes for y in (10, 50)]
    write_features(root / "roads.gpkg", lines, "EPSG:4326", highway=["primary", "footway"] * len(scenes))
    return write_images(root, len(scenes), first=scenes[0])


def load_roads(root, **options):
    """Return the road mask of each scene in `root`."""
    return [labels == ROAD for _, labels in load_scenes(DataSource(str(root), **options))]


def create_row_mask(*row_ranges):
    mask = np.zeros((SIDE, SIDE), bool)
    for top, bottom in row_ranges:
        mask[top:bottom] = True
    return mask
