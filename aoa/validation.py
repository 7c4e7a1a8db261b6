"""Argument validation for the optimizer and the sampler. Every function raises `ValueError` on invalid input."""

from __future__ import annotations

from numbers import Integral
from typing import Any, Literal, get_args

import numpy as np

from aoa.core.unit_cube import Axis, UnitCube
from aoa.population import Settings

Variant = Literal["guided", "published"]


def resolve_settings(variant: str, settings: Settings | None) -> Settings:
    """Check that `variant` exists and accepts `settings`; return `settings`, or the defaults if None."""
    if variant not in get_args(Variant):
        raise ValueError(f"variant must be 'guided' or 'published', not {variant!r}.")
    if settings is not None and (variant != "published" or not isinstance(settings, Settings)):
        raise ValueError("settings must be an aoa.Settings, and apply only to variant='published'.")
    return settings or Settings()


def parse_bounds(bounds: Any, integrality: Any = None) -> UnitCube:
    """Convert `bounds`, either (low, high) pairs or SciPy's `Bounds`, to a unit-cube transform.

    A coordinate for which `integrality` is true takes only the integers within its bounds.
    """
    message = "bounds must be one (low, high) pair of finite numbers for each coordinate, such as [(-5, 5), (0, 1)]."
    try:
        pairs = np.array(
            np.column_stack([bounds.lb, bounds.ub]) if hasattr(bounds, "lb") else list(bounds), dtype=float
        )
    except (TypeError, ValueError) as error:
        raise ValueError(message) from error
    if pairs.shape[1:] != (2,) or not len(pairs) or not np.isfinite(pairs).all():
        raise ValueError(message)
    axes, is_integer = [], _parse_integrality(integrality, len(pairs))
    for index, (low, high) in enumerate(pairs):
        if low > high:
            raise ValueError(f"bounds[{index}] is ({low:g}, {high:g}): low must not exceed high.")
        axes.append(Axis(np.ceil(low), np.floor(high), step=1) if is_integer[index] else Axis(low, high))
        if axes[-1].low > axes[-1].high:
            raise ValueError(f"bounds[{index}] is ({low:g}, {high:g}): integrality requires an integer in that range.")
    return UnitCube(axes)


def _parse_integrality(integrality: Any, dimension_count: int) -> np.ndarray:
    if integrality is None:
        return np.zeros(dimension_count, dtype=bool)
    flags = np.asarray(integrality)
    # Other numbers are rejected, because a list of coordinate indices would otherwise be read as booleans.
    if flags.shape not in ((), (1,), (dimension_count,)) or not all(flag in (0, 1) for flag in flags.flat):
        raise ValueError(f"integrality must be one boolean or {dimension_count} booleans, not {integrality!r}.")
    return np.broadcast_to(flags.astype(bool), dimension_count)


def check_optional_integer(name: str, value: object, minimum: int) -> None:
    """Check that `value`, the argument called `name`, is None or an integer of at least `minimum`."""
    if value is not None and (isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum):
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")


def resolve_seed(seed: int | None) -> int:
    """Return `seed`, or a random seed if None."""
    check_optional_integer("seed", seed, 0)
    return int(np.random.default_rng().integers(2**63) if seed is None else seed)


def convert_rng_to_seed(rng: Any) -> int:
    """Return a seed for `rng`, which is any argument of `numpy.random.default_rng`. A `Generator` is advanced."""
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise ValueError(f"rng must be an integer of at least 0 or a numpy.random.Generator, not {rng!r}.") from error
    entropy: Any = getattr(generator.bit_generator.seed_seq, "entropy", None)
    seed = int(generator.integers(2**63))
    # As in SciPy, n and an unused default_rng(n) are equivalent. Both are also equivalent to seed=n.
    is_unused = isinstance(entropy, Integral) and np.random.default_rng(int(entropy)).integers(2**63) == seed
    return int(entropy) if is_unused else seed
