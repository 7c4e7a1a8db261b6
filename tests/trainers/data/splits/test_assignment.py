"""No two splits share ground or content."""

from itertools import combinations, product

import numpy as np
import pytest
import rasterio.warp
from affine import Affine

from aoa.trainers.data import DataSource, StoredSplit, dataset_from_arrays, describe_dataset, load_dataset
from aoa.trainers.data.overlap.extents import UNIT_SQUARE, Extents
from aoa.trainers.data.splits import SPLITS, SceneRegion
from aoa.trainers.data.splits.assignment import assign_splits
from aoa.trainers.data.summary import format_data_warnings
from tests.support.tiles import generate_road_grid, get_covered_pixels, shift_transform, write_tile, write_tiles


def assert_disjoint_splits(dataset):
    splits = dataset.get_splits().values()
    assert all(scenes.road_counts.any() for scenes in splits)
    for first, second in combinations(map(get_covered_pixels, splits), 2):
        assert not first & second
    assert dataset.split_overlaps == ()


def get_splits_by_scene(dataset):
    """Return the splits that hold each source scene, whose number starts the file name."""
    splits = {}
    for split, scenes in dataset.get_splits().items():
        for name in scenes.names:
            splits.setdefault(name.removeprefix("images/").partition("_")[0], set()).add(split)
    return splits


@pytest.mark.parametrize("suffix", [".tif", ".png", ".jpg"])
def test_overlapping_tiles_of_one_scene_stay_in_one_split(tmp_path, suffix):
    dataset = load_dataset(DataSource(str(write_tiles(tmp_path, 6, 2, suffix))))
    assert [len(scenes) for scenes in dataset.get_splits().values()] == [16, 4, 4]
    assert_disjoint_splits(dataset)


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_connected_tiles_are_split_by_spatial_blocks(tmp_path, suffix):
    dataset = load_dataset(DataSource(str(write_tiles(tmp_path, 1, 7, suffix))))
    assert_disjoint_splits(dataset)
    summary = describe_dataset(dataset)
    assert summary["split_method"] == "by spatial block"
    assert len(dataset.train) > len(dataset.val) + len(dataset.test)
    names = [name for split in summary["splits"].values() for name in split["scene_names"]]
    assert len({*names, *summary["dropped_scene_names"]}) == 49 > summary["scenes"] == len(names)
    assert summary["dropped_scene_names"][0] in format_data_warnings(dataset)[0]


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_tiles_that_all_overlap_each_other_are_cut_into_blocks(tmp_path, suffix):
    dataset = load_dataset(DataSource(str(write_tiles(tmp_path, 1, 2, suffix))))
    assert dataset.split.method == "by block"
    assert_disjoint_splits(dataset)


def test_random_crops_without_georeference_do_not_leak(tmp_path):
    image, road = generate_road_grid(0, (400, 400))
    for row, column in np.random.default_rng(0).integers(0, 336, (120, 2)):
        window = np.s_[row : row + 64, column : column + 64]
        write_tile(tmp_path, f"0_{row}_{column}.png", image[window], road[window])
    assert_disjoint_splits(load_dataset(DataSource(str(tmp_path))))


@pytest.mark.parametrize("scene_count", [2, 3])
def test_two_or_three_scenes_get_a_test_split_by_blocks(tmp_path, scene_count):
    dataset = load_dataset(DataSource(str(write_tiles(tmp_path, scene_count, 1))))
    assert_disjoint_splits(dataset)
    summary = describe_dataset(dataset)
    assert (summary["split_method"], summary["scenes"]) == ("by block", scene_count)
    assert summary["pixels"] == scene_count * 64**2


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_adjacent_tiles_keep_the_split_of_format_1(tmp_path, suffix):
    source = DataSource(str(write_tiles(tmp_path, 1, 4, suffix, stride=64)))
    dataset = load_dataset(source)
    assert dataset.split.method == "by scene"
    assert dataset.fingerprint == load_dataset(source, split=StoredSplit("", is_format_1=True)).fingerprint


def test_shared_logo_and_equal_roads_do_not_link_scenes():
    rng = np.random.default_rng(0)
    logo, road = generate_road_grid(0, (96, 96))
    images = (rng.integers(20, 120, (12, 96, 96, 3)) + 100 * road[..., None]).astype(np.uint8)
    images[:, :20, :48] = logo[:20, :48]
    assert dataset_from_arrays(images, [road] * 12).split.method == "by scene"


