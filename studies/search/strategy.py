"""The search strategy: it translates a study's history and budget for the scheduler, and its answer into a task."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from optuna.trial import TrialState

from aoa.studies.config.budget import SearchBudget
from aoa.studies.search import scheduler
from aoa.studies.search.history import Measurement, SearchHistory, Segment
from aoa.studies.search.scheduler import Curve, Observation, StartTrial, Wait
from aoa.trial_timing import get_finished_trials

Stage = Literal["search", "final training", "complete"]
_UNMEASURED_TRIAL_COSTS = 50  # the assumed budget, until a first trial has measured the training speed


@dataclass(frozen=True)
class ResumeTrial:
    """Continue the Optuna trial `trial`, which no live worker owns."""

    trial: int


@dataclass(frozen=True)
class Done:
    """Nothing is left to do."""


Task = StartTrial | ResumeTrial | Segment | Wait | Done


@dataclass(frozen=True)
class FinalLimits:
    """The cumulative cost and sample count at which a final training ends, unless the deadline comes first."""

    cost: float
    sample_count: float


def get_rung_measurements(history: SearchHistory, trial: int, trial_cost: float) -> list[Measurement]:
    """Return the measurements of `trial` at the costs `trial_cost * 2**k`, for k = 0, 1, ... up to the first gap."""
    selected: list[Measurement] = []
    for measurement in history.get_measurements(trial):
        if math.isclose(measurement.cost, trial_cost * 2 ** len(selected)):
            selected.append(measurement)
    return selected


def get_curves(
    history: SearchHistory, trial_cost: float, resumable_trials: Collection[int] | None = None
) -> list[Curve]:
    """Return a curve for each started trial, that of the starting configuration first.

    Args:
        history: The study's trials and segments.
        trial_cost: The cost of the first rung.
        resumable_trials: The trials that have a training state. By default, all are assumed to have one.
    """
    curves = []
    for trial in history.trials:
        if trial.state == TrialState.WAITING:
            continue
        segments, is_running = history.get_segments(trial.number), trial.state == TrialState.RUNNING
        measurements = [] if is_running else get_rung_measurements(history, trial.number, trial_cost)
        running_costs = [trial_cost] * is_running + [each.end_cost for each in segments if each.state == "running"]
        has_state = resumable_trials is None or trial.number in resumable_trials
        curves.append(
            Curve(
                trial.number,
                [Observation(each.cost, each.score, each.standard_error) for each in measurements],
                running_until=next(filter(None, running_costs), None),
                resumable=has_state and bool(measurements) and all(each.state != "failed" for each in segments),
            )
        )
    starting_trial = history.starting_trial
    return sorted(curves, key=lambda curve: curve.trial != starting_trial)


class SearchStrategy:
    """Decides what a free worker does. Apart from deadlines, the decision depends on the stored history alone.

    Args:
        history: The study's trials and segments. The caller refreshes it.
        budget: The limits of this command.
    """

    def __init__(self, history: SearchHistory, budget: SearchBudget) -> None:
        self.history, self.budget = history, budget

    def get_stage(self) -> Stage:
        """Return the stage of the study, for progress messages."""
        if self._find_running_final():
            return "final training"
        return "complete" if self._is_complete() else "search"

    def get_incumbent(self) -> int | None:
        """Return the trial that would be delivered if the search ended now."""
        return scheduler.get_incumbent(get_curves(self.history, self.budget.trial_cost))

    def get_retained_trials(self, resumable_trials: Collection[int]) -> set[int]:
        """Return the trials whose checkpoints may still be needed, given the `resumable_trials` that have one."""
        retained = scheduler.get_retained_trials(get_curves(self.history, self.budget.trial_cost, resumable_trials))
        retained.update(segment.trial for segment in self.history.get_segments() if segment.is_final)
        fallback = self._select_fallback_trial()
        return retained if fallback is None else retained | {fallback}

    def get_next_task(
        self, *, resumable_trials: Collection[int], busy_trials: Collection[int], has_final_model: bool
    ) -> Task:
        """Return the next task. A `Segment` is either new or one that no live worker owns.

        Args:
            resumable_trials: The trials that have a training state.
            busy_trials: The trials that live workers are training.
            has_final_model: Whether the artifact store holds a final model. If it was lost, it is recomputed.
        """
        history, budget = self.history, self.budget
        may_start = not self.is_past(budget.deadlines.start_trials)
        running_final = self._find_running_final()
        if running_final is None and has_final_model and self._is_complete():
            return Done()
        if may_start and (running_final is None or budget.trial_count is not None):
            for trial in history.trials:
                if trial.state == TrialState.RUNNING and trial.number not in busy_trials:
                    return ResumeTrial(trial.number)
        if running_final:
            if budget.trial_count is not None and self._count_new_trials():
                return StartTrial()
            return Wait() if running_final.trial in busy_trials else running_final
        if self.is_past(budget.deadlines.pause_trials):
            incumbent = scheduler.get_incumbent(get_curves(history, budget.trial_cost, resumable_trials))
            return Wait() if busy_trials else self._create_final_segment(incumbent)
        for segment in history.get_segments():
            if segment.state == "running" and segment.trial not in busy_trials:
                return segment
        return self._ask_scheduler(resumable_trials, busy_trials, may_start)

    def is_past(self, deadline: float) -> bool:
        """Return whether the search `deadline` has passed. None applies until some trial can be delivered."""
        return time.time() > deadline and any(each.measurements for each in self.history.get_segments())

    def get_final_limits(self, segment: Segment) -> FinalLimits:
        """Return where the final training `segment` ends: it gets what the other segments have left."""
        cost, sample_count = self.get_unspent_budget(excluded=segment)
        return FinalLimits(segment.start_cost + cost, segment.start_sample_count + sample_count)

    def _ask_scheduler(self, resumable_trials: Collection[int], busy_trials: Collection[int], may_start: bool) -> Task:
        budget = self.budget
        curves = get_curves(self.history, budget.trial_cost, resumable_trials)
        # Trials that a deadline has paused wait for the next command.
        curves = [curve for curve in curves if curve.running_until is None or curve.trial in busy_trials]
        new_trial_count = self._count_new_trials()
        if may_start and new_trial_count != 0 and len(curves) < budget.required_trial_count:
            return StartTrial()
        worker_count = max(budget.worker_count, len(busy_trials) + 1)
        remaining = self._get_remaining_cost(curves, new_trial_count, worker_count)
        task = scheduler.get_next_task(
            curves, scheduler.Budget(remaining, budget.trial_cost, new_trial_count, worker_count=worker_count)
        )
        match task:
            case scheduler.ContinueTrial():
                return self._create_segment(task.trial, task.cost)
            case scheduler.FinishTrial():
                return self._create_final_segment(task.trial)
            case Wait() if not busy_trials:
                return self._create_final_segment(None)
        return task

    def _count_new_trials(self) -> int | None:
        """Return how many more trials must start, or None if the scheduler decides that."""
        budget = self.budget
        started_count = sum(trial.state != TrialState.WAITING for trial in self.history.trials)
        if self.is_past(budget.deadlines.start_trials):
            return 0
        if budget.trial_count is not None:
            return max(budget.trial_count - started_count, 0)
        # With a limit on the final samples, the timeout pays for trials only.
        return None if budget.final_sample_count is None else 1

    def _get_remaining_cost(self, curves: list[Curve], new_trial_count: int | None, worker_count: int) -> float:
        budget, incumbent = self.budget, scheduler.get_incumbent(curves)
        cost, sample_count = self.get_unspent_budget()
        if incumbent is None:
            return min(cost, _UNMEASURED_TRIAL_COSTS * budget.trial_cost)
        latest = self.history.get_measurements(incumbent)[-1]
        cost_by_deadline = (budget.deadlines.end - time.time()) * latest.cost / max(latest.seconds, 1e-3)
        if new_trial_count is None:
            running_cost = sum(curve.running_until - curve.cost for curve in curves if curve.running_until)
            cost_by_deadline = worker_count * cost_by_deadline - running_cost / 2
        else:
            cost_by_deadline -= new_trial_count * budget.trial_cost / worker_count
        return max(min(cost, sample_count * latest.cost / latest.sample_count, cost_by_deadline), 0.0)

    def get_unspent_budget(self, excluded: Segment | None = None) -> tuple[float, float]:
        """Return the cost and the samples left for continuations. More trials after a final training renew both."""
        finished_count = excluded.finished_trial_count if excluded else len(get_finished_trials(self.history.trials))
        final_counts = [segment.finished_trial_count for segment in self.history.get_complete_finals()]
        renewed_after = max((count for count in final_counts if count < finished_count), default=-1)
        cost = self.budget.final_cost
        sample_count = math.inf if self.budget.final_sample_count is None else float(self.budget.final_sample_count)
        for segment in self.history.get_segments():
            is_excluded = excluded is not None and (segment.trial, segment.index) == (excluded.trial, excluded.index)
            if segment.index and segment.finished_trial_count > renewed_after and not is_excluded:
                end_cost, end_sample_count = _get_segment_end(segment)
                cost -= max(end_cost - segment.start_cost, 0)
                sample_count -= max(end_sample_count - segment.start_sample_count, 0)
        return max(cost, 0.0), max(sample_count, 0.0)

    def _is_complete(self) -> bool:
        budget, finals = self.budget, self.history.get_complete_finals()
        if budget.trial_count is None:  # every command with only a timeout trains further
            return len(finals) > budget.earlier_final_count
        finished_count = len(get_finished_trials(self.history.trials))
        current_finals = [final for final in finals if final.finished_trial_count == finished_count]
        has_running_trial = any(trial.state == TrialState.RUNNING for trial in self.history.trials)
        if self.is_past(budget.deadlines.start_trials) and len(finals) > budget.earlier_final_count:
            return True
        if not current_finals or self._count_new_trials() or has_running_trial:
            return False
        granted_count = max(final.requested_sample_count or 0 for final in current_finals)
        return (budget.final_sample_count or 0) <= granted_count or not self.get_unspent_budget()[1]

    def _find_running_final(self) -> Segment | None:
        return next((each for each in self.history.get_segments() if each.is_final and each.state == "running"), None)

    def _select_fallback_trial(self) -> int | None:
        """Return the best measured trial, for when none can continue: its last stored model is then delivered."""
        segments = self.history.get_segments()
        excluded = {segment.trial for segment in segments if segment.is_final and segment.state == "failed"}
        scored = [(each.score, -segment.trial) for segment in segments for each in segment.measurements]
        best = max((entry for entry in scored if -entry[1] not in excluded), default=None)
        return None if best is None else -best[1]

    def _create_final_segment(self, trial: int | None) -> Segment | Done:
        trial = self._select_fallback_trial() if trial is None else trial
        return Done() if trial is None else self._create_segment(trial, None)

    def _create_segment(self, trial: int, end_cost: float | None) -> Segment:
        latest = self.history.get_measurements(trial)[-1]
        return Segment(
            trial=trial,
            index=self.history.get_segments(trial)[-1].index + 1,
            end_cost=end_cost,
            start_cost=latest.cost,
            start_sample_count=latest.sample_count,
            finished_trial_count=len(get_finished_trials(self.history.trials)),
        )


def _get_segment_end(segment: Segment) -> tuple[float, float]:
    """Return the cumulative cost and samples at the end of `segment`, extrapolated if it has no measurement."""
    if segment.measurements:
        return segment.measurements[-1].cost, segment.measurements[-1].sample_count
    end_cost = segment.end_cost or segment.start_cost
    return end_cost, segment.start_sample_count * end_cost / segment.start_cost
