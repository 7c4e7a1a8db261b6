"""A model of the duration of a trial, and its weight in the acquisition function."""

from __future__ import annotations

import numpy as np

from aoa.core.input_warp import get_default_curvatures
from aoa.core.observations import Observations
from aoa.core.unit_cube import UnitCube
from aoa.guided.kernel import FeatureEncoder

RIDGE_PENALTY = 0.01
MIN_DURATION_COUNT = 3
WARMUP_DURATION_COUNT = 8  # With more durations the first is ignored, because it often includes imports and caching.
# Expected improvements differ by orders of magnitude, so an exponent of 1 barely changes the selected candidate.
COST_EXPONENT = 6.0
CHEAP_PHASE_TRIAL_COUNT = 12
COST_BLIND_INTERVAL = 4


def get_cost_exponent(trial_number: int) -> float:
    """Return the power of the duration that divides the expected improvement of trial `trial_number`.

    After the first trials it is periodically 0, so that the search also reaches an expensive optimum.
    """
    is_cost_blind = trial_number > CHEAP_PHASE_TRIAL_COUNT and (trial_number + 1) % COST_BLIND_INTERVAL == 0
    return 0.0 if is_cost_blind else COST_EXPONENT


class CostModel:
    """A ridge regression of the log duration, quadratic in each parameter. Unlike a Gaussian process it extrapolates.

    Args:
        cube: The search space.
        points: The trials with a known duration.
        durations: Their seconds.
    """

    def __init__(self, cube: UnitCube, points: np.ndarray, durations: np.ndarray) -> None:
        self._encoder, self._curvatures = FeatureEncoder(cube, points), get_default_curvatures(cube)
        features = self._encode_points(points)
        features -= features.mean(axis=0)
        gram = features @ features.T + RIDGE_PENALTY * np.eye(len(points))
        log_durations = np.log(durations)
        self._coefficients = features.T @ np.linalg.solve(gram, log_durations - log_durations.mean())

    @classmethod
    def from_observations(cls, cube: UnitCube, observations: Observations) -> CostModel | None:
        """Return the model of `observations` in `cube`, or None if too few have a duration."""
        if observations.durations is None:
            return None
        rows = np.flatnonzero(observations.durations > 0)
        if len(rows) < MIN_DURATION_COUNT:
            return None
        if len(rows) > WARMUP_DURATION_COUNT:
            rows = rows[1:]
        return cls(cube, observations.points[rows], observations.durations[rows])

    def predict_log_durations(self, points: np.ndarray) -> np.ndarray:
        """Return the log duration at `points`, up to a constant."""
        return self._encode_points(points) @ self._coefficients

    def _encode_points(self, points: np.ndarray) -> np.ndarray:
        features = self._encoder.encode_points(points, self._curvatures)
        return np.concatenate([features, np.square(features[:, : len(self._encoder.numerical)])], axis=1)
