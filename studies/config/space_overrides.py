"""A user's overrides of a search space: fixing, narrowing or adding parameters."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from aoa.names import suggest_name
from aoa.search_spaces import SPACES, Choice, Float, Int, Parameter, SearchSpace, Value
from aoa.search_spaces.space import get_setting_name
from aoa.trainers.errors import InputError

_RANGE_KEYS = ("low", "high", "log", "step", "start")


def flatten_network_tables(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `overrides` with `{"unet": {"width": 16}}`, as TOML parses `unet.width = 16`, as `{"unet.width": 16}`."""
    flattened: dict[str, Any] = {}
    for name, override in overrides.items():
        if name in SPACES and isinstance(override, Mapping):
            flattened |= {f"{name}.{setting}": value for setting, value in override.items()}
        else:
            flattened[name] = override
    return flattened


def apply_space_overrides(space: SearchSpace, overrides: Mapping[str, Any]) -> SearchSpace:
    """Return `space` with `overrides`: a value fixes a parameter, a list gives its choices, and a table its range."""
    parameters, fixed = dict(space.parameters), dict(space.fixed)
    for name, override in (_get_implied_overrides(space, overrides) | dict(overrides)).items():
        # One network's override of a shared parameter starts from the shared range.
        default = parameters.get(name) or space.parameters.get(get_setting_name(name))
        if isinstance(override, Mapping):
            parameters[name] = _parse_range(name, override, default)
        elif isinstance(override, list | tuple):
            parameters[name] = _parse_list(name, tuple(override), default)
        else:
            fixed[name] = _validate_value(name, override)
            parameters.pop(name, None)
            continue
        fixed.pop(name, None)
    return replace(space, parameters=parameters, fixed=fixed)


def _get_implied_overrides(space: SearchSpace, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `trainable_angles` as true for each network whose `angle_optimizer` is in `overrides`."""
    optimizer_names = [name for name in overrides if get_setting_name(name) == "angle_optimizer"]
    names = (name.replace("angle_optimizer", "trainable_angles") for name in optimizer_names)
    return {name: True for name in names if {name, get_setting_name(name)} & space.parameters.keys()}


def get_boundary_values(parameter: Parameter) -> tuple[Value, ...]:
    """Return the values of `parameter` at which an invalid range fails."""
    return parameter.choices if isinstance(parameter, Choice) else (parameter.low, parameter.high)


def _validate_value(name: str, value: Any) -> Value:
    if not isinstance(value, Value) or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError(f"space.{name} takes finite numbers, text, true or false, not {value!r}.")
    return value


def _parse_list(name: str, choices: tuple, default: Parameter | None) -> Choice:
    if not choices:
        raise InputError(f"space.{name} needs at least one choice.")
    if isinstance(default, Float) and len(choices) == 2:
        raise InputError(
            f"space.{name} = {list(choices)} could be a range or two choices. "
            f"For a range write {{low = {choices[0]}, high = {choices[1]}}}; for choices write {{choices = [...]}}."
        )
    return _create_choice(name, choices, default)


def _create_choice(name: str, choices: tuple, default: Parameter | None) -> Choice:
    choices = tuple(dict.fromkeys(_validate_value(name, choice) for choice in choices))
    return Choice(choices, next((choice for choice in choices if default and choice == default.start), choices[0]))


def _parse_range(name: str, table: Mapping[str, Any], default: Parameter | None) -> Parameter:
    if list(table) == ["choices"] and isinstance(table["choices"], list | tuple) and table["choices"]:
        return _create_choice(name, tuple(table["choices"]), default)
    for key, value in table.items():
        if key not in _RANGE_KEYS:
            raise InputError(f"Unknown key {key!r} in space.{name}. {suggest_name(key, _RANGE_KEYS)}")
        if isinstance(_validate_value(name, value), str) or isinstance(value, bool) != (key == "log"):
            raise InputError(f"space.{name}.{key} must be {'true or false' if key == 'log' else 'a number'}.")
    values = (vars(default) if isinstance(default, Float | Int) else {}) | dict(table)
    if "low" not in values or "high" not in values:
        raise InputError(f"space.{name} needs both low and high.")
    low, high, step = values["low"], values["high"], values.get("step", 1)
    if "step" not in table and (high - low) % step:  # the default step does not fit the new bounds
        step = 1
    log = values.get("log", False) and ("log" in table or step == 1)
    if low > high or (log and low <= 0):
        raise InputError(f"space.{name} needs low <= high, and low > 0 on a log scale; it has {low} and {high}.")
    if not low <= table.get("start", low) <= high:
        raise InputError(f"space.{name}.start must lie from {low} to {high}.")
    start = min(max(values.get("start", math.sqrt(low * high) if log else (low + high) / 2), low), high)
    if isinstance(default, Float) or not (isinstance(low, int) and isinstance(high, int)):
        if "step" in table or isinstance(default, Int):
            raise InputError(f"space.{name} mixes integer steps with fractions. Use integers, or list its choices.")
        return Float(float(low), float(high), float(start), log)
    if not isinstance(step, int) or step < 1 or (log and step > 1) or (high - low) % step:
        raise InputError(f"space.{name} needs an integer step that divides {high} - {low}, and step 1 on a log scale.")
    return Int(low, high, low + round((start - low) / step) * step, log, step)
