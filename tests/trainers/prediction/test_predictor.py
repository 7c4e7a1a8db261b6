import numpy as np
import pytest
import torch

from aoa.trainers.data import NO_DATA
from aoa.trainers.prediction import windows
from aoa.trainers.scores.validation import validate_predictor
from tests.support.predictors import PoolingNetwork
from tests.support.sample_files import generate_scene

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


@pytest.mark.parametrize("seed", range(5))
def test_windows_cover_any_length_with_weights_that_sum_to_one(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        length, stride, crop_size = int(rng.integers(1, 4000)), 2 ** int(rng.integers(6)), int(rng.integers(16, 300))
        layout = windows.plan_windows(length, stride, int(rng.integers(600)) if rng.random() < 0.5 else None, crop_size)
        weight_sums = np.zeros(layout.end)
        for start, weights in zip(layout.starts, layout.weights, strict=True):
            assert start % stride == layout.size % stride == 0
            weight_sums[start : start + layout.size] += weights
        assert layout.end >= length
        np.testing.assert_allclose(weight_sums, 1, atol=1e-6)


@pytest.mark.parametrize("shape", [(6, 7), (64, 64), (301, 187), (70, 1000)])
def test_windowed_prediction_matches_single_pass(monkeypatch, predictor, shape):
    monkeypatch.setattr(windows, "MAX_WINDOW_SIZE", 64)
    monkeypatch.setattr("aoa.trainers.devices.get_autocast_dtype", lambda _: None)
    predictor.network, image = PoolingNetwork(), generate_scene(0, shape)[0]
    actual = predictor.probabilities(image)
    assert predictor.network.training
    expected = predictor.network.eval()(((torch.from_numpy(image) - 119.5) / 40).permute(2, 0, 1)[None]).sigmoid()
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, expected[0, 0].detach(), atol=1e-5)


def test_global_network_receives_windows_of_crop_size(predictor):
    input_shapes = set()
    predictor.network.register_forward_pre_hook(lambda _, inputs: input_shapes.add(inputs[0].shape[2:]))
    for shape in ((10, 20), (333, 90)):
        image, road = generate_scene(0, shape)
        assert ((predictor.probabilities(image) >= 0.5) == road).all()
    assert input_shapes == {(32, 32)}


def test_no_data_pixels_do_not_affect_output(predictor):
    predictor.network, (image, valid) = PoolingNetwork(), generate_scene()
    actual = predictor.probabilities(image, valid)
    assert (actual == predictor.probabilities(np.where(valid[..., None], image, np.nan))).all()
    assert actual[valid].all()
    assert not actual[~valid].any()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_batched_validation_matches_single_predictions(predictor, device):
    predictor.device, scenes, actual, roads = torch.device(device), [], [], []
    for seed, shape in enumerate([(20, 30)] * 3 + [(30, 20)] + [(150, 170)] * 3 + [(20, 30)]):
        (image, road), valid = generate_scene(seed, shape), np.random.default_rng(seed).random(shape) < 0.9
        road = np.roll(road, 1, axis=0) & valid
        scenes.append((image, np.where(valid, road, NO_DATA).astype(np.uint8)))
        actual.append((predictor.probabilities(image, valid) >= 0.5).ravel())
        roads.append(road.ravel())
    actual, roads = np.concatenate(actual), np.concatenate(roads)
    counts = validate_predictor(predictor, scenes, threshold=0.5).counts
    assert (counts.true_positive, counts.error_count) == ((actual & roads).sum(), (actual ^ roads).sum())
    assert counts.true_positive
    assert counts.error_count


@needs_cuda
def test_cuda_matches_cpu(predictor):
    predictor.network, image = PoolingNetwork(), generate_scene(0, (200, 300))[0]
    expected = predictor.probabilities(image)
    predictor.network, predictor.device = predictor.network.cuda(), torch.device("cuda")
    np.testing.assert_allclose(predictor.probabilities(image), expected, atol=0.02)
