"""SDUNet (Yang, Yuan and Liu, 2022): a fully convolutional DenseNet with directional sweeps on two skips."""

import torch
from torch import Tensor, nn

from aoa.trainers.layers.convolution import UpConvolution
from aoa.trainers.layers.sweeps import Sweeps
from aoa.trainers.models.network import Network, road_head

LAYERS_PER_BLOCK = 4
LEVEL_COUNT = 4
SWEPT_LEVELS = (1, 3)  # the skips at 1/2 and 1/8 of the image's size


def _create_layer(in_channels: int, out_channels: int, kernel_size: int, dropout: float) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    return nn.Sequential(nn.BatchNorm2d(in_channels), nn.ReLU(inplace=True), convolution, nn.Dropout2d(dropout))


class DenseBlock(nn.Module):
    """Layers that each read the block's input and all earlier outputs.

    Args:
        in_channels: The input channels.
        growth: The output channels of each layer.
        dropout: The dropout probability after each layer.
        keep_input: Whether the output includes the input.
    """

    def __init__(self, in_channels: int, growth: int, dropout: float, *, keep_input: bool) -> None:
        super().__init__()
        self.keep_input = keep_input
        self.layers = nn.ModuleList(
            _create_layer(in_channels + index * growth, growth, 3, dropout) for index in range(LAYERS_PER_BLOCK)
        )

    def forward(self, *inputs: Tensor) -> Tensor:
        outputs: list[Tensor] = []
        for layer in self.layers:
            outputs.append(layer(torch.cat([*inputs, *outputs], dim=1)))
        return torch.cat([*inputs, *outputs] if self.keep_input else outputs, dim=1)


class SDUNet(Network):
    """A U-Net of dense blocks.

    Args:
        in_channels: The number of input bands.
        growth: The output channels of each dense layer.
        sweep_length: The length of the sweep filters, which must be odd.
        dropout: The dropout probability after each layer.
        revision: Selects the bound on the sweeps, as in `Sweeps`.
    """

    stride = 2**LEVEL_COUNT

    def __init__(
        self, in_channels: int, *, growth: int = 12, sweep_length: int = 9, dropout: float = 0.2, revision: int = 2
    ) -> None:
        super().__init__()
        block_channels = LAYERS_PER_BLOCK * growth
        skips = [block_channels * (level + 2) for level in range(LEVEL_COUNT)]
        self.stem = nn.Conv2d(in_channels, block_channels, 3, padding=1)
        self.down = nn.ModuleList(DenseBlock(skip - block_channels, growth, dropout, keep_input=True) for skip in skips)
        self.downsample = nn.ModuleList(
            nn.Sequential(_create_layer(skip, skip, 1, dropout), nn.MaxPool2d(2)) for skip in skips
        )
        self.sweeps = nn.ModuleList(
            Sweeps(skip, sweep_length, revision=revision) if level in SWEPT_LEVELS else nn.Identity()
            for level, skip in enumerate(skips)
        )
        self.bottleneck = DenseBlock(skips[-1], growth, dropout, keep_input=False)
        self.upsample = nn.ModuleList(
            UpConvolution(block_channels, block_channels, 3, 2, 1, output_padding=1) for _ in skips
        )
        self.up = nn.ModuleList(
            DenseBlock(block_channels + skip, growth, dropout, keep_input=skip == skips[0]) for skip in reversed(skips)
        )
        self.head = road_head(skips[0] + 2 * block_channels)

    def logits(self, images: Tensor) -> Tensor:
        features, skips = self.stem(images), []
        for block, sweep, downsample in zip(self.down, self.sweeps, self.downsample, strict=True):
            features = block(features)
            skips.append(sweep(features))
            features = downsample(features)
        features = self.bottleneck(features)
        for upsample, block in zip(self.upsample, self.up, strict=True):
            features = block(upsample(features), skips.pop())
        return self.head(features)
