"""A study stores its data's resolution and band meanings, and other data is conformed to them."""

import numpy as np
import pytest
import rasterio
from rasterio.enums import ColorInterp

from aoa.studies import TrainedRun, run_study
from aoa.trainers.data import DataSource
from tests.support.predictors import read_map
from tests.support.sample_files import generate_scene, save_image


def write_data(directory, seeds, scale=1, colors=("red", "green", "blue")):
    """Write scenes whose roads are bright in red and dark in blue, at 0.5 / `scale` m."""
    for seed in seeds:
        image, road = (array.repeat(scale, axis=0).repeat(scale, axis=1) for array in generate_scene(seed, (64, 64)))
        bands = {"red": image[..., 0], "green": image[..., 1], "blue": 240 - image[..., 2]}
        transform = rasterio.Affine(0.5 / scale, 0, 5e5 + 100 * seed, 0, -0.5 / scale, 47e5)
        georeference = {"crs": "EPSG:32619", "transform": transform}
        save_image(directory / f"masks/{seed}.tif", road * np.uint8(255), **georeference)
        image = np.dstack([bands[color] for color in colors])
        path = save_image(directory / f"images/{seed}.tif", image, photometric="minisblack", **georeference)
        with rasterio.open(path, "r+") as file:
            file.colorinterp = [ColorInterp[color] for color in colors]
    return DataSource(data=str(directory))


def test_finer_reordered_data_scores_like_original(tmp_path):
    write_data(tmp_path / "data", range(6))
    options = {"trials": 2, "samples": 320, "final_samples": 0, "crop": 16, "space": {"width": 4, "levels": 2}}
    run_study("unet", data=tmp_path / "data", out=tmp_path / "run", device="cpu", quiet=True, **options)
    run = TrainedRun(tmp_path / "run", device="cpu")
    assert (run.metadata.ground_resolution, run.metadata.band_meanings) == (0.5, ("red", "green", "blue"))
    expected_iou = run.evaluate(write_data(tmp_path / "original", [20]))["iou"]
    assert expected_iou > 0.8
    source = write_data(tmp_path / "converted", [20], scale=3, colors=("blue", "green", "red"))
    assert run.evaluate(source)["iou"] == pytest.approx(expected_iou, abs=0.1)
    predicted = read_map(*run.predict([tmp_path / "converted/images"], tmp_path / "maps")) > 0
    road = read_map(tmp_path / "converted/masks/20.tif") > 0
    assert (predicted & road).sum() / (predicted | road).sum() > expected_iou - 0.15