@pytest.mark.parametrize(
    ("suffix", "transform_array"),
    [(".png", np.copy), (".tif", np.copy), (".jpg", np.copy), (".png", np.rot90), (".png", np.fliplr)],
)
def test_duplicates_stay_in_one_split(tmp_path, suffix, transform_array):
    for scene in range(10):
        image, road = generate_road_grid(scene, (96, 128))
        write_tile(tmp_path, f"{scene}_original.png", image, road)
        options = {"quality": 90} if suffix == ".jpg" else {}
        write_tile(tmp_path, f"{scene}_copy{suffix}", transform_array(image), transform_array(road), **options)
    dataset = load_dataset(DataSource(str(tmp_path)))
    assert min(len(dataset.val), len(dataset.test)) >= 2
    assert [len(splits) for splits in get_splits_by_scene(dataset).values()] == [1] * 10


def test_identical_files_are_decoded_once_each(tmp_path):
    for scene, copy_index in product(range(6), range(3)):
        write_tile(tmp_path, f"{scene}_{copy_index}.png", *generate_road_grid(scene, (64, 64)))
    events = []
    load_dataset(DataSource(str(tmp_path)), progress=lambda *event: events.append(event))
    assert events.count(("Decoding", 18, 18)) == 1


@pytest.mark.parametrize("crs", ["EPSG:32612", "EPSG:3857", "EPSG:4326"])
def test_footprints_overlap_across_crss(tmp_path, crs):
    """The second image of each location has other pixels, as on another date."""
    for scene in range(10):
        transform = shift_transform(1000 * scene, 0)
        write_tile(
            tmp_path, f"{scene}_a.tif", *generate_road_grid(scene, (64, 64)), crs="EPSG:32611", transform=transform
        )
        left, top = transform.c + 10, transform.f - 10
        west, south, east, north = rasterio.warp.transform_bounds("EPSG:32611", crs, left, top - 32, left + 32, top)
        transform = Affine((east - west) / 64, 0, west, 0, (south - north) / 64, north)
        write_tile(tmp_path, f"{scene}_b.tif", *generate_road_grid(99 + scene, (64, 64)), crs=crs, transform=transform)
    dataset = load_dataset(DataSource(str(tmp_path)))
    assert [len(splits) for splits in get_splits_by_scene(dataset).values()] == [1] * 10


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_overlap_between_given_splits_is_reported_and_the_splits_are_kept(tmp_path, suffix):
    write_tiles(tmp_path / "train", 2, 2, suffix)
    write_tiles(tmp_path / "val", 1, 1, suffix, first_scene=5)
    write_tiles(tmp_path / "test", 1, 1, suffix, first_scene=6)
    for name in (f"images/0_32_32{suffix}", "masks/0_32_32.png"):
        (tmp_path / "train" / name).rename(tmp_path / "test" / name)
    dataset = load_dataset(DataSource(str(tmp_path)))
    assert [len(scenes) for scenes in dataset.get_splits().values()] == [7, 1, 2]
    (overlap,) = describe_dataset(dataset)["split_overlaps"]
    assert (overlap["scene"], overlap["other_split"]) == (f"test/images/0_32_32{suffix}", "train")
    assert overlap["other_scene"].startswith("train/images/0_")
    assert f"0_32_32{suffix} (test) with train/" in format_data_warnings(dataset)[0]


def test_stored_split_replaces_the_rules(tmp_path):
    source = DataSource(str(write_tiles(tmp_path, 4, 1)))
    regions = ((3, 0, 64, 0, 64, "train"), (0, 0, 64, 0, 50, "val"), (0, 0, 64, 50, 64, "test"))
    dataset = load_dataset(source, split=StoredSplit("", False, "custom", ((64, 64),) * 4, regions))
    assert dataset.split.regions == regions
    assert (dataset.train.names, dataset.test.names) == (("images/3_0_0.tif",), ("images/0_0_0.tif (x 50, y 0)",))


@pytest.mark.parametrize("seed", range(8))
def test_random_rectangles_of_different_splits_never_intersect(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 300))
    shapes, origins = rng.integers(40, 200, (count, 2)), rng.integers(0, rng.integers(300, 3000), (count, 2))
    corners = np.pad(origins[:, None] + UNIT_SQUARE * shapes[:, None, ::-1], [(0, 0), (0, 0), (0, 1)]).astype(float)
    extents = Extents(np.full(count, "plane"), corners, shapes)
    scenes = [SceneRegion(str(i), i, *map(range, shapes[i]), None, rng.random() < 0.8) for i in range(count)]
    regions, _ = assign_splits(scenes, [extents], lambda blocks: blocks)
    assert {region.split for region in regions if region.has_road} == set(SPLITS)
    bounds, splits = extents.crop(regions).corners[:, [0, 2], :2], np.array([region.split for region in regions])
    intersects = (bounds[:, None, 0] < bounds[None, :, 1] - 0.1).all(axis=2)
    assert not (intersects & intersects.T & (splits[:, None] != splits)).any()
