"""The equations of the Archimedes Optimization Algorithm, one pure function each.

Hashim, Hussain, Houssein, Mabrouk and Al-Atabany, Applied Intelligence 51, 2021. Equation numbers refer to that paper.
Every argument broadcasts, and `r` is always a uniform random number in [0, 1).
"""

from __future__ import annotations

import numpy as np

FloatOrArray = np.ndarray | float


def approach_best(current: np.ndarray, best: np.ndarray, r: FloatOrArray) -> np.ndarray:
    """Equation 7: interpolate a density or a volume from `current` toward `best`."""
    return current + r * (best - current)


def compute_transfer_operator(progress: FloatOrArray) -> np.ndarray:
    """Equation 8, with `progress` = t / T. It increases from 1/e to 1; low values select collisions."""
    return np.exp(progress - 1)


def compute_density_factor(progress: FloatOrArray) -> np.ndarray:
    """Equation 9, with `progress` = t / T. It decreases from e to 0 and scales every step."""
    return np.exp(1 - progress) - progress


def compute_acceleration(
    density: np.ndarray,
    volume: np.ndarray,
    other_density: np.ndarray,
    other_volume: np.ndarray,
    other_acceleration: np.ndarray,
) -> np.ndarray:
    """Equation 10 if the other object is a random one (a collision), and equation 11 if it is the best."""
    return (other_density + other_volume * other_acceleration) / (density * volume)


def normalize_accelerations(accelerations: np.ndarray) -> np.ndarray:
    """Equation 12: scale `accelerations` to [0.1, 1], jointly over all objects and coordinates."""
    shifted = accelerations - accelerations.min()
    return 0.9 * shifted / (shifted.max() or 1.0) + 0.1


def apply_collision_move(
    position: np.ndarray,
    partner: np.ndarray,
    acceleration: np.ndarray,
    *,
    density_factor: FloatOrArray,
    r: FloatOrArray,
    c1: float,
) -> np.ndarray:
    """Equation 13 (exploration): step from `position` toward `partner`. The step may overshoot."""
    return position + c1 * r * acceleration * density_factor * (partner - position)


def apply_equilibrium_move(
    position: np.ndarray,
    best: np.ndarray,
    acceleration: np.ndarray,
    *,
    density_factor: FloatOrArray,
    transfer: FloatOrArray,
    direction: FloatOrArray,
    r: FloatOrArray,
    c2: float,
    c3: float,
) -> np.ndarray:
    """Equation 14 (exploitation): step from `best`, in proportion to its distance from `position`."""
    return best + direction * c2 * r * acceleration * density_factor * (np.minimum(c3 * transfer, 1) * best - position)


def compute_direction(r: FloatOrArray, c4: float) -> np.ndarray:
    """Equation 15: the direction flag, +1 or -1."""
    return 2.0 * np.less_equal(2 * r - c4, 0.5) - 1.0
