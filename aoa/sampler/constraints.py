"""Constraint values in the system attribute that Optuna's own samplers use."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from optuna import Study
from optuna.trial import FrozenTrial

CONSTRAINTS_KEY = "constraints"

ConstraintsFunction = Callable[[FrozenTrial], Sequence[float]]


def get_constraints(trial: FrozenTrial) -> dict[str, float]:
    """Return the constraint values of `trial` by name."""
    if (constraints := getattr(trial, "constraints", None)) is not None:  # Since Optuna 5.
        return constraints
    return {str(index): value for index, value in enumerate(trial.system_attrs.get(CONSTRAINTS_KEY) or ())}


def store_constraints(study: Study, trial: FrozenTrial, constraints_func: ConstraintsFunction) -> None:
    """Write `constraints_func(trial)` to the storage of `study`.

    Raises:
        ValueError: If a value is NaN.
    """
    values = [math.inf]  # Optuna completes the trial even if this raises, and it must not count as feasible.
    try:
        results = [float(value) for value in constraints_func(trial)]
        if any(map(math.isnan, results)):
            raise ValueError(f"constraints_func returned {results} for trial {trial.number}; NaN is not allowed.")
        values = results
    finally:
        study._storage.set_trial_system_attr(trial._trial_id, CONSTRAINTS_KEY, values)
