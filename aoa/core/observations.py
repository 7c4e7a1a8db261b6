"""The finished trials of a search as arrays, and their ranking."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from aoa.core import pareto

MAX_EXPONENT = 600  # Arithmetic on values below 2**600 does not overflow.


class Observations(NamedTuple):
    """One row per finished trial, oldest first.

    Attributes:
        trial_numbers: The number of each trial.
        points: Positions in the unit cube, NaN where a trial lacks a parameter.
        losses: One column per objective, lower being better. A row of NaN is a failure.
        violations: One column per constraint, satisfied at 0 or less, NaN where a trial did not set it.
        durations: Seconds per trial, NaN where unknown. None unless the search is cost-aware.
    """

    trial_numbers: np.ndarray
    points: np.ndarray
    losses: np.ndarray
    violations: np.ndarray
    durations: np.ndarray | None = None

    @property
    def is_failed(self) -> np.ndarray:
        """A mask of the trials without a loss."""
        return np.isnan(self.losses[:, 0])

    @property
    def success_count(self) -> int:
        """The number of trials that did not fail."""
        return int(np.count_nonzero(~self.is_failed))

    @property
    def is_feasible(self) -> np.ndarray:
        """A mask of the successful trials that satisfy every constraint."""
        return ~self.is_failed & ~(self.violations > 0).any(axis=1)

    def select_rows(self, rows: np.ndarray | slice) -> Observations:
        """Return the trials selected by `rows`: indices, a mask or a slice."""
        return Observations(*(array[rows] for array in self if array is not None))

    def split_at(self, trial_number: int) -> tuple[Observations, Observations]:
        """Return the trials before `trial_number`, and the others."""
        is_earlier = self.trial_numbers < trial_number
        return self.select_rows(is_earlier), self.select_rows(~is_earlier)

    def rank_rows(self) -> np.ndarray:
        """Return row indices, best first: feasible trials by loss, infeasible ones by violation, then failures."""
        is_feasible = self.is_feasible
        feasible, others = np.flatnonzero(is_feasible), np.flatnonzero(~is_feasible)
        if self.losses.shape[1] > 1 and len(feasible):
            sort_key = pareto.compute_distance_from_front(self.losses[feasible])
        else:
            sort_key = self.losses[feasible, 0]
        violation = np.where(self.is_failed[others], np.nan, np.fmax(self.violations[others], 0).sum(axis=1))
        return np.concatenate(
            [feasible[np.argsort(sort_key, kind="stable")], others[np.argsort(violation, kind="stable")]]
        )


def compute_safe_scale(values: np.ndarray) -> float:
    """Return the power of two, usually 1, that brings the finite `values` below 2**`MAX_EXPONENT` without rounding."""
    exponent = math.frexp(np.abs(values[np.isfinite(values)]).max(initial=0))[1]
    return 2.0 ** min(0, MAX_EXPONENT - exponent)


def replace_infinities(values: np.ndarray) -> np.ndarray:
    """Scale down each huge column of `values`, and replace its infinities by numbers beyond its finite range."""
    values = values.astype(float)
    for column in values.T:
        column *= compute_safe_scale(column)
        is_infinite = np.isinf(column)
        if is_infinite.any():
            finite = column[~is_infinite & ~np.isnan(column)]
            low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
            margin = (high - low) or 1.0
            column[is_infinite] = np.where(column[is_infinite] > 0, high + margin, low - margin)
    return values


def sanitize_losses(values: np.ndarray) -> np.ndarray:
    """Convert minimized `values` to `Observations.losses`. NaN or +inf in any objective marks the row as failed."""
    return replace_infinities(np.where((values < np.inf).all(axis=1, keepdims=True), values, np.nan))
