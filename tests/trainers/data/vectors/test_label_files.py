import json
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import shapely
from numpy.testing import assert_array_equal

from aoa.trainers.data import DataSource, load_dataset
from aoa.trainers.errors import InputError
from tests.support.sample_files import generate_scene, save_image, write_scenes
from tests.support.vector_files import create_row_line, create_row_mask, load_roads, write_features, write_images

SUFFIXES = [".geojson", ".gpkg", ".shp"]
LINES = [create_row_line(20), create_row_line(40)]
FIRST_MASK, SECOND_MASK, FULL_MASK = (
    [create_row_mask(*rows)] for rows in ([(17, 23)], [(37, 43)], [(17, 23), (37, 43)])
)


@pytest.fixture
def root(tmp_path):
    return write_images(tmp_path / "data")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_label_filter(root, suffix):
    write_features(root / f"roads{suffix}", LINES, highway=["primary", "path"], name=["Rue Été", None])
    for label_filter in ("highway = 'primary'", "\"HIGHWAY\" <> 'path' OR name = 'x'", "name = 'Rue Été'"):
        assert_array_equal(load_roads(root, label_filter=label_filter), FIRST_MASK)
    with pytest.raises(InputError, match=r"'primry'\" matches no line or polygon.*highway \('primary', 'path'\)"):
        load_roads(root, label_filter="highway = 'primry'")
    for label_filter in ('"type" IS NOT NULL', "highway = primary", "highway = 'primary"):
        with pytest.raises(InputError, match=r"not a valid WHERE clause.*fields: highway"):
            load_roads(root, label_filter=label_filter)


@pytest.mark.parametrize(
    ("fields", "clause"),
    [
        ({"kind": ["Road", "Building"]}, "kind = 'Road'"),
        ({"highway": ["primary", None], "waterway": [None, "stream"]}, "highway IS NOT NULL"),
    ],
)
def test_other_classes_need_a_filter(root, fields, clause):
    write_features(root / "labels.gpkg", LINES, **fields)
    with pytest.raises(InputError, match=f'roads and other classes.*--label-filter "{clause}"'):
        load_roads(root)
    assert_array_equal(load_roads(root, label_filter=clause), FIRST_MASK)


def test_polygons_that_cover_the_scene_need_a_filter(root):
    write_features(root / "labels.gpkg", [shapely.box(0, 0, 64, 60)], code=["7"])
    with pytest.raises(InputError, match=r"cover 94% of the imagery.*--label-filter.*code \('7'\)"):
        load_roads(root)
    assert load_roads(root, label_filter="code = '7'")[0].sum() == 64 * 60


def test_layer_selection(root):
    path = write_features(root / "labels.gpkg", LINES[:1], layer="lines", highway=["primary"])
    write_features(path, LINES[1:], "EPSG:4326", layer="fences")
    with pytest.raises(InputError, match=r"has the layers 'lines', 'fences'.*layer_name = 'lines'"):
        load_roads(root)
    assert_array_equal(load_roads(root, label_filter='"highway" IS NOT NULL'), FIRST_MASK)
    assert_array_equal(load_roads(root, label_filter="layer_name = 'fences'"), SECOND_MASK)
    assert_array_equal(load_roads(root, label_filter="layer_name IN ('lines', 'fences')"), FULL_MASK)
    write_features(path, LINES[1:], layer="osm_roads")
    assert_array_equal(load_roads(root), SECOND_MASK)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_missing_crs_is_that_of_the_imagery(root, suffix):
    write_features(root / f"roads{suffix}", LINES, declare_crs=False)
    assert_array_equal(load_roads(root), FULL_MASK)
    assert f"No CRS is declared in roads{suffix}" in load_dataset(DataSource(str(root))).label_notes[1]


def test_labels_that_miss_the_imagery(root):
    write_features(root / "roads.shp", LINES, "EPSG:4326", declare_crs=False)
    with pytest.raises(InputError, match=r"roads\.shp \(x -117.*no CRS\) do not overlap.*EPSG:32611"):
        load_roads(root)
    write_features(root / "roads.shp", [create_row_line(-50), create_row_line(200)])
    with pytest.raises(InputError, match=r"No line or polygon of .*roads\.shp overlaps the imagery"):
        load_roads(root)
    write_features(root / "roads.shp", [shapely.Point(5, 5)])
    with pytest.raises(InputError, match=r"It has 1 point\(s\)"):
        load_roads(root)


def test_imagery_without_georeference(tmp_path):
    save_image(tmp_path / "a.png", generate_scene(0, (64, 64))[0])
    write_features(tmp_path / "roads.gpkg", LINES)
    with pytest.raises(InputError, match=r"a\.png has no georeference, so the vector labels"):
        load_roads(tmp_path)
    (tmp_path / "a.pgw").write_text("1\n0\n0\n-1\n500000.5\n4099999.5\n")
    assert_array_equal(load_roads(tmp_path), FULL_MASK)


