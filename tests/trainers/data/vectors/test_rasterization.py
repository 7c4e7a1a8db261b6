import numpy as np
import pytest
import shapely
from affine import Affine
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import warp

from aoa.trainers.data import ROAD, DataSource, describe_dataset, load_dataset, load_scenes
from aoa.trainers.data.masks import line_buffer
from aoa.trainers.data.rasters import base
from aoa.trainers.errors import InputError
from tests.support.sample_files import generate_scene, get_georeference, save_image
from tests.support.vector_files import (
    LEFT,
    SIDE,
    TOP,
    UTM,
    create_row_line,
    create_row_mask,
    load_roads,
    write_features,
    write_images,
)


@pytest.mark.parametrize("seed", range(8))
def test_line_buffer_selects_the_pixel_centers_within_its_radius(seed, monkeypatch):
    monkeypatch.setattr(line_buffer, "MAX_INTERVALS", 20)
    rng = np.random.default_rng(seed)
    buffer = line_buffer.LineBuffer(rng.uniform(1, 4), *rng.uniform(0.5, 1.5, 2), shear=rng.uniform(-0.5, 0.5))
    starts, ends = rng.uniform(-15, 55, (2, 8, 2))
    ends[0], ends[1, 0], ends[2, 1] = starts[0], starts[1, 0], starts[2, 1]  # a point, a column and a row
    to_ground = np.array([[buffer.x_scale, 0], [buffer.shear, buffer.y_scale]])
    lines = shapely.multilinestrings(np.stack([starts, ends], axis=1) @ to_ground)
    centers = np.stack(np.meshgrid(np.arange(50), np.arange(40)), axis=-1) + 0.5
    excess = shapely.distance(shapely.points(centers @ to_ground), lines) - buffer.radius
    is_decided = np.abs(excess) > 1e-3
    assert_array_equal(buffer.rasterize_segments(starts, ends, (40, 50))[is_decided], (excess < 0)[is_decided])


@pytest.mark.parametrize(
    ("suffix", "crs"), [(".geojson", UTM), (".json", "EPSG:4326"), (".gpkg", "EPSG:3857"), (".shp", "EPSG:2229")]
)
def test_every_format_and_crs_gives_the_same_mask(tmp_path, suffix, crs):
    write_features(write_images(tmp_path) / f"labels/osm{suffix}", [create_row_line(20)], crs, include_z=True)
    assert_array_equal(load_roads(tmp_path), [create_row_mask((17, 23))])
    assert_array_equal(load_roads(tmp_path, road_width=10), [create_row_mask((15, 25))])


@pytest.mark.parametrize(("crs", "step"), [("EPSG:4326", 5e-6), ("EPSG:3857", 0.6)])
def test_road_width_is_in_ground_meters(tmp_path, crs, step):
    (x,), (y,) = warp.transform(UTM, crs, [LEFT], [TOP])
    transform = Affine(step, 0, x, 0, -step, y)
    save_image(tmp_path / "image.tif", generate_scene(0, (100, 100))[0], crs=crs, transform=transform)
    write_features(tmp_path / "roads.gpkg", [create_row_line(20), shapely.LineString([(20, -10), (20, 90)])])
    xs, ys = warp.transform(crs, UTM, [x, x + 100 * step], [y, y - 100 * step])
    pixel_width, pixel_height = np.abs(np.diff([xs, ys])).ravel() / 100
    (road,) = load_roads(tmp_path, road_width=12)
    assert road[:, -1].sum() == pytest.approx(12 / pixel_height, abs=1)
    assert road[-1].sum() == pytest.approx(12 / pixel_width, abs=1)


def test_lines_are_at_least_one_pixel_wide(tmp_path):
    write_features(write_images(tmp_path) / "roads.gpkg", [create_row_line(20.1), create_row_line(30)])
    assert load_roads(tmp_path, road_width=0.1)[0].sum(axis=0).tolist() == [2] * SIDE


