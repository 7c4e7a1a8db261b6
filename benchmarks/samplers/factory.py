"""Creates each compared method as an Optuna sampler, with its default settings."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from .tasks import Params

Distributions = dict[str, BaseDistribution]

LABELS = {
    "guided": "Archimedes, guided",
    "published": "Archimedes, published",
    "tpe": "TPE",
    "gp": "GPSampler",
    "cmaes": "CMA-ES",
    "random": "Random",
    "gaussian": "Guided, Gaussian candidates",
    "uniform": "Guided, uniform candidates",
    "prior-good": "A good prior",
    "prior-wrong": "A wrong prior",
    "warm-good": "A related warm start",
    "warm-wrong": "A wrong warm start",
    "cost-aware": "Cost-aware",
    "hebo": "HEBO",
    "smac": "SMAC3",
}
# By (is an integer, is logarithmic).
HEBO_TYPES = {(False, False): "num", (False, True): "pow", (True, False): "int", (True, True): "pow_int"}
OPTUNA_SAMPLERS = {"random": "RandomSampler", "tpe": "TPESampler", "cmaes": "CmaEsSampler", "gp": "GPSampler"}


@contextmanager
def open_sampler(
    name: str, seed: int, n_trials: int, space: Distributions, **options: Any
) -> Iterator[optuna.samplers.BaseSampler]:
    if name in OPTUNA_SAMPLERS:
        yield getattr(optuna.samplers, OPTUNA_SAMPLERS[name])(seed=seed)
    elif name == "hebo":
        with mock.patch("pymoo.core.mixed.MixedVariableDuplicateElimination._do", _mark_duplicates):
            yield _HeboSampler(space, seed)
    elif name == "smac":
        with tempfile.TemporaryDirectory() as output_directory:
            yield _SmacSampler(space, seed, n_trials, Path(output_directory))
    else:
        from aoa import ArchimedesSampler
        from aoa.guided import search

        generate_candidates = {"uniform": _generate_uniform_candidates, "gaussian": _generate_gaussian_candidates}.get(
            name, search.generate_candidates
        )
        with mock.patch.object(search, "generate_candidates", generate_candidates):
            yield ArchimedesSampler(
                seed=seed,
                n_trials=n_trials,
                variant=name if name == "published" else "guided",
                cost_aware=name == "cost-aware",
                **options,
            )


def _generate_uniform_candidates(parents: np.ndarray, best_count: int, rng: np.random.Generator) -> np.ndarray:
    from aoa.guided.candidates import CANDIDATE_COUNT

    return rng.random((CANDIDATE_COUNT, parents.shape[1]))


def _generate_gaussian_candidates(parents: np.ndarray, best_count: int, rng: np.random.Generator) -> np.ndarray:
    """Replace only the moves, by steps from the best object with a standard deviation log-uniform in [0.01, 0.3]."""
    from aoa.guided.candidates import CANDIDATE_COUNT, apply_crossover_and_mutation

    steps = 0.01 * 30 ** rng.random((CANDIDATE_COUNT, 1)) * rng.standard_normal((CANDIDATE_COUNT, parents.shape[1]))
    return apply_crossover_and_mutation((parents[0] + steps).clip(0, 1), parents[0], rng)


def _mark_duplicates(_: Any, population: Any, others: Any, is_duplicate: np.ndarray) -> np.ndarray:
    """Return the same mask as pymoo's pairwise comparison, which takes most of HEBO's time, by hashing."""
    seen_keys = set() if others is None else {frozenset(other.X.items()) for other in others}
    for index in reversed(range(len(population))):
        key = frozenset(population[index].X.items())
        is_duplicate[index] |= key in seen_keys
        if others is None:
            seen_keys.add(key)
    return is_duplicate


class _ExternalSampler(optuna.samplers.BaseSampler):
    """Adapts a sequential tuner that needs the full search space in advance. Categories are passed as indices."""

    def __init__(self, space: Distributions) -> None:
        self._space = space

    def ask(self) -> Params:
        raise NotImplementedError

    def tell(self, loss: float) -> None:
        raise NotImplementedError

    def infer_relative_search_space(self, *_: Any) -> Distributions:
        return self._space

    def sample_relative(self, *_: Any) -> Params:
        params = {}
        for name, value in self.ask().items():
            distribution = self._space[name]
            if not isinstance(distribution, CategoricalDistribution):  # float32 rounding can exceed a bound.
                value = min(max(float(value), distribution.low), distribution.high)
            params[name] = distribution.to_external_repr(float(value))
        return params

    def sample_independent(self, study: Any, trial: Any, name: str, distribution: Any) -> Any:
        raise ValueError(f"{type(self).__name__} gave no valid value for {name}.")

    def after_trial(self, study: Any, trial: Any, state: Any, values: Any) -> None:
        self.tell(values[0])


class _HeboSampler(_ExternalSampler):
    def __init__(self, space: Distributions, seed: int) -> None:
        import torch
        from hebo.design_space.design_space import DesignSpace
        from hebo.optimizers.hebo import HEBO

        super().__init__(space)
        np.random.seed(seed)
        torch.manual_seed(seed)
        design = [
            {"name": name, "type": "cat", "categories": list(range(len(distribution.choices)))}
            if isinstance(distribution, CategoricalDistribution)
            else {
                "name": name,
                "type": HEBO_TYPES[isinstance(distribution, IntDistribution), distribution.log],
                "lb": distribution.low,
                "ub": distribution.high,
            }
            for name, distribution in space.items()
        ]
        self._tuner = HEBO(DesignSpace().parse(design), scramble_seed=seed)

    def ask(self) -> Params:
        self._pending = self._tuner.suggest()
        return self._pending.iloc[0].to_dict()

    def tell(self, loss: float) -> None:
        self._tuner.observe(self._pending, np.array([[loss]]))


class _SmacSampler(_ExternalSampler):
    def __init__(self, space: Distributions, seed: int, n_trials: int, output_directory: Path) -> None:
        from ConfigSpace import ConfigurationSpace
        from smac import HyperparameterOptimizationFacade, Scenario

        super().__init__(space)
        ranges = {
            name: list(range(len(distribution.choices)))
            if isinstance(distribution, CategoricalDistribution)
            else (distribution.low, distribution.high)
            for name, distribution in space.items()
        }
        configurations = ConfigurationSpace(space=ranges, seed=seed)
        scenario = Scenario(
            configurations, deterministic=True, n_trials=n_trials, seed=seed, output_directory=output_directory
        )
        self._tuner = HyperparameterOptimizationFacade(scenario, lambda config, seed=0: 0.0, logging_level=False)

    def ask(self) -> Params:
        self._pending = self._tuner.ask()
        return dict(self._pending.config)

    def tell(self, loss: float) -> None:
        from smac.runhistory import TrialValue

        self._tuner.tell(self._pending, TrialValue(cost=loss), save=False)
