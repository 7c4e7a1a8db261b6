"""The surrogate's kernel: Matérn 5/2 on warped inputs, plus a Matérn 1/2 term for non-smooth objectives."""

from __future__ import annotations

import math

import numpy as np
from scipy.linalg import lapack

from aoa.core.input_warp import warp_points
from aoa.core.unit_cube import UnitCube

JITTER = 1e-8


class FeatureEncoder:
    """Encodes points as vectors in which each differing category adds 1 to the squared distance.

    Args:
        cube: The search space.
        points: The training points. Only their categories get a one-hot column, so choices may be arbitrarily many.
    """

    def __init__(self, cube: UnitCube, points: np.ndarray) -> None:
        self.numerical, self._categorical = np.flatnonzero(~cube.is_categorical), np.flatnonzero(cube.is_categorical)
        observed = [
            (column, value) for column in self._categorical for value in sorted(set(np.fmax(points[:, column], -1)))
        ]
        self._columns = np.array([column for column, _ in observed], dtype=int)
        self._categories = np.array([value for _, value in observed])
        self.parameter_indices = np.concatenate([self.numerical, self._columns])

    def encode_points(self, points: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
        """Return one feature vector per row of `points`. An absent numerical parameter is imputed at the center."""
        numerical = warp_points(points[:, self.numerical], curvatures[self.numerical]) - 0.5
        numerical[np.isnan(numerical)] = 0.0
        if not len(self._columns):
            return numerical
        one_hot = np.abs(np.fmax(points[:, self._columns], -1) - self._categories) < 1e-9
        return np.concatenate([numerical, one_hot * math.sqrt(0.5)], axis=1)

    def compute_distances(self, first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the pairwise distances of feature vectors; `weights` scales each parameter's squared difference."""
        numerical_count, numerical_weights = len(self.numerical), weights[self.numerical]
        # Two additional columns add both squared norms within the matrix product, which is faster than broadcasting.
        left, right = np.ones((len(first), first.shape[1] + 2)), np.ones((len(second), second.shape[1] + 2))
        left[:, 2:], right[:, 2:] = first * (-2 * weights[self.parameter_indices]), second
        left[:, 0] = first[:, :numerical_count] ** 2 @ numerical_weights + weights[self._categorical].sum()
        right[:, 1] = second[:, :numerical_count] ** 2 @ numerical_weights
        squares = left @ right.T
        return np.sqrt(np.abs(squares, out=squares), out=squares)


def evaluate_kernel(distances: np.ndarray, roughness: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the covariance, (1 + roughness + d + d² / 3) exp(-d), and its exponential factor."""
    decay = np.minimum(distances, 60)  # Larger distances lead to subnormal numbers, which are slow.
    np.exp(np.negative(decay, out=decay), out=decay)
    covariance = distances * (1 / 3)  # In place from here on: temporary matrices would double the time.
    covariance += 1
    covariance *= distances
    covariance += 1 + roughness
    covariance *= decay
    return covariance, decay


def compute_cholesky(covariance: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
    """Return the lower Cholesky factor of `covariance` with `noise` added to its diagonal."""
    jitter = JITTER
    while True:
        matrix = covariance.copy()
        matrix.reshape(-1)[:: len(matrix) + 1] += noise + jitter
        factor, error_code = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)  # Fortran order avoids a copy.
        if not error_code:
            return factor
        if jitter > 1:
            raise np.linalg.LinAlgError("The surrogate's covariance is not positive definite.")
        jitter *= 100


def invert_cholesky(covariance: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
    """Return the inverse of `compute_cholesky(covariance, noise)`."""
    return lapack.dtrtri(compute_cholesky(covariance, noise), lower=True, overwrite_c=True)[0]
