"""CoordConv (Liu et al., 2018): a convolution whose input includes each pixel's coordinates."""

import torch
from torch import Tensor, nn


class AppendCoordinates(nn.Module):
    """Adds two channels: the row and the column of each pixel's center, between -1 and 1."""

    def forward(self, images: Tensor) -> Tensor:
        batch, _, height, width = images.shape
        rows, columns = (
            ((2 * torch.arange(side, device=images.device) + 1) / side - 1).to(images.dtype) for side in (height, width)
        )
        planes = [ramp.expand(batch, height, width, 1) for ramp in (rows[:, None, None], columns[:, None])]
        return torch.cat([images.permute(0, 2, 3, 1), *planes], dim=3).permute(0, 3, 1, 2)
