"""Estimation of the final losses of pruned trials from the learning curves of completed trials."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class LearningCurve(NamedTuple):
    """The intermediate losses of a completed trial, sorted by step, and its final loss."""

    steps: np.ndarray
    losses: np.ndarray
    final_loss: float


def estimate_final_losses(steps: np.ndarray, losses: np.ndarray, curves: list[LearningCurve]) -> np.ndarray:
    """Map each pruned trial to the final loss of the same rank among the completed trials (quantile mapping).

    Args:
        steps: The step at which each trial was pruned.
        losses: Its intermediate loss at that step.
        curves: The completed trials. If there are none, `losses` is returned.
    """
    if not curves:
        return losses
    unique_steps, groups = np.unique(steps, return_inverse=True)
    losses_by_step = np.sort([np.interp(unique_steps, curve.steps, curve.losses) for curve in curves], axis=0)
    final_losses = np.sort([curve.final_loss for curve in curves])
    estimates, median_index = np.empty_like(losses), len(curves) // 2
    for group, completed in enumerate(losses_by_step.T):
        pruned = losses[groups == group]
        # Most pruned trials are worse than every completed one. Extrapolate linearly, on the scale of the final losses.
        final_range, step_range = final_losses[median_index] - final_losses[0], completed[median_index] - completed[0]
        slope = final_range / step_range if step_range * 1e9 > final_range > 0 else 1.0
        excess = pruned - pruned.clip(completed[0], completed[-1])
        estimates[groups == group] = np.interp(pruned, completed, final_losses) + slope * excess
    return estimates
