"""LinkNet34, as the authors of D-LinkNet built it. D-LinkNet and MECA-Net differ from it only by what they add."""

from itertools import pairwise

from torch import Tensor, nn

from aoa.trainers.layers.convolution import UpConvolution, conv_norm_relu
from aoa.trainers.layers.encoder import Pretrained, create_encoder
from aoa.trainers.models.network import Network, road_head


def _create_decoder_block(in_channels: int, out_channels: int) -> nn.Sequential:
    hidden_channels = in_channels // 4
    return nn.Sequential(
        conv_norm_relu(in_channels, hidden_channels, 1),
        nn.ConvTranspose2d(hidden_channels, hidden_channels, 3, stride=2, padding=1, output_padding=1, bias=False),
        nn.BatchNorm2d(hidden_channels),
        nn.ReLU(inplace=True),
        conv_norm_relu(hidden_channels, out_channels, 1),
    )


class LinkNet(Network):
    """A light decoder with additive skips. The receptive field is wider than a training crop.

    Args:
        in_channels: The number of input bands.
        encoder: A timm model name.
        pretrained: The encoder's weights, as in `create_encoder`.
        width: The channels of the head.
    """

    stride = 32

    def __init__(
        self, in_channels: int, *, encoder: str = "resnet34", pretrained: Pretrained = True, width: int = 32
    ) -> None:
        super().__init__()
        self.encoder = create_encoder(encoder, in_channels, pretrained)
        self.widths: list[int] = self.encoder.out_channels[:1:-1]  # at strides 32, 16, 8 and 4
        self.centre: nn.Module = nn.Identity()
        self.links = nn.ModuleList(nn.Identity() for _ in self.widths[1:])
        self.up = nn.ModuleList(_create_decoder_block(*pair) for pair in pairwise([*self.widths, self.widths[-1]]))
        self.head = nn.Sequential(
            UpConvolution(self.widths[-1], width, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(inplace=True),
            road_head(width, 3),
        )

    def logits(self, images: Tensor) -> Tensor:
        stages = self.encoder(images)[2:]
        features = self.centre(stages.pop())
        for block, link in zip(self.up[:-1], self.links, strict=True):
            features = block(features) + link(stages.pop())
        return self.head(self.up[-1](features))
