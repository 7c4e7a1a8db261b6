import numpy as np
import pytest
import torch

from aoa.trainers.batching import augmentation
from aoa.trainers.batching.crop_sampler import CropSampler
from aoa.trainers.data import NO_DATA, ROAD, Dataset, Scenes


def create_sampler(scenes, crop_size):
    images, labels = zip(*scenes, strict=True)
    bands = np.atleast_3d(images[0]).shape[2]
    packed = Scenes(
        tuple(map(str, range(len(images)))),
        np.array([label_map.shape for label_map in labels]),
        np.concatenate([image.reshape(-1, bands) for image in images]),
        np.concatenate([label_map.ravel() for label_map in labels]).astype(np.uint8),
        np.array([(label_map != NO_DATA).sum() for label_map in labels]),
        np.array([(label_map == ROAD).sum() for label_map in labels]),
    )
    dataset = Dataset(packed, packed, packed, tuple(range(1, bands + 1)), (0.0,) * bands, (1.0,) * bands, "")
    return CropSampler(dataset, crop_size, torch.device("cpu"))


@pytest.fixture
def no_color_jitter(monkeypatch):
    for name in ("_MAX_CONTRAST_CHANGE", "_MAX_SATURATION_CHANGE", "_MAX_BRIGHTNESS_SHIFT", "_MAX_BAND_SHIFT"):
        monkeypatch.setattr(augmentation, name, 0)


def test_all_eight_orientations_occur_with_matching_labels(no_color_jitter):
    image = (60_000 + np.arange(16, dtype=np.uint16)).reshape(4, 4)
    batch = create_sampler([(image, image % 3 == 0)], 4).sample_batch(200, np.random.default_rng(0))
    expected = {
        tuple(np.rot90(array, rotation_count).ravel()) for array in (image, image.T) for rotation_count in range(4)
    }
    assert {tuple(crop.flatten().tolist()) for crop in batch.images} == expected
    assert torch.equal(batch.road.bool(), batch.images % 3 == 0)


@pytest.mark.parametrize("seed", range(5))
def test_crop_stays_in_one_scene_and_pads_small_scenes(no_color_jitter, seed):
    rng = np.random.default_rng(seed)
    shapes = rng.integers(2, 14, (4, 2))
    scenes = [(np.full(shape, index + 1, np.uint8), np.zeros(shape)) for index, shape in enumerate(shapes)]
    batch = create_sampler(scenes, 8).sample_batch(50, rng)
    for image, valid in zip(batch.images, batch.valid.bool(), strict=True):
        (scene,) = image[valid].unique().int().tolist()
        assert valid.sum() == np.minimum(shapes[scene - 1], 8).prod()
        assert not image[~valid].any()


def test_no_data_pixel_values_do_not_affect_the_batch():
    rng = np.random.default_rng(0)
    image, labels = rng.random((20, 20), np.float32), rng.integers(3, size=(20, 20))
    with_zero, with_nan = (
        create_sampler([(np.where(labels == NO_DATA, fill_value, image).astype(np.float32), labels)], 8).sample_batch(
            9, np.random.default_rng(1)
        )
        for fill_value in (0, np.nan)
    )
    torch.testing.assert_close(tuple(with_zero), tuple(with_nan), rtol=0, atol=0)


def test_sampling_favors_road_and_includes_background(no_color_jitter):
    road_fractions = [0, 1 / 16, 1 / 4]
    scenes = [
        (np.full((8, 8), index), np.arange(64).reshape(8, 8) < 64 * fraction)
        for index, fraction in enumerate(road_fractions)
    ]
    images = create_sampler(scenes, 8).sample_batch(2000, np.random.default_rng(0)).images
    empty, sparse, dense = images[:, 0, 0, 0].int().bincount()
    assert 20 < empty < sparse / 3 < dense / 6


def test_chroma_blur_preserves_luminance_and_no_data(no_color_jitter):
    checkerboard = np.indices((9, 9)).sum(axis=0) % 2 * 2.0 - 1
    image, labels = np.dstack([4 * checkerboard, checkerboard, -2 * checkerboard]).astype(np.float32), np.zeros((9, 9))
    labels[0] = NO_DATA
    images, _, valid = create_sampler([(image, labels)], 9).sample_batch(40, np.random.default_rng(0))
    torch.testing.assert_close(images.mean(dim=1, keepdim=True).abs(), valid)
    assert not (images * (1 - valid)).any()
    chroma = (images[:, 0] - images[:, 2])[:, 4, 4].abs()
    assert chroma.min() == pytest.approx(6 / 9)
    assert 4 < chroma.max() < 6


def test_intensity_jitter_differs_per_crop():
    batch = create_sampler([(np.ones((4, 4), np.uint8), np.zeros((4, 4)))], 4).sample_batch(
        20, np.random.default_rng(0)
    )
    assert len(batch.images[:, 0, 0, 0].unique()) == 20
    assert (batch.images - 1).abs().max() < 0.6


def test_affine_crops_cover_all_angles_with_bounded_zoom(no_color_jitter):
    image = np.dstack(np.indices((200, 200))).astype(np.float32)
    images, _, valid = create_sampler([(image, np.zeros((200, 200)))], 16).sample_batch(
        300, np.random.default_rng(0), affine=True
    )
    images = images[valid.flatten(1).all(dim=1)]
    x_axis, y_axis = (images[:, :, 8, 14] - images[:, :, 8, 1]) / 13, (images[:, :, 14, 8] - images[:, :, 1, 8]) / 13
    assert torch.atan2(*x_axis.T).histc(16, -np.pi, np.pi).all()
    assert 0.82 < x_axis.norm(dim=1).min() < 0.87
    assert 1.17 < x_axis.norm(dim=1).max() < 1.22
    assert (x_axis * y_axis).sum(dim=1).abs().max() < 0.03


@pytest.mark.parametrize("side", [16, 60])
def test_affine_augmentation_transforms_labels_and_no_data(no_color_jitter, side):
    labels = np.zeros((side, side))
    labels[:, np.arange(side) % 10 < 4], labels[:3] = ROAD, NO_DATA
    image = np.select([labels == ROAD, labels == NO_DATA], [1, np.nan], -1).astype(np.float32)
    images, road, valid = create_sampler([(image, labels)], 16).sample_batch(50, np.random.default_rng(0), affine=True)
    assert valid.mean() > 0.6
    assert not images[valid == 0].any()
    assert ((images > 0) == road.bool())[valid == 1].float().mean() > 0.99
