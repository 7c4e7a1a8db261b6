"""Attention between pixels: MSAU-Net's and SAU-Net's self-attention, and PCCAU-Net's cross attention.

With a `key_grid`, keys and values are pooled to a grid of that many cells per side. The receptive field stays global,
and time and memory are linear in the pixel count instead of quadratic.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from aoa.trainers.errors import InputError
from aoa.trainers.layers.pooling import pool_to_grid

_MAX_UNFUSED_SCORE_COUNT = 2**23  # per layer; the unfused path stores them for the backward pass


def _flatten_to_tokens(features: Tensor) -> Tensor:
    """Reshape (N, C, H, W) to (N, H W, C), which is a view if `features` is channels-last."""
    return features.permute(0, 2, 3, 1).flatten(1, 2)


def _unflatten_tokens(tokens: Tensor, reference: Tensor) -> Tensor:
    return tokens.unflatten(1, reference.shape[-2:]).permute(0, 3, 1, 2)


def _check_heads(channels: int, heads: int) -> None:
    if channels % heads:
        raise InputError(f"{channels} channels are not divisible by heads={heads}. Make width a multiple of heads.")


def _is_faster_unfused(query: Tensor, key: Tensor) -> bool:
    """Return whether to avoid the CPU's fused kernel, which trains three times slower on few scores in bfloat16."""
    training_in_bfloat16 = query.is_cpu and query.requires_grad and query.dtype == torch.bfloat16
    return training_in_bfloat16 and query.shape[:3].numel() * key.shape[2] <= _MAX_UNFUSED_SCORE_COUNT


def _compute_attention(queries: Tensor, keys_and_values: Tensor, heads: int, scale: float | None = None) -> Tensor:
    """Attend from `queries` (N, L, C) to `keys_and_values` (N, S, 2 C)."""
    query, key, value = (
        tokens.unflatten(2, (heads, -1)).transpose(1, 2) for tokens in (queries, *keys_and_values.chunk(2, dim=2))
    )
    if scale is None and _is_faster_unfused(query, key):  # unscaled scores are too large for 16 bits
        attended = (query @ (key * key.shape[3] ** -0.5).mT).softmax(dim=3) @ value
    else:
        attended = functional.scaled_dot_product_attention(query, key, value, scale=scale)
    return attended.transpose(1, 2).flatten(2)


class SelfAttention(nn.Module):
    """Residual multi-head self-attention over a feature map.

    Args:
        channels: The input and output channels.
        heads: The number of heads, which must divide `channels`.
        key_grid: The side of the grid of keys, or None for one key per pixel.
        scale: The factor of the scores, or None for the inverse square root of a head's width.
    """

    def __init__(self, channels: int, heads: int = 1, key_grid: int | None = None, scale: float | None = None) -> None:
        super().__init__()
        _check_heads(channels, heads)
        self.heads, self.key_grid, self.scale = heads, key_grid, scale
        self.query = nn.Linear(channels, channels)
        self.key_value = nn.Linear(channels, 2 * channels)
        self.project = nn.Sequential(nn.Conv2d(channels, channels, 1), nn.ReLU(inplace=True), nn.BatchNorm2d(channels))

    def forward(self, features: Tensor) -> Tensor:
        context = pool_to_grid(features, self.key_grid) if self.key_grid else features
        attended = _compute_attention(
            self.query(_flatten_to_tokens(features)),
            self.key_value(_flatten_to_tokens(context)),
            self.heads,
            self.scale,
        )
        return features + self.project(_unflatten_tokens(attended, features))


class FusionAttention(nn.Module):
    """A weighted mean of two token sequences with `channels` channels, with learned weights per token."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.importance = nn.Linear(2 * channels, 2)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        # A softmax over two scores is the sigmoid of their difference, which needs no concatenated copy of the inputs.
        first_weight, second_weight = (self.importance.weight[0] - self.importance.weight[1]).chunk(2)
        bias = self.importance.bias[0] - self.importance.bias[1]
        gate = torch.sigmoid(first @ first_weight[:, None] + second @ second_weight[:, None] + bias)
        return torch.addcmul(second, gate, first - second)


class DualCrossAttention(nn.Module):
    """Two feature maps attend to the keys and values of both, and are fused into one of the same shape.

    Args:
        channels: The channels of each input and of the output.
        heads: The number of heads, which must divide `channels`.
        key_grid: The side of each input's grid of keys.
        fusion_attention: Whether to fuse with `FusionAttention` instead of the mean.
    """

    def __init__(self, channels: int, heads: int, key_grid: int, fusion_attention: bool = True) -> None:
        super().__init__()
        _check_heads(channels, heads)
        self.heads, self.key_grid = heads, key_grid
        self.queries = nn.ModuleList(nn.Linear(channels, channels) for _ in range(2))
        self.keys_values = nn.ModuleList(nn.Linear(channels, 2 * channels) for _ in range(2))
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(2))
        self.fusion = FusionAttention(channels) if fusion_attention else None

    def forward(self, *feature_maps: Tensor) -> Tensor:
        pooled = (_flatten_to_tokens(pool_to_grid(features, self.key_grid)) for features in feature_maps)
        context = torch.cat(
            [project(pooled_tokens) for project, pooled_tokens in zip(self.keys_values, pooled, strict=True)], dim=1
        )
        first, second = (
            norm(tokens + _compute_attention(query(tokens), context, self.heads))
            for tokens, query, norm in zip(map(_flatten_to_tokens, feature_maps), self.queries, self.norms, strict=True)
        )
        return _unflatten_tokens(self.fusion(first, second) if self.fusion else (first + second) / 2, feature_maps[0])
