"""The maximum a posteriori fit of the surrogate's hyperparameters. Its variance and mean are profiled out."""

from __future__ import annotations

import hashlib
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import optimize

from aoa.core.input_warp import MAX_CURVATURE, compute_warp_gradient, get_default_curvatures
from aoa.core.unit_cube import UnitCube
from aoa.guided.kernel import FeatureEncoder, evaluate_kernel, invert_cholesky
from aoa.guided.loss_scaling import LossScaler

# Normal priors on the logarithms of the hyperparameters. Pairs are (mean, standard deviation).
NUMERICAL_LENGTH_SCALE = 0.6
CATEGORICAL_LENGTH_SCALE = 2.0
LENGTH_SCALE_STD = 0.6
SHARED_LENGTH_SCALE_STD = 0.6
ROUGHNESS_PRIOR = (-4.0, 2.0)
NOISE_PRIOR = (-6.0, 3.0)
WARP_PRIOR = (0.5, 1.4)
HINT_VARIANCE_PRIOR = (-1.0, 1.5)
# A curvature is its default plus a scale times sinh(z), with z standard normal: usually small, rarely very large.
CURVATURE_SCALE = 0.7
CURVATURE_SCALE_PER_DEFAULT = 0.25
NEAR_BOUND_DISTANCE = 0.05
MAX_ALTERNATIVE_COUNT = 4

MAX_FIT_EVALUATIONS = 15
FIT_CACHE_SIZE = 128


class Hyperparameters(NamedTuple):
    """The fitted constants of a `GaussianProcess`. Variances are relative to that of the Matérn 5/2 term.

    Attributes:
        weights: One inverse squared length scale per parameter.
        roughness: The variance of the Matérn 1/2 term.
        noise: The variance of the noise.
        warp_scale: The scaled loss above which the output warp is logarithmic.
        hint_variance: The variance of each hint's linear coefficient.
        curvatures: One input warp per parameter.
    """

    weights: np.ndarray
    roughness: float
    noise: float
    warp_scale: float
    hint_variance: float
    curvatures: np.ndarray


