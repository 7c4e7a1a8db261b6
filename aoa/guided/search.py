"""The guided search: Archimedes moves generate candidates, and the acquisition function selects one."""

from __future__ import annotations

import threading
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from aoa.core.candidate_filter import CandidateFilter
from aoa.core.input_warp import get_default_curvatures, unwarp_points, warp_points
from aoa.core.observations import Observations
from aoa.guided.acquisition import AcquisitionFunction
from aoa.guided.candidates import CANDIDATE_COUNT, generate_candidates, limit_steps, move_off_bounds
from aoa.guided.change_points import find_objective_change, find_space_change
from aoa.guided.cost_model import CostModel, get_cost_exponent
from aoa.guided.hints import Hints, SearchOptions
from aoa.guided.hyperparameters import FitCache
from aoa.guided.loss_scaling import compress_losses
from aoa.guided.plateaus import exclude_plateaus, find_plateaus
from aoa.guided.restarts import find_restart
from aoa.guided.training_set import TrainingSet

ELITE_COUNT = 10
RANDOM_PARENT_COUNT = 4  # These keep long steps possible after the best trials have converged.
ROUND_COUNT = 2  # After the first round, the parents are the candidates with the highest acquisition values.
BOUNDARY_PENALTY = 10.0
RESTART_DESIGN_SIZE = 6
PLATEAU_TRIAL_COUNT = 32  # Candidates concentrate only around the best trials.
MAX_PENDING_POINTS = 64
MAX_CONCURRENT_COUNT = 8
CHANGE_DESIGN_SIZE = 3
MAX_CHANGE_COUNT = 4
TRUST_REGION_TRIAL_COUNT = 30
GLOBAL_STEP_INTERVAL = 4

# The BLAS thread limit is process-wide, so two searches must not set and restore it concurrently.
_BLAS_LOCK = threading.Lock()
_get_threadpool_controller = cache(ThreadpoolController)


class GuidedSearch:
    """Proposes points as a pure function of its arguments. The only state is a cache of fitted hyperparameters."""

    def __init__(self) -> None:
        self._fit_cache = FitCache()

    def propose_point(
        self,
        trial_number: int,
        observations: Observations,
        candidate_filter: CandidateFilter,
        rng: np.random.Generator,
        concurrent_count: int = 0,
        options: SearchOptions | None = None,
    ) -> np.ndarray:
        """Return the next point to evaluate, in the unit cube.

        Args:
            trial_number: Determines whether the trial belongs to a restart.
            observations: The finished trials.
            candidate_filter: Projects and deduplicates the candidates.
            rng: The source of all random numbers.
            concurrent_count: The number of earlier trials that other workers are sampling from the same observations.
                That many top candidates are skipped.
            options: The prior and the earlier studies, if any.
        """
        cube, options = candidate_filter.cube, options or SearchOptions()
        if observations.losses.shape[1] == 1:
            observations = observations._replace(losses=compress_losses(observations.losses))
        if change_number := find_space_change(observations, candidate_filter.is_time_dependent):
            previous, observations = observations.split_at(change_number)
            if observations.success_count < CHANGE_DESIGN_SIZE:  # Vary the new parameters at the best old trial.
                best_point = previous.points[previous.rank_rows()[0]].clip(0, 1)
                point = unwarp_points(rng.random(cube.dimension_count), get_default_curvatures(cube))
                return candidate_filter.deduplicate_point(np.where(np.isnan(best_point), point, best_point), rng)
            options = options.add_stale_segment(previous)
        # The matrices are small: more threads are slower, and their number would change the rounding.
        with _BLAS_LOCK, _get_threadpool_controller().limit(limits=1, user_api="blas"):
            training_set = TrainingSet(cube, observations, self._fit_cache)
            for _ in range(MAX_CHANGE_COUNT if options.detects_changes else 0):
                if not (change_number := find_objective_change(training_set)):
                    break
                previous, observations = observations.split_at(change_number)
                training_set = TrainingSet(cube, observations, self._fit_cache)
                options = options.add_stale_segment(previous)
            if restart := find_restart(trial_number, observations, cube):
                observations, options = restart.observations, SearchOptions()
                if observations.success_count < RESTART_DESIGN_SIZE:
                    point = restart.center + restart.width * (rng.random(cube.dimension_count) - 0.5)
                    return candidate_filter.deduplicate_point(1 - np.abs(1 - np.abs(point)), rng)  # Reflected.
                training_set = TrainingSet(cube, observations, self._fit_cache)
            hints = Hints(options, training_set, self._fit_cache)
            trial_count, cost_exponent = len(observations.points), get_cost_exponent(trial_number)
            return _maximize_acquisition(
                training_set, hints, trial_count, cost_exponent, candidate_filter, rng, concurrent_count
            )


