"""The algorithm without Optuna, with an ask-and-tell interface."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from aoa.ask_tell import GuidedBackend, PublishedBackend, RepairFunction
from aoa.population import Settings
from aoa.schedule import Schedule
from aoa.validation import Variant, check_optional_integer, parse_bounds, resolve_seed, resolve_settings

if TYPE_CHECKING:
    from scipy.optimize import Bounds

DEFAULT_EVALUATIONS = {"published": 5000, "guided": 100}


class ArchimedesOptimizer:
    """An ask-and-tell minimizer for box-constrained problems.

    Args:
        bounds: One (low, high) pair for each coordinate, or SciPy's `Bounds`.
        max_evaluations: The evaluation budget, which sets the schedule: by default 5,000, or 100 if guided.
            The search may exceed it.
        variant: "published" for cheap functions; "guided" spends milliseconds on each point to need far fewer.
        population_size: The number of objects, or the size of the initial design if guided.
        seed: The random seed. If None, one is drawn.
        settings: The constants of the published variant.
        integrality: One boolean for each coordinate, or one for all: whether it takes only integer values.
        repair: Maps an array of shape (count, dimensions) to valid points within the bounds, which `ask` returns
            instead. It must leave valid points unchanged. The guided variant also applies it to every candidate.

    Attributes:
        best_x: The best point told so far, or None.
        best_value: Its value, or infinity.
        evaluations: The number of results told.

    Raises:
        ValueError: If an argument is out of range, or `settings` is passed with the guided variant.
    """

    def __init__(
        self,
        bounds: ArrayLike | Bounds,
        *,
        max_evaluations: int | None = None,
        variant: Variant = "published",
        population_size: int | None = None,
        seed: int | None = None,
        settings: Settings | None = None,
        integrality: ArrayLike | None = None,
        repair: RepairFunction | None = None,
    ) -> None:
        check_optional_integer("max_evaluations", max_evaluations, 1)
        settings = resolve_settings(variant, settings)
        self._cube, self._repair = parse_bounds(bounds, integrality), repair
        self.max_evaluations = int(max_evaluations or DEFAULT_EVALUATIONS[variant])
        schedule = Schedule.from_budget(variant, self.max_evaluations, population_size)
        self.population_size, self.seed = schedule.size, resolve_seed(seed)
        self._backend = (
            GuidedBackend(self._cube, schedule, self.seed, repair)
            if variant == "guided"
            else PublishedBackend(self._cube, schedule, self.seed, settings)
        )
        self._pending_indices: dict[bytes, list[int]] = {}
        self._asked_count = 0
        self.best_x: np.ndarray | None = None
        self.best_value, self.evaluations = math.inf, 0

    def ask(self, count: int | None = None) -> np.ndarray:
        """Propose points to evaluate.

        Args:
            count: The number of points, or None for a single one.

        Returns:
            An array of shape (count, dimensions), or (dimensions,) if `count` is None.
        """
        check_optional_integer("count", count, 1)
        points = self._cube.from_unit(self._backend.ask(self._asked_count, count or 1))
        if self._repair is not None:
            points = np.asarray(self._repair(points), dtype=float)
        for index, point in enumerate(points, self._asked_count):
            self._pending_indices.setdefault(point.tobytes(), []).append(index)
        self._asked_count += len(points)
        return points[0] if count is None else points

    def tell(self, solutions: Iterable[tuple[ArrayLike, float]]) -> None:
        """Record results, in any order and in batches of any size.

        Args:
            solutions: (point, value) pairs. NaN and infinity rank last. A point that `ask` did not return replaces
                the nearest pending point, if there is one.

        Raises:
            ValueError: If a point has the wrong shape or is not finite, or a value is not a number.
        """
        pairs = list(solutions)
        if not pairs:
            return
        try:
            points = np.array([point for point, _ in pairs], dtype=float)
            values = np.array([value for _, value in pairs], dtype=float).reshape(len(pairs))
        except (TypeError, ValueError) as error:
            raise ValueError("tell takes (point, value) pairs, each value a single number.") from error
        if points.shape[1:] != (self._cube.dimension_count,) or not np.isfinite(points).all():
            raise ValueError(f"Each point must be {self._cube.dimension_count} finite numbers.")
        values = np.fmin(values, np.inf)
        indices = [self._pop_evaluation_index(point) for point in points]
        self._backend.tell(indices, self._cube.to_unit(points).clip(-1, 2), values)
        self.evaluations += len(values)
        best_row = values.argmin()
        if values[best_row] < self.best_value:
            self.best_x, self.best_value = points[best_row], float(values[best_row])

    def should_stop(self) -> bool:
        """Whether `max_evaluations` results have been told."""
        return self.evaluations >= self.max_evaluations

    def _pop_evaluation_index(self, point: np.ndarray) -> int | None:
        """Remove the pending evaluation nearest to `point` and return its index, or None if none is pending."""
        key = point.tobytes()
        if key not in self._pending_indices:
            # The caller rounded or replaced a point.
            if not self._pending_indices:
                return None
            keys = list(self._pending_indices)
            pending_points = np.frombuffer(b"".join(keys)).reshape(len(keys), -1)
            key = keys[np.abs(self._cube.to_unit(pending_points) - self._cube.to_unit(point)).sum(axis=1).argmin()]
        index = self._pending_indices[key].pop(0)
        if not self._pending_indices[key]:
            del self._pending_indices[key]
        return index
