import json

import numpy as np
import pytest
import torch
from scipy import ndimage

from aoa.trainers.batching.crop_sampler import CropSampler
from aoa.trainers.data import NO_DATA, dataset_from_arrays
from aoa.trainers.data.dataset import find_image_pixels
from tests.support.sample_files import generate_scene, save_image


def generate_outlined_scene(seed):
    """Return an image and a mask with 1 for road and 255 for a border around it, as in Pascal VOC."""
    image, road = generate_scene(seed, (64, 64))
    return image, np.where(road, 1, 255 * ndimage.binary_dilation(road, iterations=2)).astype(np.uint8)


def write_outlined_scenes(root, seeds):
    for seed in seeds:
        for role, array in zip(("images", "masks"), generate_outlined_scene(seed), strict=True):
            save_image(root / f"{role}/{seed}.png", array)
    return root


def test_ignore_values_are_stored_and_inherited(command, tmp_path):
    data, run = write_outlined_scenes(tmp_path / "data", range(6)), tmp_path / "run"
    summary = json.loads(command("check-data", data, "--ignore-values", 255, "--json", "--out", tmp_path / "a.png")[1])
    assert summary["no_data_share"] == np.mean([generate_outlined_scene(seed)[1] == 255 for seed in range(6)])

    (tmp_path / "study.toml").write_text("ignore-values = [255]\n")
    budget = "--trials", 1, "--samples", 8, "--final-samples", 0, "--crop", 32
    assert (
        command("--study", "dcnn", "--config", tmp_path / "study.toml", "--data", data, "--out", run, *budget)[0] == 0
    )
    assert json.loads((run / "run.json").read_text())["source"]["ignore_values"] == [255]

    arguments = "evaluate", run, "--data", write_outlined_scenes(tmp_path / "other", [7]), "--json"
    inherited = command(*arguments)
    assert inherited[0] == 0
    assert inherited[1] == command(*arguments, "--ignore-values", 255)[1]


@pytest.mark.parametrize("affine", [False, True])
def test_ignored_border_is_not_visible_in_the_input(affine):
    images, masks = zip(*map(generate_outlined_scene, range(6)), strict=True)
    dataset = dataset_from_arrays(images, masks, ignore_values=(255,))
    image, labels = dataset.val[0]
    assert (labels == NO_DATA).any()
    assert find_image_pixels(image, labels).all()

    batch = CropSampler(dataset, 16, torch.device("cpu")).sample_batch(64, np.random.default_rng(0), affine=affine)
    assert batch.valid.shape == batch.road.shape
    beside_road = (batch.valid == 0) & (torch.nn.functional.max_pool2d(batch.road, 3, 1, 1) > 0)
    assert (batch.images[:, :1][beside_road] != 0).float().mean() > 0.8