def _maximize_acquisition(
    training_set: TrainingSet,
    hints: Hints,
    trial_count: int,
    cost_exponent: float,
    candidate_filter: CandidateFilter,
    rng: np.random.Generator,
    concurrent_count: int,
) -> np.ndarray:
    cube, observations = training_set.cube, training_set.observations
    acquisition = AcquisitionFunction(training_set, hints.evaluate_points, rng)
    acquisition.add_pending_points(candidate_filter.pending_points[-MAX_PENDING_POINTS:])
    curvatures, ranked_points = acquisition.curvatures, observations.points[acquisition.ranking].clip(0, 1)
    hint_weights = hints.compute_weights(observations.points[acquisition.ranking]) / trial_count
    cost_model = CostModel.from_observations(cube, observations) if cost_exponent else None

    def score_points(points: np.ndarray) -> np.ndarray:
        # The posterior variance peaks at the bounds, so without a penalty too many early trials lie there.
        penalties = np.square(np.square(2 * warp_points(points, curvatures)[:, ~cube.is_categorical] - 1))
        scores = acquisition(points) - BOUNDARY_PENALTY / trial_count * np.fmax(penalties, 0).sum(axis=1)
        if cost_model:
            scores -= cost_exponent * cost_model.predict_log_durations(points)
        return scores - hints.evaluate_points(points) @ hint_weights if len(hint_weights) else scores

    imputed_values = _get_best_observed_values(ranked_points)
    best_count, random_rows = acquisition.best_count, rng.integers(len(ranked_points), size=RANDOM_PARENT_COUNT)
    parents = np.concatenate([ranked_points[: max(ELITE_COUNT, best_count)], ranked_points[random_rows], hints.points])
    plateaus = find_plateaus(cube, observations.select_rows(acquisition.ranking[:PLATEAU_TRIAL_COUNT]), curvatures)
    has_trust_region = (
        hint_weights[: hints.given_count].any()
        and best_count == 1
        and trial_count < TRUST_REGION_TRIAL_COUNT
        and trial_count % GLOBAL_STEP_INTERVAL > 0
    )
    candidates, scores = np.empty((0, cube.dimension_count)), np.empty(0)
    for round_index in range(ROUND_COUNT):
        warped = warp_points(np.where(np.isnan(parents), imputed_values, parents), curvatures)
        batch = generate_candidates(warped, best_count, rng)
        if has_trust_region:
            batch = np.where(cube.is_categorical, batch, limit_steps(batch, warped[0], rng))
        batch = unwarp_points(move_off_bounds(batch, warped[0], rng), curvatures)
        batch = exclude_plateaus(cube, plateaus, candidate_filter.filter_new(batch), curvatures)
        if round_index == 0 and len(batch) < ELITE_COUNT:
            batch = np.concatenate([batch, candidate_filter.sample_uniform(rng, CANDIDATE_COUNT)])
        if len(batch):
            candidates, scores = np.concatenate([candidates, batch]), np.concatenate([scores, score_points(batch)])
            parents, best_count = candidates[np.argsort(-scores, kind="stable")[:ELITE_COUNT]], 1
    if not len(candidates):  # The space is exhausted. With noise, repeating a good point is the most informative.
        candidates = candidate_filter.project_points(np.where(np.isnan(ranked_points), imputed_values, ranked_points))
        scores = score_points(candidates)
    for _ in range(min(concurrent_count, MAX_CONCURRENT_COUNT, len(candidates) - 1)):
        acquisition.add_pending_points(candidates[[scores.argmax()]])
        candidates = np.delete(candidates, scores.argmax(), axis=0)
        scores = score_points(candidates)
    return candidates[scores.argmax()]


def _get_best_observed_values(ranked_points: np.ndarray) -> np.ndarray:
    """Return each parameter's value in the best trial that has it, for imputing parameters of other branches."""
    values = ranked_points[np.isnan(ranked_points).argmin(axis=0), np.arange(ranked_points.shape[1])]
    return np.where(np.isnan(values), 0.5, values)
