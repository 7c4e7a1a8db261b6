"""The division of an evaluation budget into a population size and iterations."""

from __future__ import annotations

import math
import warnings
from dataclasses import dataclass

from aoa.validation import Variant, check_optional_integer

OPEN_ENDED_ITERATIONS = 20


@dataclass(frozen=True)
class Schedule:
    """Maps evaluation indices to phases of the search. Pickled samplers store the field names.

    Attributes:
        size: The population size, which is also the size of the initial design.
        budget: The planned number of evaluations, if known.
    """

    size: int
    budget: int | None

    @classmethod
    def from_budget(cls, variant: Variant, budget: int | None, population_size: int | None) -> Schedule:
        """Create a schedule. If `population_size` is None, derive it from `variant` and `budget`."""
        check_optional_integer("population_size", population_size, 2)
        if population_size is not None:
            if budget and population_size >= budget:
                message = f"population_size={population_size} spends all {budget} evaluations on the initial design."
                warnings.warn(message, stacklevel=3)
            return cls(int(population_size), budget)
        if variant == "guided":
            return cls(5 if budget is None else max(min(budget // 4, 5), min(budget // 12, 8), 3), budget)
        return cls(min(max(math.isqrt(budget or 100), 3), 30), budget)

    def compute_progress(self, index: int) -> float:
        """Return t / T for evaluation `index`. Past the budget, or without one, t / T cycles."""
        iteration_count = max(1, math.ceil(self.budget / self.size) - 1) if self.budget else OPEN_ENDED_ITERATIONS
        iteration = index // self.size - 1
        if iteration >= iteration_count:
            iteration, iteration_count = iteration - iteration_count, max(iteration_count, OPEN_ENDED_ITERATIONS)
        # t starts at 0: at t = T the density factor is 0, and every object would repeat the best point.
        return iteration % iteration_count / iteration_count

    def is_design_complete(self, index: int, success_count: int) -> bool:
        """Whether evaluation `index` follows the initial design, given `success_count` successful results.

        Half of the design's results suffice, so that parallel workers never wait.
        """
        return index >= self.size and success_count >= max(2, self.size // 2)
