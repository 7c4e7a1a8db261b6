"""The Archimedes Optimization Algorithm as an Optuna sampler."""

from __future__ import annotations

import logging
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from aoa.core.candidate_filter import CandidateFilter
from aoa.core.observations import Observations
from aoa.core.seeding import create_rng
from aoa.guided.cost_model import MIN_DURATION_COUNT
from aoa.population import Settings
from aoa.proposer import Proposer
from aoa.sampler import published_variant
from aoa.sampler.constraints import ConstraintsFunction, store_constraints
from aoa.sampler.prior_knowledge import PriorKnowledge
from aoa.sampler.transform import SearchSpaceTransform
from aoa.sampler.trial_history import TrialHistory
from aoa.schedule import Schedule
from aoa.validation import Variant, check_optional_integer, resolve_seed, resolve_settings

_logger = logging.getLogger("aoa.sampler")  # The documented name.
# The attributes that pickles of release 0.1.0 lack.
_DEFAULT_STATE = {
    "_has_adaptive_design": False,
    "_knowledge": PriorKnowledge(None, None),
    "_is_cost_aware": False,
    "_constraints_func": None,
}


class _CachedSuggestion(NamedTuple):
    """Values for all parameters that a running trial is expected to request."""

    trial_key: tuple[Any, ...]
    distributions: dict[str, BaseDistribution]
    params: dict[str, Any]


