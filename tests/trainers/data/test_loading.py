import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from aoa.trainers.data import (
    NO_DATA,
    DataSource,
    dataset_from_arrays,
    describe_dataset,
    draw_contact_sheet,
    load_dataset,
    load_scenes,
    to_rgb,
)
from aoa.trainers.data.rasters import base
from aoa.trainers.data.synthetic import draw_scene
from aoa.trainers.data.visualization import ROAD_COLOR
from aoa.trainers.errors import InputError
from tests.support.sample_files import generate_scene, save_image, write_scenes


def load_directory(root, **options):
    return load_dataset(DataSource(str(root), **options))


def get_split_sizes(dataset):
    return len(dataset.train), len(dataset.val), len(dataset.test)


def test_scenes_of_mixed_sizes_round_trip(tmp_path):
    scenes = {f"images/{n}.png": generate_scene(n, (8 + 9 * n, 70 - 5 * n)) for n in range(7)}
    for name, (image, road) in scenes.items():
        save_image(tmp_path / name, image)
        save_image(tmp_path / name.replace("images", "masks"), road)
    dataset = load_directory(tmp_path)
    assert get_split_sizes(dataset) == (5, 1, 1)
    for split in (dataset.train, dataset.val, dataset.test):
        assert not split.pixels.flags.writeable
        for name, (image, labels), roads in zip(split.names, split, split.road_counts, strict=True):
            expected, road = scenes.pop(name)
            assert (image == expected).all()
            assert (labels == road).all()
            assert roads == road.sum()


def test_statistics_come_from_training_pixels_that_have_data(tmp_path):
    image, road = generate_scene(0, (96, 96))
    image[48:] = 255
    save_image(tmp_path / "train/a.png", image)
    save_image(tmp_path / "train_labels/a.png", road)
    dataset = load_directory(write_scenes(tmp_path, 1, "val/{}.png", "val_labels/{}.png"))
    assert get_split_sizes(dataset) == (1, 1, 0)
    np.testing.assert_allclose([dataset.mean, dataset.std], [image[:48].mean((0, 1)), image[:48].std((0, 1))])
    assert (dataset.train[0][1][48:] == NO_DATA).all()
    summary = json.loads(json.dumps(describe_dataset(dataset)))["splits"]["train"]
    assert (summary["no_data_share"], summary["road_share"]) == (0.5, road[:48].mean())


def test_missing_validation_split_is_taken_from_train(tmp_path):
    write_scenes(tmp_path, 5, "train/{}_sat.png", "train/{}_mask.png")
    write_scenes(tmp_path, 1, "valid/{}_sat.png", None)
    assert len(load_scenes(DataSource(str(tmp_path)))) == 5
    write_scenes(tmp_path, 2, "test/{}_sat.png", "test/{}_mask.png", first=5)
    dataset = load_directory(tmp_path)
    assert get_split_sizes(dataset) == (4, 1, 2)
    assert dataset.val.names[0].startswith("train/")
    assert load_scenes(DataSource(str(tmp_path))).names == dataset.test.names == ("test/5_sat.png", "test/6_sat.png")


def test_splits_and_fingerprint_do_not_depend_on_the_directory(tmp_path):
    first = load_directory(write_scenes(tmp_path / "a", 10))
    shutil.copytree(tmp_path / "a", tmp_path / "test set")
    second = load_directory(tmp_path / "test set")
    assert (first.fingerprint, first.val.names) == (second.fingerprint, second.val.names)


