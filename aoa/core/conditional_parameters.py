"""Infers from finished trials which parameters are active at a point of a conditional search space."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from aoa.core.unit_cube import UnitCube

RECENT_TRIAL_COUNT = 200
ABSENT_VALUE = -9.0  # Replaces NaN; lower than any coordinate.


class _Condition(NamedTuple):
    """Column `child` is active where `is_active` holds for the interval of `thresholds` that contains `parent`."""

    child: int
    parent: int
    thresholds: np.ndarray
    is_active: np.ndarray


class ConditionalParameters:
    """Explains each parameter that some trials lack by one earlier parameter, or else by a change of the search space.

    Args:
        points: The finished trials, NaN where a parameter is absent. Columns are in order of first use, so parents
            precede their children.
        cube: The search space.

    Attributes:
        is_time_dependent: A mask of the parameters that some trials lack, and that no parent explains.
    """

    def __init__(self, points: np.ndarray, cube: UnitCube) -> None:
        self._conditions: list[_Condition] = []
        self._is_removed = np.zeros(cube.dimension_count, dtype=bool)
        self.is_time_dependent = np.zeros(cube.dimension_count, dtype=bool)
        is_absent = np.isnan(points)
        if not is_absent.any():
            return
        for child in np.flatnonzero(is_absent.any(axis=0) & ~is_absent.all(axis=0)).tolist():
            # The latest trials with and without the parameter, so that a rare branch is always represented.
            rows = np.union1d(
                *(np.flatnonzero(mask)[-RECENT_TRIAL_COUNT:] for mask in (is_absent[:, child], ~is_absent[:, child]))
            )
            is_present = ~is_absent[rows, child]
            # An explanation costs 1 per switch between active and inactive, and 2 per misclassified trial.
            best_cost, condition = float(np.diff(is_present).sum()) + 0.5, None
            for parent in range(child):
                values, groups = np.unique(np.fmax(points[rows, parent], ABSENT_VALUE), return_inverse=True)
                is_active = np.bincount(groups, is_present) * 2 >= np.bincount(groups)
                switch_count = 1 if cube.is_categorical[parent] else max(1, int(np.diff(is_active).sum()))
                cost = switch_count + 2 * int((is_active[groups] != is_present).sum())
                if cost < best_cost:
                    best_cost, condition = cost, _Condition(child, parent, (values[1:] + values[:-1]) / 2, is_active)
                if cost == 1:
                    break
            if condition:
                self._conditions.append(condition)
            else:
                # Added or removed during the study, or requested at random: the last three trials decide.
                self._is_removed[child] = not is_present[-3:].any()
                self.is_time_dependent[child] = True

    def mask_inactive(self, points: np.ndarray) -> np.ndarray:
        """Return a copy of `points` with NaN for each inactive parameter."""
        points = np.where(self._is_removed, np.nan, points)
        for child, parent, thresholds, is_active in self._conditions:
            points[~is_active[np.searchsorted(thresholds, np.fmax(points[:, parent], ABSENT_VALUE))], child] = np.nan
        return points
