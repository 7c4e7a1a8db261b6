"""The state of an `ArchimedesOptimizer`, one class per variant.

Points are in the unit cube. Each asked point has an evaluation index; a point that was told but not asked has None.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from aoa.core.candidate_filter import CandidateFilter
from aoa.core.observations import Observations, sanitize_losses
from aoa.core.seeding import create_rng
from aoa.core.unit_cube import UnitCube
from aoa.population import Population, Settings, advance_population
from aoa.schedule import Schedule

RepairFunction = Callable[[np.ndarray], np.ndarray]


class PublishedBackend:
    """The generational algorithm. Evaluation n belongs to object n mod size; asking for object 0 moves all objects."""

    def __init__(self, cube: UnitCube, schedule: Schedule, seed: int, settings: Settings) -> None:
        self._schedule, self._settings, self._rng = schedule, settings, np.random.default_rng(seed)
        self._population = Population.from_positions(self._rng.random((schedule.size, cube.dimension_count)), self._rng)
        self._values = [np.inf] * schedule.size
        self._best, self._best_value = self._population.select_rows([0]), np.inf
        self._proposals = self._population.position.copy()

    def ask(self, first_index: int, count: int) -> np.ndarray:
        """Return the points of `count` evaluations, starting at `first_index`."""
        index, end, chunks = first_index, first_index + count, []
        while index < end:
            object_index = index % self._schedule.size
            if object_index == 0 and index:
                self._start_iteration(index)
            chunks.append(self._proposals[object_index : object_index + end - index])
            index += len(chunks[-1])
        return np.concatenate(chunks)

    def tell(self, indices: list[int | None], points: np.ndarray, values: np.ndarray) -> None:
        """Accept each of `points` that improves its object. Without an index, it competes with the worst object."""
        for row, (index, value) in enumerate(zip(indices, values.tolist(), strict=True)):
            object_index = int(np.argmax(self._values)) if index is None else index % self._schedule.size
            if value < self._values[object_index]:
                self._values[object_index], self._population.position[object_index] = value, points[row]
                if value < self._best_value:
                    self._best, self._best_value = self._population.select_rows([object_index]), value

    def _start_iteration(self, index: int) -> None:
        if self._best_value == np.inf:  # The equations need a best object.
            self._proposals = self._rng.random(self._proposals.shape)
            return
        progress = self._schedule.compute_progress(index)
        moved = advance_population(self._population, self._best, progress, self._rng, self._settings)
        self._proposals, self._population = moved.position, moved._replace(position=self._population.position)


class _RepairingFilter(CandidateFilter):
    """Applies `repair` to the candidates, so that the acquisition function scores the points that can be evaluated."""

    def __init__(
        self, cube: UnitCube, observations: Observations, pending_points: np.ndarray, repair: RepairFunction | None
    ) -> None:
        super().__init__(cube, observations, pending_points)
        self._repair = repair

    def project_points(self, points: np.ndarray) -> np.ndarray:
        points = super().project_points(points)
        return points if self._repair is None else self.cube.to_unit(self._repair(self.cube.from_unit(points)))


class GuidedBackend:
    """Stores the told and the pending points for the guided search."""

    def __init__(self, cube: UnitCube, schedule: Schedule, seed: int, repair: RepairFunction | None) -> None:
        from aoa.proposer import Proposer  # Deferred: the published variant does not need SciPy's solvers.

        self._cube, self._seed, self._repair = cube, seed, repair
        self._proposer = Proposer("guided", schedule, seed)
        self._indices, self._values = np.empty(0, dtype=int), np.empty(0)
        self._points = np.empty((0, cube.dimension_count))
        self._pending: dict[int | None, np.ndarray] = {}

    def ask(self, first_index: int, count: int) -> np.ndarray:
        """Return the points of `count` evaluations, starting at `first_index`."""
        violations = np.empty((len(self._values), 0))
        observations = Observations(self._indices, self._points, sanitize_losses(self._values[:, None]), violations)
        success_count, names = observations.success_count, [str(axis) for axis in range(self._cube.dimension_count)]
        indices = range(first_index, first_index + count)
        for index in indices:
            pending_points = np.array(list(self._pending.values())).reshape(-1, self._cube.dimension_count)
            candidate_filter = _RepairingFilter(self._cube, observations, pending_points, self._repair)
            rng = create_rng(self._seed, index)
            # Results that were told without being asked also count toward the initial design.
            self._pending[index] = self._proposer.propose_point(
                index, names, observations, candidate_filter, rng, preceding_count=max(index, success_count)
            )
        return np.array([self._pending[index] for index in indices])

    def tell(self, indices: list[int | None], points: np.ndarray, values: np.ndarray) -> None:
        """Record `values` at `points`, and remove `indices` from the pending evaluations."""
        for index in indices:
            self._pending.pop(index, None)
        self._indices = np.r_[self._indices, [-1 if index is None else index for index in indices]]
        self._points, self._values = np.concatenate([self._points, points]), np.concatenate([self._values, values])
