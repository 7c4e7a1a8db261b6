"""Restarts that run interleaved with a stalled single-objective search."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from aoa.core.observations import Observations
from aoa.core.unit_cube import UnitCube

STALL_TOLERANCE = 0.01  # As a fraction of the total improvement so far.
LOCAL_WIDTH = 0.4
MAIN_SEARCH_INTERVAL = 3


class Restart(NamedTuple):
    """An independent search.

    Attributes:
        observations: The trials of this restart only.
        center: The center of the box that contains its first points.
        width: The side length of that box.
    """

    observations: Observations
    center: np.ndarray | float
    width: float


def find_restart(trial_number: int, observations: Observations, cube: UnitCube) -> Restart | None:
    """Return the restart that `trial_number` belongs to, or None for the main search.

    Trials are grouped into periods. If the best loss in `observations` stalls during the second half of one period,
    two of every three trials in the next belong to a restart.
    """
    period_length = 15 + 10 * cube.dimension_count
    period, offset = divmod(trial_number - max(min(100, 25 * cube.dimension_count), period_length), period_length)
    if period < 0 or trial_number % MAIN_SEARCH_INTERVAL == 0 or observations.losses.shape[1] > 1:
        return None
    period_start, numbers = trial_number - offset, observations.trial_numbers
    previous = observations.select_rows(observations.is_feasible & (numbers < period_start))
    losses = previous.losses[:, 0]
    older = losses[previous.trial_numbers < period_start - period_length // 2]
    if not len(older) or older.min() - losses.min() > STALL_TOLERANCE * (np.median(older[:20]) - losses.min()):
        return None
    restart_observations = observations.select_rows((numbers >= period_start) & (numbers % MAIN_SEARCH_INTERVAL > 0))
    if period % 2:
        return Restart(restart_observations, 0.5, 1.0)
    # Every other restart is local: on a multimodal objective, a better local minimum is usually near the best trial.
    best_point = previous.points[losses.argmin()]
    return Restart(restart_observations, np.where(np.isnan(best_point), 0.5, best_point), LOCAL_WIDTH)
