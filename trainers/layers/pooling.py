"""Average pooling to a fixed grid."""

import torch
from torch import Tensor


def _create_pooling_matrix(grid_size: int, length: int, reference: Tensor) -> Tensor:
    """Return (grid_size, length), where each row averages the pixels that overlap its cell."""
    cell = torch.arange(grid_size, device=reference.device)[:, None]
    pixel = torch.arange(length, device=reference.device)
    overlaps = (((pixel + 1) * grid_size > cell * length) & (pixel * grid_size < (cell + 1) * length)).float()
    return (overlaps / overlaps.sum(1, keepdim=True)).to(reference.dtype)


def pool_to_grid(features: Tensor, grid_size: int) -> Tensor:
    """Average `features` (N, C, H, W) to `grid_size` cells per side, with two matrix products.

    Equal to `adaptive_avg_pool2d`, which ONNX and MPS support only where `grid_size` divides the sides.
    """
    batch_size, channels, height, width = features.shape
    rows = _create_pooling_matrix(grid_size, height, features).expand(batch_size, -1, -1) @ features.permute(
        0, 2, 3, 1
    ).flatten(2)
    grid = _create_pooling_matrix(grid_size, width, features) @ rows.unflatten(2, (width, channels))
    return grid.permute(0, 3, 1, 2)
