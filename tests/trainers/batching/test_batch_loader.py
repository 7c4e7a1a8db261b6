import numpy as np
import pytest
import torch

from aoa.trainers.batching.batch_loader import BatchLoader
from aoa.trainers.batching.crop_sampler import CropSampler
from aoa.trainers.data import DataSource, load_dataset


@pytest.fixture(scope="module")
def crop_sampler():
    return CropSampler(load_dataset(DataSource()), 32, torch.device("cpu"))


@pytest.mark.parametrize("batch_size", [1, 5, 32, 200])
def test_batch_is_independent_of_access_order_and_earlier_mutation(crop_sampler, batch_size):
    in_order, shuffled = BatchLoader(crop_sampler, batch_size, 3), BatchLoader(crop_sampler, batch_size, 3)
    expected = [in_order[step] for step in range(2 * in_order.prefetch_period + 1)]
    for step in np.random.default_rng(batch_size).integers(len(expected), size=20).tolist():
        batch, seed = shuffled[step]
        assert len(batch.images) == batch_size
        assert seed == expected[step][1]
        torch.testing.assert_close(tuple(batch), tuple(expected[step][0]), rtol=0, atol=0)
        batch.images.zero_()


def test_batches_differ_between_steps_and_seeds(crop_sampler):
    loaders = [BatchLoader(crop_sampler, 16, seed) for seed in range(2)]
    items = [loader[step] for loader in loaders for step in range(3 * loader.prefetch_period)]
    assert len({seed for _, seed in items}) == len({batch.images.numpy().tobytes() for batch, _ in items}) == len(items)


def test_odd_steps_use_affine_augmentation_after_two_epochs(crop_sampler, monkeypatch):
    loader, affine_flags, sample_batch = BatchLoader(crop_sampler, 16, 0), [], crop_sampler.sample_batch
    monkeypatch.setattr(
        crop_sampler,
        "sample_batch",
        lambda *arguments, affine: affine_flags.append(affine) or sample_batch(*arguments, affine=affine),
    )
    period_count = int(2 / crop_sampler.count_epochs(16 * loader.prefetch_period))
    for step in range((period_count - 1) * loader.prefetch_period, (period_count + 3) * loader.prefetch_period):
        loader[step]
    assert (affine_flags[:2], affine_flags[4:]) == ([False, False], [False, True] * 2)
