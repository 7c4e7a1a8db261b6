"""Learning curves, and the equal-cost comparisons that select the incumbent."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

RETAINED_AT_FIRST_RUNG = 16  # The count halves at each higher rung, like the number of promotions.
RETAINED_MINIMUM = 2
NOISE_MULTIPLIER = math.sqrt(2)  # Without sampling error, a shrinking lead must outlast one more doubling.


@dataclass(frozen=True)
class Observation:
    """A validation result at the end of a training segment.

    Attributes:
        cost: The cumulative training cost of the trial.
        score: Higher is better.
        standard_error: The validation sampling error of a paired score difference, 0 where unknown.
    """

    cost: float
    score: float
    standard_error: float = 0.0


@dataclass(frozen=True)
class Curve:
    """The history of one trial.

    Attributes:
        trial: The trial number.
        observations: One per finished segment, so that the index is the rung.
        running_until: The cumulative cost to which a worker is training the trial, or None.
        resumable: False if the trial failed, diverged or was pruned, or if its checkpoint was deleted.
    """

    trial: int
    observations: Sequence[Observation] = ()
    running_until: float | None = None
    resumable: bool = True

    @property
    def rung(self) -> int:
        """The highest rung with an observation, or -1."""
        return len(self.observations) - 1

    @property
    def cost(self) -> float:
        """The cumulative cost of the finished segments."""
        return self.observations[-1].cost if self.observations else 0.0

    @property
    def is_usable(self) -> bool:
        """Whether the trial has a checkpoint with a finite score."""
        return self.resumable and bool(self.observations) and math.isfinite(self.observations[-1].score)


class Rungs:
    """The curves ranked at each rung. The first of `curves` belongs to the prior configuration.

    Attributes:
        rankings: For each rung, the curves with a finite score there, best first.
        prior: The curve of the prior configuration, or None if it is not usable.
    """

    def __init__(self, curves: Sequence[Curve]) -> None:
        self.rankings: list[list[Curve]] = []
        reached = sorted(curves, key=lambda curve: curve.trial)
        for rung in range(max((len(curve.observations) for curve in curves), default=0)):
            reached = [c for c in reached if len(c.observations) > rung and math.isfinite(c.observations[rung].score)]
            if reached:
                self.rankings.append(sorted(reached, key=lambda curve: -curve.observations[rung].score))
        self.prior = curves[0] if curves and curves[0].is_usable else None

    def estimate_drift(self, rung: int) -> float:
        """Estimate how much the score difference of two trials changes from `rung - 1` to `rung`.

        It includes both training noise and curves that cross. The lower median ignores single unstable trials.
        """
        gains = [get_gain(curve, rung) for curve in self.rankings[rung][:8]]
        differences = [abs(first - second) for index, first in enumerate(gains) for second in gains[:index]]
        return statistics.median_low(differences) if differences else 0.0

    def estimate_noise(self, first: Curve, second: Curve, rung: int) -> float:
        """Estimate the standard deviation of the lead of `first` over `second` at `rung`."""
        drift_rung = min(max(rung, 1), len(self.rankings) - 1)
        drift = self.estimate_drift(drift_rung) if drift_rung else 0.0
        return math.hypot(get_standard_error(first, second, rung), drift / math.sqrt(2))

    def is_confirmed(self, challenger: Curve) -> bool:
        """Whether `challenger` leads the prior at their two highest common rungs, at the last by more than noise."""
        if self.prior is None:
            return True
        rung = min(challenger.rung, self.prior.rung, len(self.rankings) - 1)
        if rung < 1:
            return False
        if rung < self.prior.rung - 1 and challenger.observations[-1].score <= self.prior.observations[-1].score:
            return False  # The final training could not make up for the cost by which the challenger is behind.
        margin = NOISE_MULTIPLIER * self.estimate_noise(challenger, self.prior, rung)
        return get_lead(challenger, self.prior, rung - 1) > 0 and get_lead(challenger, self.prior, rung) > margin

    def select_incumbent(self) -> Curve | None:
        """Select the best confirmed challenger of the highest rung that has one, or else the prior."""
        for rung, ranking in reversed(list(enumerate(self.rankings))):
            for curve in ranking:
                if curve.rung == rung and curve.is_usable and curve is not self.prior and self.is_confirmed(curve):
                    return curve
            if self.prior is not None and self.prior.rung >= rung and len(ranking) > 1:
                break  # The prior has withstood the challengers promoted from the lower rungs.
        return self.prior


def get_gain(curve: Curve, rung: int) -> float:
    """Return the score that `curve` gained from `rung - 1` to `rung`."""
    return curve.observations[rung].score - curve.observations[rung - 1].score


def get_lead(first: Curve, second: Curve, rung: int) -> float:
    """Return the score of `first` minus that of `second` at `rung`."""
    return first.observations[rung].score - second.observations[rung].score


def get_standard_error(first: Curve, second: Curve, rung: int) -> float:
    """Return the validation sampling error of the lead of `first` over `second` at `rung`."""
    return max(first.observations[rung].standard_error, second.observations[rung].standard_error)


def estimate_noise(curves: Sequence[Curve], first: Curve, second: Curve, rung: int) -> float:
    """Estimate the standard deviation of the score difference of `first` and `second` at `rung`, given all `curves`."""
    return Rungs(curves).estimate_noise(first, second, rung)


def get_incumbent(curves: Sequence[Curve]) -> int | None:
    """Return the trial that the final training would continue now, or None if none of `curves` is usable."""
    incumbent = Rungs(curves).select_incumbent()
    return None if incumbent is None else incumbent.trial


def get_retained_trials(curves: Sequence[Curve]) -> set[int]:
    """Return the trials among `curves` whose checkpoints may be needed: about 30, plus the running ones."""
    rungs = Rungs(curves)
    retained = {curve.trial for curve in curves if curve.running_until is not None}
    retained.update(curve.trial for curve in (rungs.prior, rungs.select_incumbent()) if curve is not None)
    for rung, ranking in enumerate(rungs.rankings):
        paused = [curve.trial for curve in ranking if curve.rung == rung and curve.resumable]
        retained.update(paused[: max(RETAINED_AT_FIRST_RUNG >> rung, RETAINED_MINIMUM)])
    return retained
