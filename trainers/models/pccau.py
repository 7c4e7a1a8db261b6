"""PCCAU-Net: a U-Net with a pyramid of inputs, CoordConv, and dual-input cross attention in the encoder and skips."""

from functools import partial
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from aoa.trainers.layers.attention import DualCrossAttention
from aoa.trainers.layers.convolution import conv_norm_relu, create_double_convolution
from aoa.trainers.layers.coordinates import AppendCoordinates
from aoa.trainers.models.unet import Concatenate, UNet

# The paper's ablation study, as settings.
ABLATIONS = {
    "a": {"pyramid": False, "cross_attention": False},
    "b": {"pyramid": True, "cross_attention": False},
    "c": {"pyramid": False, "cross_attention": True, "fusion_attention": False},
    "d": {"pyramid": False, "cross_attention": True, "fusion_attention": True},
    "e": {"pyramid": True, "cross_attention": True, "fusion_attention": True},
}


class PCCAUNet(UNet):
    """A five-level U-Net with coordinate channels.

    Args:
        in_channels: The number of input bands.
        width: The channels of the first level.
        heads: The number of attention heads.
        key_grid: The side of the grid of attention keys.
        pyramid: Whether each level also reads the downsampled image.
        cross_attention: Whether feature maps are merged by attention instead of concatenation.
        fusion_attention: Whether the attended maps are fused by learned weights instead of their mean.
    """

    def __init__(
        self,
        in_channels: int,
        *,
        width: int = 56,
        heads: int = 1,
        key_grid: int = 8,
        pyramid: bool = True,
        cross_attention: bool = True,
        fusion_attention: bool = True,
    ) -> None:
        attention = partial(DualCrossAttention, heads=heads, key_grid=key_grid, fusion_attention=fusion_attention)
        super().__init__(in_channels + 2, width, levels=5, merge=attention if cross_attention else None)
        self.coordinates = AppendCoordinates()
        pyramid_widths = self.widths[:-1] if pyramid else []
        self.pyramid = nn.ModuleList(conv_norm_relu(in_channels + 2, channels) for channels in pyramid_widths)
        self.pyramid_merges = nn.ModuleList(
            attention(channels) if cross_attention else Concatenate() for channels in pyramid_widths
        )
        if pyramid and not cross_attention:
            for level, (input_width, output_width) in enumerate(pairwise(self.widths), start=1):
                self.down[level] = create_double_convolution(2 * input_width, output_width)

    def encode_levels(self, images: Tensor) -> list[Tensor]:
        if not self.pyramid:
            return super().encode_levels(self.coordinates(images))
        levels = [self.down[0](self.coordinates(images))]
        for convolution, merge, block in zip(self.pyramid, self.pyramid_merges, self.down[1:], strict=True):
            images = functional.avg_pool2d(images, 2)
            levels.append(block(merge(functional.max_pool2d(levels[-1], 2), convolution(self.coordinates(images)))))
        return levels
