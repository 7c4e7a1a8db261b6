"""The batch of each training step. Small batches are sampled several at a time, which halves their cost."""

import numpy as np

from aoa.trainers.batching.crop_sampler import Batch, CropSampler

_CPU_PREFETCH_PIXELS, _ACCELERATOR_PREFETCH_PIXELS = 2**17, 2**21
_EPOCHS_BEFORE_AFFINE = 2  # until then axis-aligned crops rarely repeat, and they are cheaper


class BatchLoader:
    """Maps a step index to its batch and its dropout seed, independently of the order of access.

    Args:
        crop_sampler: The source of the crops.
        batch_size: Crops per step.
        seed: With the step index, determines the batch and the dropout seed.
    """

    def __init__(self, crop_sampler: CropSampler, batch_size: int, seed: int) -> None:
        self.crop_sampler, self.batch_size, self.seed = crop_sampler, batch_size, seed
        pixel_count = _CPU_PREFETCH_PIXELS if crop_sampler.device.type == "cpu" else _ACCELERATOR_PREFETCH_PIXELS
        # A period has two prefetches: one for the even steps, and one for the odd steps, which may be affine.
        self.prefetch_period = 2 * max(1, pixel_count // (batch_size * crop_sampler.crop_size**2))
        self._prefetched: dict[int, tuple[Batch, int]] = {}

    def __getitem__(self, step: int) -> tuple[Batch, int]:
        if step not in self._prefetched:
            self._prefetch_batches(step)
        return self._prefetched.pop(step)  # a network may modify its input, so a batch is returned only once

    def _prefetch_batches(self, requested_step: int) -> None:
        parity = requested_step % 2
        first_step = requested_step - requested_step % self.prefetch_period + parity
        steps = range(first_step, first_step + self.prefetch_period, 2)
        affine = parity == 1 and self.crop_sampler.count_epochs(first_step * self.batch_size) > _EPOCHS_BEFORE_AFFINE
        rng = np.random.default_rng([self.seed, first_step])
        crops = self.crop_sampler.sample_batch(len(steps) * self.batch_size, rng, affine=affine)
        batches = map(Batch, *(tensor.split(self.batch_size) for tensor in crops))
        seeds = rng.integers(2**62, size=len(steps)).tolist()
        for step, batch, seed in zip(steps, batches, seeds, strict=True):
            if step >= requested_step:
                self._prefetched[step] = batch, seed
