"""The selection of the trials that the surrogates see, which bounds the cost of a suggestion."""

from __future__ import annotations

import numpy as np

from aoa.core.observations import Observations
from aoa.core.unit_cube import UnitCube
from aoa.guided.gaussian_process import GaussianProcess, HintFunction, evaluate_no_hints
from aoa.guided.hyperparameters import FitCache, Hyperparameters


class TrainingSet:
    """Creates surrogates from a bounded subset of trials.

    Args:
        cube: The search space.
        observations: The finished trials.
        fit_cache: Holds the fitted hyperparameters. The trials to which they are fitted change less often.

    Attributes:
        observations: The subset.
        targets: One column per surrogate: the objectives, the constraints, and failure as an additional constraint.
    """

    def __init__(self, cube: UnitCube, observations: Observations, fit_cache: FitCache) -> None:
        self.cube, self._fit_cache = cube, fit_cache
        fit_observations = observations.select_rows(slice(_get_fit_size(len(observations.points))))
        fit_observations = _subsample_observations(fit_observations, cube)
        self._fit_points, self._fit_targets = fit_observations.points, _stack_targets(fit_observations)
        self.observations = _subsample_observations(observations, cube)
        self.targets = _stack_targets(self.observations)

    def fit_hyperparameters(self, column: int, evaluate_hints: HintFunction = evaluate_no_hints) -> Hyperparameters:
        """Return the hyperparameters for `column` of the targets, given the hints of `evaluate_hints`."""
        rows = ~np.isnan(self._fit_targets[:, column])
        points, targets = self._fit_points[rows], self._fit_targets[rows, column]
        return self._fit_cache.fit_hyperparameters(self.cube, points, targets, evaluate_hints(points))

    def create_model(self, column: int, evaluate_hints: HintFunction = evaluate_no_hints) -> GaussianProcess:
        """Return the surrogate of `column` of the targets, given the hints of `evaluate_hints`."""
        rows, hyperparameters = ~np.isnan(self.targets[:, column]), self.fit_hyperparameters(column, evaluate_hints)
        points, targets = self.observations.points[rows], self.targets[rows, column]
        return GaussianProcess(self.cube, points, targets, hyperparameters, evaluate_hints)


def _stack_targets(observations: Observations) -> np.ndarray:
    return np.column_stack([observations.losses, observations.violations, observations.is_failed - 0.5])


def _subsample_observations(observations: Observations, cube: UnitCube) -> Observations:
    """Bound the training set: keep the best trials, the latest, a strided sample, then the best trial's neighbors."""
    row_count, limit = len(observations.points), min(88 + 4 * cube.dimension_count, 256)
    if row_count <= limit:
        return observations
    ranking, is_kept = observations.rank_rows(), np.zeros(row_count, dtype=bool)
    is_kept[ranking[: limit // 4]] = is_kept[-limit // 4 :] = is_kept[:: 8 * row_count // limit] = True
    differences = np.abs(np.fmax(observations.points, -1) - np.fmax(observations.points[ranking[0]], -1))
    differences[:, cube.is_categorical] = 0.5 * (differences[:, cube.is_categorical] > 0)
    distances = np.where(is_kept, -1, np.einsum("ij,ij->i", differences, differences))
    return observations.select_rows(np.sort(np.argpartition(distances, limit)[:limit]))


def _get_fit_size(trial_count: int) -> int:
    """Return the trial count at the last refit. A refit follows each growth by an eighth (2 to 50 trials)."""
    size = 0
    while (next_size := size + min(max(2, size // 8), 50)) <= trial_count:
        size = next_size
    return size
