"""MSAU-Net: a U-Net that also reads Canny edges, with multi-head self-attention at the bottleneck and on deep skips."""

import torch
from torch import Tensor, nn

from aoa.trainers.errors import InputError
from aoa.trainers.layers.attention import SelfAttention
from aoa.trainers.layers.edges import CannyEdges
from aoa.trainers.models.unet import UNet

SKIP_COUNT = 3


class MSAUNet(UNet):
    """A four-level U-Net with an edge channel and self-attention.

    Args:
        in_channels: The number of input bands.
        width: The channels of the first level.
        heads: The number of attention heads.
        key_grid: The side of the grid of attention keys.
        attended_skips: How many of the deepest skips have attention.
        edge_threshold: The gradient that starts an edge, in standard deviations per pixel.
        edge_ratio: The fraction of `edge_threshold` down to which an edge continues.
    """

    capturable = False  # Canny's hysteresis loops until convergence

    def __init__(
        self,
        in_channels: int,
        *,
        width: int = 64,
        heads: int = 4,
        key_grid: int = 16,
        attended_skips: int = 2,
        edge_threshold: float = 0.3,
        edge_ratio: float = 0.5,
    ) -> None:
        super().__init__(in_channels + 1, width, levels=SKIP_COUNT + 1)
        if attended_skips > SKIP_COUNT:
            raise InputError(f"attended_skips is {attended_skips}, but MSAU-Net has only {SKIP_COUNT} skips.")
        self.edges = CannyEdges(edge_threshold, edge_ratio)
        self.attention = nn.ModuleList(
            SelfAttention(channels, heads, key_grid) if level >= SKIP_COUNT - attended_skips else nn.Identity()
            for level, channels in enumerate(self.widths)
        )

    def encode_levels(self, images: Tensor) -> list[Tensor]:
        with_edges = torch.cat([images, self.edges(images)], dim=1).contiguous(memory_format=torch.channels_last)
        return [attend(level) for attend, level in zip(self.attention, super().encode_levels(with_edges), strict=True)]
