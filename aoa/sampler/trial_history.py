"""An incremental cache of an Optuna study's trials as arrays. Rereading the study gives identical arrays."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from aoa.core.observations import Observations, compute_safe_scale, replace_infinities, sanitize_losses
from aoa.sampler.constraints import get_constraints
from aoa.sampler.learning_curves import LearningCurve, estimate_final_losses
from aoa.sampler.transform import SearchSpaceTransform

MAX_LEARNING_CURVES = 40


class _Column:
    """A growable float array indexed by trial number, NaN where unset."""

    def __init__(self) -> None:
        self._values = np.empty(0)

    def get_values(self, count: int) -> np.ndarray:
        if count > len(self._values):
            self._values = np.concatenate([self._values, np.full(2 * count - len(self._values), np.nan)])
        return self._values[:count]

    def set_value(self, trial_number: int, value: float) -> None:
        self.get_values(trial_number + 1)[trial_number] = value


class _ParameterHistory:
    """The values of one parameter. Categories are coded in order of appearance, as trials may differ in choices."""

    def __init__(self, trial_number: int, index: int, distribution: BaseDistribution) -> None:
        self._numerical_values, self._category_codes = _Column(), _Column()
        self._codes: dict[Any, int] = {}
        self.first_use = trial_number, index  # `index` is the parameter's position within the trial.
        self.latest_trial_number, self.distribution = trial_number, distribution
        self.use_count, self.has_dynamic_range = 0, False

    def record_value(self, trial_number: int, index: int, value: Any, distribution: BaseDistribution) -> None:
        self.first_use, self.use_count = min(self.first_use, (trial_number, index)), self.use_count + 1
        self.has_dynamic_range |= distribution != self.distribution
        if trial_number > self.latest_trial_number:
            self.latest_trial_number, self.distribution = trial_number, distribution
        if isinstance(distribution, CategoricalDistribution):
            code = self._codes.setdefault(_to_category_key(value), len(self._codes))
            self._category_codes.set_value(trial_number, code)
        else:
            self._numerical_values.set_value(trial_number, value)

    def get_internal_values(self, count: int, distribution: BaseDistribution) -> np.ndarray:
        if not isinstance(distribution, CategoricalDistribution):
            return self._numerical_values.get_values(count)
        indices = np.full(len(self._codes) + 1, np.nan)
        for index, choice in reversed(list(enumerate(distribution.choices))):
            indices[self._codes.get(_to_category_key(choice), -1)] = index
        indices[-1] = np.nan
        return indices[np.fmax(self._category_codes.get_values(count), -1).astype(int)]


def _to_category_key(choice: Any) -> Any:
    """Return a hashable key with Optuna's equality: NaN equals NaN, and a tuple equals its stored list."""
    if isinstance(choice, list | tuple):
        return tuple(map(_to_category_key, choice))
    return choice if choice.__hash__ and choice == choice else (type(choice), repr(choice))


