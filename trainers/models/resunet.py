"""ResU-Net (Zhang, Liu and Wang, 2018): a U-Net of seven pre-activation residual units."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from aoa.trainers.layers.convolution import conv_norm_relu
from aoa.trainers.models.network import Network, road_head


class ResidualUnit(nn.Module):
    """A pre-activation unit from `in_channels` to `out_channels` at `stride`. `is_first` omits the activation."""

    def __init__(self, in_channels: int, out_channels: int, *, stride: int = 1, is_first: bool = False) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *([] if is_first else [nn.BatchNorm2d(in_channels), nn.ReLU(inplace=True)]),
            conv_norm_relu(in_channels, out_channels, stride=stride),
            nn.Conv2d(out_channels, out_channels, 3, padding=1, bias=False),
        )
        self.shortcut = nn.Conv2d(in_channels, out_channels, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return self.residual(features) + self.shortcut(features)


class ResUNet(Network):
    """A four-level residual U-Net for `in_channels` bands, with `width` channels at the first level."""

    stride = 8
    reach = 44

    def __init__(self, in_channels: int, *, width: int = 64) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width]
        self.first = ResidualUnit(in_channels, width, is_first=True)
        self.down = nn.ModuleList(ResidualUnit(channels, 2 * channels, stride=2) for channels in widths)
        self.up = nn.ModuleList(ResidualUnit(3 * channels, channels) for channels in reversed(widths))
        self.head = road_head(width)

    def logits(self, images: Tensor) -> Tensor:
        features, skips = self.first(images), []
        for unit in self.down:
            skips.append(features)
            features = unit(features)
        for unit in self.up:
            features = unit(torch.cat([functional.interpolate(features, scale_factor=2), skips.pop()], dim=1))
        return self.head(features)
