"""Detection of the trial from which a study optimizes another function than before."""

from __future__ import annotations

import numpy as np
from scipy.linalg import blas

from aoa.core.observations import Observations
from aoa.guided.hyperparameters import Hyperparameters
from aoa.guided.kernel import FeatureEncoder, compute_cholesky, evaluate_kernel
from aoa.guided.loss_scaling import LossScaler
from aoa.guided.training_set import TrainingSet

MIN_SEGMENT_SIZE = 3
MIN_PREVIOUS_COUNT = 8
MIN_LOG_LIKELIHOOD_RATIO = 10.0
# A fit across a change explains it as noise and roughness, so each hypothesis is also evaluated with less of both.
NOISE_FACTORS = (1.0, 0.03)


def find_space_change(observations: Observations, is_time_dependent: np.ndarray) -> int | None:
    """Return the number of the first trial after the latest addition or removal of a parameter, if there is one.

    Args:
        observations: The finished trials.
        is_time_dependent: A mask of the parameters whose absence no other parameter explains.
    """
    if not is_time_dependent.any():
        return None
    successes = observations.select_rows(~observations.is_failed)
    change_row = 0
    for is_absent in np.isnan(successes.points[:, is_time_dependent]).T:
        switch_rows = np.flatnonzero(np.diff(is_absent)) + 1
        # A parameter that comes and goes more often, or sooner, is conditional.
        if 1 <= len(switch_rows) <= 2 and np.diff(switch_rows, prepend=0).min() >= MIN_SEGMENT_SIZE:
            change_row = max(change_row, switch_rows[-1])
    return int(successes.trial_numbers[change_row]) if change_row else None


def find_objective_change(training_set: TrainingSet) -> int | None:
    """Return the number of the trial from which the losses in `training_set` contradict the earlier ones, if any.

    The test compares one Gaussian process over all trials with two independent ones, for every split in time.
    """
    observations = training_set.observations
    successes = observations.select_rows(np.argsort(observations.trial_numbers, kind="stable"))
    successes = successes.select_rows(~successes.is_failed)
    if len(successes.points) < MIN_PREVIOUS_COUNT + MIN_SEGMENT_SIZE:
        return None
    encoder = FeatureEncoder(training_set.cube, successes.points)
    for column, losses in enumerate(successes.losses.T):
        if losses.min() < losses.max():
            hyperparameters = training_set.fit_hyperparameters(column)
            ratios = _compute_log_likelihood_ratios(encoder, successes.points, losses, hyperparameters)
            row = MIN_PREVIOUS_COUNT + ratios[MIN_PREVIOUS_COUNT : len(losses) - MIN_SEGMENT_SIZE + 1].argmax()
            if ratios[row] > MIN_LOG_LIKELIHOOD_RATIO:
                return int(successes.trial_numbers[row])
    return None


def _compute_log_likelihood_ratios(
    encoder: FeatureEncoder, points: np.ndarray, losses: np.ndarray, hyperparameters: Hyperparameters
) -> np.ndarray:
    """Return, for each row, the evidence that a second function starts there.

    The Cholesky factor in time order gives the likelihood of every prefix, and in reverse order that of every suffix.
    """
    targets = np.log1p(LossScaler(losses).scale_losses(losses) / hyperparameters.warp_scale)
    targets -= targets.mean()
    features = encoder.encode_points(points, hyperparameters.curvatures)
    distances = encoder.compute_distances(features, features, hyperparameters.weights)
    smooth, decay = evaluate_kernel(distances, 0)
    log_likelihoods = []
    for factor in NOISE_FACTORS:
        covariance = smooth + factor * hyperparameters.roughness * decay + 1  # The constant gives each part a mean.
        sums = []
        for order in slice(None), slice(None, None, -1):
            cholesky = compute_cholesky(covariance[order, order], factor * hyperparameters.noise)
            terms = [np.square(blas.dtrsv(cholesky, targets[order], lower=True)), -np.log(cholesky.diagonal())]
            sums.append(np.cumsum(terms, axis=1)[:, order])
        totals = sums[1]
        totals[:, 1:] += sums[0][:, :-1]
        log_likelihoods.append(totals[1] - len(targets) / 2 * np.log(totals[0]))
    best = np.max(log_likelihoods, axis=0)
    return best - best[0]
