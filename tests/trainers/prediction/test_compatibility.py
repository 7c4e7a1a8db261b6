"""Inputs are conformed to the model's resolution and band order, and other value scales are rejected."""

import numpy as np
import pytest
import rasterio
from rasterio.enums import ColorInterp

from aoa.trainers.errors import InputError
from aoa.trainers.prediction import predict_files
from aoa.trainers.prediction.compatibility import check_value_range
from tests.support.predictors import GEOREFERENCE, FirstBandNetwork, PoolingNetwork, read_map
from tests.support.sample_files import generate_scene, save_image

PIXELS = generate_scene(0, (96, 96))[0].reshape(-1, 3).astype(np.float32)
METERS_PER_DEGREE_AT_60_NORTH = 55_800, 111_412  # of longitude and of latitude


def create_georeference(width, height, is_geographic=False):
    if not is_geographic:
        return {"crs": "EPSG:32619", "transform": rasterio.Affine(width, 0, 5e5, 0, -height, 47e5)}
    longitude_step, latitude_step = np.divide((width, height), METERS_PER_DEGREE_AT_60_NORTH)
    return {"crs": "EPSG:4326", "transform": rasterio.Affine(longitude_step, 0, 10, 0, -latitude_step, 60)}


@pytest.mark.parametrize(("row_factor", "column_factor", "is_geographic"), [(3, 3, False), (2, 2, True), (1, 2, True)])
def test_finer_image_gives_same_map_on_its_own_grid(
    tmp_path, monkeypatch, predictor, row_factor, column_factor, is_geographic
):
    monkeypatch.setattr("aoa.trainers.data.rasters.base.STRIP_VALUES", 1)
    monkeypatch.setattr("aoa.trainers.prediction.windows.MAX_WINDOW_SIZE", 64)
    predictor.network, predictor.ground_resolution = PoolingNetwork(), 1.0
    image = generate_scene(0, (200, 120))[0]
    fine_image = image.repeat(row_factor, axis=0).repeat(column_factor, axis=1)
    fine_image[7, 9] = 0
    georeference = create_georeference(1 / column_factor, 1 / row_factor, is_geographic)
    source = save_image(tmp_path / "a.tif", fine_image, nodata=0, **georeference)
    with rasterio.open(*predict_files(predictor, [source], tmp_path / "out", probabilities=True)) as file:
        assert (file.shape, file.transform) == (fine_image.shape[:2], georeference["transform"])
        assert np.argwhere(file.read_masks(1) == 0).tolist() == [[7, 9]]
        actual = file.read(1)
    assert actual[7, 9] == 0
    actual = actual.reshape(200, row_factor, 120, column_factor).mean(axis=(1, 3))
    assert np.corrcoef(actual.ravel(), predictor.probabilities(image).ravel())[0, 1] > 0.97


def test_coarser_image_is_upsampled_for_network(tmp_path, predictor):
    predictor.network, predictor.ground_resolution, input_shapes = PoolingNetwork(), 1.0, []
    predictor.network.register_forward_pre_hook(lambda _, inputs: input_shapes.append(inputs[0].shape[2:]))
    source = save_image(tmp_path / "a.tif", generate_scene()[0], **create_georeference(2, 2))
    assert read_map(*predict_files(predictor, [source], tmp_path / "out")).shape == (40, 48)
    assert input_shapes == [(80, 96)]


def test_image_too_wide_after_upsampling_is_rejected(tmp_path, predictor):
    predictor.ground_resolution = 1.0
    source = save_image(tmp_path / "a.tif", generate_scene(0, (8, 11_000))[0], **create_georeference(10, 10))
    with pytest.raises(InputError, match="Cut the image into tiles"):
        predict_files(predictor, [source], tmp_path / "out")


@pytest.mark.parametrize(("model_resolution", "georeference"), [(None, GEOREFERENCE), (2.0, {})])
def test_undeclared_resolution_is_not_resampled(tmp_path, predictor, model_resolution, georeference):
    predictor.ground_resolution, (image, _) = model_resolution, generate_scene()
    source = save_image(tmp_path / "a.tif", image, **georeference)
    actual = read_map(*predict_files(predictor, [source], tmp_path / "out", probabilities=True))
    np.testing.assert_allclose(actual, predictor.probabilities(image), atol=1e-6)


def save_tagged_image(path, bands):
    save_image(path, np.dstack(list(bands.values())), photometric="minisblack", **GEOREFERENCE)
    with rasterio.open(path, "r+") as file:
        file.colorinterp = [ColorInterp[meaning] for meaning in bands]
    return path


@pytest.mark.parametrize("meanings", ["blue green red", "undefined blue green red", "green red blue undefined"])
def test_bands_are_reordered_by_meaning(tmp_path, predictor, meanings):
    predictor.network, predictor.band_meanings = FirstBandNetwork(), ("red", "green", "blue")
    bands = {meaning: generate_scene(seed)[0][..., 0] for seed, meaning in enumerate(meanings.split())}
    source = save_tagged_image(tmp_path / "a.tif", bands)
    assert ((read_map(*predict_files(predictor, [source], tmp_path / "out")) > 0) == (bands["red"] > 119)).all()


def test_model_without_band_meanings_reads_bands_by_index(tmp_path, predictor):
    predictor.network = FirstBandNetwork()
    bands = {meaning: generate_scene(seed)[0][..., 0] for seed, meaning in enumerate(["blue", "green", "red"])}
    source = save_tagged_image(tmp_path / "a.tif", bands)
    assert ((read_map(*predict_files(predictor, [source], tmp_path / "out")) > 0) == (bands["blue"] > 119)).all()


def is_accepted(predictor, training_dtype, training_scale, pixels):
    predictor.dtype = training_dtype
    predictor.mean, predictor.std = PIXELS.mean(axis=0) * training_scale, PIXELS.std(axis=0) * training_scale
    try:
        check_value_range(predictor, "scene", "float32", [pixels * training_scale])
    except InputError:
        return False
    return True


TRAINING_SCALES = pytest.mark.parametrize(("dtype", "scale"), [("uint8", 1), ("uint16", 8), ("float32", 1 / 255)])


@TRAINING_SCALES
def test_other_value_scales_are_rejected(predictor, dtype, scale):
    scenes = [PIXELS * factor for factor in (1 / 255, 1 / 16, 1 / 8, 1 / 4, 4, 8, 16, 255)]
    scenes += [PIXELS * 0.8 * 4, PIXELS * 2 - 255]
    assert [is_accepted(predictor, dtype, scale, scene) for scene in scenes] == [False] * len(scenes)


@TRAINING_SCALES
def test_darker_and_brighter_scenes_are_accepted(predictor, dtype, scale):
    water, snow = 10 + PIXELS / 50, 245 + PIXELS / 50
    shore = np.concatenate([water] * 30 + [PIXELS])
    scenes = [PIXELS * 0.3, PIXELS * 0.5, PIXELS * 2, PIXELS + 100, water, snow, shore, np.zeros_like(PIXELS)]
    assert [is_accepted(predictor, dtype, scale, scene) for scene in scenes] == [True] * len(scenes)


def test_partly_clouded_reflectance_is_accepted(predictor):
    assert is_accepted(predictor, "float32", 1e-3, np.concatenate([PIXELS, 700 + PIXELS]))


def test_float_file_at_four_times_training_scale_is_rejected(tmp_path, predictor):
    source = save_image(tmp_path / "a.tif", generate_scene()[0] * np.float32(4))
    with pytest.raises(InputError, match=r"a\.tif has float32 values from"):
        predict_files(predictor, [source], tmp_path / "out")