def test_line_outside_the_scene_reaches_into_it(tmp_path):
    write_features(write_images(tmp_path) / "roads.gpkg", [create_row_line(-2)])
    assert_array_equal(load_roads(tmp_path, road_width=10), [create_row_mask((0, 3))])


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg"])
@pytest.mark.parametrize("strip_values", [1, base.STRIP_VALUES])
def test_mixed_empty_and_invalid_geometries(tmp_path, monkeypatch, suffix, strip_values):
    monkeypatch.setattr(base, "STRIP_VALUES", strip_values)
    ring = shapely.box(2, 2, 12, 12).difference(shapely.box(5, 5, 8, 8))
    bow_tie = shapely.Polygon([(20, 2), (40, 13), (40, 2), (20, 13)])
    overlapping = shapely.MultiPolygon([shapely.box(50, 2, 58, 10), shapely.box(54, 6, 70, 14)])
    nested = shapely.GeometryCollection([shapely.MultiLineString([create_row_line(40)]), shapely.Point(5, 55)])
    geometries = [ring, bow_tie, overlapping, nested, shapely.Point(30, 55), shapely.LineString(), None]
    write_features(write_images(tmp_path) / f"roads{suffix}", geometries)
    area = shapely.union_all([ring, shapely.make_valid(bow_tie), *overlapping.geoms, shapely.box(0, 37, SIDE, 43)])
    y, x = np.indices((SIDE, SIDE)) + 0.5
    assert_array_equal(load_roads(tmp_path), [shapely.contains_xy(area, x, y)])
    assert load_scenes(DataSource(str(tmp_path))).get_centerlines(0) is None


def test_scene_across_the_antimeridian(tmp_path):
    (x,), (y,) = warp.transform("EPSG:4326", "EPSG:32660", [180], [0.5])
    save_image(
        tmp_path / "a.tif", generate_scene(0, (SIDE, SIDE))[0], **get_georeference(1, x - 32, y + 32, "EPSG:32660")
    )
    (tmp_path / "roads.geojson").write_text(
        '{"type": "MultiLineString", "coordinates": [[[179.99, 0.5], [180, 0.5]], [[-180, 0.5], [-179.99, 0.5]]]}'
    )
    assert_array_equal(load_roads(tmp_path), [create_row_mask((29, 35))])


def test_centerlines_are_in_the_pixels_of_each_block(tmp_path):
    lines = [create_row_line(20), create_row_line(50), shapely.LineString([(4, 4), (8, 6), (12, 4)])]
    write_features(write_images(tmp_path) / "roads.shp", lines, "EPSG:4326")
    dataset = load_dataset(DataSource(str(tmp_path)))
    blocks = {
        name: sorted(scenes.get_centerlines(index), key=len)
        for scenes in dataset.get_splits().values()
        for index, name in enumerate(scenes.names)
    }
    assert_allclose(blocks["images/tile_0.tif (x 32, y 32)"], [[(0, 18), (32, 18)]], atol=1e-3)
    assert_allclose(blocks["images/tile_0.tif (x 0, y 0)"][1], [(4, 4), (8, 6), (12, 4)], atol=1e-3)


def test_labels_follow_a_resampled_scene(tmp_path):
    write_features(write_images(tmp_path) / "roads.gpkg", [create_row_line(20)])
    scenes = load_scenes(DataSource(str(tmp_path), ground_resolution=0.5))
    assert_array_equal(scenes[0][1] == ROAD, create_row_mask((17, 23)).repeat(2, 0).repeat(2, 1))
    assert_allclose(scenes.get_centerlines(0), [[(0, 40), (128, 40)]])


def write_row_masks(root, top, bottom):
    for index in range(4):
        save_image(root / f"masks/tile_{index}.png", create_row_mask((top, bottom)) * np.uint8(255))
    return write_images(root, 4)


def test_raster_centerlines_are_reported_and_widened(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "STRIP_VALUES", 1)  # the line is in the second row of a strip
    write_row_masks(tmp_path, 17, 18)
    assert describe_dataset(load_dataset(DataSource(str(tmp_path))))["has_centerline_masks"]
    assert_array_equal(load_roads(tmp_path)[0], create_row_mask((17, 18)))
    assert_array_equal(load_roads(tmp_path, road_width=7)[0], create_row_mask((14, 21)))
    assert load_roads(tmp_path, road_width=7, ground_resolution=0.5)[0][:, 60].sum() == 14
    summary = describe_dataset(load_dataset(DataSource(str(tmp_path), road_width=7)))
    assert (summary["has_centerline_masks"], summary["road_width"]) == (False, 7)


def test_road_width_leaves_wide_masks_unchanged(tmp_path):
    write_row_masks(tmp_path, 16, 20)
    plain, widened = (load_dataset(DataSource(str(tmp_path), road_width=width)) for width in (None, 9))
    assert widened.fingerprint == plain.fingerprint
    assert "--road-width has no effect" in widened.label_notes[0]
    assert not describe_dataset(plain)["has_centerline_masks"]
    assert plain.val.get_centerlines(0) is None


def test_widening_needs_a_georeference(tmp_path):
    save_image(tmp_path / "images/a.png", generate_scene(0, (SIDE, SIDE))[0])
    save_image(tmp_path / "masks/a.png", create_row_mask((16, 17)))
    with pytest.raises(InputError, match=r"a\.png has no georeference.*--road-width 7 meters"):
        load_roads(tmp_path, road_width=7)
