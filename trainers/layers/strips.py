"""Layers with long, narrow receptive fields: CoANet's strip convolutions and MECA-Net's strip pooling."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from aoa.trainers.errors import InputError


class StripConvolution(nn.Module):
    """Horizontal, vertical and two diagonal line filters, with concatenated outputs.

    Args:
        in_channels: The input channels.
        channels: The output channels per direction.
        length: The filter length, which must be odd.
    """

    def __init__(self, in_channels: int, channels: int, length: int = 9) -> None:
        super().__init__()
        if length % 2 == 0:
            raise InputError(f"strip_length must be odd, not {length}.")
        self.horizontal = nn.Conv2d(in_channels, channels, (1, length), padding=(0, length // 2))
        self.vertical = nn.Conv2d(in_channels, channels, (length, 1), padding=(length // 2, 0))
        self.diagonals = nn.Conv1d(in_channels, 2 * channels, length)  # only stores the weights
        self.identity: Tensor
        self.register_buffer("identity", torch.eye(length), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        main_diagonal, antidiagonal = (self.diagonals.weight[..., None] * self.identity).chunk(2)
        kernels = torch.cat([main_diagonal, antidiagonal.flip(-1)])
        diagonals = functional.conv2d(features, kernels, self.diagonals.bias, padding=len(self.identity) // 2)
        return torch.cat([self.horizontal(features), self.vertical(features), diagonals], dim=1)


class StripPooling(nn.Module):
    """Gates each of `channels` channels by the means of the pixel's row and column (Hou et al., 2020)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.rows = nn.Conv2d(channels, channels, (3, 1), padding=(1, 0))
        self.columns = nn.Conv2d(channels, channels, (1, 3), padding=(0, 1))
        self.gate = nn.Conv2d(channels, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        rows, columns = self.rows(features.mean(3, keepdim=True)), self.columns(features.mean(2, keepdim=True))
        # The gate is linear, so it can act on the strips before they are broadcast over the feature map.
        return features * torch.sigmoid(self.gate(rows) + functional.conv2d(columns, self.gate.weight))
