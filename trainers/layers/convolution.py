"""Convolution blocks that most networks use."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from aoa.trainers.errors import InputError


def conv_norm_relu(
    in_channels: int, out_channels: int, kernel_size: int = 3, *, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    """Create a padded convolution without bias, followed by batch norm and ReLU.

    `in_channels`, `out_channels`, `kernel_size`, `stride` and `dilation` are those of `nn.Conv2d`.
    """
    padding = dilation * ((kernel_size - 1) // 2)
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def check_stem_stride(stride: int) -> None:
    """Raise `InputError` unless `stride` is 1 or 2."""
    if stride not in (1, 2):
        raise InputError(f"stem_stride must be 1 or 2, not {stride}.")


def create_stem(in_channels: int, out_channels: int, stride: int) -> nn.Sequential:
    """Create the first block of a network, from `in_channels` to `out_channels`, at a `stride` of 1 or 2.

    The strided kernel is 4x4, which is centered on its 2x2 cell, as bilinear upsampling and rotation sharing require.

    Raises:
        InputError: If `stride` is not 1 or 2.
    """
    check_stem_stride(stride)
    return conv_norm_relu(in_channels, out_channels, 2 + stride, stride=stride)


def create_double_convolution(in_channels: int, out_channels: int) -> nn.Sequential:
    """Create a U-Net level: two 3x3 blocks, from `in_channels` to `out_channels`."""
    return nn.Sequential(conv_norm_relu(in_channels, out_channels), conv_norm_relu(out_channels, out_channels))


class UpConvolution(nn.ConvTranspose2d):
    """`nn.ConvTranspose2d` that adds its bias separately when training on a CPU.

    In bfloat16, torch's bias gradient takes three times as long as the rest of the backward pass.
    """

    padding: tuple[int, ...]  # never "same", which only plain convolutions take

    def forward(self, features: Tensor) -> Tensor:  # type: ignore[override]
        channels_last = features.is_contiguous(memory_format=torch.channels_last)
        if not (self.training and features.is_cpu and channels_last) or self.bias is None:
            return super().forward(features)
        result = functional.conv_transpose2d(
            features, self.weight, None, self.stride, self.padding, self.output_padding, self.groups, self.dilation
        )
        # The bias is added per pixel row, because one pixel's few channels would not fill a vector register.
        pixels = result.movedim(1, -1)
        rows = pixels.flatten(2) + self.bias.to(result.dtype).repeat(result.shape[3])
        return rows.view(pixels.shape).movedim(-1, 1)
