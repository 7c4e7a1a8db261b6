"""Ranges, histories and values that mislead a surrogate."""

import math

import numpy as np
import optuna
import pytest

from aoa import ArchimedesSampler
from aoa.core.observations import Observations
from aoa.core.unit_cube import Axis, UnitCube
from aoa.guided.change_points import find_objective_change
from aoa.guided.hyperparameters import FitCache
from aoa.guided.training_set import TrainingSet

pytestmark = pytest.mark.filterwarnings("error")


def evaluate_sphere(trial, center=1.3):
    return sum((trial.suggest_float(f"x{i}", -5, 5) - center) ** 2 for i in range(3))


def run_study(objective, trial_count, variant="guided", **options):
    study = optuna.create_study(sampler=ArchimedesSampler(seed=0, variant=variant), **options)
    study.optimize(objective, trial_count)
    return study


@pytest.mark.parametrize(("low", "is_mirrored"), [(1e-6, False), (0, False), (0, True)])
def test_finds_logarithmic_optimum_near_bound(low, is_mirrored):
    def compute_loss(trial):
        value = trial.suggest_float("value", low, 1)
        return (math.log10(1 - value if is_mirrored else value) + 3) ** 2

    assert run_study(compute_loss, 25).best_value < 0.005


def test_finds_linear_optimum_in_wide_range():
    assert run_study(lambda trial: (trial.suggest_float("x", 1e-8, 1) - 0.8) ** 2, 20).best_value < 1e-4


@pytest.mark.parametrize(
    "changed_objective",
    [
        lambda trial: evaluate_sphere(trial, 2.3),
        lambda trial: evaluate_sphere(trial) + (trial.suggest_float("y", -5, 5) - 3) ** 2,
        lambda trial: (trial.suggest_float("x0", -5, 5) + 2) ** 2,
    ],
    ids=["moved optimum", "added parameter", "removed parameters"],
)
def test_converges_after_objective_changes(changed_objective):
    study = run_study(evaluate_sphere, 25)
    study.optimize(changed_objective, 20)
    assert min(trial.value for trial in study.trials[25:]) < 0.05


@pytest.mark.parametrize(("shifted_rows", "expected"), [(slice(0), None), (slice(30, 31), None), (slice(30, 40), 30)])
def test_change_point_needs_persistent_contradiction(shifted_rows, expected):
    points = np.random.default_rng(0).random((40, 2))
    losses = np.square(points - 0.4).sum(axis=1, keepdims=True)
    losses[shifted_rows] += 0.3
    observations = Observations(np.arange(40), points, losses, np.empty((40, 0)))
    assert find_objective_change(TrainingSet(UnitCube([Axis(0, 1)] * 2), observations, FitCache())) == expected


@pytest.mark.parametrize("variant", ["guided", "published"])
def test_never_proposes_exact_float_bound(variant):
    study = run_study(lambda t: t.suggest_float("a", 0, 1) - t.suggest_float("b", 1e6, 1e6 + 1), 30, variant)
    assert all(0 < trial.params["a"] < 1 and 1e6 < trial.params["b"] < 1e6 + 1 for trial in study.trials)
    assert max(trial.params["b"] for trial in study.trials) > 1e6 + 0.999


@pytest.mark.parametrize("scale", [1e-300, 1e200, 1e305])
def test_converges_with_extreme_values_and_pruning(scale):
    def compute_loss(trial):
        trial.report(loss := scale * evaluate_sphere(trial), 1)
        if trial.should_prune():
            raise optuna.TrialPruned
        return loss

    assert run_study(compute_loss, 25).best_value / scale < 0.05


@pytest.mark.parametrize("sign", [1, -1])
def test_converges_when_values_span_hundreds_of_orders(sign):
    study = run_study(lambda trial: sign * 10 ** (sign * (3 * evaluate_sphere(trial) - 150)), 25)
    assert evaluate_sphere(study.best_trial) < 0.1
