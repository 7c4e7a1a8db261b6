"""A custom model, which `aoa-tune --config examples/study.toml` tunes."""

from torch import nn


def build(in_channels: int, width: int = 16, layers: int = 4) -> nn.Module:
    """Create a network from normalized images (N, C, H, W) to road logits (N, 1, H, W)."""
    blocks: list[nn.Module] = []
    for index in range(layers):
        convolution = nn.Conv2d(width if index else in_channels, width, 3, padding="same", dilation=2**index)
        blocks += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
    network = nn.Sequential(*blocks, nn.Conv2d(width, 1, 1))
    network.reach = 2**layers  # optional: the receptive-field radius, which allows large prediction windows
    return network
