"""D-LinkNet (Zhou et al., 2018): LinkNet with a cascade of dilated convolutions at its center."""

from torch import Tensor, nn

from aoa.trainers.layers.encoder import Pretrained
from aoa.trainers.models.linknet import LinkNet


class DilatedCascade(nn.Module):
    """`depth` convolutions of `channels` channels at dilations 1, 2, 4 and so on. Sums the input and each output."""

    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv2d(channels, channels, 3, padding=2**index, dilation=2**index) for index in range(depth)
        )

    def forward(self, features: Tensor) -> Tensor:
        total = features
        for layer in self.layers:
            features = layer(features).relu()
            total = total + features
        return total


class DLinkNet(LinkNet):
    """LinkNet with a `DilatedCascade` between the encoder and the decoder.

    Args:
        in_channels: The number of input bands.
        encoder: A timm model name.
        pretrained: The encoder's weights, as in `create_encoder`.
        width: The channels of the head.
        dilated_layers: The depth of the cascade.
    """

    def __init__(
        self,
        in_channels: int,
        *,
        encoder: str = "resnet34",
        pretrained: Pretrained = True,
        width: int = 32,
        dilated_layers: int = 4,
    ) -> None:
        super().__init__(in_channels, encoder=encoder, pretrained=pretrained, width=width)
        self.centre = DilatedCascade(self.widths[0], dilated_layers)
