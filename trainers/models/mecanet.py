"""MECA-Net (Jie et al., 2022), after the paper's description: multiscale skips and long-range context in a LinkNet."""

import torch
from torch import Tensor, nn

from aoa.trainers.layers.convolution import conv_norm_relu
from aoa.trainers.layers.encoder import Pretrained
from aoa.trainers.layers.strips import StripPooling
from aoa.trainers.models.linknet import LinkNet

REDUCTION = 16


def _create_bottleneck(channels: int, out_channels: int) -> nn.Sequential:
    hidden_channels = max(channels // REDUCTION, 4)
    return nn.Sequential(nn.Linear(channels, hidden_channels), nn.ReLU(), nn.Linear(hidden_channels, out_channels))


class MultiscaleEncoding(nn.Module):
    """Mixes the outputs of `scales` stacked convolutions, by a softmax over the scales for each of `channels`."""

    def __init__(self, channels: int, scales: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(conv_norm_relu(channels, channels) for _ in range(scales))
        self.choose = _create_bottleneck(channels, scales * channels)

    def forward(self, features: Tensor) -> Tensor:
        scales = []
        for layer in self.layers:
            features = layer(features)
            scales.append(features)
        pooled = torch.stack([scale.mean((2, 3)) for scale in scales]).sum(0)
        scale_weights = self.choose(pooled).unflatten(1, (len(scales), -1)).softmax(1)[..., None, None].unbind(1)
        mixed = scales[0] * scale_weights[0]
        for scale, scale_weight in zip(scales[1:], scale_weights[1:], strict=True):
            mixed = torch.addcmul(mixed, scale, scale_weight)
        return mixed


class LongRangeContext(nn.Module):
    """Channel attention over `channels` from average and maximum pooling, then strip pooling."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weigh = _create_bottleneck(channels, channels)
        self.strips = StripPooling(channels)

    def forward(self, features: Tensor) -> Tensor:
        weights = torch.sigmoid(self.weigh(features.mean((2, 3))) + self.weigh(features.amax((2, 3))))
        return features + self.strips(features * weights[..., None, None])


class MECANet(LinkNet):
    """LinkNet with `MultiscaleEncoding` on each skip and `LongRangeContext` before each decoder block.

    Args:
        in_channels: The number of input bands.
        encoder: A timm model name.
        pretrained: The encoder's weights, as in `create_encoder`.
        width: The channels of the head.
        scales: The stacked convolutions per skip.
    """

    def __init__(
        self,
        in_channels: int,
        *,
        encoder: str = "resnet34",
        pretrained: Pretrained = True,
        width: int = 32,
        scales: int = 3,
    ) -> None:
        super().__init__(in_channels, encoder=encoder, pretrained=pretrained, width=width)
        self.links = nn.ModuleList(MultiscaleEncoding(channels, scales) for channels in self.widths[1:])
        self.up = nn.ModuleList(
            nn.Sequential(LongRangeContext(channels), block)
            for channels, block in zip(self.widths, self.up, strict=True)
        )
