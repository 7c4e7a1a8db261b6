"""`minimize` with `constraints`, on problems whose optimum is known analytically."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse import csr_array

from aoa import minimize

BOUNDS = [(-5, 5)] * 3
HALF_SPACE = LinearConstraint([1, 1, 1], ub=1.5)


def evaluate_sphere(x):
    return ((x - 1.5) ** 2).sum(axis=0)


@pytest.mark.parametrize(("variant", "budget"), [("published", 400), ("guided", 20)])
@pytest.mark.parametrize(
    ("options", "is_feasible", "expected"),
    [
        ({"constraints": HALF_SPACE}, lambda x: x.sum() <= 1.5, 3),
        ({"constraints": LinearConstraint(csr_array([[1, 1, 1]]), 0, 0)}, lambda x: abs(x.sum()) < 1e-8, 6.75),
        ({"constraints": NonlinearConstraint(lambda x: x @ x, 0, 3)}, lambda x: x @ x <= 3, 0.75),
        ({"constraints": NonlinearConstraint(lambda x: x.sum() > 1.5, 0, 0)}, lambda x: x.sum() <= 1.5, 3),
        (
            {"constraints": NonlinearConstraint(lambda x: np.nan if x[0] > 0.5 else 0, -1, 1)},
            lambda x: x[0] <= 0.5,
            1,
        ),
        (
            {"constraints": [HALF_SPACE, Bounds([-9, -9, 1.5], np.inf)]},
            lambda x: x.sum() <= 1.5 <= x[2],
            4.5,
        ),
        (
            {"constraints": LinearConstraint([1, 1, 1], 2.5, 2.5), "integrality": [True, False, False]},
            lambda x: abs(x.sum() - 2.5) < 1e-8 and x[0] % 1 == 0,
            1.375,
        ),
        (
            {"constraints": LinearConstraint([1, 1, 1], 9, 9), "integrality": True},
            lambda x: x.sum() == 9 and not (x % 1).any(),
            6.75,
        ),
    ],
    ids=["linear", "sparse equality", "nonlinear", "step", "nan", "list", "mixed equality", "integer equality"],
)
def test_reaches_optimum_and_evaluates_only_feasible_points(variant, budget, options, is_feasible, expected):
    points = []
    result = minimize(
        lambda x: points.append(x) or evaluate_sphere(x),
        BOUNDS,
        variant=variant,
        max_evaluations=budget,
        x0=[4, 4, 4],
        rng=0,
        **options,
    )
    assert all(map(is_feasible, points))
    assert np.abs(points).max() <= 5
    assert (result.success, result.nfev, len(points), result.maxcv) == (True, budget, budget, 0)
    assert result.fun == evaluate_sphere(result.x) == pytest.approx(expected, abs=0.1)


def test_reaches_vertex_of_narrow_region():
    # Problem g06 of the CEC 2006 suite.
    circles = NonlinearConstraint(lambda x: (x[0] - [5, 6]) ** 2 + (x[1] - 5) ** 2, [100, 0], [np.inf, 82.81])
    options = {"constraints": circles, "max_evaluations": 300, "rng": 0}
    result = minimize(lambda x: (x[0] - 10) ** 3 + (x[1] - 20) ** 3, [(13, 100), (0, 100)], **options)
    assert result.fun == pytest.approx(-6961.814, abs=0.01)


def test_finds_small_region_without_gradient():
    staircase = NonlinearConstraint(lambda x: np.floor(20 * np.abs(x + 2)).sum(), 0, 0)
    result = minimize(evaluate_sphere, BOUNDS, constraints=staircase, max_evaluations=50, rng=0)
    assert result.success
    assert_allclose(result.x, -2, atol=0.05)


@pytest.mark.parametrize("function", [lambda x: 1e-20 * (x[0] - 1), lambda x: np.exp(x[0]) - np.e])
def test_equality_tolerance_is_independent_of_function_scale(function):
    constraint = NonlinearConstraint(function, 0, 0)
    result = minimize(evaluate_sphere, [(0, 100)], constraints=constraint, max_evaluations=50, rng=0)
    assert result.x[0] == pytest.approx(1, abs=1e-8)


def test_constraint_is_called_within_bounds_and_may_modify_its_argument():
    def overwrite_argument(x):
        assert 0 <= x[0] <= 1
        assert x[1] == 2
        value, x[:] = x[0] + x[2], 99
        return value

    options = {"constraints": NonlinearConstraint(overwrite_argument, 4, np.inf), "max_evaluations": 200, "rng": 0}
    assert_allclose(minimize(evaluate_sphere, [(0, 1), (2, 2), (0, 5)], **options).x, [1, 2, 3], atol=0.01)


def test_infeasible_problem_returns_least_violating_point():
    constraints = [LinearConstraint([1, 1, 1], lb=20), Bounds(-9, 9)]
    result = minimize(lambda x: pytest.fail("Evaluated an infeasible point."), BOUNDS, constraints=constraints, rng=0)
    assert (result.success, result.nfev, result.fun) == (False, 0, np.inf)
    assert "constraints" in result.message
    assert (result.x.tolist(), result.maxcv, result.constr_violation) == ([5, 5, 5], 5, 5)
    assert [violations.tolist() for violations in result.constr] == [[5], [0, 0, 0]]


def test_vectorized_and_mapped_results_equal_serial_result():
    constraint = NonlinearConstraint(lambda x: [x[0] * x[1], x[2]], -np.inf, [1, 0])
    options = {"constraints": constraint, "max_evaluations": 100, "rng": 0}
    expected = minimize(evaluate_sphere, BOUNDS, **options)
    for variation in ({"vectorized": True}, {"workers": map}):
        assert_array_equal(minimize(evaluate_sphere, BOUNDS, **options, **variation).history, expected.history)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"constraints": {"type": "ineq", "fun": sum}}, r"constraints\[0\] must be a LinearConstraint"),
        ({"constraints": [HALF_SPACE, LinearConstraint([1, 1])]}, r"constraints\[1\].A must have 3 columns"),
        ({"constraints": Bounds([0, 0], 1)}, "3 components"),
        ({"constraints": NonlinearConstraint(sum, 1, 0)}, "lb <= ub"),
        ({"constraints": NonlinearConstraint(lambda x: None, 0, 1)}, "must return numbers"),
        ({"constraints": NonlinearConstraint(np.sum, 0, 1), "vectorized": True}, r"\(components, S\)"),
    ],
)
def test_invalid_constraint_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        minimize(evaluate_sphere, BOUNDS, **arguments)