def test_scenes_outside_the_labels_are_skipped_and_those_inside_are_background(tmp_path):
    write_images(tmp_path, 6)
    write_features(tmp_path / "roads.gpkg", [create_row_line(y, scene) for scene in (0, 1, 3, 4) for y in (5, 60)])
    dataset = load_dataset(DataSource(str(tmp_path)))
    assert [(file.path.name, file.reason) for file in dataset.skipped_files] == [
        ("tile_5.tif", "outside the extent of the labels")
    ]
    assert dataset.label_notes[1:] == (
        "1 scene(s) have no road feature, and are all background: images/tile_2.tif",
        "Road width: 6 m (the default; set it with --road-width)",
    )
    assert [road.any() for road in load_roads(tmp_path)] == [True, True, False, True, True]


def test_options_for_the_other_kind_of_labels_are_rejected(root, tmp_path):
    write_features(root / "roads.gpkg", LINES)
    with pytest.raises(InputError, match="apply to raster masks"):
        load_dataset(DataSource(str(root), road_values=(3,)))
    with pytest.raises(InputError, match="--label-filter applies to vector labels"):
        load_dataset(DataSource(str(write_scenes(tmp_path / "rasters")), label_filter="a = 1"))


def test_changed_shapefile_sidecar_invalidates_the_cache(root, tmp_path):
    write_features(root / "roads.shp", LINES, kind=["a", "b"])
    assert_array_equal(load_roads(root, label_filter="kind = 'a'"), FIRST_MASK)
    shutil.copy(write_features(tmp_path / "other.shp", LINES, kind=["b", "a"]).with_suffix(".dbf"), root / "roads.dbf")
    assert_array_equal(load_roads(root, label_filter="kind = 'a'"), SECOND_MASK)


def test_edits_in_the_write_ahead_log_are_read(root):
    with closing(sqlite3.connect(write_features(root / "roads.gpkg", LINES), isolation_level=None)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        assert_array_equal(load_roads(root), FULL_MASK)
        connection.execute("DELETE FROM roads WHERE fid = 2")
        assert_array_equal(load_roads(root), FIRST_MASK)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_path_is_not_parsed_as_a_uri(root, suffix):
    write_features(root / f"roads{suffix}", LINES, "EPSG:4326")
    assert_array_equal(load_roads(root.rename(root.with_name("new! a;b #1 é"))), FULL_MASK)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_truncated_file_is_an_error(root, suffix):
    path = write_features(root / f"roads{suffix}", LINES)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=rf"roads\{suffix} (is truncated|is not valid|cannot be read)"):
        load_roads(root)


def test_coordinates_as_text_are_an_error(root):
    path = write_features(root / "roads.geojson", LINES)
    content = json.loads(path.read_text())
    content["features"][1]["geometry"]["coordinates"] = [["500000", "4099960"], ["500064", "4099960"]]
    path.write_text(json.dumps(content))
    with pytest.raises(InputError, match="coordinate '500000' as text"):
        load_roads(root)


def test_truncated_attribute_table_is_an_error(root):
    path = write_features(root / "roads.shp", LINES, kind=["a", "a"]).with_suffix(".dbf")
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match=r"roads\.dbf is truncated"):
        load_roads(root, label_filter="kind = 'a'")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_label_file_cannot_refer_to_another_file(root, tmp_path, suffix):
    other = write_features(tmp_path / "other.gpkg", LINES)
    (root / f"roads{suffix}").write_text(
        f"<OGRVRTDataSource><OGRVRTLayer name='other'><SrcDataSource>{other}</SrcDataSource></OGRVRTLayer>"
        "</OGRVRTDataSource>"
    )
    with pytest.raises(InputError, match=r"is not (valid GeoJSON|a GeoPackage|a Shapefile)"):
        load_roads(root)


def test_virtual_table_is_rejected(root):
    with closing(sqlite3.connect(write_features(root / "roads.gpkg", LINES), isolation_level=None)) as connection:
        connection.execute("PRAGMA writable_schema = ON")
        sql = "CREATE VIRTUAL TABLE linked USING VirtualShape('other', UTF-8, 4326)"
        connection.execute("INSERT INTO sqlite_master VALUES ('table', 'linked', 'linked', 0, ?)", [sql])
    with pytest.raises(InputError, match="virtual table 'linked'"):
        load_roads(root)


@pytest.mark.parametrize("key", ["crs", "CRS", r"\u0063rs"])
def test_linked_crs_is_not_requested(root, key):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    path = write_features(root / "roads.geojson", LINES)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        crs = {"type": "link", "properties": {"href": f"http://127.0.0.1:{server.server_port}/crs"}}
        path.write_text(json.dumps(json.loads(path.read_text()) | {"crs": crs}).replace('"crs"', f'"{key}"'))
        with pytest.raises(InputError, match="links are not followed"):
            load_roads(root)
        server.shutdown()
    assert not requests


def test_raster_masks_import_no_vector_library(tmp_path):
    script = "import sys; from aoa.trainers.data import *; load_dataset(DataSource(sys.argv[1])); print(*sys.modules)"
    write_features(write_scenes(tmp_path) / "roads.gpkg", LINES)
    modules = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split()
    assert "rasterio" in modules
    assert not {"pyogrio", "shapely"} & set(modules)
