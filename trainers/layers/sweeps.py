"""SDUNet's DULR module, which passes messages down, up, right and left across a whole map.

A sweep takes lines (L, N, W, C) and adds to each the ReLU of a convolution of the line before it, already updated.
That message is clipped at `limit`, so that it cannot grow from line to line until it overflows.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from aoa.trainers.errors import InputError

MESSAGE_LIMIT = 6.0  # as in ReLU6; the features have about unit variance


def _create_window_views(lines: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """Return two views of one padded copy: the lines, and each pixel's window on its line, (L, N, W, length C)."""
    _, _, width, channels = lines.shape
    padding = length // 2
    padded = functional.pad(lines, (0, 0, padding, padding)).contiguous()
    return padded[:, :, padding : padding + width], padded.flatten(2).unfold(2, length * channels, channels)


class _Sweep(torch.autograd.Function):
    """One matrix product per line in each direction, and a single convolution for the weights' gradient.

    Under autograd, every line would repack the weights for its convolution and add up a full-size gradient of them.
    """

    @staticmethod
    def forward(context: Any, lines: Tensor, weight: Tensor, bias: Tensor, limit: float) -> Tensor:
        swept, windows = _create_window_views(lines, weight.shape[-1])
        matrix = weight.permute(2, 1, 0).flatten(0, 1)
        messages = lines.new_zeros(lines.shape)
        for index in range(1, len(lines)):
            torch.addmm(bias, windows[index - 1].flatten(0, 1).contiguous(), matrix, out=messages[index].flatten(0, 1))
            swept[index].add_(messages[index].clamp_(0, limit))
        if any(context.needs_input_grad):
            context.save_for_backward(swept, (messages > 0) & (messages < limit), weight)
        return swept

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        swept, active, weight = context.saved_tensors
        length = weight.shape[-1]
        lines_gradient = output_gradient.clone(memory_format=torch.contiguous_format)
        messages_gradient, windows = _create_window_views(torch.zeros_like(lines_gradient), length)
        matrix = weight.flip(2).permute(2, 0, 1).flatten(0, 1)
        for index in range(len(swept) - 1, 0, -1):
            torch.mul(lines_gradient[index], active[index], out=messages_gradient[index])
            lines_gradient[index - 1].flatten(0, 1).addmm_(windows[index].flatten(0, 1).contiguous(), matrix)
        bias_gradient = messages_gradient.sum((0, 1, 2))
        if len(swept) == 1:
            return lines_gradient, torch.zeros_like(weight), bias_gradient, None
        inputs, gradients = (tensor.permute(0, 3, 1, 2) for tensor in (swept[:-1], messages_gradient[1:]))
        weight_gradient = conv2d_weight(inputs, weight[:, :, None].shape, gradients, padding=(0, length // 2))
        return lines_gradient, weight_gradient[:, :, 0], bias_gradient, None


def _sweep_with_scan(lines: Tensor, weight: Tensor, bias: Tensor, limit: float) -> Tensor:
    """Sweep as an ONNX Scan node, because a traced Python loop would fix the number of lines."""
    from torch._higher_order_ops import scan

    def update_line(message: Tensor, line: Tensor) -> tuple[Tensor, Tensor]:
        swept = line + message
        return functional.conv1d(swept, weight, bias, padding=weight.shape[-1] // 2).clamp(0.0, limit), swept

    lines = lines.transpose(2, 3).contiguous()
    return scan(update_line, torch.zeros_like(lines[0]), lines)[1].transpose(2, 3)


def sweep_lines(lines: Tensor, weight: Tensor, bias: Tensor, limit: float) -> Tensor:
    """Sweep `lines` (L, N, W, C) with the 1-D convolution `weight` (C, C, length), `bias` and message `limit`."""
    if torch.compiler.is_exporting():
        return _sweep_with_scan(lines, weight, bias, limit)
    return _Sweep.apply(lines, weight.to(lines.dtype), bias.to(lines.dtype), limit)


class Sweeps(nn.Module):
    """Sweeps `channels` channels in four directions with filters of odd `length`, then projects them.

    Each filter is scaled to an L2 norm of at most 1, so that gradients do not grow from line to line. Initial filters
    have a norm of 0.58. `revision` 1 bounds the L1 norm instead, and has neither bias nor message limit.
    """

    def __init__(self, channels: int, length: int = 9, *, revision: int = 2) -> None:
        super().__init__()
        if length % 2 == 0:
            raise InputError(f"sweep_length must be odd, not {length}.")
        self.norm_order, self.limit = (1, math.inf) if revision == 1 else (2, MESSAGE_LIMIT)
        # These only store the weights. Opposite directions share theirs.
        self.vertical, self.horizontal = (nn.Conv1d(channels, channels, length, bias=revision > 1) for _ in range(2))
        self.project = nn.Sequential(nn.Dropout(0.1), nn.Conv2d(channels, channels, 1))

    def forward(self, features: Tensor) -> Tensor:
        lines = features.permute(2, 0, 3, 1)
        for convolution in (self.vertical, self.horizontal):
            powers = convolution.weight.abs().pow(self.norm_order).sum((1, 2), keepdim=True)
            weight = convolution.weight / powers.clamp(min=1).pow(1 / self.norm_order)
            bias = weight.new_zeros(len(weight)) if convolution.bias is None else convolution.bias
            for _ in range(2):
                lines = sweep_lines(lines, weight, bias, self.limit).flip(0)
            lines = lines.transpose(0, 2)
        return self.project(lines.permute(1, 3, 0, 2).contiguous(memory_format=torch.channels_last))
