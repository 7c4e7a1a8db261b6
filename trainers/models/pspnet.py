"""PSPNet (Zhao et al., 2017): a dilated encoder and averages over a pyramid of grids.

The library's pyramid cannot be exported for images of any size, so this one is built on `pool_to_grid`.
"""

import torch
from torch import Tensor, nn

from aoa.trainers.errors import InputError
from aoa.trainers.layers.convolution import conv_norm_relu
from aoa.trainers.layers.encoder import Pretrained, create_encoder
from aoa.trainers.layers.pooling import pool_to_grid
from aoa.trainers.models.network import Network, resize_like, road_head

GRID_SIZES = (1, 2, 3, 6)


class PyramidPooling(nn.Module):
    """Concatenates a feature map of `channels` channels with a quarter as many from each pooled grid."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        branch_channels = channels // len(GRID_SIZES)
        self.out_channels = channels + branch_channels * len(GRID_SIZES)
        # No batch norm, which would get one value per image.
        global_branch = nn.Sequential(nn.Conv2d(channels, branch_channels, 1), nn.ReLU())
        self.branches = nn.ModuleList(
            [global_branch, *(conv_norm_relu(channels, branch_channels, 1) for _ in GRID_SIZES[1:])]
        )

    def forward(self, features: Tensor) -> Tensor:
        pooled = (
            branch(pool_to_grid(features, grid_size))
            for branch, grid_size in zip(self.branches, GRID_SIZES, strict=True)
        )
        return torch.cat([features, *(resize_like(grid, features) for grid in pooled)], dim=1)


class PSPNet(Network):
    """An encoder at stride 8, followed by `PyramidPooling`.

    Args:
        in_channels: The number of input bands.
        encoder: A timm model name.
        pretrained: The encoder's weights, as in `create_encoder`.
        stages: The encoder stages to keep, from 3 to 5.
        width: The channels of the head.
        dropout: The dropout probability in the head.
    """

    stride = 8

    def __init__(
        self,
        in_channels: int,
        *,
        encoder: str = "resnet50",
        pretrained: Pretrained = True,
        stages: int = 5,
        width: int = 512,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        if stages not in (3, 4, 5):
            raise InputError(f"stages of pspnet must be 3, 4 or 5, not {stages}.")
        self.encoder = create_encoder(encoder, in_channels, pretrained, output_stride=self.stride, stages=stages)
        self.pyramid = PyramidPooling(self.encoder.out_channels[-1])
        self.head = nn.Sequential(
            conv_norm_relu(self.pyramid.out_channels, width), nn.Dropout2d(dropout), road_head(width)
        )

    def logits(self, images: Tensor) -> Tensor:
        return resize_like(self.head(self.pyramid(self.encoder(images)[-1])), images)
