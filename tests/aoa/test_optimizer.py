import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, OptimizeResult

from aoa import ArchimedesOptimizer, Settings, equations, minimize

both_variants = pytest.mark.parametrize(("variant", "budget"), [("published", 600), ("guided", 30)])
BOUNDS = [(-5, 5)] * 3


def evaluate_sphere(x, center=1.5):
    return ((x.T - center) ** 2).sum(axis=-1)


def test_minimizes_shifted_sphere():
    shifts = np.random.default_rng(0).uniform(-80, 80, (9, 10))
    values = [
        minimize(evaluate_sphere, [(-100, 100)] * 10, (shift,), max_evaluations=5000, seed=seed, vectorized=True).fun
        for seed, shift in enumerate(shifts)
    ]
    assert np.median(values) < 5


@both_variants
def test_result_follows_scipy_conventions(variant, budget):
    evaluated_points = []
    result = minimize(
        lambda x: evaluated_points.append(x) or evaluate_sphere(x),
        Bounds([-5] * 3, 5),
        max_evaluations=budget + 1,
        variant=variant,
        seed=0,
    )
    assert isinstance(result, OptimizeResult)
    assert result.success
    assert result.nfev == len(evaluated_points) == budget + 1
    assert result.fun == evaluate_sphere(result.x) < 0.05
    assert_array_equal(result.history, np.minimum.accumulate([evaluate_sphere(x) for x in evaluated_points]))
    assert np.abs(evaluated_points).max() <= 5


@pytest.mark.parametrize(("variant", "budget"), [("published", 300), ("guided", 14)])
def test_invariant_to_translation_and_scaling(variant, budget):
    scale, shift = np.array([1e-3, 1, 4e5]), np.array([7, -300, 1e6])
    options = {"max_evaluations": budget, "variant": variant, "seed": 1}
    expected = minimize(evaluate_sphere, BOUNDS, **options)
    transformed = minimize(
        lambda x: evaluate_sphere((x - shift) / scale), np.array(BOUNDS) * scale[:, None] + shift[:, None], **options
    )
    assert_allclose(transformed.history, expected.history, rtol=1e-4)
    assert_allclose((transformed.x - shift) / scale, expected.x, rtol=1e-4)


@pytest.mark.parametrize("settings", [Settings(), Settings.paper()])
@pytest.mark.parametrize("budget", [30, 5000])
def test_both_phases_occur(monkeypatch, settings, budget):
    # Each move returns its own constant, so an evaluated point identifies the move that produced it.
    monkeypatch.setattr(equations, "apply_collision_move", lambda position, *_, **__: np.full_like(position, -0.25))
    monkeypatch.setattr(equations, "apply_equilibrium_move", lambda position, *_, **__: np.full_like(position, 0.25))
    batches = []

    def record_batch(points):
        batches.append(points)
        return evaluate_sphere(points)

    minimize(record_batch, BOUNDS, max_evaluations=budget, settings=settings, vectorized=True, seed=0)
    assert_allclose(batches[1], -2.5)
    assert_allclose(batches[-1], 2.5)


def test_guided_design_skips_point_that_was_already_told():
    first, second = (ArchimedesOptimizer(BOUNDS, variant="guided", seed=0) for _ in range(2))
    point = first.ask()
    second.tell([(point, 1.0)])
    assert not np.allclose(second.ask(), point)


def test_vectorized_and_parallel_results_equal_serial_result():
    def evaluate_columns(x):
        return ((x - 1.5) ** 2).sum(axis=0)

    expected = minimize(evaluate_columns, BOUNDS, max_evaluations=50, seed=0)
    for options in [{"vectorized": True}, {"n_jobs": 2}, {"vectorized": True, "n_jobs": 2}]:
        assert_array_equal(
            minimize(evaluate_columns, BOUNDS, max_evaluations=50, seed=0, **options).history, expected.history
        )


@both_variants
def test_nan_ranks_last(variant, budget):
    options = {"max_evaluations": budget, "variant": variant, "seed": 0}
    assert minimize(lambda x: np.nan if x[0] < 0 else evaluate_sphere(x), BOUNDS, **options).fun < 0.5
    assert not minimize(lambda x: np.nan, BOUNDS, **options).success


@both_variants
def test_x0_is_evaluated_first_and_equal_bounds_fix_coordinate(variant, budget):
    evaluated_points, bounds = [], [(-5, 5), (2, 2)]
    result = minimize(
        lambda x: evaluated_points.append(x) or evaluate_sphere(x),
        bounds,
        x0=[1.4, 2],
        max_evaluations=budget,
        variant=variant,
    )
    assert evaluated_points[0].tolist() == [1.4, 2]
    assert {x[1] for x in evaluated_points} == {2}
    assert result.fun < 0.26


def test_function_may_modify_its_argument():
    def overwrite_argument(x):
        value, x[:] = evaluate_sphere(x), 99
        return value

    assert (
        minimize(overwrite_argument, BOUNDS, max_evaluations=99, seed=0).fun
        == minimize(evaluate_sphere, BOUNDS, max_evaluations=99, seed=0).fun
    )


def test_callback_stops_minimization():
    result = minimize(evaluate_sphere, BOUNDS, callback=lambda intermediate: intermediate.nit == 3, population_size=10)
    assert (result.nfev, len(result.history), result.success) == (30, 30, False)


@both_variants
def test_tell_accepts_any_order_and_rounded_points(variant, budget):
    optimizer = ArchimedesOptimizer(BOUNDS, max_evaluations=budget, variant=variant, seed=0)
    while not optimizer.should_stop():
        points = [optimizer.ask().round(2), *optimizer.ask(2)]
        optimizer.tell((x, evaluate_sphere(x)) for x in reversed(points))
    assert optimizer.best_value == evaluate_sphere(optimizer.best_x) < 0.1


@both_variants
def test_unrequested_point_guides_search(variant, budget):
    optimizer, values = ArchimedesOptimizer([(-50, 50)] * 6, max_evaluations=budget, variant=variant, seed=0), []
    optimizer.tell([(np.full(6, 30), -1)])
    while not optimizer.should_stop():
        values.append(evaluate_sphere(x := optimizer.ask(), 30))
        optimizer.tell([(x, -1 / (1 + values[-1]))])
    assert min(values) < 25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": (0, 1)}, "pair"),
        ({"bounds": []}, "pair"),
        ({"bounds": [(0, None)]}, "finite"),
        ({"bounds": [(0, 1), (3, 2)]}, r"bounds\[1\]"),
        ({"max_evaluations": 0}, "max_evaluations"),
        ({"variant": "best"}, "variant"),
        ({"x0": [9, 0, 0]}, "x0"),
        ({"func": lambda x: x}, "one number"),
        ({"func": lambda x: None}, "None"),
        ({"func": np.sum, "vectorized": True}, "column"),
    ],
)
def test_invalid_argument_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        minimize(**{"func": evaluate_sphere, "bounds": BOUNDS, **arguments})


def test_imports_are_lazy():
    script = """
import sys, aoa
assert not {"numpy", "optuna"} & set(sys.modules)
aoa.minimize(sum, [(0, 1)], variant="guided", max_evaluations=6)
assert "optuna" not in sys.modules
aoa.ArchimedesSampler()
assert not {"torch", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_example_approaches_noise_floor(capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "own_objective.py"), run_name="__main__")
    assert example["study"].best_value < 0.06
    assert "Mean squared error" in capsys.readouterr().out
