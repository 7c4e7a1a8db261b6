"""SciPy's constraint objects as one vector function with lower and upper limits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

Constraint: TypeAlias = LinearConstraint | NonlinearConstraint | Bounds

EQUALITY_TOLERANCE = 1e-12  # As a fraction of the component's median magnitude.
MAX_MAGNITUDE = 1e4  # A steep function is far larger at most points than near its limits.


def parse_constraints(constraints: Any, dimension_count: int) -> list[Constraint]:
    """Return `constraints`, which is one constraint or a collection of them, as a list.

    Raises:
        ValueError: If a constraint has another type, or its matrix does not have `dimension_count` columns.
    """
    items = list(constraints) if isinstance(constraints, list | tuple | set) else [constraints]
    for index, item in enumerate(items):
        if not isinstance(item, Constraint):
            raise ValueError(
                f"constraints[{index}] must be a LinearConstraint, NonlinearConstraint or Bounds, not {item!r}."
            )
        if isinstance(item, LinearConstraint) and item.A.shape[1] != dimension_count:
            raise ValueError(f"constraints[{index}].A must have {dimension_count} columns, not {item.A.shape[1]}.")
    return items


class ConstraintSystem:
    """The components of several constraints, concatenated.

    Args:
        constraints: SciPy's constraints.
        sample_points: Rows that determine the number of components and their median magnitudes.
        vectorized: Whether a `NonlinearConstraint` maps shape (dimensions, S) to (components, S).

    Attributes:
        lower: The lower limit of each component.
        upper: The upper limit of each component.
        tolerance: The rounding error of each component. The limits of an equality are widened by it.

    Raises:
        ValueError: If a constraint's `lb` or `ub` does not match its components, or `lb` exceeds `ub`.
    """

    def __init__(self, constraints: Sequence[Constraint], sample_points: np.ndarray, *, vectorized: bool) -> None:
        self._constraints, self._is_vectorized = constraints, vectorized
        blocks = [self._evaluate_constraint(index, sample_points) for index in range(len(constraints))]
        self._split_indices = np.cumsum([block.shape[1] for block in blocks])[:-1]
        lower, upper = np.hstack([self._parse_limits(index, block.shape[1]) for index, block in enumerate(blocks)])
        magnitudes = np.ma.median(np.ma.masked_invalid(np.abs(np.hstack(blocks))), axis=0).filled(0)
        magnitudes, is_equality = np.minimum(magnitudes, MAX_MAGNITUDE), lower == upper
        self.tolerance = EQUALITY_TOLERANCE * np.maximum(magnitudes, np.where(is_equality, np.abs(lower), 0))
        self.lower, self.upper = lower - is_equality * self.tolerance, upper + is_equality * self.tolerance

    def compute_values(self, points: np.ndarray) -> np.ndarray:
        """Return the components at `points`, with shape (points, components)."""
        return np.hstack([self._evaluate_constraint(index, points) for index in range(len(self._constraints))])

    def compute_violations(self, values: np.ndarray) -> np.ndarray:
        """Return the distance of the component `values` from their limits: 0 within them, and infinity for NaN."""
        with np.errstate(invalid="ignore"):  # An infinite value may equal its limit.
            violations = np.fmax(np.fmax(self.lower - values, values - self.upper), 0)
        return np.where(np.isnan(values), np.inf, violations)

    def create_result_fields(self, x: np.ndarray) -> dict[str, Any]:
        """Return the fields that `differential_evolution` adds to a constrained result at `x`."""
        (violations,) = self.compute_violations(self.compute_values(x[None]))
        maximum = float(violations.max(initial=0))
        return {"constr": np.split(violations, self._split_indices), "constr_violation": maximum, "maxcv": maximum}

    def _evaluate_constraint(self, index: int, points: np.ndarray) -> np.ndarray:
        constraint = self._constraints[index]
        if isinstance(constraint, Bounds):
            return points
        if isinstance(constraint, LinearConstraint):
            return np.asarray(constraint.A @ points.T).T
        points = points.copy()  # `fun` may modify its argument.
        outputs = [constraint.fun(points.T)] if self._is_vectorized else [constraint.fun(x) for x in points]
        try:
            if outputs[0] is None:
                raise TypeError("The function returned None.")
            values = np.array(outputs, dtype=float)
            if self._is_vectorized:
                return values.reshape(-1, values.shape[-1]).T.reshape(len(points), values.size // values.shape[-1])
            return values.reshape(len(points), -1)
        except (TypeError, ValueError) as error:
            shape = (
                "(components, S) for an argument of shape (dimensions, S)" if self._is_vectorized else "(components,)"
            )
            raise ValueError(f"constraints[{index}].fun must return numbers of shape {shape}.") from error

    def _parse_limits(self, index: int, component_count: int) -> np.ndarray:
        constraint = self._constraints[index]
        message = (
            f"constraints[{index}] has {component_count} components; lb and ub need 1 or {component_count} numbers"
        )
        try:
            limits = np.array(
                [np.broadcast_to(x, component_count) for x in (constraint.lb, constraint.ub)], dtype=np.float64
            )
        except (TypeError, ValueError) as error:
            raise ValueError(f"{message} each.") from error
        if not (limits[0] <= limits[1]).all():
            raise ValueError(f"{message} each with lb <= ub, not {constraint.lb!r} and {constraint.ub!r}.")
        return limits
