"""Affine and color augmentation. Parameters are sampled on the host and applied on the training device."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_MAX_ZOOM = 1.2  # in either direction
_MAX_CONTRAST_CHANGE, _MAX_SATURATION_CHANGE = 0.2, 0.3
_MAX_BRIGHTNESS_SHIFT, _MAX_BAND_SHIFT = 0.2, 0.05  # in standard deviations


def get_affine_source_size(crop_size: int) -> int:
    """Return the side of the square that contains a crop of `crop_size` pixels at every rotation and zoom."""
    return math.ceil(crop_size * _MAX_ZOOM * math.sqrt(2))


def sample_affine_matrices(count: int, crop_size: int, rng: np.random.Generator) -> Tensor:
    """Sample `count` rotations and zooms from `rng`, for crops of `crop_size` pixels.

    Returns:
        Matrices (count, 2, 2) from a crop's coordinates to its source square's, both from -1 to 1.
    """
    angle = rng.uniform(-np.pi / 4, np.pi / 4, count)  # the crop sampler adds the 90° rotations
    cos, sin = np.array([np.cos(angle), np.sin(angle)]) * _MAX_ZOOM ** rng.uniform(-1, 1, count)
    matrices = np.array([[cos, -sin], [sin, cos]]).T * crop_size / get_affine_source_size(crop_size)
    return torch.tensor(matrices, dtype=torch.float32)


def apply_affine(images: Tensor, masks: Tensor, matrices: Tensor, crop_size: int) -> tuple[Tensor, Tensor]:
    """Resample source squares to crops.

    Args:
        images: The squares, (N, C, H, W).
        masks: Their masks, (N, K, H, W).
        matrices: From `sample_affine_matrices`.
        crop_size: The side of the result, in pixels.

    Returns:
        The images and the masks, which are interpolated and therefore not binary.
    """
    centers = torch.linspace(1 / crop_size - 1, 1 - 1 / crop_size, crop_size, device=images.device)
    grid = centers[:, None, None] * matrices[:, None, None, 1] + centers[:, None] * matrices[:, None, None, 0]
    image_mode = "bilinear" if images.is_mps else "bicubic"  # bilinear blurs, but MPS may lack bicubic
    return (
        functional.grid_sample(images, grid, image_mode, align_corners=False),
        functional.grid_sample(masks, grid, "bilinear", align_corners=False),
    )


def sample_intensity_jitter(count: int, band_count: int, strength: float, rng: np.random.Generator) -> Tensor:
    """Sample contrast and brightness changes from `rng`, for `count` crops of `band_count` bands.

    `strength` multiplies their ranges.

    Returns:
        The gains and the offsets in standard deviations, stacked to (2, count, band_count).
    """
    gain = 1 + strength * _MAX_CONTRAST_CHANGE * rng.uniform(-1, 1, (count, 1)).repeat(band_count, axis=1)
    brightness_shift = _MAX_BRIGHTNESS_SHIFT * rng.uniform(-1, 1, (count, 1))
    band_shift = _MAX_BAND_SHIFT * rng.uniform(-1, 1, (count, band_count))
    return torch.tensor(np.array([gain, strength * (brightness_shift + band_shift)]), dtype=torch.float32)


def sample_chroma_jitter(count: int, strength: float, rng: np.random.Generator) -> Tensor:
    """Sample saturation changes and chroma blurs from `rng`, for `count` crops.

    `strength` multiplies the range of the saturation.

    Returns:
        The weights of a pixel's chroma and of its 3x3 sum, stacked to (2, count, 1, 1, 1).
    """
    shape = (count, 1, 1, 1)
    saturation_change = strength * _MAX_SATURATION_CHANGE * rng.uniform(-1, 1, shape)
    blur_weight = (1 + saturation_change) * rng.uniform(0, 2, shape).clip(max=1)
    return torch.tensor(np.array([saturation_change - blur_weight, blur_weight / 9]), dtype=torch.float32)


def apply_chroma_jitter(images: Tensor, valid: Tensor, weights: Tensor) -> None:
    """Change the saturation and blur the chroma in place, keeping the luminance.

    JPEG and pan-sharpening subsample the chroma, so a network must not depend on its fine detail.

    Args:
        images: Normalized images, (N, 3, H, W).
        valid: (N, 1, H, W). Pixels where it is 0.0 stay 0.
        weights: From `sample_chroma_jitter`.
    """
    pixel_weight, neighborhood_weight = weights
    chroma = images - images.mean(dim=1, keepdim=True)
    images.addcmul_(chroma, pixel_weight).addcmul_(_sum_3x3(chroma), neighborhood_weight * valid)


def _sum_3x3(images: Tensor) -> Tensor:
    """Sum each pixel's 3x3 neighborhood. A convolution or a pooling of so few bands takes several times as long."""
    padded = functional.pad(images, (1, 1, 1, 1))
    rows = (padded[:, :, :-2] + padded[:, :, 1:-1]).add_(padded[:, :, 2:])
    return (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:])
