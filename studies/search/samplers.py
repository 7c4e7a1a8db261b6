"""The samplers behind `--sampler`.

Each derives its random state from the seed and the trial number, so workers never repeat each other and a resumed
study continues as if it had not stopped.
"""

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from aoa import ArchimedesSampler
from aoa.core.seeding import create_seed_sequence
from aoa.search_spaces import SearchSpace, Value
from aoa.studies.search.proposals import LearningCurveSampler

Distributions = dict[str, BaseDistribution]
WARM_STARTED_SAMPLERS = ("aoa",)


def create_sampler(
    name: str, seed: int, trial_count: int | None, warm_start: optuna.Study | None = None, *, is_informed: bool = True
) -> BaseSampler:
    """Return the sampler `name` of a study with `seed` and a total of `trial_count`, if that is known.

    Only the `WARM_STARTED_SAMPLERS` use the earlier study `warm_start`. `is_informed` is as in
    `LearningCurveSampler`.
    """
    if name == "aoa":
        return LearningCurveSampler(seed=seed, warm_start=warm_start, is_informed=is_informed)
    if name == "aoa-published":
        return ArchimedesSampler(seed=seed, n_trials=trial_count, variant="published")
    sampler_types: dict[str, Any] = {
        "tpe": TPESampler,
        "gp": GPSampler,
        "cmaes": _ReplayedCmaEs,
        "random": RandomSampler,
    }
    return _SeededPerTrial(sampler_types[name], seed)


def create_warm_start(space: SearchSpace, trials: Sequence[tuple[Mapping[str, Value], float]]) -> optuna.Study | None:
    """Return an in-memory study of `trials`, which are values of some parameters of `space` and their scores."""
    study = optuna.create_study(direction="maximize", sampler=RandomSampler())
    for parameters, score in trials:
        fixed_trial = optuna.trial.FixedTrial(dict(parameters))
        for name in parameters:
            space.parameters[name].suggest(fixed_trial, name)
        study.add_trial(
            optuna.create_trial(params=fixed_trial.params, distributions=fixed_trial.distributions, value=score)
        )
    return study if trials else None


class _SeededPerTrial(BaseSampler):
    def __init__(self, sampler_type: Callable[..., BaseSampler], seed: int) -> None:
        self._create_sampler, self._seed = sampler_type, seed

    def _create_for_trial(self, trial: FrozenTrial, name: str = "") -> BaseSampler:
        (seed,) = create_seed_sequence(self._seed, trial.number, name).generate_state(1)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return self._create_sampler(seed=int(seed))

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> Distributions:
        return self._create_for_trial(trial).infer_relative_search_space(study, trial)

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Distributions) -> dict[str, Any]:
        # Asked again after a kill, GPSampler would take its own stored proposal for another worker's and avoid it.
        if stored_proposal := "".join(
            part for key, part in trial.system_attrs.items() if key.startswith("gp:relative_params")
        ):
            return json.loads(stored_proposal)
        return self._create_for_trial(trial).sample_relative(study, trial, search_space)

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._create_for_trial(trial, param_name).sample_independent(
            study, trial, param_name, param_distribution
        )


class _ReplayedCmaEs(RandomSampler):
    """CMA-ES, rebuilt from the finished trials; categories are random, as in Optuna's.

    Optuna's own keeps a pickle in the study, so resuming someone else's run would execute their code.
    """

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._seed = seed

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> Distributions:
        space = optuna.search_space.intersection_search_space(study.get_trials(deepcopy=False))
        return {
            name: distribution
            for name, distribution in space.items()
            if not isinstance(distribution, CategoricalDistribution) and not distribution.single()
        }

    def sample_relative(self, study: optuna.Study, trial: FrozenTrial, search_space: Distributions) -> dict[str, Any]:
        from cmaes import CMA

        if len(search_space) < 2:
            return {}
        ranges: dict[str, Any] = search_space
        is_log = np.array([distribution.log for distribution in ranges.values()])

        def transform(values: list[float]) -> np.ndarray:
            return np.log(values, where=is_log, out=np.array(values, dtype=float))

        low, high = (
            transform([distribution.low for distribution in ranges.values()]),
            transform([distribution.high for distribution in ranges.values()]),
        )
        strategy = CMA(np.full(len(low), 0.5), 1 / 6, bounds=np.array([[0.0, 1.0]] * len(low)), seed=self._seed)
        solutions = [
            ((transform([previous_trial.params[name] for name in ranges]) - low) / (high - low), -previous_trial.value)
            for previous_trial in study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))
            if previous_trial.value is not None and ranges.keys() <= previous_trial.params.keys()
        ]
        size = strategy.population_size
        for end in range(size, len(solutions) + 1, size):
            strategy.tell(solutions[end - size : end])
        point = low + strategy.ask() * (high - low)
        point = np.exp(point, where=is_log, out=point)
        return {
            name: _round_to_distribution(distribution, value)
            for (name, distribution), value in zip(ranges.items(), point, strict=True)
        }


def _round_to_distribution(distribution: FloatDistribution | IntDistribution, value: float) -> float:
    value = min(max(float(value), distribution.low), distribution.high)
    if isinstance(distribution, IntDistribution):
        return distribution.low + round((value - distribution.low) / distribution.step) * distribution.step
    return value
