"""U-Net (Ronneberger et al., 2015) with padding and batch norm. SAU-Net, MSAU-Net and PCCAU-Net build on it."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from aoa.trainers.layers.convolution import UpConvolution, conv_norm_relu, create_double_convolution, create_stem
from aoa.trainers.layers.rotation_sharing import apply_rotation_sharing
from aoa.trainers.models.downscaling import UpsampledNetwork
from aoa.trainers.models.network import Network, road_head


class Concatenate(nn.Module):
    """Concatenates feature maps along the channel axis."""

    def forward(self, *feature_maps: Tensor) -> Tensor:
        return torch.cat(feature_maps, dim=1)


class UNet(Network):
    """An encoder and a decoder in which each level halves the resolution and doubles the width.

    Args:
        in_channels: The number of input bands.
        width: The channels of the first level.
        levels: The number of resolutions.
        block: Creates a level from its input and output channels.
        merge: Creates a module that merges a skip into the decoder at the same width. By default they are concatenated.
    """

    def __init__(
        self,
        in_channels: int,
        width: int,
        levels: int,
        block: Callable[[int, int], nn.Module] = create_double_convolution,
        merge: Callable[[int], nn.Module] | None = None,
    ) -> None:
        super().__init__()
        self.stride = 2 ** (levels - 1)
        self.widths = [width * 2**level for level in range(levels)]
        decoder_widths = self.widths[-2::-1]
        self.down = nn.ModuleList(block(*pair) for pair in pairwise([in_channels, *self.widths]))
        self.upsample = nn.ModuleList(UpConvolution(2 * channels, channels, 2, stride=2) for channels in decoder_widths)
        self.merges = nn.ModuleList(merge(channels) if merge else Concatenate() for channels in decoder_widths)
        self.up = nn.ModuleList(block(channels if merge else 2 * channels, channels) for channels in decoder_widths)
        self.head = road_head(width)

    def encode_levels(self, images: Tensor) -> list[Tensor]:
        """Return the feature map of `images` at every level, from the finest to the deepest."""
        levels = [self.down[0](images)]
        for block in self.down[1:]:
            levels.append(block(functional.max_pool2d(levels[-1], 2)))
        return levels

    def logits(self, images: Tensor) -> Tensor:
        levels = self.encode_levels(images)
        features = levels.pop()
        for upsample, merge, block in zip(self.upsample, self.merges, self.up, strict=True):
            features = block(merge(levels.pop(), upsample(features)))
        return self.head(features)


def create_unet(
    in_channels: int,
    *,
    width: int = 64,
    levels: int = 5,
    shared_turns: bool = False,
    stem_stride: int = 1,
) -> Network:
    """Create the classic U-Net.

    Args:
        in_channels: The number of input bands.
        width: The channels of the first level.
        levels: The number of resolutions.
        shared_turns: Whether to apply C4 weight sharing.
        stem_stride: The stride of the first convolution, 1 or 2.
    """
    network = UNet(in_channels, width, levels)
    if stem_stride != 1:
        network.down[0] = nn.Sequential(create_stem(in_channels, width, stem_stride), conv_norm_relu(width, width))
    network.reach = 7 * network.stride - 5  # the convolutions, plus a pixel's offset in its deepest cell
    if shared_turns:
        apply_rotation_sharing(network.parameters())
    return network if stem_stride == 1 else UpsampledNetwork(network, stem_stride)
