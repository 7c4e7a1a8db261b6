"""SAU-Net (Guo et al., 2019): a U-Net with one self-attention block after its deepest level."""

from torch import Tensor, nn

from aoa.trainers.layers.attention import SelfAttention
from aoa.trainers.models.unet import UNet


def _create_block(in_channels: int, out_channels: int) -> nn.Sequential:
    """Create a level of two convolutions, each with batch norm after its ReLU."""
    layers: list[nn.Module] = []
    for channels in (in_channels, out_channels):
        layers += [nn.Conv2d(channels, out_channels, 3, padding=1), nn.ReLU(inplace=True), nn.BatchNorm2d(out_channels)]
    return nn.Sequential(*layers)


class SAUNet(UNet):
    """A four-level U-Net for `in_channels` bands, with `width` channels at the first level.

    `revision` 1 has no ReLU and batch norm after the transposed convolutions.
    """

    def __init__(self, in_channels: int, *, width: int = 32, revision: int = 2) -> None:
        super().__init__(in_channels, width, levels=4, block=_create_block)
        if revision > 1:
            self.upsample = nn.ModuleList(
                nn.Sequential(convolution, nn.ReLU(), nn.BatchNorm2d(channels))
                for convolution, channels in zip(self.upsample, self.widths[-2::-1], strict=True)
            )
        self.attention = SelfAttention(self.widths[-1], scale=1.0)

    def encode_levels(self, images: Tensor) -> list[Tensor]:
        *skips, deepest = super().encode_levels(images)
        return [*skips, self.attention(deepest)]
