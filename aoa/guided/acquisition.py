"""The acquisition function: expected improvement times the probability that a trial succeeds and is feasible."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from aoa.core import pareto
from aoa.guided.gaussian_process import HintFunction
from aoa.guided.training_set import TrainingSet

STD_INFLATION = 1.2  # Point estimates of the hyperparameters understate the posterior standard deviation.
REFERENCE_MARGIN = 0.5  # With less, a Pareto front that starts narrow extends slowly.


def compute_log_expected_improvement(mean: np.ndarray, std: np.ndarray, best: float) -> np.ndarray:
    """Return the log expected improvement over the loss `best`, for normal distributions with `mean` and `std`.

    The scaled complementary error function keeps the order of points where the direct formula underflows to 0.
    """
    improvement = (best - mean) / std
    z = improvement.clip(-1e4, 20)
    tail = np.log(1 / math.sqrt(2 * math.pi) + z / 2 * special.erfcx(-z / math.sqrt(2))) - z * z / 2
    return tail + np.log(std * np.maximum(improvement / 20, 1))


class AcquisitionFunction:
    """Scores points with one Gaussian process per objective and per violated constraint.

    Args:
        training_set: The trials on which the surrogates are conditioned.
        evaluate_hints: Maps points to one column per hint about the objectives.
        rng: Draws the samples for the hypervolume estimate.

    Attributes:
        ranking: Row indices of the training set, best first; by posterior mean if there is one objective.
        best_count: The number of leading rows in `ranking` that are best: 1, or the size of the Pareto front.
        curvatures: The input warps of the first surrogate.
    """

    def __init__(self, training_set: TrainingSet, evaluate_hints: HintFunction, rng: np.random.Generator) -> None:
        observations, targets, create_model = training_set.observations, training_set.targets, training_set.create_model
        objective_count, is_feasible = observations.losses.shape[1], observations.is_feasible
        is_failed = observations.is_failed
        constraint_columns = range(objective_count, targets.shape[1])
        self._constraints = [create_model(column) for column in constraint_columns if (targets[:, column] > 0).any()]
        # Until a trial is feasible, only the probability of feasibility is maximized.
        objective_columns = range(objective_count if is_feasible.any() else 0)
        self._objectives = [create_model(column, evaluate_hints) for column in objective_columns]
        self.curvatures = [*self._objectives, *self._constraints][0].curvatures
        self.ranking = observations.rank_rows()
        self.best_count = 1
        if len(self._objectives) == 1:
            denoised = self._objectives[0].denoised_targets[is_feasible[~is_failed]]
            self._best_loss = self._objectives[0].warp_losses(observations.losses[is_feasible, 0]).min()
            self.ranking[: len(denoised)] = np.flatnonzero(is_feasible)[np.argsort(denoised, kind="stable")]
        elif self._objectives:
            self._front = pareto.ParetoFront(observations.losses[is_feasible], rng, REFERENCE_MARGIN)
            self._normal_samples = rng.standard_normal((objective_count, pareto.RAY_COUNT))
            self.best_count = self._front.size
        self.add_pending_points(observations.points[is_failed])

    def add_pending_points(self, points: np.ndarray) -> None:
        """Lower the acquisition value around `points`, which are running or failed trials.

        Each surrogate takes its own posterior mean as the result (kriging believer), but no better than the best loss.
        """
        if not len(points):
            return
        means = [model.predict_posterior(points)[0] for model in self._objectives]
        if len(means) == 1:
            means[0] = np.maximum(means[0], self._best_loss)
        elif means:
            losses = [model.unwarp_losses(mean) for model, mean in zip(self._objectives, means, strict=True)]
            self._front.add_points(np.array(losses).T)
        for model, mean in zip(self._objectives, means, strict=True):
            model.condition_on(points, mean)
        if not means:
            for model in self._constraints:
                mean = model.predict_posterior(points)[0]
                model.condition_on(points, np.maximum(mean, model.denoised_targets.mean()))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Return the log acquisition value of each row of `points`; higher is better."""
        values = np.zeros(len(points))
        for model in self._constraints:
            mean, std = model.predict_posterior(points)
            values += special.log_ndtr((model.warp_losses(np.zeros(1)) - mean) / std)
        posteriors = [model.predict_posterior(points) for model in self._objectives]
        if len(posteriors) == 1:
            mean, std = posteriors[0]
            values += compute_log_expected_improvement(mean, STD_INFLATION * std, self._best_loss)
        elif posteriors:
            samples = [
                model.unwarp_losses(mean[:, None] + STD_INFLATION * std[:, None] * normals)
                for model, (mean, std), normals in zip(self._objectives, posteriors, self._normal_samples, strict=True)
            ]
            values += self._front.estimate_log_improvement(np.array(samples))
        return values
