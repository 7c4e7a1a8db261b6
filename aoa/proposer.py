"""The choice between the initial design, the guided search and a published move."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from aoa.core.candidate_filter import CandidateFilter
from aoa.core.initial_design import sample_design_point
from aoa.core.observations import Observations
from aoa.core.unit_cube import UnitCube
from aoa.guided.hints import SearchOptions
from aoa.guided.search import GuidedSearch
from aoa.schedule import Schedule
from aoa.validation import Variant

CHECK_POINT_COUNT = 2  # The design points that a given configuration must outrank to end the design.


class Proposer:
    """Proposes one point at a time, for the sampler and for the guided `ArchimedesOptimizer`.

    Args:
        variant: The guided variant centers its initial design.
        schedule: Gives the size of the initial design.
        seed: The seed of the initial design.
    """

    def __init__(self, variant: Variant, schedule: Schedule, seed: int) -> None:
        self._is_centered, self._schedule, self._seed = variant == "guided", schedule, seed
        self._search = GuidedSearch()

    def sample_design_point(self, index: int, names: list[str], cube: UnitCube) -> np.ndarray:
        """Return point `index` of the initial design in `cube`, whose columns are the parameters `names`."""
        return sample_design_point(self._seed, index, names, cube, self._schedule.size, centered=self._is_centered)

    def propose_point(
        self,
        index: int,
        names: list[str],
        observations: Observations,
        candidate_filter: CandidateFilter,
        rng: np.random.Generator,
        *,
        preceding_count: int,
        concurrent_count: int = 0,
        move_object: Callable[[], np.ndarray] | None = None,
        given_indices: Sequence[int] = (),
        options: SearchOptions | None = None,
    ) -> np.ndarray:
        """Return a point that is neither finished nor pending, unless the space is exhausted.

        Args:
            index: The trial number or evaluation index.
            names: The parameter name of each column.
            observations: The finished trials.
            candidate_filter: Projects and deduplicates the point.
            rng: The random stream of this trial.
            preceding_count: The number of evaluations that count toward the initial design.
            concurrent_count: See `GuidedSearch.propose_point`.
            move_object: Computes the published variant's move. If None, the guided search is used.
            given_indices: The evaluations of configurations that the user gave. A good one shortens the design.
            options: See `GuidedSearch.propose_point`.
        """
        is_design_complete = self._schedule.is_design_complete(preceding_count, observations.success_count)
        if not is_design_complete and not _is_given_point_best(observations, given_indices):
            point = self.sample_design_point(index, names, candidate_filter.cube)
        elif move_object is not None:
            point = move_object()
        else:
            return self._search.propose_point(index, observations, candidate_filter, rng, concurrent_count, options)
        return candidate_filter.deduplicate_point(point, rng)


def _is_given_point_best(observations: Observations, given_indices: Sequence[int]) -> bool:
    if not given_indices:
        return False
    count = len(given_indices) + CHECK_POINT_COUNT
    first = observations.split_at(count)[0]
    return first.success_count == count and first.trial_numbers[first.rank_rows()[0]] in given_indices
