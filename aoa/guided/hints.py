"""Hints: guesses at the shape of the objective, from a prior configuration or from the trials of another function.

A hint is about 0 where it expects the optimum and about 3 at a bad point. The surrogate regresses on each hint, which
makes its scale irrelevant, and the acquisition function prefers low values of the hints that agree with the results.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from aoa.core import pareto
from aoa.core.input_warp import get_default_curvatures, warp_points
from aoa.core.observations import Observations
from aoa.core.unit_cube import UnitCube
from aoa.guided.gaussian_process import HintFunction, evaluate_no_hints
from aoa.guided.hyperparameters import FitCache
from aoa.guided.loss_scaling import compress_losses
from aoa.guided.training_set import TrainingSet

PRIOR_WIDTH = 0.2  # As a fraction of each range.
CATEGORY_DISTANCE = 0.3
HINT_STRENGTH = 10.0  # Divided by the trial count, as in πBO (Hvarfner et al., ICLR 2022).
MIN_SOURCE_SIZE = 3
MIN_CONCORDANCE = 0.85
MIN_CONCORDANCE_TRIAL_COUNT = 6


class SearchOptions(NamedTuple):
    """What the guided search knows beyond the trials of its study.

    Attributes:
        prior_point: The default configuration, NaN where it has no value.
        earlier_studies: The trials of each study of the warm start.
        stale_segments: The study's own trials from before each change of its objective or search space.
        detects_changes: Whether to test for a change of the objective.
    """

    prior_point: np.ndarray | None = None
    earlier_studies: tuple[Observations, ...] = ()
    stale_segments: tuple[Observations, ...] = ()
    detects_changes: bool = True

    def add_stale_segment(self, segment: Observations) -> SearchOptions:
        """Return a copy whose `stale_segments` end with `segment`."""
        return self._replace(stale_segments=(*self.stale_segments, segment))


class Hints:
    """The distance from each given configuration, followed by the surrogate of each related function.

    The given configurations are the prior and the best trial of each earlier study. An earlier study's surrogate counts
    only while it orders the results well: it is sharp around its own optimum, and misleads if that optimum has moved.

    Args:
        options: The prior, the earlier studies and the stale segments.
        training_set: The current trials.
        fit_cache: Holds the hyperparameters of the surrogates.

    Attributes:
        points: The best point of each hint.
        given_count: The number of leading hints that are distances from a given configuration.
    """

    def __init__(self, options: SearchOptions, training_set: TrainingSet, fit_cache: FitCache) -> None:
        cube, observations = training_set.cube, training_set.observations
        points = [] if options.prior_point is None else [options.prior_point]
        points += [study.points[study.rank_rows()[0]] for study in options.earlier_studies]
        points = [point for point in points if not np.isnan(point).all()]
        self.given_count = len(points)
        self._functions = [_create_distance_hint(cube, point) for point in points]
        if observations.success_count >= MIN_CONCORDANCE_TRIAL_COUNT:
            for study in filter(_can_fit_surrogate, options.earlier_studies):
                hint = _create_surrogate_hint(cube, study, fit_cache)
                if _compute_concordance(hint(observations.points[observations.rank_rows()])) >= MIN_CONCORDANCE:
                    self._functions.append(hint)
        for segment in filter(_can_fit_surrogate, options.stale_segments):
            self._functions.append(_create_surrogate_hint(cube, segment, fit_cache))
            points.append(segment.points[segment.rank_rows()[0]])
        self.points = np.reshape(points, (-1, cube.dimension_count)).clip(0, 1)
        self._cached_points: np.ndarray | None = None
        self._cached_values: np.ndarray = np.empty(0)

    def evaluate_points(self, points: np.ndarray) -> np.ndarray:
        """Return one row per row of `points`, and one column per hint."""
        if not self._functions:
            return evaluate_no_hints(points)
        if points is not self._cached_points:  # The surrogates and the score evaluate the same array in turn.
            self._cached_points = points
            self._cached_values = np.array([function(points) for function in self._functions]).T
        return self._cached_values

    def compute_weights(self, ranked_points: np.ndarray) -> np.ndarray:
        """Return the weight of each hint, from the pairs of `ranked_points` (best first) that it orders correctly."""
        if not self._functions:
            return np.empty(0)
        values = self.evaluate_points(ranked_points).T
        differences = np.triu(values[:, None, :] - values[:, :, None])
        agreements = (differences.sum(axis=(1, 2)) + 1) / (np.abs(differences).sum(axis=(1, 2)) + 1)
        weights = np.square(agreements.clip(0, 1))
        return HINT_STRENGTH * weights / max(1, weights.sum())


def _can_fit_surrogate(source: Observations) -> bool:
    return source.is_feasible.sum() >= MIN_SOURCE_SIZE and not np.isnan(source.points).all()


def _compute_concordance(values: np.ndarray) -> float:
    """Return the fraction of the pairs of `values` that are in ascending order."""
    return np.triu(values[:, None] < values).sum() / (len(values) * (len(values) - 1) / 2)


def _create_distance_hint(cube: UnitCube, center_point: np.ndarray) -> HintFunction:
    curvatures = get_default_curvatures(cube)
    center = warp_points(center_point.clip(0, 1), curvatures)

    def evaluate_hint(points: np.ndarray) -> np.ndarray:
        distances = np.fmax(np.abs(warp_points(points, curvatures) - center), 0)
        distances = np.where(cube.is_categorical, CATEGORY_DISTANCE * (distances > 1e-9), distances)
        return np.log1p(np.square(distances / PRIOR_WIDTH).sum(axis=1))

    return evaluate_hint


def _create_surrogate_hint(cube: UnitCube, source: Observations, fit_cache: FitCache) -> HintFunction:
    is_feasible = source.is_feasible
    feasible = source.losses[is_feasible]
    scalars = (
        compress_losses(feasible[:, 0]) if feasible.shape[1] == 1 else pareto.compute_distance_from_front(feasible)
    )
    losses = np.full((len(is_feasible), 1), scalars.max())  # Failed and infeasible trials count as the worst.
    losses[is_feasible, 0] = scalars
    model = TrainingSet(cube, source._replace(losses=losses), fit_cache).create_model(0)
    scale, is_unknown = model.denoised_targets.std() or 1.0, np.isnan(source.points).all(axis=0)
    return lambda points: model.predict_posterior(np.where(is_unknown, np.nan, points))[0] / scale
