"""The conversion from raw pixels to network inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor


def normalize_pixels(
    pixels: Tensor, valid: Tensor, mean: Sequence[float] | Tensor, std: Sequence[float] | Tensor
) -> Tensor:
    """Return `(pixels - mean) / std` in float32, with no-data pixels set to 0.

    Args:
        pixels: Raw values, (..., bands).
        valid: Boolean (...), false for no-data pixels.
        mean: The mean of each band.
        std: The standard deviation of each band.
    """
    mean, std = (torch.as_tensor(values, dtype=torch.float32, device=pixels.device) for values in (mean, std))
    return torch.where(valid[..., None], (pixels.float() - mean) / std, 0.0)
