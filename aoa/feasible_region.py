"""Repair of points that violate constraints, so that the objective is evaluated at feasible points only."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from aoa.constraints import Constraint, ConstraintSystem
from aoa.core.seeding import create_rng
from aoa.core.unit_cube import UnitCube
from aoa.optimizer import ArchimedesOptimizer

SAMPLE_SIZE = 64
FEASIBILITY_EVALUATIONS = 20_000
NEWTON_STEP_COUNT = 12
DIFFERENCE_STEP = 1e-7  # As a fraction of each continuous range.
OVERSHOOT = 1e-3  # As a fraction of the violation. Without it, Newton steps stay outside a convex region.
INTEGER_WEIGHT = 1e-3  # Integer coordinates move only where continuous ones cannot satisfy the constraints.
BISECTION_STEP_COUNT = 7
MIN_BISECTION_EXPONENT = -24.0


class FeasibleRegion:
    """The points within the bounds that satisfy all constraints.

    Args:
        constraints: SciPy's constraints.
        cube: The bounds, and which coordinates are integers.
        seed: The random seed.
        vectorized: See `ConstraintSystem`.

    Attributes:
        system: The constraints as one function.
    """

    def __init__(self, constraints: Sequence[Constraint], cube: UnitCube, seed: int, *, vectorized: bool) -> None:
        self._cube, self._rng = cube, create_rng(seed, 0, "repair")
        self._bounds = np.array([(axis.low, axis.high) for axis in cube.axes])
        self._low, self._high = self._bounds.T
        self._sample_points = cube.from_unit(self._rng.random((SAMPLE_SIZE, cube.dimension_count)))
        self.system = ConstraintSystem(constraints, self._sample_points, vectorized=vectorized)
        self._anchors = self._sample_points[:0]

    @property
    def is_empty(self) -> bool:
        """Whether `search_feasible_points` has found no feasible point."""
        return not len(self._anchors)

    def search_feasible_points(self, x0: np.ndarray | None) -> np.ndarray:
        """Find the feasible points that `repair_points` needs, also trying `x0`; return the least violating point."""
        points, _ = self._project_points(self._sample_points if x0 is None else np.vstack([x0, self._sample_points]))
        violations = self._compute_total_violations(points)
        if violations.all():
            point = self._minimize_violation()[None]
            points = np.vstack([points, point, self._project_points(point)[0]])
            violations = self._compute_total_violations(points)
        self._anchors = points[violations == 0]
        return points[violations.argmin()]

    def repair_points(self, points: np.ndarray) -> np.ndarray:
        """Return `points`, with each infeasible row replaced by a nearby feasible one."""
        repaired, failed_rows = self._project_points(points)
        if len(failed_rows):
            repaired[failed_rows] = self._bisect_toward_anchors(points[failed_rows])
        return repaired

    def _compute_total_violations(self, points: np.ndarray) -> np.ndarray:
        return self.system.compute_violations(self.system.compute_values(points)).sum(axis=1)

    def _minimize_violation(self) -> np.ndarray:
        optimizer = ArchimedesOptimizer(
            self._bounds,
            max_evaluations=FEASIBILITY_EVALUATIONS,
            seed=int(self._rng.integers(2**63)),
            integrality=self._cube.is_discrete,
        )
        while optimizer.best_value > 0 and not optimizer.should_stop():
            points = optimizer.ask(optimizer.population_size)
            optimizer.tell(zip(points, self._compute_total_violations(points), strict=True))
        return self._sample_points[0] if optimizer.best_x is None else optimizer.best_x

    def _project_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apply minimum-norm Newton steps to `points`; return the result and the indices of its infeasible rows."""
        system, points, rows = self.system, points.copy(), np.arange(len(points))
        # A component stays active and a clipped coordinate stays fixed, so that a step does not undo an earlier one.
        is_active = np.zeros((len(points), len(system.lower)), dtype=bool)
        weights = np.tile(np.where(self._cube.is_discrete, INTEGER_WEIGHT, 1.0), (len(points), 1))
        for step_index in range(NEWTON_STEP_COUNT + 1):
            values = system.compute_values(points[rows])
            violations = system.compute_violations(values)
            is_infeasible = violations.any(axis=1)
            rows, values, violations = rows[is_infeasible], values[is_infeasible], violations[is_infeasible]
            if not len(rows) or step_index == NEWTON_STEP_COUNT:
                break
            is_active[rows] |= violations > 0
            jacobians = self._estimate_jacobians(points[rows], values) * is_active[rows, :, None] * weights[rows, None]
            if not jacobians.any():
                break
            steps = _solve_least_norm(jacobians, self._compute_residuals(values, violations))
            moved = points[rows] + steps * weights[rows] * (self._high - self._low)
            # Stochastic rounding lets a step of less than 0.5 take effect.
            moved = np.where(self._cube.is_discrete, np.floor(moved + self._rng.random(moved.shape)), moved)
            points[rows] = moved.clip(self._low, self._high)
            weights[rows] *= points[rows] == moved
        return points, rows

    def _compute_residuals(self, values: np.ndarray, violations: np.ndarray) -> np.ndarray:
        """Return the change of each component that moves it slightly inside its limits; 0 if it is not finite."""
        system = self.system
        margins = np.minimum(OVERSHOOT * violations + system.tolerance, (system.upper - system.lower) / 2)
        residuals = np.where(values < system.lower, 1, -1) * (violations + margins)
        return np.where((violations > 0) & np.isfinite(residuals), residuals, 0)

    def _estimate_jacobians(self, points: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return finite differences per range, of shape (points, components, dimensions), sampled within the bounds."""
        widths = self._high - self._low
        offsets = np.where(self._cube.is_discrete, np.minimum(widths, 1), DIFFERENCE_STEP * widths)
        offsets = np.where(points + offsets <= self._high, offsets, -offsets)
        neighbors = points[:, None] + offsets[:, None] * np.eye(len(widths))
        neighbor_values = self.system.compute_values(neighbors.reshape(-1, len(widths))).reshape(*points.shape, -1)
        with np.errstate(divide="ignore", invalid="ignore"):  # Equal bounds, or a value that is not finite.
            slopes = (neighbor_values - values[:, None]) * (widths / offsets)[:, :, None]
        return np.where(np.isfinite(slopes), slopes, 0).transpose(0, 2, 1)

    def _bisect_toward_anchors(self, points: np.ndarray) -> np.ndarray:
        """Return a feasible point on the segment from each of `points` to a random anchor. It needs no gradient."""
        anchors = self._anchors[self._rng.integers(len(self._anchors), size=len(points))]
        # Bisecting the exponent of the step keeps the error proportional to the distance from the region.
        repaired, exponents = anchors, np.zeros((len(points), 1))
        for step_index in range(1, BISECTION_STEP_COUNT + 1):
            trial_exponents = exponents + MIN_BISECTION_EXPONENT / 2**step_index
            moved = points + 2**trial_exponents * (anchors - points)
            moved = np.where(self._cube.is_discrete, np.rint(moved), moved).clip(self._low, self._high)
            is_feasible = self._compute_total_violations(moved)[:, None] == 0
            repaired, exponents = (
                np.where(is_feasible, moved, repaired),
                np.where(is_feasible, trial_exponents, exponents),
            )
        return repaired


def _solve_least_norm(matrices: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Solve each of the linear systems. Rows are normalized, so that the rank does not depend on their units."""
    scales = np.abs(matrices).max(axis=2, keepdims=True)
    scales[scales == 0] = np.inf
    return (np.linalg.pinv(matrices / scales, rcond=1e-6) @ (residuals[:, :, None] / scales))[:, :, 0]
