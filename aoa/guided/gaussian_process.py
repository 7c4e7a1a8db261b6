"""A Gaussian process on a fitted logarithmic warp of the losses, with a linear term in each hint."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas

from aoa.core.unit_cube import UnitCube
from aoa.guided.hyperparameters import Hyperparameters
from aoa.guided.kernel import FeatureEncoder, evaluate_kernel, invert_cholesky
from aoa.guided.loss_scaling import LossScaler

PRIOR_MEAN_SHIFT = 0.7  # The fraction by which the prior mean moves from the fitted mean toward the worst loss.

HintFunction = Callable[[np.ndarray], np.ndarray]


def evaluate_no_hints(points: np.ndarray) -> np.ndarray:
    """Return zero columns for each row of `points`."""
    return np.empty((len(points), 0))


class GaussianProcess:
    """A posterior over warped losses, in which the lowest observed loss is 0.

    Args:
        cube: The search space.
        points: The training points.
        losses: Their unwarped losses.
        hyperparameters: The result of `fit_hyperparameters`.
        evaluate_hints: Maps points to one column per hint.

    Attributes:
        denoised_targets: The posterior mean at `points`.
        curvatures: The input warps.
    """

    def __init__(
        self,
        cube: UnitCube,
        points: np.ndarray,
        losses: np.ndarray,
        hyperparameters: Hyperparameters,
        evaluate_hints: HintFunction = evaluate_no_hints,
    ) -> None:
        self._cube, self._evaluate_hints = cube, evaluate_hints
        self._weights, self._roughness, noise, self._warp_scale, hint_variance, self.curvatures = hyperparameters
        self._hint_std, self._hint_means = hint_variance**0.5, evaluate_hints(points).mean(axis=0)
        self._scaler = LossScaler(losses)
        targets = self.warp_losses(losses)
        self._factorize_covariance(points, np.full(len(losses), noise))
        ones, whitened = self._inverse_factor.sum(axis=1), self._inverse_factor @ targets
        mean = ones @ whitened / (ones @ ones)
        self._variance = np.sum((whitened - mean * ones) ** 2) / max(1, len(losses) - 1) or 1.0
        self._prior_mean = mean + PRIOR_MEAN_SHIFT * (targets.max() - mean)
        self._set_targets(targets)
        self.denoised_targets = targets - noise * self._alpha

    def warp_losses(self, losses: np.ndarray) -> np.ndarray:
        """Convert `losses` to the scale of the predictions."""
        scaled = self._scaler.scale_losses(losses) / self._warp_scale
        return np.where(scaled > 0, np.log1p(np.abs(scaled)), scaled)

    def unwarp_losses(self, warped: np.ndarray) -> np.ndarray:
        """Convert the predictions `warped` to the scale of the losses."""
        return self._scaler.minimum + np.expm1(np.minimum(warped, 50)) * self._warp_scale * self._scaler.scale

    def predict_posterior(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and standard deviation at `points`.

        The standard deviation includes the noise, which is the only source of improvement on a noisy plateau.
        """
        hints = self._encode_hints(points)
        covariance = self._compute_covariance(self._encoder.encode_points(points, self.curvatures), hints)
        whitened = blas.dtrmm(1.0, self._inverse_factor, covariance.T, lower=True)
        prior_variance = 1 + self._roughness + np.square(hints).sum(axis=1)
        variance = np.maximum(prior_variance - np.einsum("ij,ij->j", whitened, whitened), 1e-12)
        return self._prior_mean + covariance @ self._alpha, np.sqrt(self._variance * (variance + self._noise[0]))

    def condition_on(self, points: np.ndarray, warped: np.ndarray) -> None:
        """Add the values `warped` at `points` as noise-free observations."""
        noise = np.r_[self._noise, np.full(len(points), 1e-6)]
        self._factorize_covariance(np.concatenate([self._points, points]), noise)
        self._set_targets(np.r_[self._targets, warped])

    def _factorize_covariance(self, points: np.ndarray, noise: np.ndarray) -> None:
        self._points, self._noise, self._encoder = points, noise, FeatureEncoder(self._cube, points)
        self._features, self._hints = self._encoder.encode_points(points, self.curvatures), self._encode_hints(points)
        self._inverse_factor = invert_cholesky(self._compute_covariance(self._features, self._hints), noise)

    def _encode_hints(self, points: np.ndarray) -> np.ndarray:
        return self._hint_std * (self._evaluate_hints(points) - self._hint_means)

    def _compute_covariance(self, features: np.ndarray, hints: np.ndarray) -> np.ndarray:
        distances = self._encoder.compute_distances(features, self._features, self._weights)
        covariance = evaluate_kernel(distances, self._roughness)[0]
        return covariance + hints @ self._hints.T if hints.size else covariance

    def _set_targets(self, targets: np.ndarray) -> None:
        self._targets = targets
        self._alpha = self._inverse_factor.T @ (self._inverse_factor @ (targets - self._prior_mean))
