import pytest
import shapely

from aoa.trainers.data.pairing import find_pairs
from aoa.trainers.errors import InputError
from tests.support.vector_files import create_row_line, load_roads, write_features, write_images

SPACENET = "AOI_2/{0}/SN3_roads_train_AOI_2_{0}_img{1}.{2}"


def create_files(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize(
    ("expected", "other_names", "skipped_names"),
    [
        ({"a.tif": "osm.gpkg", "b.tif": "osm.gpkg"}, ["contact-sheet.png"], []),
        ({"RGB_img7.tif": "OSMroads_img7.geojson"}, [], []),
        ({"map_1.tif": "roads.shp", "map_2.tif": "roads.shp"}, ["roads.dbf", "roads.shx", "roads.prj"], []),
        ({"images/a.tif": "labels/a.geojson", "images/b.tif": "labels/b.gpkg"}, [], ["aoi.geojson"]),
        ({"main_street.tif": "main_street.gpkg", "north.tif": "north.gpkg"}, [], []),
        ({"a.tif": "a.shp", "b.tif": "b.shp"}, [], ["export.json"]),
        ({"images/a.tif": "gis/roads.gpkg"}, [], ["gis/buildings.gpkg", "images/dsm.tif"]),
        ({"train/a.tif": "train/x.gpkg", "train/b.tif": "train/x.gpkg", "val/c.tif": "val/x.gpkg"}, [], []),
        (
            {"train/a.tif": "labels/train.gpkg", "train/b.tif": "labels/train.gpkg", "val/c.tif": "labels/val.gpkg"},
            [],
            [],
        ),
        (
            {SPACENET.format("PS-RGB", n, "tif"): SPACENET.format("geojson_roads", n, "geojson") for n in (1, 12)},
            [],
            [SPACENET.format("geojson_roads_speed", 1, "geojson"), SPACENET.format("PAN", 1, "tif")],
        ),
        ({"images/a.tif": "masks/a.png"}, [], ["labels/a.geojson"]),
    ],
)
def test_layouts_are_recognized(tmp_path, expected, other_names, skipped_names):
    create_files(tmp_path, [*expected, *expected.values(), *other_names, *skipped_names])
    pairing = find_pairs(tmp_path, None, None)
    assert {pair.name: pair.mask.relative_to(tmp_path).as_posix() for pair in pairing.pairs} == expected
    assert sorted(file.path for file in pairing.skipped) == sorted(tmp_path / name for name in skipped_names)
    assert not pairing.errors


@pytest.mark.parametrize("masks", ["gis/lines.gpkg", "gis", "gis/*.gpkg"])
def test_masks_option_prefers_vector_labels_to_raster_masks(tmp_path, masks):
    create_files(tmp_path, ["images/a.tif", "images/b.tif", "masks/a.png", "masks/b.png", "gis/lines.gpkg"])
    pairs = find_pairs(tmp_path, None, masks).pairs
    assert [(pair.image.name, pair.mask.name) for pair in pairs] == [("a.tif", "lines.gpkg"), ("b.tif", "lines.gpkg")]


def test_file_of_one_scene_does_not_label_the_others(tmp_path):
    create_files(tmp_path, ["images/a.tif", "images/b.tif", "labels/a.geojson"])
    assert find_pairs(tmp_path, None, None).errors == [f"{tmp_path / 'images/b.tif'} is an image without a mask."]


def test_several_unmatched_files_are_ambiguous(tmp_path):
    create_files(tmp_path, ["images/a.tif", "images/b.tif", "labels/2019.gpkg", "labels/2020.gpkg"])
    with pytest.raises(InputError, match=r"labels/2019\.gpkg, labels/2020\.gpkg match no image"):
        find_pairs(tmp_path, None, None)


def test_unsupported_vector_format_is_named(tmp_path):
    create_files(tmp_path, ["a.tif", "b.tif", "roads.zip"])
    with pytest.raises(InputError, match=r"roads\.zip must be a mask or a GeoJSON"):
        find_pairs(tmp_path, None, "roads.zip")


def test_each_scene_reads_only_its_own_file(tmp_path):
    write_images(tmp_path, 3)
    write_features(tmp_path / "labels/tile_0.shp", [create_row_line(20), create_row_line(40, scene=1)], kind="aa")
    write_features(tmp_path / "labels/tile_1.gpkg", [shapely.box(100, 0, 110, 10)], kind="a")
    write_features(tmp_path / "labels/tile_2.geojson", [])
    assert [road.sum() for road in load_roads(tmp_path, label_filter="kind = 'a'")] == [6 * 64, 100, 0]