@pytest.mark.parametrize("seed", range(4))
def test_blocks_partition_a_single_scene_at_any_strip_size(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(base, "STRIP_VALUES", int(rng.integers(1, 200_000)))
    _, road = generate_scene(seed, rng.integers(30, 700, 2))
    pixel_ids = np.arange(2, road.size + 2, dtype=np.float32).reshape(road.shape)
    dataset = dataset_from_arrays([pixel_ids], [road])
    splits = dataset.train, dataset.val, dataset.test
    found = np.concatenate([split.pixels[:, 0] for split in splits])
    assert (np.sort(found) == pixel_ids.ravel()).all()
    assert (np.concatenate([split.labels for split in splits]) == road.ravel()[found.astype(int) - 2]).all()
    assert dataset.val.road_counts.all()
    assert dataset.split.method == "by block"


def test_validation_gets_a_road_when_most_scenes_have_none():
    images, roads = map(np.stack, zip(*map(generate_scene, range(12)), strict=True))
    roads[2:] = False
    dataset = dataset_from_arrays(images, roads)
    assert np.count_nonzero(dataset.val.road_counts) == np.count_nonzero(dataset.train.road_counts) == 1


def test_given_split_without_road_is_rejected_but_can_be_scored(tmp_path):
    write_scenes(tmp_path, 2, "train/images/{}.png", "train/masks/{}.png")
    save_image(tmp_path / "val/images/a.png", generate_scene()[0])
    save_image(tmp_path / "val/masks/a.png", np.zeros((40, 48), np.uint8))
    with pytest.raises(InputError, match=r"validation split \(val/images/a.png\) has no road"):
        load_directory(tmp_path)
    assert load_scenes(DataSource(str(tmp_path / "val"))).road_counts.tolist() == [0]


def test_inverted_masks_require_road_values(tmp_path):
    images, roads = map(np.stack, zip(*map(generate_scene, range(4)), strict=True))
    with pytest.raises(InputError, match="--road-values 0"):
        dataset_from_arrays(images, ~roads)
    assert (
        dataset_from_arrays(images, ~roads, road_values=(0,)).fingerprint
        == dataset_from_arrays(images, roads).fingerprint
    )
    save_image(tmp_path / "images/a.png", images[0])
    save_image(tmp_path / "masks/a.png", ~roads[0])
    with pytest.raises(InputError, match="--road-values 0"):
        load_scenes(DataSource(str(tmp_path)))


def test_all_errors_are_reported_in_one_message(tmp_path):
    write_scenes(tmp_path, 10)
    (tmp_path / "masks/0.png").unlink()
    (tmp_path / "images/1.png").unlink()
    (tmp_path / "images/2.png").write_text("not an image")
    save_image(tmp_path / "masks/3.png", generate_scene(0, (20, 20))[1])
    save_image(tmp_path / "images/4.png", generate_scene()[0][..., 0])
    (tmp_path / "images/5.png").write_bytes((tmp_path / "images/5.png").read_bytes()[:2000])
    with pytest.raises(InputError, match="Found 6 problems") as error:
        load_directory(tmp_path)
    for name in ("images/0.png", "masks/1.png", "images/2.png", "masks/3.png", "images/4.png", "images/5.png"):
        assert str(tmp_path / name) in str(error.value)


def test_invalid_sources_raise_input_error(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load_directory(tmp_path / "nowhere")
    with pytest.raises(InputError, match="has no PNG"):
        load_directory(tmp_path)
    with pytest.raises(InputError, match="has 3 band"):
        load_directory(write_scenes(tmp_path), bands=(1, 4))
    with pytest.raises(InputError, match="counted from 1"):
        DataSource(bands=(0, 1))
    with pytest.raises(InputError, match="together"):
        DataSource(masks="masks")
    with pytest.raises(InputError, match="bands last"):
        dataset_from_arrays([generate_scene()[0].transpose(2, 0, 1)], [generate_scene()[1]])


def test_synthetic_scenes_are_seeded_and_need_neither_torch_nor_rasterio():
    first, again, other = (draw_scene(np.random.default_rng(seed))[0] for seed in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).any()
    code = "from aoa.trainers.data import *; load_dataset(DataSource()); import sys; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "rasterio"} & set(modules)
    dataset = load_dataset(DataSource())
    assert get_split_sizes(dataset) == (24, 6, 6)
    assert 0.04 < describe_dataset(dataset)["road_share"] < 0.15


def test_to_rgb_is_invariant_to_the_pixel_scale():
    image = generate_scene()[0]
    mean, std = image.mean((0, 1)), image.std((0, 1))
    rgb = to_rgb(image, mean, std)
    assert np.abs(to_rgb(image * np.uint16(8), 8 * mean, 8 * std) - rgb.astype(int)).max() <= 1
    assert np.ptp(rgb) > 150
    gray = to_rgb(image[..., :1], mean[:1], std[:1])
    assert (gray == gray[..., :1]).all()


def test_contact_sheet_shows_the_roads(tmp_path):
    draw_contact_sheet(
        load_directory(write_scenes(tmp_path, 2, "images/$^{}$.png", "masks/$^{}$.png")), tmp_path / "sheet.png"
    )
    sheet = np.asarray(Image.open(tmp_path / "sheet.png").convert("RGB"), int)
    assert (np.abs(sheet - ROAD_COLOR).max(axis=2) < 60).mean() > 0.01
