"""The sampler's `prior` and `warm_start`: the first configurations of a study, and the hints for its search."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from numbers import Real
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial

from aoa.guided.hints import SearchOptions
from aoa.sampler.transform import SearchSpaceTransform
from aoa.sampler.trial_history import TrialHistory

MAX_START_COUNT = 3


class PriorKnowledge:
    """An immutable copy of what the user knows before a study starts.

    Args:
        prior: A default configuration.
        warm_start: One or more earlier studies.

    Raises:
        ValueError: If `prior` is not a mapping, or `warm_start` contains anything but studies.
    """

    def __init__(self, prior: Mapping[str, Any] | None, warm_start: Study | Sequence[Study] | None) -> None:
        if prior is not None and not isinstance(prior, Mapping):
            raise ValueError(f"prior must map parameter names to values, such as {{'lr': 1e-3}}, not {prior!r}.")
        studies = [warm_start] if isinstance(warm_start, Study) else warm_start or []
        if not isinstance(studies, Sequence) or not all(isinstance(study, Study) for study in studies):
            raise ValueError(f"warm_start must be a list of optuna.Study objects, not {warm_start!r}.")
        self._prior = dict(prior or {})
        self._sources = [(study.directions, study.get_trials()) for study in studies]
        self._read_sources()

    def __getstate__(self) -> dict[str, Any]:
        # Stored pickles contain these attribute names.
        return {"_prior": self._prior, "_sources": self._sources}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._read_sources()

    def _read_sources(self) -> None:
        self._histories, self._start_params = [], [self._prior] if self._prior else []
        for directions, trials in self._sources:
            history = TrialHistory("", directions)
            history.update_trials(trials)
            if not (distributions := history.get_distributions()):
                continue
            observations = history.get_observations(SearchSpaceTransform(distributions))
            if observations.is_feasible.any():
                self._histories.append(history)
                best_params = trials[observations.trial_numbers[observations.rank_rows()[0]]].params
                if best_params not in self._start_params and len(self._start_params) < MAX_START_COUNT:
                    self._start_params.append(best_params)

    def find_given_numbers(self, trials: list[FrozenTrial]) -> list[int]:
        """Return the numbers of the `trials` that were enqueued or that evaluate a start configuration."""
        return [trial.number for trial in trials if _is_enqueued(trial)] + self._find_start_numbers(trials)

    def get_start_params(self, trials: list[FrozenTrial], trial: FrozenTrial) -> dict[str, Any]:
        """Return the start configuration of `trial`, which is empty unless it is one of the first of `trials`."""
        return dict(zip(self._find_start_numbers(trials), self._start_params, strict=False)).get(trial.number, {})

    def _find_start_numbers(self, trials: list[FrozenTrial]) -> list[int]:
        return list(islice((trial.number for trial in trials if not _is_enqueued(trial)), len(self._start_params)))

    def convert_start_value(self, params: dict[str, Any], name: str, distribution: BaseDistribution) -> list[Any]:
        """Return a list of the value in `distribution` nearest to `params[name]`, empty if there is none."""
        if name not in params:
            return []
        values = _find_nearest_value(params[name], distribution)
        is_rounded = bool(values) and isinstance(values[0], float) and math.isclose(values[0], params[name])
        if params is self._prior and values != [params[name]] and not is_rounded:
            action = f"using {values[0]!r}" if values else "ignoring it"
            warnings.warn(f"prior[{name!r}]={params[name]!r} is not in {distribution}; {action}.", stacklevel=2)
        return values

    def warn_about_unknown_names(self, names: set[str]) -> None:
        """Warn if the prior or an earlier study cannot apply to a study whose parameters are `names`."""
        if unknown_names := [name for name in self._prior if name not in names]:
            warnings.warn(
                f"No trial has the prior's {unknown_names}. The parameters are {sorted(names)}.", stacklevel=2
            )
        if len(self._histories) < len(self._sources) or any(
            names.isdisjoint(history.get_parameter_names()) for history in self._histories
        ):
            message = f"A warm_start study has no successful trial with any of the parameters {sorted(names)}."
            warnings.warn(message, stacklevel=2)

    def create_options(self, transform: SearchSpaceTransform) -> SearchOptions:
        """Return the prior and the earlier studies, encoded by `transform`."""
        prior_point = transform.encode_params([self._prior])[0] if self._prior else None
        return SearchOptions(prior_point, tuple(history.get_observations(transform) for history in self._histories))


def _is_enqueued(trial: FrozenTrial) -> bool:
    return "fixed_params" in trial.system_attrs


def _find_nearest_value(value: Any, distribution: BaseDistribution) -> list[Any]:
    if isinstance(distribution, CategoricalDistribution):
        with suppress(ValueError):
            return [distribution.to_external_repr(distribution.to_internal_repr(value))]
    elif isinstance(value, Real) and not math.isnan(value):
        transform = SearchSpaceTransform({"": distribution})
        axis = transform.cube.axes[0]
        clipped = min(max(float(value), axis.low), axis.high)
        if isinstance(distribution, FloatDistribution) and distribution.step is None and clipped == value:
            return [clipped]
        return list(transform.decode_point(transform.to_unit(np.array([clipped]))).values())
    return []