class ArchimedesSampler(BaseSampler):
    """An Optuna sampler based on the Archimedes Optimization Algorithm.

    A suggestion depends only on these arguments, the trial number and the other trials of the study. Workers can
    therefore share one seed, and a resumed seeded study gives the same trials as an uninterrupted one.

    Args:
        seed: The random seed. If None, one is drawn and stored in `sampler.seed`.
        n_trials: The planned number of trials, if known. The study may exceed it.
        variant: "guided" selects among many moves with a Gaussian process. "published" evaluates every move, as in
            the paper.
        population_size: The size of the initial design, and the number of objects in the published variant.
            By default it is derived from `n_trials`.
        settings: The constants of the published variant.
        n_startup_trials: Optuna's name for `population_size`. Values below 2 count as 2.
        prior: A default configuration, complete or partial. It is the first trial, and the search stays near it
            while the results agree.
        warm_start: Earlier studies, whose finished trials are copied now and serve as hints. Their values may be on
            another scale, and their search spaces and directions may differ.
        cost_aware: Whether to prefer candidates that are predicted to be fast, from the durations of completed trials.
        constraints_func: Maps a completed or pruned trial to its constraint values, feasible at 0 or less.

    Raises:
        ValueError: If an argument is invalid, or does not apply to `variant`.
    """

    _DETECTS_CHANGES = True  # Whether trials that later ones contradict are demoted to a hint.

    def __init__(
        self,
        *,
        seed: int | None = None,
        n_trials: int | None = None,
        variant: Variant = "guided",
        population_size: int | None = None,
        settings: Settings | None = None,
        n_startup_trials: int | None = None,
        prior: Mapping[str, Any] | None = None,
        warm_start: Study | Sequence[Study] | None = None,
        cost_aware: bool = False,
        constraints_func: ConstraintsFunction | None = None,
    ) -> None:
        check_optional_integer("n_startup_trials", n_startup_trials, 0)
        if n_startup_trials is not None:
            if population_size is not None:
                raise ValueError("Pass either n_startup_trials or population_size; both set the initial design's size.")
            population_size = max(n_startup_trials, 2)
        if variant == "published" and (prior or warm_start or cost_aware):
            raise ValueError("prior, warm_start and cost_aware apply only to variant='guided'.")
        if constraints_func is not None and not callable(constraints_func):
            raise ValueError(f"constraints_func must be callable, not {constraints_func!r}.")
        check_optional_integer("n_trials", n_trials, 1)
        self._settings = resolve_settings(variant, settings)
        self.seed, self.variant = resolve_seed(seed), variant
        self._schedule = Schedule.from_budget(variant, n_trials, population_size)
        self._has_adaptive_design = variant == "guided" and population_size is None
        if cost_aware and self._has_adaptive_design:  # Design points ignore their cost.
            self._schedule = Schedule(MIN_DURATION_COUNT, n_trials)
        self._knowledge = PriorKnowledge(prior, warm_start)
        self._is_cost_aware, self._constraints_func = cost_aware, constraints_func
        self._reset_caches()

    def _reset_caches(self) -> None:
        self._lock = threading.Lock()
        self._proposer = Proposer(self.variant, self._schedule, self.seed)
        self._history = TrialHistory("", [])
        self._suggestions: dict[int, _CachedSuggestion] = {}
        self._synced_trial: FrozenTrial | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Stored pickles contain these attribute names.
        return {name: getattr(self, name) for name in ("seed", "variant", "_settings", "_schedule", *_DEFAULT_STATE)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_DEFAULT_STATE | state)
        self._reset_caches()

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """Return the distributions that all finished trials of `study` have in common."""
        with self._lock:
            self._sync_history(study)
            self._synced_trial = trial
            return self._history.get_intersection_space()

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        """Sample all known parameters jointly; return those in `search_space` and cache the conditional ones."""
        with self._lock:
            if self._synced_trial is not trial:
                self._sync_history(study)
            self._synced_trial = None
            if self._knowledge.get_start_params(self._history.trials, trial):
                return {}  # `sample_independent` returns these values without a round trip through the unit cube.
            cached = self._get_cached_suggestion(study, trial)
            if cached is None or any(cached.distributions.get(name) != search_space[name] for name in search_space):
                distributions = self._get_known_distributions(trial) | search_space
                if not distributions:
                    return {}
                # A wrapper such as PartialFixedSampler removes the parameters that it fixes from `search_space`.
                removed = self._history.get_intersection_space().keys() - search_space.keys() if search_space else ()
                fixed_params = self._history.get_latest_values(removed) | trial.system_attrs.get("fixed_params", {})
                transform = SearchSpaceTransform(distributions)
                params = self._suggest_params(study, trial, transform, fixed_params, search_space)
                cached = _CachedSuggestion(_get_trial_key(study, trial), distributions, params)
                self._suggestions[trial.number] = cached
            return {name: cached.params[name] for name in search_space if name in cached.params}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Return the cached value of `param_name` if it is still valid, else sample it given `trial.params`."""
        with self._lock:
            cached = self._get_cached_suggestion(study, trial)
            if (
                cached is not None
                and param_name in cached.params
                and cached.distributions[param_name] == param_distribution
                and all(cached.params.get(name, value) == value for name, value in trial.params.items())
            ):
                return cached.params[param_name]
            self._sync_history(study)
            start_params = self._knowledge.get_start_params(self._history.trials, trial)
            if start_values := self._knowledge.convert_start_value(start_params, param_name, param_distribution):
                return start_values[0]
            known, requested = self._history.get_distributions(), {param_name: param_distribution}
            if param_name not in known:
                _logger.debug(
                    "Trial %d: no finished trial has %r; sampling it from the initial design.", trial.number, param_name
                )
                transform = SearchSpaceTransform(requested)
                point = self._proposer.sample_design_point(trial.number, [param_name], transform.cube)
                return transform.decode_point(point)[param_name]
            # The trial requested an unexpected branch or range: sample again, with its current parameters fixed.
            fixed_params = trial.system_attrs.get("fixed_params", {}) | trial.params
            fixed_params.pop(param_name, None)
            transform = SearchSpaceTransform(known | requested)
            return self._suggest_params(study, trial, transform, fixed_params, requested)[param_name]

    def after_trial(self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None) -> None:
        """Store the result of `constraints_func` for `trial` of `study`, if its `state` is complete or pruned."""
        if self._constraints_func is not None and state in (TrialState.COMPLETE, TrialState.PRUNED):
            store_constraints(study, trial, self._constraints_func)

    def _sync_history(self, study: Study) -> None:
        # Call the base class: HyperbandPruner passes a subclass whose `get_trials` returns only one bracket.
        trials = Study.get_trials(study, deepcopy=False)
        if not self._history.is_same_study(study.study_name, study.directions, trials):
            self._history, self._suggestions = TrialHistory(study.study_name, study.directions), {}
        self._history.update_trials(trials)
        running_numbers = {trial.number for trial in self._history.get_running_trials()}
        self._suggestions = {number: item for number, item in self._suggestions.items() if number in running_numbers}

    def _get_cached_suggestion(self, study: Study, trial: FrozenTrial) -> _CachedSuggestion | None:
        cached = self._suggestions.get(trial.number)
        return cached if cached is not None and cached.trial_key == _get_trial_key(study, trial) else None

    def _get_other_running_trials(self, trial: FrozenTrial) -> list[FrozenTrial]:
        return [other for other in self._history.get_running_trials() if other.number != trial.number]

    def _get_known_distributions(self, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """Until a trial finishes, use the distributions of running trials, so that a first batch has no duplicates."""
        return self._history.get_distributions() or {
            name: distribution
            for other in self._get_other_running_trials(trial)
            for name, distribution in other.distributions.items()
            if not distribution.single()
        }

    def _get_pending_params(self, study: Study, trial: FrozenTrial) -> tuple[list[dict[str, Any]], int]:
        """Return the parameters of other running trials, and the number of earlier trials still being sampled."""
        shared_names = self._history.get_intersection_space().keys()
        latest_finished = self._history.get_finished_numbers().max(initial=-1)
        pending_params, concurrent_count = [], 0
        for other in self._get_other_running_trials(trial):
            cached = self._get_cached_suggestion(study, other)
            params = (cached.params if cached else {}) | other.params
            if params and shared_names <= params.keys():
                pending_params.append(params)
            elif latest_finished < other.number < trial.number:  # An older trial was killed before it was sampled.
                concurrent_count += 1
        return pending_params, concurrent_count

    def _get_observations(self, transform: SearchSpaceTransform) -> Observations:
        return self._history.get_observations(transform)

    def _suggest_params(
        self,
        study: Study,
        trial: FrozenTrial,
        transform: SearchSpaceTransform,
        fixed_params: Mapping[str, Any],
        required_names: Collection[str],
    ) -> dict[str, Any]:
        _logger.debug("Trial %d draws from seed (%d, %d).", trial.number, self.seed, trial.number)
        rng, names = create_rng(self.seed, trial.number, "choice"), list(transform.distributions)
        observations = self._get_observations(transform)
        if self._is_cost_aware:
            observations = observations._replace(durations=self._history.get_durations())
        if trial.number == self._schedule.size:
            self._knowledge.warn_about_unknown_names(self._history.get_parameter_names())
        first_trials = self._history.trials[: self._schedule.size] if self._has_adaptive_design else []
        pending_params, concurrent_count = self._get_pending_params(study, trial)
        candidate_filter = CandidateFilter(
            transform.cube,
            observations,
            pending_points=transform.encode_params(pending_params),
            fixed_point=transform.encode_params([fixed_params])[0],
            is_required=np.array([name in required_names for name in names]),
        )

        def move_object() -> np.ndarray:
            position, state = published_variant.move_object(
                trial.number, self._history.trials, observations, names, self._schedule, self.seed, self._settings
            )
            published_variant.store_state(study, trial, state)
            return position

        point = self._proposer.propose_point(
            trial.number,
            names,
            observations,
            candidate_filter,
            rng,
            preceding_count=trial.number,
            concurrent_count=concurrent_count,
            move_object=move_object if self.variant == "published" else None,
            given_indices=self._knowledge.find_given_numbers(first_trials),
            options=self._knowledge.create_options(transform)._replace(detects_changes=self._DETECTS_CHANGES),
        )
        return transform.decode_point(point)


def _get_trial_key(study: Study, trial: FrozenTrial) -> tuple[Any, ...]:
    return study.study_name, trial.number, trial.datetime_start
