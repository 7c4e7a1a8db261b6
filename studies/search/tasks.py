"""The budget that the scheduler divides, and the tasks that it assigns to workers."""

from __future__ import annotations

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """What is left to spend, in the unit of `Observation.cost`.

    Attributes:
        remaining: The cost not yet spent or assigned to running segments, summed over all workers.
        trial_cost: The cost of the first rung.
        new_trials: The exact number of trials still to start, which are not paid from `remaining`. With None, the
            scheduler decides the number and pays from `remaining`, which then elapses on all workers at once.
        max_cost: The cumulative cost beyond which no trial can be trained.
        worker_count: The number of workers that ask for tasks.
    """

    remaining: float
    trial_cost: float
    new_trials: int | None = None
    max_cost: float = math.inf
    worker_count: int = 1

    def get_rung_cost(self, rung: int) -> float:
        """Return the cumulative cost of a trial at `rung`."""
        return min(self.trial_cost * 2**rung, self.max_cost)


@dataclass(frozen=True)
class StartTrial:
    """Train a new configuration to `Budget.trial_cost`."""


@dataclass(frozen=True)
class ContinueTrial:
    """Train `trial` from its checkpoint to the cumulative `cost`, and add one observation."""

    trial: int
    cost: float


@dataclass(frozen=True)
class FinishTrial:
    """End the search: `trial` gets the remaining budget and is delivered."""

    trial: int


@dataclass(frozen=True)
class Wait:
    """Ask again when a running segment has ended. If none is running, no trial is usable and the study has failed."""


Task = StartTrial | ContinueTrial | FinishTrial | Wait
