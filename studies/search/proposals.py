"""The sampler that proposes the scheduler's new trials."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from optuna import Study
from scipy import special

from aoa.core.observations import Observations
from aoa.sampler.archimedes import ArchimedesSampler
from aoa.sampler.transform import SearchSpaceTransform
from aoa.studies.search.curves import Curve

# Enqueued trials count toward the initial design. The wider one has each of four optimizers twice.
_INITIAL_DESIGN_SIZE, _UNINFORMED_DESIGN_SIZE = 4, 8


class LearningCurveSampler(ArchimedesSampler):
    """A guided `ArchimedesSampler` that learns from the latest score of each trial, for a study that maximizes.

    Promoted trials have higher scores, which draws proposals toward the configurations that hold up at high rungs.
    The surrogate sees only ranks, because scores of different rungs have no common scale.

    Args:
        seed: The random seed.
        warm_start: An earlier study, as in `ArchimedesSampler`.
        is_informed: Whether the enqueued trials are known to be good, which shortens the initial design.
    """

    _DETECTS_CHANGES = False  # Earlier trials have had more time for promotion, which resembles a changed objective.

    def __init__(self, *, seed: int, warm_start: Study | None = None, is_informed: bool = True) -> None:
        design_size = _INITIAL_DESIGN_SIZE if is_informed else _UNINFORMED_DESIGN_SIZE
        super().__init__(seed=seed, population_size=design_size, warm_start=warm_start)

    def _reset_caches(self) -> None:
        super()._reset_caches()
        self._latest_scores: dict[int, float] = {}

    def update_curves(self, curves: Sequence[Curve]) -> None:
        """Set the `curves` for the next suggestions. A trial without observations keeps its Optuna value."""
        self._latest_scores = {curve.trial: curve.observations[-1].score for curve in curves if curve.observations}

    def _get_observations(self, transform: SearchSpaceTransform) -> Observations:
        observations = super()._get_observations(transform)
        rows = zip(observations.trial_numbers.tolist(), observations.losses[:, 0].tolist(), strict=True)
        losses = np.array([-self._latest_scores.get(number, -loss) for number, loss in rows])
        losses[observations.is_failed] = np.nan
        return observations._replace(losses=_compute_normal_scores(losses)[:, None])


def _compute_normal_scores(losses: np.ndarray) -> np.ndarray:
    """Map the mean rank of each finite loss to a standard normal quantile, and the other losses to NaN."""
    is_finite = np.isfinite(losses)
    ordered = np.sort(losses[is_finite])
    ranks = (ordered.searchsorted(losses, "left") + ordered.searchsorted(losses, "right") + 1) / 2
    return np.where(is_finite, special.ndtri(ranks / (len(ordered) + 1)), np.nan)
