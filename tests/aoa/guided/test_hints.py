import numpy as np
import pytest

from aoa.core.observations import Observations
from aoa.core.unit_cube import Axis, UnitCube
from aoa.guided.candidates import TRUST_REGION_RADIUS, limit_steps
from aoa.guided.hints import Hints, SearchOptions
from aoa.guided.hyperparameters import FitCache
from aoa.guided.training_set import TrainingSet


def observe_sphere(center, trial_count):
    points = np.random.default_rng(trial_count).random((trial_count, 2))
    losses = np.square(points - center).sum(axis=1, keepdims=True)
    return Observations(np.arange(trial_count), points, losses, np.empty((trial_count, 0)))


@pytest.mark.parametrize(
    ("center", "trial_count", "expected_is_weighted"),
    [(0.2, 5, [True]), (0.2, 12, [True, True]), (0.9, 12, [False])],
    ids=["too few trials", "related", "unrelated"],
)
def test_surrogate_of_earlier_study_needs_concordant_results(center, trial_count, expected_is_weighted):
    observations, fit_cache = observe_sphere(center, trial_count), FitCache()
    training_set = TrainingSet(UnitCube([Axis(0, 1)] * 2), observations, fit_cache)
    hints = Hints(SearchOptions(earlier_studies=(observe_sphere(0.2, 30),)), training_set, fit_cache)
    weights = hints.compute_weights(observations.points[observations.rank_rows()])
    assert (weights > 0).tolist() == expected_is_weighted


def test_limit_steps_shortens_only_long_steps_and_keeps_direction():
    rng, best = np.random.default_rng(0), np.array([0.05, 0.5, 1.0])
    candidates = rng.random((200, 3))
    limited = limit_steps(candidates, best, rng)
    assert np.abs(limited - best).max() <= TRUST_REGION_RADIUS
    assert np.array_equal(np.sign(limited - best), np.sign(candidates - best))
    assert np.array_equal(limited == candidates, np.abs(candidates - best) <= TRUST_REGION_RADIUS)
