"""Conversion of Optuna parameters to and from the unit cube."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from aoa.core.unit_cube import Axis, UnitCube

BOUND_MARGIN = 1e-13  # As a fraction of the range. An objective may be undefined at a float's exact bound.


class SearchSpaceTransform:
    """Converts parameter dictionaries to points and back. NaN marks an absent parameter.

    Args:
        distributions: One float, integer or categorical distribution per column.

    Raises:
        TypeError: If a distribution has another type.
    """

    def __init__(self, distributions: Mapping[str, BaseDistribution]) -> None:
        self.distributions = dict(distributions)
        self.cube = UnitCube([_create_axis(distribution) for distribution in distributions.values()])

    def to_unit(self, internal_values: np.ndarray) -> np.ndarray:
        """Convert Optuna's `internal_values` to points. Values from a wider range are clipped to [-1, 2]."""
        return self.cube.to_unit(internal_values).clip(-1, 2)

    def encode_params(self, rows: Sequence[Mapping[str, Any]]) -> np.ndarray:
        """Return one point per parameter dictionary in `rows`."""
        internal_values = np.full((len(rows), self.cube.dimension_count), np.nan)
        for row, params in zip(internal_values, rows, strict=True):
            for index, (name, distribution) in enumerate(self.distributions.items()):
                if name in params:
                    with suppress(ValueError):  # A value that is no longer a valid choice counts as absent.
                        row[index] = distribution.to_internal_repr(params[name])
        return self.to_unit(internal_values)

    def decode_point(self, point: np.ndarray) -> dict[str, Any]:
        """Return the parameters at `point`, rounded to their step and clipped to the interior of their range."""
        point = point.clip(BOUND_MARGIN, 1 - BOUND_MARGIN)
        columns = zip(self.distributions.items(), self.cube.from_unit(point).tolist(), strict=True)
        return {
            name: _to_external_value(distribution, value)
            for (name, distribution), value in columns
            if not np.isnan(value)
        }


def _create_axis(distribution: BaseDistribution) -> Axis:
    if isinstance(distribution, CategoricalDistribution):
        return Axis(0, len(distribution.choices) - 1, step=1, categorical=True)
    if isinstance(distribution, FloatDistribution | IntDistribution):
        return Axis(distribution.low, distribution.high, distribution.step or 0, distribution.log)
    raise TypeError(f"ArchimedesSampler takes float, integer and categorical distributions, not {distribution!r}.")


def _to_external_value(distribution: BaseDistribution, internal_value: float) -> Any:
    if isinstance(distribution, IntDistribution):  # Above 2**53, float rounding can exceed the bounds.
        return min(max(int(internal_value), distribution.low), distribution.high)
    if isinstance(distribution, FloatDistribution) and distribution.step is None:
        low, high = distribution.low, distribution.high
        return min(max(internal_value, math.nextafter(low, high)), math.nextafter(high, low))
    return distribution.to_external_repr(internal_value)