class _Prior:
    """Maps standard normal deviations to hyperparameters, and gradients back."""

    def __init__(self, cube: UnitCube) -> None:
        count = cube.dimension_count
        length_scales = np.where(cube.is_categorical, CATEGORICAL_LENGTH_SCALE, NUMERICAL_LENGTH_SCALE)
        means, stds = zip(ROUGHNESS_PRIOR, NOISE_PRIOR, WARP_PRIOR, HINT_VARIANCE_PRIOR, strict=True)
        covariance = np.diag(np.r_[[2 * LENGTH_SCALE_STD] * count, stds] ** 2)
        covariance[:count, :count] += (2 * SHARED_LENGTH_SCALE_STD) ** 2
        self._mean = np.r_[np.log(5 / length_scales**2 / (count / 6)), means]
        self._factor = np.linalg.cholesky(covariance)
        self._curvatures = get_default_curvatures(cube)
        self._scales = (CURVATURE_SCALE + CURVATURE_SCALE_PER_DEFAULT * self._curvatures) * ~cube.is_categorical
        self._is_continuous = ~cube.is_categorical & (cube.level_counts > 1 / NEAR_BOUND_DISTANCE)
        self._count, self.size = count, count + len(self._mean)

    def to_hyperparameters(self, deviations: np.ndarray) -> Hyperparameters:
        values = np.exp((self._mean + self._factor @ deviations[: -self._count]).clip(-25, 14))
        curvatures = self._curvatures + self._scales * np.sinh(deviations[-self._count :].clip(-9, 9))
        roughness, noise, warp_scale, hint_variance = values[self._count :].tolist()
        curvatures = curvatures.clip(-MAX_CURVATURE, MAX_CURVATURE)
        return Hyperparameters(values[: self._count], roughness, noise, warp_scale, hint_variance, curvatures)

    def list_centering_deviations(self, point: np.ndarray) -> list[tuple[int, float]]:
        """Return (index, deviation) pairs, each of which warps a near-bound coordinate of `point` to the center."""
        distances = np.minimum(point, 1 - point)
        columns = np.flatnonzero(self._is_continuous & (distances < NEAR_BOUND_DISTANCE))[:MAX_ALTERNATIVE_COUNT]
        curvatures = 2 * np.sign(point - 0.5) * np.log(np.maximum(distances, math.exp(-MAX_CURVATURE / 3)))
        deviations = np.arcsinh((curvatures - self._curvatures)[columns] / self._scales[columns])
        return list(zip((columns - self._count).tolist(), deviations.tolist(), strict=True))

    def to_deviation_gradient(self, deviations: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        slopes = self._scales * np.cosh(deviations[-self._count :].clip(-9, 9))
        return np.concatenate([self._factor.T @ gradient[: -self._count], slopes * gradient[-self._count :]])


@lru_cache(maxsize=32)
def _get_prior(axes: tuple) -> _Prior:
    return _Prior(UnitCube(axes))


def compute_negative_log_likelihood(
    hyperparameters: Hyperparameters,
    encoder: FeatureEncoder,
    points: np.ndarray,
    scaled_losses: np.ndarray,
    hint_values: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Return the negative restricted log likelihood of `scaled_losses` at `points`, and its gradient.

    The gradient follows the fields of `hyperparameters`, and refers to the logarithm of all but the curvatures.
    """
    weights, roughness, noise, warp_scale, hint_variance, curvatures = hyperparameters
    dof, features = len(scaled_losses) - 1, encoder.encode_points(points, curvatures)
    distances = encoder.compute_distances(features, features, weights)
    covariance, decay = evaluate_kernel(distances, roughness)
    if hint_values.size:
        covariance += hint_variance * hint_values @ hint_values.T
    inverse_factor = invert_cholesky(covariance, noise)
    precision = inverse_factor.T @ inverse_factor
    warped, row_sums = np.log1p(scaled_losses / warp_scale), precision.sum(axis=1)
    residual = warped - row_sums @ warped / row_sums.sum()
    alpha = precision @ residual
    quadratic_form = max(alpha @ residual, 1e-100)
    value = 0.5 * (dof * math.log(quadratic_form) + math.log(row_sums.sum())) - np.log(inverse_factor.diagonal()).sum()
    # The warp's Jacobian excludes the best trial, whose term is unbounded.
    value += warped.sum() + dof * math.log(warp_scale)

    # Twice the gradient with respect to the covariance matrix.
    update = np.array([row_sums, alpha])
    covariance_gradient = precision - (update.T * [1 / row_sums.sum(), dof / quadratic_form]) @ update
    roughness_terms = covariance_gradient * decay
    slopes = roughness_terms * ((1 + distances) / 6 + roughness / 2 * distances / (distances**2 + 1e-9))
    feature_slopes = slopes @ features - slopes.sum(axis=1)[:, None] * features
    warp_slopes = scaled_losses / (scaled_losses + warp_scale)
    count, numerical = len(weights), encoder.numerical
    gradient = np.zeros(2 * count + 4)
    gradient[:count] = np.bincount(encoder.parameter_indices, (feature_slopes * features).sum(axis=0), count) * weights
    gradient[count : count + 4] = (
        roughness * roughness_terms.sum() / 2,
        noise * covariance_gradient.trace() / 2,
        dof - warp_slopes.sum() - dof / quadratic_form * (alpha @ warp_slopes),
        hint_variance * ((covariance_gradient @ hint_values) * hint_values).sum() / 2,
    )
    input_slopes = compute_warp_gradient(points[:, numerical], curvatures[numerical])
    gradient[count + 4 + numerical] = (
        2 * weights[numerical] * (feature_slopes[:, : len(numerical)] * input_slopes).sum(axis=0)
    )
    return value, gradient


def fit_hyperparameters(
    cube: UnitCube, points: np.ndarray, losses: np.ndarray, hint_values: np.ndarray
) -> Hyperparameters:
    """Fit to `losses` at `points`. No fit starts from an earlier one, so it depends only on its arguments."""
    prior = _get_prior(cube.axes)
    if len(losses) < 3 or losses.min() == losses.max():
        return prior.to_hyperparameters(np.zeros(prior.size))
    data = FeatureEncoder(cube, points), points, LossScaler(losses).scale_losses(losses), hint_values

    def compute_objective(doubled: np.ndarray) -> tuple[float, np.ndarray]:
        deviations = doubled / 2  # L-BFGS-B's first step has length 1, and half a standard deviation suits better.
        value, gradient = compute_negative_log_likelihood(prior.to_hyperparameters(deviations), *data)
        return value + deviations @ deviations / 2, (prior.to_deviation_gradient(deviations, gradient) + deviations) / 2

    # The posterior of a curvature is often bimodal, so the start is chosen by one comparison per parameter.
    start = np.zeros(prior.size)
    if alternatives := prior.list_centering_deviations(points[losses.argmin()]):
        start_value = compute_objective(start)[0]
        for index, deviation in alternatives:
            alternative = start.copy()
            alternative[index] = 2 * deviation
            if (value := compute_objective(alternative)[0]) < start_value:
                start, start_value = alternative, value
    options = {"maxfun": MAX_FIT_EVALUATIONS, "ftol": 0, "gtol": 0.1}
    result = optimize.minimize(compute_objective, start, jac=True, method="L-BFGS-B", options=options)
    return prior.to_hyperparameters(result.x / 2)


class FitCache:
    """Memoizes `fit_hyperparameters`, and evicts the least recently used result."""

    def __init__(self) -> None:
        self._results: dict[tuple, Hyperparameters] = {}

    def fit_hyperparameters(
        self, cube: UnitCube, points: np.ndarray, losses: np.ndarray, hint_values: np.ndarray
    ) -> Hyperparameters:
        """Return `fit_hyperparameters` of the same arguments."""
        key = cube.axes, hashlib.blake2b(points.tobytes() + losses.tobytes() + hint_values.tobytes()).digest()
        cached = self._results.pop(key, None)  # Reinserted below, as the most recently used entry.
        self._results[key] = cached or fit_hyperparameters(cube, points, losses, hint_values)
        if len(self._results) > FIT_CACHE_SIZE:
            del self._results[next(iter(self._results))]
        return self._results[key]
