"""Random training crops. Cropping, 90° rotations and flips are one gather from the packed scenes."""

import copy
import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from aoa.trainers.batching import augmentation
from aoa.trainers.data.dataset import NO_DATA, ROAD, Dataset
from aoa.trainers.normalization import normalize_pixels

_CANDIDATE_COUNT = 8  # positions sampled per crop, of which one is selected
_PROBE_COUNT = 64  # random pixels that estimate a position's road and no-data fractions
_BACKGROUND_WEIGHT = 0.01  # added to a position's road fraction, so that crops without road are sampled too
_MAX_DEVICE_MEMORY_FRACTION = 0.25


class Batch(NamedTuple):
    """The inputs and targets of a training step."""

    images: Tensor  # (N, bands, H, W), channels-last
    road: Tensor  # (N, 1, H, W) of 0.0 and 1.0
    valid: Tensor  # (N, 1, H, W); 0.0 for no-data pixels


def _view_as_tensor(array: np.ndarray) -> Tensor:
    with warnings.catch_warnings(action="ignore"):  # torch warns of read-only memory, which is never written here
        # torch cannot gather uint16 on every device, but can gather the same bits as int16.
        return torch.from_numpy(array.view(np.int16) if array.dtype == np.uint16 else array)


class CropSampler:
    """Samples augmented crops from a training split.

    Args:
        dataset: Provides the training scenes and the band statistics.
        crop_size: The side of a crop, in pixels.
        device: The device of the batches. The scenes are copied to a GPU if they fit in its memory.
    """

    def __init__(self, dataset: Dataset, crop_size: int, device: torch.device) -> None:
        self.scenes, self.crop_size, self.device = dataset.train, crop_size, device
        byte_count = self.scenes.pixels.nbytes + self.scenes.labels.nbytes
        fits = device.type == "cuda" and byte_count < _MAX_DEVICE_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
        self._storage_device = device if fits else torch.device("cpu")
        self._pixels = _view_as_tensor(self.scenes.pixels).to(self._storage_device)
        self._labels = _view_as_tensor(self.scenes.labels).to(self._storage_device)
        self._has_unlabeled_imagery = dataset.has_unlabeled_imagery
        self._mean, self._std = torch.tensor([dataset.mean, dataset.std], dtype=torch.float32, device=device)
        self._cumulative_valid_counts = np.cumsum(self.scenes.valid_counts)
        self._augmentation_strength = 1.0

    def configure(self, crop_size: int | None, augmentation_strength: float) -> "CropSampler":
        """Return a sampler that shares this one's scenes, with `augmentation_strength` and any new `crop_size`."""
        sampler = copy.copy(self)
        sampler.crop_size, sampler._augmentation_strength = crop_size or self.crop_size, augmentation_strength
        return sampler

    def count_epochs(self, sample_count: int) -> float:
        """Return how many times `sample_count` crops cover the valid training pixels."""
        return sample_count * self.crop_size**2 / self._cumulative_valid_counts[-1]

    def sample_batch(self, count: int, rng: np.random.Generator, *, affine: bool = False) -> Batch:
        """Sample normalized crops with random 90° rotations, flips and color changes.

        Args:
            count: The number of crops.
            rng: The source of all randomness.
            affine: Whether to also rotate by any angle and zoom, which delays overfitting.
        """
        source_size = augmentation.get_affine_source_size(self.crop_size) if affine else self.crop_size
        batch = self._gather_squares(count, source_size, rng)
        if affine:
            matrices = self._move_to_device(augmentation.sample_affine_matrices(count, self.crop_size, rng))
            masks = torch.cat([batch.road, batch.valid], dim=1)
            images, masks = augmentation.apply_affine(batch.images, masks, matrices, self.crop_size)
            road, valid = (masks[:, :1] > 0.5).float(), (masks[:, 1:] > 0.9).float()
            batch = Batch(images.mul_(valid[:, -1:]), road, valid)
        if batch.images.shape[1] == 3:
            weights = self._move_to_device(augmentation.sample_chroma_jitter(count, self._augmentation_strength, rng))
            augmentation.apply_chroma_jitter(batch.images, batch.valid[:, -1:], weights)
        images = batch.images.contiguous(memory_format=torch.channels_last)
        return Batch(images, batch.road, batch.valid[:, :1].contiguous())

    def _gather_squares(self, count: int, size: int, rng: np.random.Generator) -> Batch:
        """Return a batch whose `valid` marks labeled pixels in its first channel, and imagery in its last."""
        indices, in_bounds = self._sample_pixel_indices(*self._sample_positions(count, rng), size, rng)
        pixels = self._pixels.index_select(0, indices.flatten()).view(*indices.shape, -1)
        labels = torch.where(in_bounds, self._labels.take(indices), NO_DATA)
        pixels, labels = self._move_to_device(pixels), self._move_to_device(labels)
        if pixels.dtype == torch.int16:
            pixels = pixels.int() & 0xFFFF
        # Planar memory layout, because the few bands of one pixel would not fill a vector register.
        pixels = pixels.movedim(-1, 1).to(torch.float32, memory_format=torch.contiguous_format).movedim(1, -1)
        valid = (labels != NO_DATA)[:, None]
        if self._has_unlabeled_imagery:  # as in find_image_pixels
            has_imagery = pixels.any(dim=-1) & self._move_to_device(in_bounds)
            valid = torch.cat([valid, valid | has_imagery[:, None]], dim=1)

        jitter = augmentation.sample_intensity_jitter(count, pixels.shape[-1], self._augmentation_strength, rng)
        gain, offset = self._move_to_device(jitter)[:, :, None, None]
        # Folding the jitter into the statistics saves a pass, and leaves no-data pixels at 0.
        images = normalize_pixels(pixels, valid[:, -1], self._mean - offset * self._std, self._std / gain)
        return Batch(images.permute(0, 3, 1, 2), (labels == ROAD).float()[:, None], valid.float())

    def _move_to_device(self, tensor: Tensor) -> Tensor:
        if self.device.type == "cuda" and tensor.is_cpu:  # pinned memory makes the copy asynchronous
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def _sample_positions(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return each crop's scene index and top-left corner, weighting candidates by valid and road fraction."""
        shape, cumulative_counts = (count, _CANDIDATE_COUNT), self._cumulative_valid_counts
        scene_indices = np.searchsorted(cumulative_counts, rng.integers(cumulative_counts[-1], size=shape), "right")
        scene_shapes = self.scenes.shapes[scene_indices]
        corners = rng.integers(np.maximum(scene_shapes - self.crop_size, 0) + 1)
        probe_offsets = np.minimum(scene_shapes, self.crop_size)[..., None] * rng.random((2, _PROBE_COUNT))
        probes = corners[..., None] + probe_offsets.astype(int)
        labels = self.scenes.labels[
            self.scenes.offsets[scene_indices, None] + probes[:, :, 0] * scene_shapes[..., 1:] + probes[:, :, 1]
        ]
        weights = (labels != NO_DATA).mean(axis=-1) * (_BACKGROUND_WEIGHT + (labels == ROAD).mean(axis=-1))
        selected = np.arange(count), (weights / rng.exponential(size=shape)).argmax(axis=1)
        return scene_indices[selected], corners[selected]

    def _sample_pixel_indices(
        self, scene_indices: np.ndarray, corners: np.ndarray, size: int, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Return the flat indices of a randomly oriented square centered on each crop, and which are in bounds."""
        count = len(scene_indices)
        offsets = np.arange(size) - (size - self.crop_size) // 2
        coordinates = corners[..., None] + np.where(rng.random((count, 2, 1)) < 0.5, offsets, offsets[::-1])
        scene_shapes = self.scenes.shapes[scene_indices][..., None]
        in_scene = (coordinates >= 0) & (coordinates < scene_shapes)
        coordinates = coordinates.clip(0, scene_shapes - 1)
        coordinates[:, 0] = coordinates[:, 0] * scene_shapes[:, 1] + self.scenes.offsets[scene_indices, None]
        # Two flips and a transposition generate all eight rotations and reflections.
        transposed = rng.random((count, 1, 1)) < 0.5
        axes = torch.from_numpy(
            np.array([np.where(transposed, array[:, ::-1], array) for array in (coordinates, in_scene)])
        )
        indices, in_bounds = axes if self._storage_device.type == "cpu" else self._move_to_device(axes)
        return (
            indices[:, 0, :, None] + indices[:, 1, None, :],
            in_bounds[:, 0, :, None].bool() & in_bounds[:, 1, None, :].bool(),
        )
