"""Muon (Jordan et al., 2024): momentum that is orthogonalized, so that all its singular directions get equal steps.

`torch.optim.Muon` takes only two-dimensional weights and computes in bfloat16, which most CPUs emulate.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

LearningRate = float | Tensor  # a tensor inside a CUDA graph
OptimizerState = Mapping[Tensor, dict[str, Any]]  # gives an empty dict for a weight before its first update

# Five iterations of this odd polynomial map all but the smallest singular values to between 0.7 and 1.2.
_ITERATION_COUNT, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.7750, 2.0315
_MAX_BLOCK_ROWS = 64  # wider layers are split into blocks of filters, so that the cost is linear in the weight count
_ADAM_UPDATE_RMS = 0.2  # matching Adam's typical update lets both use one learning rate (Liu et al., 2025)


def is_matrix(weight: Tensor) -> bool:
    """Return whether Muon applies to `weight`: not to biases, norms, circuit angles or the one-channel output."""
    return weight.ndim in (2, 4) and len(weight) > 1


@cache
def _get_block_shape(filter_count: int) -> tuple[int, int, int]:
    row_count = next(size for size in range(_MAX_BLOCK_ROWS, 0, -1) if filter_count % size == 0)
    return filter_count // row_count, row_count, -1


def _reshape_to_blocks(weight: Tensor) -> Tensor:
    """Return (blocks, filters per block, values per filter), which is a view if `weight` is channels-last."""
    return weight.movedim(1, -1).reshape(_get_block_shape(weight.shape[0]))


def _compute_whitening_matrices(gram: Tensor) -> Tensor:
    """For a batch `gram` of X X^T, return the matrices that map each X to its Newton-Schulz iterate."""
    identity = torch.eye(gram.shape[1], device=gram.device)
    trace = (gram * identity).sum((1, 2), keepdim=True) + 1e-20
    gram, whitening = gram / trace, identity * trace.rsqrt()
    for remaining_iterations in reversed(range(_ITERATION_COUNT)):
        factor = torch.baddbmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC).add_(identity, alpha=_LINEAR)
        whitening = factor @ whitening
        if remaining_iterations:
            gram = factor.bmm(gram).bmm(factor)
    return whitening


def compute_orthogonalizing_factors(batches: Sequence[Tensor]) -> list[Tensor]:
    """For each (blocks, rows, columns) in `batches`, return the left factor that maps its singular values near 1."""
    indices_by_row_count, factors = defaultdict(list), list(batches)
    for index, batch in enumerate(batches):
        indices_by_row_count[batch.shape[1]].append(index)
    for indices in indices_by_row_count.values():  # equal row counts run in one batched iteration
        grams = [batches[index].bmm(batches[index].mT) for index in indices]
        matrices = _compute_whitening_matrices(torch.cat(grams)).split(list(map(len, grams)))
        for index, factor in zip(indices, matrices, strict=True):
            factors[index] = factor
    return factors


def apply_muon(
    weights: list[Any], state: OptimizerState, learning_rate: LearningRate, momentum: float, weight_decay: float
) -> None:
    """Run one Muon step in place. The gradients are overwritten.

    Args:
        weights: Parameters that have a gradient and satisfy `is_matrix`.
        state: The momentum buffers, which are created on first use.
        learning_rate: The step size, on Adam's scale.
        momentum: The coefficient of the Nesterov momentum.
        weight_decay: Decoupled, as in AdamW.
    """
    if not weights:
        return
    for weight in weights:
        if not state[weight]:
            state[weight]["exp_avg"] = torch.zeros_like(weight)
    gradients, averages = [weight.grad for weight in weights], [state[weight]["exp_avg"] for weight in weights]
    torch._foreach_lerp_(averages, gradients, 1 - momentum)
    torch._foreach_lerp_(gradients, averages, momentum)  # Nesterov momentum
    directions = list(map(_reshape_to_blocks, gradients))
    factors = compute_orthogonalizing_factors(directions)
    if isinstance(learning_rate, Tensor):  # `baddbmm_` takes only Python scalars as coefficients
        torch._foreach_mul_(weights, 1 - learning_rate * weight_decay)
        torch._foreach_mul_(factors, learning_rate)
        learning_rate, weight_decay = 1.0, 0.0
    decay_factor = 1 - learning_rate * weight_decay
    for weight, direction, factor in zip(weights, directions, factors, strict=True):
        step_size = learning_rate * _ADAM_UPDATE_RMS * max(direction.shape[1:]) ** 0.5
        updated = _reshape_to_blocks(weight).baddbmm_(factor, direction, beta=decay_factor, alpha=-step_size)
        if updated.data_ptr() != weight.data_ptr():  # in another memory layout, the blocks are a copy
            channels_last = weight.movedim(1, -1)
            channels_last.copy_(updated.view(channels_last.shape))
