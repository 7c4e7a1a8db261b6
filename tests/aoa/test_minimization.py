"""The arguments that `minimize` shares with SciPy's `differential_evolution`, except `constraints`."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from aoa import ArchimedesOptimizer, minimize

both_variants = pytest.mark.parametrize(("variant", "budget"), [("published", 600), ("guided", 25)])
short_runs = pytest.mark.parametrize(("variant", "budget"), [("published", 50), ("guided", 10)])
BOUNDS = [(-5, 5)] * 3


def evaluate_sphere(x, center=1.3, offset=0):
    return ((x - center) ** 2).sum() + offset


@both_variants
def test_integer_coordinates_take_only_integers_within_bounds(variant, budget):
    points = []
    result = minimize(
        lambda x: points.append(x) or evaluate_sphere(x),
        [(-4.5, 4.9), (-5, 5), (1.2, 3.8)],
        integrality=[True, False, True],
        x0=[4.9, 0.25, 2.6],
        variant=variant,
        max_evaluations=budget,
        rng=0,
    )
    assert points[0].tolist() == [4, 0.25, 3]
    assert {x[0] for x in points} <= set(range(-4, 5))
    assert {x[2] for x in points} == {2, 3}
    assert_allclose(result.x, [1, 1.3, 2], atol=0.05)


def test_integers_are_sampled_uniformly():
    optimizer = ArchimedesOptimizer([(0, 2)] * 100, integrality=True, seed=0)
    assert_allclose(np.unique(optimizer.ask(30), return_counts=True)[1], [1000] * 3, rtol=0.1)


def test_guided_variant_covers_integer_grid_before_repeating_a_point():
    points = []
    options = {"integrality": True, "variant": "guided", "max_evaluations": 11, "rng": 0}
    minimize(lambda x: points.append(tuple(x)) or evaluate_sphere(x), [(0, 2)] * 2, **options)
    assert len(set(points[:9])) == 9


@pytest.mark.parametrize(("args", "expected"), [([2, 7], (2, 7)), ((2, 7), (2, 7)), (([2, 7],), ([2, 7],)), (2, (2,))])
def test_args_are_unpacked(args, expected):
    received = []
    minimize(lambda x, *arguments: received.append(arguments) or 0, BOUNDS, args, max_evaluations=4)
    assert received == [expected] * 4


@short_runs
def test_rng_is_equivalent_to_seed_and_generator_is_advanced(variant, budget):
    def find_minimum(**options):
        return minimize(evaluate_sphere, BOUNDS, variant=variant, max_evaluations=budget, **options).x.tolist()

    generator, equal_generator = np.random.default_rng(3), np.random.default_rng(3)
    expected = find_minimum(seed=3)
    assert find_minimum(rng=3) == find_minimum(rng=generator) == find_minimum(rng=equal_generator) == expected
    assert find_minimum(rng=generator) == find_minimum(rng=equal_generator) != expected


def test_spawned_generators_give_different_results():
    generators = np.random.default_rng(3).spawn(2)
    assert len({minimize(evaluate_sphere, BOUNDS, max_evaluations=4, rng=rng).fun for rng in generators}) == 2


@short_runs
def test_result_is_independent_of_workers(variant, budget):
    batch_sizes = []

    def map_pickled(function, points):  # Like Pool.map, it requires a picklable function.
        batch_sizes.append(len(points))
        return map(pickle.loads(pickle.dumps(function)), points)

    options = {"args": [2, 7], "variant": variant, "max_evaluations": budget, "population_size": 5, "rng": 0}
    expected = minimize(evaluate_sphere, BOUNDS, workers=1, **options)
    assert_array_equal(minimize(evaluate_sphere, BOUNDS, workers=map_pickled, **options).history, expected.history)
    assert batch_sizes == [5] * (budget // 5)
    for workers in (2, -1):
        result = minimize(lambda x, a, b: ((x - a) ** 2).sum() + b, BOUNDS, workers=workers, **options)
        assert_array_equal(result.history, expected.history)


def test_workers_overrides_vectorized():
    shapes = set()
    with pytest.warns(UserWarning, match="overrides vectorized"):
        minimize(lambda x: shapes.add(x.shape) or 0, BOUNDS, max_evaluations=9, vectorized=True, workers=map)
    assert shapes == {(3,)}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"integrality": [True, False]}, "3 booleans"),
        ({"integrality": [0, 1, 2]}, "3 booleans"),
        ({"integrality": "yes"}, "3 booleans"),
        ({"integrality": True, "bounds": [(0, 1), (0.2, 0.8)]}, r"bounds\[1\].*integer"),
        ({"workers": 0}, "workers must"),
        ({"workers": 1.5}, "workers must"),
        ({"workers": 2, "n_jobs": 2}, "workers or n_jobs"),
        ({"workers": lambda function, points: [1.0]}, "one number"),
        ({"rng": -1}, "rng must"),
        ({"rng": "one"}, "rng must"),
        ({"rng": 0, "seed": 0}, "seed or rng"),
    ],
)
def test_invalid_argument_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        minimize(**{"func": evaluate_sphere, "bounds": BOUNDS, **arguments})
