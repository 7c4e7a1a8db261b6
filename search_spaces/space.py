"""Search spaces and their parameter types.

A parameter's field names are stored in `run.json`, and its `__str__` is hashed into database study names.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Value = bool | int | float | str
NETWORK_PARAMETER = "network"  # its value NAME activates the parameters named `NAME.setting`
_CONSECUTIVE_TRIAL_COUNT = 4


class _NumericRange:
    low: float
    high: float
    log: bool

    def normalize(self, value: float) -> float:
        """Map `value` to the unit interval: 0 at `low` and 1 at `high`."""
        scale = math.log if self.log else float
        return (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low)) if self.high > self.low else 0.5

    def _interpolate(self, position: float) -> float:
        value = (
            self.low * (self.high / self.low) ** position if self.log else self.low + position * (self.high - self.low)
        )
        return min(max(value, self.low), self.high)


@dataclass(frozen=True)
class Float(_NumericRange):
    """A real-valued parameter.

    Attributes:
        low: The lower bound, inclusive.
        high: The upper bound, inclusive.
        start: The initial value.
        log: Whether to search on a logarithmic scale.
    """

    low: float
    high: float
    start: float
    log: bool = False

    def suggest(self, trial: Any, name: str) -> Value:
        """Return the value that the Optuna `trial` suggests for the parameter `name`."""
        return trial.suggest_float(name, self.low, self.high, log=self.log)

    def denormalize(self, position: float) -> float:
        """Return the value in range that is nearest to `position` on the scale of `normalize`."""
        return self._interpolate(position)

    def __contains__(self, value: Any) -> bool:
        return self.low <= value <= self.high

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + (", log" if self.log else "")


@dataclass(frozen=True)
class Int(_NumericRange):
    """An integer parameter.

    Attributes:
        low: The lower bound, inclusive.
        high: The upper bound, inclusive.
        start: The initial value.
        log: Whether to search on a logarithmic scale.
        step: The spacing of the values, counted from `low`.
    """

    low: int
    high: int
    start: int
    log: bool = False
    step: int = 1

    def suggest(self, trial: Any, name: str) -> Value:
        """Return the value that the Optuna `trial` suggests for the parameter `name`."""
        return trial.suggest_int(name, self.low, self.high, log=self.log, step=self.step)

    def denormalize(self, position: float) -> int:
        """Return the value in range that is nearest to `position` on the scale of `normalize`."""
        return self.low + round((self._interpolate(position) - self.low) / self.step) * self.step

    def __contains__(self, value: Any) -> bool:
        return value in range(self.low, self.high + 1, self.step)

    def __str__(self) -> str:
        return f"{self.low} to {self.high}" + (", log" if self.log else "") + f" by {self.step}" * (self.step > 1)


@dataclass(frozen=True)
class Choice:
    """A categorical parameter.

    Attributes:
        choices: The possible values.
        start: The initial value.
    """

    choices: tuple[Value, ...]
    start: Value

    def suggest(self, trial: Any, name: str) -> Value:
        """Return the value that the Optuna `trial` suggests for the parameter `name`."""
        return trial.suggest_categorical(name, self.choices)

    def __contains__(self, value: Any) -> bool:
        return value in self.choices

    def __str__(self) -> str:
        return " | ".join(map(str, self.choices))


Parameter = Float | Int | Choice


@dataclass(frozen=True)
class SearchSpace:
    """The searched and fixed hyperparameters of a network.

    Names from `training_parameters` configure the trainer. Every other name is an argument of `create_model`.

    Attributes:
        summary: A one-line description of the network.
        parameters: The searched parameters. Their order affects seeded trial sequences.
        fixed: The values that are the same in every trial.
        crop: The side of the training crops, in pixels.
        recommended: Values that usually score higher than the initial ones. They define the starting configuration.
        portfolio: Changes to the starting configuration, each of which is the best on some data.
    """

    summary: str
    parameters: Mapping[str, Parameter]
    fixed: Mapping[str, Value] = field(default_factory=dict)
    crop: int = 256
    recommended: Mapping[str, Value] = field(default_factory=dict)
    portfolio: tuple[Mapping[str, Value], ...] = ()

    @property
    def start(self) -> dict[str, Value]:
        """The initial value of each parameter, which is the paper's where a paper gives one."""
        return {name: parameter.start for name, parameter in self.parameters.items()}

    @property
    def initial_trials(self) -> list[dict[str, Value]]:
        """The initial values, then the starting configuration, if that differs."""
        baseline, recommended = self._apply_values(), self._apply_values(self.recommended)
        return [baseline] if recommended == baseline else [baseline, recommended]

    @property
    def portfolio_trials(self) -> list[dict[str, Value]]:
        """The portfolio's configurations, without those that the ranges make equal to an earlier one."""
        trials = self.initial_trials
        for changes in self.portfolio:
            if (trial := self._apply_values(self.recommended, changes)) not in trials:
                trials.append(trial)
        return trials[len(self.initial_trials) :]

    def get_enqueued_values(self, trial_number: int) -> dict[str, Value] | None:
        """Return the given configuration of a trial, or None if the sampler proposes it.

        After the first few, portfolio entries alternate with proposals, so that a long portfolio cannot crowd them out.
        """
        configurations = [*self.initial_trials, *self.portfolio_trials]
        later_count, is_proposed = divmod(max(trial_number - _CONSECUTIVE_TRIAL_COUNT + 1, 0), 2)
        index = min(trial_number, _CONSECUTIVE_TRIAL_COUNT - 1) + later_count
        return None if is_proposed or index >= len(configurations) else configurations[index]

    def suggest(self, trial: Any) -> dict[str, Value]:
        """Return the fixed values and the values that the Optuna `trial` suggests for the active parameters."""
        values = dict(self.fixed)
        for name, parameter in self.parameters.items():
            if is_active(name, values):
                values[name] = parameter.suggest(trial, name)
        return values

    def _apply_values(self, *layers: Mapping[str, Value]) -> dict[str, Value]:
        """Return the active initial values, overridden by those of each layer that are in range."""
        values = self.start
        for layer in layers:
            values |= {name: value for name, value in layer.items() if value in self.parameters.get(name, ())}
        return {name: value for name, value in values.items() if is_active(name, {**self.fixed, **values})}


def is_active(name: str, values: Mapping[str, Value]) -> bool:
    """Return whether the parameter `name` applies to the network that `values` select, if they select one."""
    network, separator, _ = name.partition(".")
    return not separator or values.get(NETWORK_PARAMETER, network) == network


def get_setting_name(name: str) -> str:
    """Return the parameter `name` without the network prefix that it may have in a conditional space."""
    return name.rpartition(".")[2]


def split_network(values: Mapping[str, Value]) -> tuple[str, dict[str, Value]]:
    """Return the network that the `values` of a conditional space select, and its settings without their prefix."""
    names = sorted(values, key=lambda name: "." in name)  # a network's own value replaces a shared one
    settings = {get_setting_name(name): values[name] for name in names if is_active(name, values)}
    return str(settings.pop(NETWORK_PARAMETER)), settings