class TrialHistory:
    """Reads each finished trial of one study once.

    Args:
        study_name: The name of the study.
        directions: Its optimization directions. Maximized values are negated to give losses.
    """

    def __init__(self, study_name: str, directions: list[StudyDirection]) -> None:
        self._identity = study_name, directions
        self._signs = [-1.0 if direction == StudyDirection.MAXIMIZE else 1.0 for direction in directions]
        self._parameters: dict[str, _ParameterHistory] = {}
        self._losses = [_Column() for _ in directions]
        self._violations: dict[str, _Column] = {}
        self._pruning_steps, self._is_finished, self._durations = _Column(), _Column(), _Column()
        self._curves: list[tuple[int, LearningCurve]] = []
        self._unfinished_numbers: list[int] = []
        self._latest_finished: FrozenTrial | None = None
        self.trials: list[FrozenTrial] = []

    def is_same_study(self, study_name: str, directions: list[StudyDirection], trials: list[FrozenTrial]) -> bool:
        """Whether `trials` extend the cached trials. One sampler may be used for several studies."""
        if (study_name, directions) != self._identity or len(trials) < len(self.trials):
            return False
        cached = self._latest_finished
        return cached is None or all(
            getattr(trials[cached.number], field) == getattr(cached, field)
            for field in ("datetime_complete", "distributions")
        )

    def update_trials(self, trials: list[FrozenTrial]) -> None:
        """Record the newly finished trials among `trials`, the full list of the study."""
        unread_numbers = [*self._unfinished_numbers, *range(len(self.trials), len(trials))]
        self.trials, self._unfinished_numbers = trials, []
        for number in unread_numbers:
            if trials[number].state.is_finished():
                self._record_trial(trials[number])
            else:
                self._unfinished_numbers.append(number)

    def get_running_trials(self) -> list[FrozenTrial]:
        """Return the trials that were running at the last update."""
        unfinished = (self.trials[number] for number in self._unfinished_numbers)
        return [trial for trial in unfinished if trial.state == TrialState.RUNNING]

    def get_finished_numbers(self) -> np.ndarray:
        """Return the numbers of the finished trials that have parameters."""
        return np.flatnonzero(self._is_finished.get_values(len(self.trials)) == 1)

    def get_distributions(self) -> dict[str, BaseDistribution]:
        """Return the latest distribution of every non-constant parameter, in order of first use."""
        ordered = sorted(self._parameters.items(), key=lambda item: item[1].first_use)
        return {name: parameter.distribution for name, parameter in ordered if not parameter.distribution.single()}

    def get_parameter_names(self) -> set[str]:
        """Return the names of all parameters of the finished trials."""
        return set(self._parameters)

    def get_intersection_space(self) -> dict[str, BaseDistribution]:
        """Return the distributions that are present and identical in every finished trial."""
        count = len(self.get_finished_numbers())
        return {
            name: distribution
            for name, distribution in self.get_distributions().items()
            if self._parameters[name].use_count == count and not self._parameters[name].has_dynamic_range
        }

    def get_latest_values(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the value of each parameter in `names` from the latest finished trial that has it."""
        return {name: self.trials[self._parameters[name].latest_trial_number].params[name] for name in names}

    def get_observations(self, transform: SearchSpaceTransform) -> Observations:
        """Return the finished trials, with their parameters encoded by `transform`."""
        count, numbers = len(self.trials), self.get_finished_numbers()
        values = np.full((len(transform.distributions), count), np.nan)
        for row, (name, distribution) in zip(values, transform.distributions.items(), strict=True):
            if name in self._parameters:
                row[:] = self._parameters[name].get_internal_values(count, distribution)
        losses = np.array([column.get_values(count)[numbers] for column in self._losses]).T
        self._impute_pruned_losses(losses[:, 0], self._pruning_steps.get_values(count)[numbers])
        violations = np.array([column.get_values(count)[numbers] for _, column in sorted(self._violations.items())])
        violations = violations.reshape(len(self._violations), len(numbers)).T
        points = transform.to_unit(values.take(numbers, axis=1).T)
        return Observations(numbers, points, sanitize_losses(losses), replace_infinities(violations))

    def get_durations(self) -> np.ndarray:
        """Return the seconds of each row of `get_observations`, NaN unless the trial completed."""
        return self._durations.get_values(len(self.trials))[self.get_finished_numbers()]

    def _impute_pruned_losses(self, losses: np.ndarray, pruning_steps: np.ndarray) -> None:
        """Overwrite intermediate `losses` with final estimates, which never outrank the best completed trial."""
        is_pruned = ~np.isnan(pruning_steps)
        if is_pruned.any():
            curves = [curve for _, curve in self._curves]
            scale = compute_safe_scale(np.concatenate([losses, *(curve.losses for curve in curves)]))
            if scale < 1:
                losses *= scale
                curves = [LearningCurve(steps, scale * values, scale * final) for steps, values, final in curves]
            estimates = estimate_final_losses(pruning_steps[is_pruned], losses[is_pruned], curves)
            completed = np.sort(losses[~is_pruned & np.isfinite(losses)])
            if len(completed):
                estimates = np.maximum(estimates, np.nextafter(completed[:2].mean(), np.inf))
            losses[is_pruned] = estimates

    def _record_trial(self, trial: FrozenTrial) -> None:
        number = trial.number
        if self._latest_finished is None or number > self._latest_finished.number:
            self._latest_finished = trial
        if not trial.params:
            return
        self._is_finished.set_value(number, 1)
        for index, (name, value) in enumerate(trial.params.items()):
            if name not in self._parameters:
                self._parameters[name] = _ParameterHistory(number, index, trial.distributions[name])
            self._parameters[name].record_value(number, index, value, trial.distributions[name])
        for name, violation in get_constraints(trial).items():
            self._violations.setdefault(name, _Column()).set_value(number, violation)

        step_losses = {step: self._signs[0] * value for step, value in trial.intermediate_values.items()}
        if trial.state == TrialState.COMPLETE:
            for column, sign, value in zip(self._losses, self._signs, trial.values, strict=True):
                column.set_value(number, sign * value)
            if trial.duration:  # `create_trial` gives a duration of 0.
                self._durations.set_value(number, trial.duration.total_seconds())
            self._record_curve(number, step_losses, self._signs[0] * trial.values[0])
        elif trial.state == TrialState.PRUNED and step_losses and math.isfinite(step_losses[max(step_losses)]):
            self._pruning_steps.set_value(number, max(step_losses))
            self._losses[0].set_value(number, step_losses[max(step_losses)])

    def _record_curve(self, trial_number: int, step_losses: Mapping[int, float], final_loss: float) -> None:
        finite = sorted((step, loss) for step, loss in step_losses.items() if math.isfinite(loss))
        if finite and math.isfinite(final_loss):
            steps, losses = np.array(finite).T
            heapq.heappush(self._curves, (trial_number, LearningCurve(steps, losses, final_loss)))
            if len(self._curves) > MAX_LEARNING_CURVES:
                heapq.heappop(self._curves)
