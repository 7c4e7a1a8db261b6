"""Monotonic transforms that make the surrogate independent of the objective's magnitude."""

from __future__ import annotations

import numpy as np

MAX_QUARTILE_RATIO = 1e20


class LossScaler:
    """Subtracts the minimum loss and divides by the median of the positive differences."""

    def __init__(self, losses: np.ndarray) -> None:
        self.minimum = losses.min()
        differences = np.sort(losses[losses > self.minimum] - self.minimum)
        # Clip outliers, such as a sentinel of 1e30 for a diverged trial, which would compress all other losses.
        jumps = np.flatnonzero(differences[3:] / 1000 > differences[2:-1])
        self._cap = 3 * differences[jumps[-1] + 2] if len(jumps) else np.inf
        self.scale = min(differences[(len(differences) - 1) // 2], self._cap) if len(differences) else 1.0

    def scale_losses(self, losses: np.ndarray) -> np.ndarray:
        """Return `losses` on the common scale, with outliers clipped."""
        return np.minimum(losses - self.minimum, min(self._cap, 1e30 * float(self.scale))) / self.scale


def compress_losses(losses: np.ndarray) -> np.ndarray:
    """Return the signed logarithm of `losses` if their distinct magnitudes span very many orders, else `losses`."""
    magnitudes = np.abs(losses)
    magnitudes = magnitudes[magnitudes > 0]
    if len(magnitudes) < 4 or magnitudes.max() / MAX_QUARTILE_RATIO < magnitudes.min():
        return losses
    magnitudes = np.unique(magnitudes)
    if magnitudes[len(magnitudes) * 3 // 4 - 1] / MAX_QUARTILE_RATIO < magnitudes[len(magnitudes) // 4]:
        return losses
    return np.sign(losses) * (np.log(np.abs(losses) + magnitudes[0]) - np.log(magnitudes[0]))
