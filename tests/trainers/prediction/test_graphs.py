"""`vector=True` adds a GeoPackage in the input's coordinates, which is protected like the map."""

import sqlite3
from contextlib import closing

import numpy as np
import pyogrio.raw
import pytest
import shapely
from affine import Affine
from PIL import Image
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.rpc import RPC

from aoa.trainers.data.rasters.footprint import apply_transform
from aoa.trainers.errors import InputError
from aoa.trainers.prediction import predict_files
from aoa.trainers.prediction.overlay import LINE_COLOR, NODE_COLOR
from tests.support.predictors import GEOREFERENCE, read_files
from tests.support.road_lines import STREETS, STREETS_SHAPE, count_degrees, draw_roads
from tests.support.sample_files import save_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
ROAD = draw_roads(STREETS, STREETS_SHAPE)
UTM, DEGREES = Affine(0.5, 0, 5e5, 0, -0.5, 47e5), Affine(1e-5, 0, 10, 0, -1e-5, 60)
POINTS = [GroundControlPoint(y, x, 5e5 + x / 2, 47e5 - y / 2) for x, y in ((0, 0), (0, 9), (9, 0))]
TERMS = np.eye(20).tolist()
RPCS = RPC(600, 500, 60, -1e-5, TERMS[0], TERMS[2], -0.5, 1, 10, 1e-5, TERMS[0], TERMS[1], -0.5, 1)


def save_scene(directory, road=ROAD, **georeference):
    return save_image(directory / "a.b.tif", np.dstack([50 + 150 * road] * 3).astype(np.uint8), **georeference)


def predict_graph(predictor, source, **options):
    map_path, path = predict_files(predictor, [source], source.parent / "out", vector=True, **options)
    assert (map_path.name, path.name) == ("a.b.tif", "a.b.gpkg")
    metadata, _, geometries, columns = pyogrio.raw.read(path, layer="roads")
    assert metadata["geometry_type"] == "LineString"
    return metadata["crs"], shapely.from_wkb(geometries), dict(zip(metadata["fields"], columns, strict=True))


@pytest.mark.parametrize(
    ("georeference", "transform", "crs", "pixel_size", "ground_resolution"),
    [
        ({}, Affine.identity(), None, (1, 1), None),
        ({"transform": UTM}, UTM, None, (1, 1), None),
        ({"crs": "EPSG:32619", "transform": UTM}, UTM, "EPSG:32619", (0.5, 0.5), None),
        ({"crs": "EPSG:32619", "transform": UTM}, UTM, "EPSG:32619", (0.5, 0.5), 0.3),
        ({"crs": "EPSG:4326", "transform": DEGREES}, DEGREES, "EPSG:4326", (1.114, 0.558), None),
        ({"crs": "EPSG:4326", "transform": DEGREES}, DEGREES, "EPSG:4326", (1.114, 0.558), 0.5),
        ({"crs": CRS.from_epsg(32619), "gcps": POINTS}, UTM, "EPSG:32619", (0.5, 0.5), None),
        ({"rpcs": RPCS}, DEGREES, "EPSG:4326", (1.114, 0.558), None),
    ],
    ids=["pixels", "no CRS", "UTM", "UTM resampled", "degrees", "degrees resampled", "control points", "RPC"],
)
def test_graph_has_input_coordinates_and_ground_units(
    tmp_path, predictor, georeference, transform, crs, pixel_size, ground_resolution
):
    predictor.ground_resolution = ground_resolution
    actual_crs, lines, fields = predict_graph(predictor, save_scene(tmp_path, **georeference))
    assert actual_crs == crs
    assert set(fields["unit"]) == {"m" if crs else "px"}
    assert count_degrees(lines) == [1, 1, 1, 1, 1, 3, 4]
    assert sorted(np.bincount([*fields["start_node"], *fields["end_node"]])) == count_degrees(lines)
    pixel_lines = shapely.transform(lines, lambda points: apply_transform(~transform, points))
    distances = shapely.hausdorff_distance(pixel_lines, shapely.LineString([(100, 60), (240, 60)]))
    assert distances.min() < 2
    assert fields["length"][distances.argmin()] == pytest.approx(140 * pixel_size[1], rel=0.015)
    assert fields["width"][distances.argmin()] == pytest.approx(ROAD[:100, 200].sum() * pixel_size[0], rel=0.12)
    assert fields["probability"] == pytest.approx(0.882, abs=0.005)


def test_image_without_roads_gives_empty_layer(tmp_path, predictor):
    crs, lines, fields = predict_graph(predictor, save_scene(tmp_path, np.zeros_like(ROAD), **GEOREFERENCE))
    assert (crs, len(lines)) == ("EPSG:32619", 0)
    assert list(fields) == ["start_node", "end_node", "length", "width", "probability", "gap_length", "unit"]


def test_overlay_shows_lines_and_nodes(tmp_path, predictor):
    predict_graph(predictor, save_scene(tmp_path))
    overlay = np.asarray(Image.open(tmp_path / "out/a.b_overlay.png"))
    assert (overlay[58:63, 170] == LINE_COLOR).all(axis=1).any()
    assert tuple(overlay[60, 100]) == NODE_COLOR


def test_unchanged_graph_is_a_valid_database_and_is_replaced(tmp_path, predictor):
    source = save_scene(tmp_path, **GEOREFERENCE)
    predict_graph(predictor, source)
    with closing(sqlite3.connect(tmp_path / "out/a.b.gpkg")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    predictor.threshold = 0.99
    assert len(predict_graph(predictor, source)[1]) == 0
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.b.gpkg", "a.b.tif", "a.b_overlay.png"]


def delete_feature(path):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("DELETE FROM roads WHERE fid = 1")


def leave_write_ahead_log(path):
    path.with_suffix(".gpkg-wal").write_text("edits")


def replace_with_own_file(path):
    path.write_text("labels")


@pytest.mark.parametrize("modify", [delete_feature, leave_write_ahead_log, replace_with_own_file])
def test_modified_graph_needs_overwrite(tmp_path, predictor, modify):
    source = save_scene(tmp_path, **GEOREFERENCE)
    predict_graph(predictor, source)
    modify(tmp_path / "out/a.b.gpkg")
    expected_files = read_files(tmp_path)
    with pytest.raises(InputError, match=r"a\.b\.gpkg .*--overwrite"):
        predict_graph(predictor, source)
    assert read_files(tmp_path) == expected_files
    assert len(predict_graph(predictor, source, overwrite=True)[1]) == 6
    assert len(list((tmp_path / "out").iterdir())) == 3
