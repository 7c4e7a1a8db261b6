"""Budget-aware successive halving around an incumbent, as a pure function of the learning curves.

Rung `k` is at the cumulative cost `trial_cost * 2**k`. The search budget determines one bracket, which is filled in
stages of growing size, so that an interrupted study has a trained incumbent and the sampler learns from high rungs.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence

from aoa.studies.search.curves import (
    RETAINED_AT_FIRST_RUNG,
    Curve,
    Observation,
    Rungs,
    estimate_noise,
    get_gain,
    get_incumbent,
    get_lead,
    get_retained_trials,
    get_standard_error,
)
from aoa.studies.search.tasks import Budget, ContinueTrial, FinishTrial, StartTrial, Task, Wait

__all__ = [
    "Budget",
    "ContinueTrial",
    "Curve",
    "FinishTrial",
    "Observation",
    "StartTrial",
    "Task",
    "Wait",
    "estimate_noise",
    "get_incumbent",
    "get_next_task",
    "get_retained_trials",
]

MIN_SEARCH_FRACTION = 0.12
MAX_SEARCH_FRACTION = 0.6
PARALLEL_SEARCH_FRACTION = 0.5
FIXED_TRIALS_SEARCH_FRACTION = 0.3
# The expected gain of doubling the search: a fraction of the lead over the prior, or of the best challengers' range.
LEAD_PER_DOUBLING = 0.5
SPREAD_PER_DOUBLING = 0.1
TOP_RUNG_FRACTION = 0.15  # Of the search budget.
CONFIRMATION_FRACTION = 0.2  # Of the total budget: the highest cost at which the prior and a challenger are compared.
DECISIVE_DOUBLINGS = 3  # A lead is decisive if the prior needs this many doublings of its cost to close it.
MIN_DECISIVE_RUNG = 2  # Below it, the prior may still be near chance.
MIN_STAGE_SIZE = 4
MIN_SECOND_RUNG_QUOTA = 3  # In a short study, first-rung scores are too near chance to select one challenger.


def get_next_task(curves: Sequence[Curve], budget: Budget) -> Task:
    """Decide what a free worker does next.

    Args:
        curves: One curve for every trial that has been started: the prior configuration first, then in any order.
        budget: What is left to spend.

    Returns:
        The task. `FinishTrial` is returned only when no segment is running.
    """
    return _Scheduler(curves, budget).get_next_task()


class _Scheduler:
    def __init__(self, curves: Sequence[Curve], budget: Budget) -> None:
        self.curves, self.budget = curves, budget
        self.rungs = Rungs(curves)
        self.incumbent = self.rungs.select_incumbent()
        self.running = [curve for curve in curves if curve.running_until is not None]
        self.pays_for_trials = budget.new_trials is None
        # A timeout elapses on all workers while one of them runs the final training.
        self.concurrency = budget.worker_count if self.pays_for_trials else 1
        prepaid_cost = 0.0 if self.pays_for_trials else budget.trial_cost
        spent = sum(max((curve.running_until or curve.cost) - prepaid_cost, 0.0) for curve in curves)
        self.total = spent + budget.remaining
        self.search_budget = max(self.estimate_search_fraction() * self.total, self.total - budget.max_cost)

    def get_next_task(self) -> Task:
        budget, incumbent = self.budget, self.incumbent
        width = self.get_bracket_width()
        trial_count = 2 * width if budget.new_trials is None else len(self.curves) + budget.new_trials
        if self.concurrency > 1 and incumbent is not None and (task := self.continue_trial(incumbent)):
            return task
        stage_size = _get_stage_size(len(self.curves), trial_count)
        stage_fraction = stage_size / trial_count if trial_count else 1.0
        if stage_size <= len(self.curves) and (task := self.promote_trial(self.get_quotas(width, stage_fraction))):
            return task
        if budget.new_trials or (self.pays_for_trials and self.should_start_trial(trial_count)):
            return StartTrial()
        if task := self.continue_undecided_trial():
            return task
        if self.running or incumbent is None:
            return Wait()
        return FinishTrial(self.select_final_trial(incumbent).trial)

    def estimate_search_fraction(self) -> float:
        """Split the budget in proportion to what doubling the search and doubling the training gain."""
        minimum = PARALLEL_SEARCH_FRACTION if self.concurrency > 1 else MIN_SEARCH_FRACTION
        prior, incumbent = self.rungs.prior, self.incumbent
        if not self.pays_for_trials:
            return FIXED_TRIALS_SEARCH_FRACTION
        if prior is None or incumbent is None or incumbent.rung < 1:
            return minimum
        # An upper estimate, so that noise does not make a curve look flat.
        gains = [get_gain(curve, incumbent.rung) for curve in self.rungs.rankings[incumbent.rung][:2]]
        training_gain = max(0.0, *gains) + incumbent.observations[-1].standard_error
        rung = min(incumbent.rung, prior.rung)
        lead = get_lead(incumbent, prior, rung) if rung >= MIN_DECISIVE_RUNG else 0.0
        challengers = [curve for curve in self.rungs.rankings[0] if curve is not prior][:3]
        spread = get_lead(challengers[0], challengers[-1], 0) if challengers else 0.0
        search_gain = max(LEAD_PER_DOUBLING * lead, SPREAD_PER_DOUBLING * spread)
        if search_gain <= 0:
            return minimum
        return min(max(search_gain / (search_gain + training_gain), minimum), MAX_SEARCH_FRACTION)

    def get_quotas(self, width: int, stage_fraction: float = 1.0) -> list[int]:
        """Return the number of trials at rungs 1, 2, ... of a stage of the bracket with `width` trials at rung 1."""
        budget, stage_width = self.budget, int(width * stage_fraction)
        top_cost = max(TOP_RUNG_FRACTION * self.search_budget * stage_fraction, 2 * budget.trial_cost)
        quotas: list[int] = []
        if stage_width < 2:
            return quotas
        while budget.get_rung_cost(len(quotas)) < budget.get_rung_cost(len(quotas) + 1) <= top_cost:
            quotas.append(max(stage_width >> len(quotas), 2))
        if quotas and self.pays_for_trials and stage_fraction == 1:
            quotas[0] = max(quotas[0], MIN_SECOND_RUNG_QUOTA)
        return quotas

    def get_bracket_width(self) -> int:
        """Return the largest width whose bracket fits the search budget, not counting the delivered trial."""
        budget = self.budget

        def get_bracket_cost(width: int) -> float:
            return self.pays_for_trials * (2 * width - 1) * budget.trial_cost + sum(
                (quota - 1) * (budget.get_rung_cost(rung + 1) - budget.get_rung_cost(rung))
                for rung, quota in enumerate(self.get_quotas(width))
            )

        limit = int(self.search_budget / budget.trial_cost) + 1
        if budget.new_trials is not None:
            limit = min(limit, max((len(self.curves) + budget.new_trials) // 2, 2))
        return bisect.bisect_right(range(1, limit + 1), self.search_budget, key=get_bracket_cost)

    def is_affordable(self, cost: float) -> bool:
        """Whether a segment of `cost` leaves enough for the final training."""
        trained_cost = self.incumbent.cost if self.incumbent else 0.0
        fraction = PARALLEL_SEARCH_FRACTION if self.concurrency > 1 else MAX_SEARCH_FRACTION
        reserve = min((1 - fraction) * self.total, self.budget.max_cost - trained_cost)
        return self.budget.remaining - cost * self.concurrency >= reserve

    def should_start_trial(self, trial_count: int) -> bool:
        if self.incumbent is None and not self.running:
            return not self.curves or self.budget.remaining > 0
        has_idle_worker = self.concurrency > 1 and bool(self.running)
        return (len(self.curves) < trial_count or has_idle_worker) and self.is_affordable(self.budget.trial_cost)

    def continue_trial(self, curve: Curve) -> ContinueTrial | None:
        cost = self.budget.get_rung_cost(curve.rung + 1)
        is_ready = curve.is_usable and curve.running_until is None and curve.cost < cost
        return ContinueTrial(curve.trial, cost) if is_ready and self.is_affordable(cost - curve.cost) else None

    def promote_trial(self, quotas: list[int]) -> ContinueTrial | None:
        """Fill the lowest rung that is below its quota. The incumbent and the prior go first, as references."""
        rankings = self.rungs.rankings
        for rung, (quota, ranking) in enumerate(zip(quotas, rankings, strict=False)):
            for reference in (self.incumbent, self.rungs.prior if rung < MIN_DECISIVE_RUNG else None):
                if reference is not None and reference.rung == rung and (task := self.continue_trial(reference)):
                    return task
            promoted_count = sum(curve.rung > rung or curve.running_until is not None for curve in ranking)
            pending_count = sum(curve.rung < rung for curve in self.running)
            eligible_count = quota * len(ranking) // (len(ranking) + pending_count)
            for curve in ranking[: eligible_count if promoted_count < quota else 1]:
                if curve.rung != rung or (rung == len(quotas) - 1 and self.is_behind_prior(curve)):
                    continue
                if task := self.continue_trial(curve):
                    return task
        return None

    def is_behind_prior(self, curve: Curve) -> bool:
        """Whether `curve` trails the prior by more than noise, so that one more rung could not confirm it."""
        prior = self.rungs.prior
        if prior is None or prior.rung < curve.rung:
            return False
        return get_lead(prior, curve, curve.rung) > self.rungs.estimate_noise(prior, curve, curve.rung)

    def continue_undecided_trial(self) -> ContinueTrial | None:
        """Compare the prior with a leading challenger at higher rungs, until the lead is lost or decisive."""
        prior, challenger = self.rungs.prior, self.incumbent
        if challenger is prior:
            ranked = (curve for ranking in reversed(self.rungs.rankings) for curve in ranking)
            challenger = next((curve for curve in ranked if curve.is_usable and curve is not prior), None)
        if prior is None or challenger is None:
            return None
        rung = min(challenger.rung, prior.rung)
        lead = get_lead(challenger, prior, rung)
        if lead <= get_standard_error(challenger, prior, rung):
            return None
        if rung >= 1 and challenger is not self.incumbent and lead < get_lead(challenger, prior, rung - 1):
            return None
        is_confirmed = challenger is self.incumbent and rung >= MIN_DECISIVE_RUNG
        if is_confirmed and lead > DECISIVE_DOUBLINGS * get_gain(prior, rung):
            return None
        if rung >= 1 and self.budget.get_rung_cost(rung + 1) > CONFIRMATION_FRACTION * self.total:
            return None
        return self.continue_trial(prior if prior.rung < challenger.rung else challenger)

    def select_final_trial(self, incumbent: Curve) -> Curve:
        """Without a budget for confirmation, the scores are nearly final and only their sampling error counts."""
        if self.budget.remaining >= incumbent.cost or incumbent is not self.rungs.prior:
            return incumbent
        rung = incumbent.rung
        best = next(curve for curve in self.rungs.rankings[rung] if curve.is_usable)
        return best if get_lead(best, incumbent, rung) > 2 * get_standard_error(best, incumbent, rung) else incumbent


def _get_stage_size(started_count: int, trial_count: int) -> int:
    """Return the smallest stage of at least `started_count` trials. A stage promotes only retained checkpoints."""
    size = trial_count
    while (smaller := max(size // 2, size - 2 * RETAINED_AT_FIRST_RUNG)) >= max(started_count, MIN_STAGE_SIZE):
        size = smaller
    return size
