"""A network with its normalization, applied to a scene of any size through overlapping, blended windows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from aoa.trainers.devices import autocast
from aoa.trainers.errors import InputError
from aoa.trainers.models.network import Network
from aoa.trainers.normalization import normalize_pixels
from aoa.trainers.prediction.windows import WindowLayout, plan_windows

CPU_BATCH_PIXEL_COUNT = 1 << 16  # larger batches exceed the CPU cache
ACCELERATOR_BATCH_PIXEL_COUNT = 1 << 20

RowBlock = tuple[
    np.ndarray, np.ndarray
]  # consecutive rows of a scene: values (rows, width, ...) and valid (rows, width)


@dataclass
class Predictor:
    """Applies a network to raw pixels.

    Attributes:
        network: The trained network, on `device`.
        bands: The 1-based indices of the input bands in the training files.
        mean: The mean of each input band in the training data.
        std: The standard deviation of each input band.
        crop_size: The side of a training crop, in pixels.
        device: The device to predict on.
        threshold: The lowest probability that means road.
        band_count: The number of bands in the training files, if known.
        dtype: The pixel type of the training files, if known.
        band_meanings: The meaning of each of `bands`, if the training files declared it.
        ground_resolution: The side of a training pixel in meters, if the training files declared it.
        inference_network: An optimized copy to run instead of `network`.
    """

    network: Network
    bands: tuple[int, ...]
    mean: Sequence[float]
    std: Sequence[float]
    crop_size: int
    device: torch.device
    threshold: float = 0.5
    band_count: int | None = None
    dtype: str | None = None
    band_meanings: tuple[str, ...] | None = None
    ground_resolution: float | None = None
    inference_network: torch.nn.Module | None = None

    def probabilities(self, image: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """Return the road probabilities (H, W), which are 0 at no-data pixels.

        Args:
            image: Raw pixels (H, W, C) with the model's bands, at the model's resolution.
            valid: Which pixels (H, W) have data. By default all finite ones.
        """
        image = np.atleast_3d(image)
        if image.ndim != 3 or image.shape[2] != len(self.mean) or not image.size:
            raise InputError(f"The model needs an image of shape (height, width, {len(self.mean)}), not {image.shape}.")
        valid = np.ones(image.shape[:2], bool) if valid is None else np.asarray(valid, bool)
        if valid.shape != image.shape[:2]:
            raise InputError(f"The image has the shape {image.shape}, but `valid` has {valid.shape}.")
        if image.dtype.kind == "f":
            valid = valid & np.isfinite(image).all(axis=2)
        return self.predict_on_device([(image, valid)])[0].cpu().numpy()

    def predict_mask(self, image: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """Return the boolean road mask (H, W). `image` and `valid` are as for `probabilities`."""
        return self.apply_threshold(self.probabilities(image, valid))

    def apply_threshold(self, probabilities: np.ndarray) -> np.ndarray:
        """Return where `probabilities` mean road."""
        return probabilities >= self.threshold

    def predict_on_device(self, scenes: Sequence[RowBlock]) -> Tensor:
        """Return the probabilities (N, H, W) on `device` for `scenes`, pairs of pixels and validity of one shape."""
        height, width = shape = scenes[0][1].shape
        vertical, horizontal = self.plan_windows(height), self.plan_windows(width)
        if len(vertical.starts) == len(horizontal.starts) == 1:
            return self._predict_batch(scenes, vertical.size, horizontal.size)[:, :height, :width]
        return torch.stack([torch.cat([rows for rows, _ in self._blend_windows([scene], shape)]) for scene in scenes])

    @property
    def batch_pixel_count(self) -> int:
        """The preferred number of pixels per forward pass."""
        return CPU_BATCH_PIXEL_COUNT if torch.device(self.device).type == "cpu" else ACCELERATOR_BATCH_PIXEL_COUNT

    def plan_windows(self, length: int) -> WindowLayout:
        """Return the windows that cover an axis of `length` pixels."""
        return plan_windows(length, self.network.stride, self.network.reach, self.crop_size)

    def predict_strips(self, strips: Iterable[RowBlock], shape: tuple[int, ...]) -> Iterator[RowBlock]:
        """Yield strips of probabilities for the pixel `strips` of a scene of `shape`, buffering one row of windows."""
        return ((rows.cpu().numpy(), valid) for rows, valid in self._blend_windows(strips, shape))

    def _blend_windows(self, strips: Iterable[RowBlock], shape: tuple[int, ...]) -> Iterator[tuple[Tensor, np.ndarray]]:
        height, width = shape
        vertical, horizontal = self.plan_windows(height), self.plan_windows(width)
        vertical_weights, horizontal_weights = (
            torch.from_numpy(axis.weights).to(self.device) for axis in (vertical, horizontal)
        )
        batch_size = max(1, self.batch_pixel_count // (vertical.size * horizontal.size))
        window_rows_per_batch = max(1, batch_size // len(horizontal.starts))
        reader = _SequentialRowReader(iter(strips))
        pending_rows = vertical_weights.new_zeros(0, horizontal.end)
        for first_row in range(0, len(vertical.starts), window_rows_per_batch):
            rows = range(first_row, min(first_row + window_rows_per_batch, len(vertical.starts)))
            top, bottom = vertical.starts[first_row], vertical.starts[rows[-1]] + vertical.size
            pixels, valid = reader.read_rows(top, min(bottom, height))
            blended = vertical_weights.new_zeros(bottom - top, horizontal.end)
            blended[: len(pending_rows)] = pending_rows

            windows = []
            for row, column in product(rows, range(len(horizontal.starts))):
                y, x = vertical.starts[row] - top, horizontal.starts[column]
                region = np.s_[y : y + vertical.size, x : x + horizontal.size]
                if valid[region].any():
                    windows.append((region, vertical_weights[row, :, None], horizontal_weights[column]))
            for start in range(0, len(windows), batch_size):
                batch = windows[start : start + batch_size]
                outputs = self._predict_batch(
                    [(pixels[region], valid[region]) for region, *_ in batch], vertical.size, horizontal.size
                )
                for (region, row_weights, column_weights), output in zip(batch, outputs, strict=True):
                    blended[region].addcmul_(output * row_weights, column_weights)

            finished_row_count = (vertical.starts[rows.stop] if rows.stop < len(vertical.starts) else height) - top
            pending_rows = blended[finished_row_count:].clone()
            yield blended[:finished_row_count, :width].clamp_(max=1), valid[:finished_row_count]

    def _predict_batch(self, windows: Sequence[RowBlock], height: int, width: int) -> Tensor:
        is_uint8 = all(window.dtype == np.uint8 for window, _ in windows)  # a quarter of the float32 transfer size
        pixels = np.zeros((len(windows), height, width, len(self.mean)), np.uint8 if is_uint8 else np.float32)
        valid = np.zeros((len(windows), height, width), bool)
        for index, (window, window_valid) in enumerate(windows):
            region = index, slice(len(window)), slice(window.shape[1])
            pixels[region], valid[region] = window, window_valid
        device = torch.device(self.device)
        network = self.network if self.inference_network is None else self.inference_network
        training_modules = [module for module in network.modules() if module.training]
        network.eval()
        try:
            with torch.inference_mode(), autocast(device):
                device_pixels, device_valid = (torch.from_numpy(array).to(device) for array in (pixels, valid))
                images = normalize_pixels(device_pixels, device_valid, self.mean, self.std)
                logits = network(images.permute(0, 3, 1, 2))  # already channels-last
                return logits[:, 0].float().sigmoid() * device_valid
        finally:
            for module in training_modules:
                module.training = True


class _SequentialRowReader:
    """Reads overlapping row ranges from strips in one pass, because PNG and JPEG decode only sequentially."""

    def __init__(self, strips: Iterator[RowBlock]) -> None:
        self.strips, self.top = strips, 0
        self.buffer = next(strips)

    def read_rows(self, top: int, bottom: int) -> RowBlock:
        parts = [(self.buffer[0][top - self.top :], self.buffer[1][top - self.top :])]
        while sum(len(valid) for _, valid in parts) < bottom - top:
            parts.append(next(self.strips))
        pixels, valid = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        self.top, self.buffer = top, (pixels, valid)
        return pixels[: bottom - top], valid[: bottom - top]
