import numpy as np
import pytest

from aoa.core.pareto import find_non_dominated


@pytest.mark.parametrize("objective_count", [2, 3, 5])
def test_front_matches_pairwise_comparison(objective_count):
    losses = np.random.default_rng(objective_count).integers(6, size=(60, objective_count)).astype(float)
    expected = {tuple(a) for a in losses if not any((b <= a).all() and (b < a).any() for b in losses)}
    assert sorted(map(tuple, losses[find_non_dominated(losses)])) == sorted(expected)
