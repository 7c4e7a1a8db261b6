"""`cost_aware`, `n_startup_trials` and `constraints_func`."""

import math
from datetime import timedelta

import numpy as np
import optuna
import pytest

from aoa import ArchimedesSampler


def evaluate_sphere(trial):
    return sum((trial.suggest_float(f"x{i}", -5, 5) - 1.5) ** 2 for i in range(2))


def run_timed_study(objective, *, cost_aware):
    """Return the best value and the total seconds of 25 trials whose duration grows 30-fold with `size`."""
    study, total_seconds = optuna.create_study(sampler=ArchimedesSampler(seed=0, cost_aware=cost_aware)), 0
    for _ in range(25):
        trial = study.ask()
        seconds = 30 ** trial.suggest_float("size", 0, 1)
        study.tell(trial, objective(trial))
        stored = study.get_trials(deepcopy=False)[-1]
        stored.datetime_complete = stored.datetime_start + timedelta(seconds=seconds)
        total_seconds += seconds
    return study.best_value, total_seconds


def test_cost_aware_search_halves_time():
    best_value, seconds = run_timed_study(evaluate_sphere, cost_aware=True)
    assert best_value < 0.05
    assert seconds < 0.5 * run_timed_study(evaluate_sphere, cost_aware=False)[1]


def test_cost_aware_search_reaches_expensive_optimum():
    def compute_loss(trial):
        return evaluate_sphere(trial) + 20 * (trial.params["size"] - 0.9) ** 2

    assert run_timed_study(compute_loss, cost_aware=True)[0] < 0.05


@pytest.mark.parametrize(("n_startup_trials", "expected_count"), [(0, 2), (11, 11)])
def test_startup_trials_do_not_depend_on_results(n_startup_trials, expected_count):
    def sample_points(direction):
        sampler = ArchimedesSampler(seed=0, n_startup_trials=n_startup_trials)
        study = optuna.create_study(sampler=sampler, direction=direction)
        study.optimize(evaluate_sphere, expected_count + 1)
        return np.array([list(trial.params.values()) for trial in study.trials])

    is_equal = (sample_points("minimize") == sample_points("maximize")).all(axis=1)
    assert is_equal.tolist() == [True] * expected_count + [False]


def test_constraints_func_restricts_search_and_best_trial():
    sampler = ArchimedesSampler(seed=0, constraints_func=lambda trial: np.array([trial.params["x0"] + 0.5]))
    study = optuna.create_study(sampler=sampler)
    study.optimize(evaluate_sphere, 25)
    assert 4 <= study.best_value < 4.3


def test_nan_constraint_raises_and_makes_trial_infeasible():
    study = optuna.create_study(sampler=ArchimedesSampler(constraints_func=lambda trial: [math.nan]))
    with pytest.raises(ValueError, match="constraints_func returned"):
        study.optimize(evaluate_sphere, 1)
    assert study.trials[0].system_attrs["constraints"] == [math.inf]


@pytest.mark.parametrize(
    "options",
    [
        {"n_startup_trials": -1},
        {"n_startup_trials": 5, "population_size": 5},
        {"prior": [0.1]},
        {"warm_start": ["study name"]},
        {"cost_aware": True, "variant": "published"},
        {"constraints_func": [0]},
    ],
)
def test_invalid_option_raises_value_error(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ArchimedesSampler(**options)
