"""C4 weight sharing: filters in groups of four that are 90° rotations of each other (Cohen and Welling, 2016).

Overhead imagery has no preferred orientation, so each crop then trains all four. The layers are ordinary modules with
symmetric initial weights and symmetrized gradients, so checkpoints, batch-norm folding and export are unaffected.
"""

import math
from collections.abc import Iterable
from functools import cache, partial

import torch
from torch import Tensor

ROTATION_COUNT = 4


@cache
def _get_rotation_permutations(shape: tuple[int, ...], axes: tuple[int, ...], device: torch.device) -> list[Tensor]:
    """Return the permutations that rotate a channels-last group of four filters by 180° and by 90°."""
    count, channels, height, width = shape
    indices = torch.arange(math.prod(shape)).view(count, height, width, channels).movedim(-1, 1)
    permutations = []
    for rotation in (2, 1):
        rotated = indices.rot90(rotation, (2, 3))  # rotate the kernel, then shift each group of four channels
        for axis in axes:
            rotated = rotated.unflatten(axis, (-1, ROTATION_COUNT)).roll(rotation, axis + 1).flatten(axis, axis + 1)
        permutations.append(rotated.movedim(1, -1).flatten().to(device))
    return permutations


@cache
def _get_averaging_matrix(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full((ROTATION_COUNT, ROTATION_COUNT), 1 / ROTATION_COUNT, dtype=dtype, device=device)


def _symmetrize(weight: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Return the mean of the four rotations of `weight`, whose channel `axes` are grouped in fours."""
    if weight.ndim == 1:
        return weight.view(-1, ROTATION_COUNT).mm(_get_averaging_matrix(weight.dtype, weight.device)).view(-1)
    permutations = _get_rotation_permutations(tuple(weight[:ROTATION_COUNT].shape), axes, weight.device)
    channels_last = weight.movedim(1, -1)
    filter_groups = channels_last.reshape(-1, len(permutations[0]))
    for permutation in permutations:
        filter_groups = filter_groups.index_select(1, permutation).add_(filter_groups)
    return filter_groups.div_(ROTATION_COUNT).view(channels_last.shape).movedim(-1, 1)


@torch.no_grad()
def apply_rotation_sharing(weights: Iterable[Tensor]) -> None:
    """Symmetrize `weights` in place, and register hooks that symmetrize their gradients.

    They must belong to square convolutions and norms, and the first must read channels that a rotation does not
    permute, such as the bands. A layer whose width is not a multiple of four stays unconstrained.
    """
    for index, weight in enumerate(weights):
        # The bands and the one channel of the output are invariant under rotation.
        axes = tuple(axis for axis, size in enumerate(weight.shape[: 2 if index else 1]) if size > 1)
        if not axes or any(weight.shape[axis] % ROTATION_COUNT for axis in axes):
            continue
        symmetric = _symmetrize(weight, axes)
        # Averaging four values halves the standard deviation of the initialization, so restore it.
        weight.copy_(symmetric * ROTATION_COUNT**0.5 if weight.ndim == 4 else symmetric)
        weight.register_hook(partial(_symmetrize, axes=axes))
