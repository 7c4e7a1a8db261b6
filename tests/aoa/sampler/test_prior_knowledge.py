"""`prior`, `warm_start` and enqueued trials."""

import pickle

import numpy as np
import optuna
import pytest

from aoa import ArchimedesSampler

pytestmark = pytest.mark.filterwarnings("error")


def evaluate_sphere(trial, center=2.5, dimension_count=4):
    return sum((trial.suggest_float(f"x{i}", -5, 5) - center) ** 2 for i in range(dimension_count))


def run_study(objective, trial_count, *, seed=0, direction="minimize", **options):
    study = optuna.create_study(sampler=ArchimedesSampler(seed=seed, **options), direction=direction)
    study.optimize(objective, trial_count)
    return study


def suggest_mixed_params(trial):
    trial.suggest_categorical("kind", ["a", None])
    return trial.suggest_float("rate", 1e-5, 1, log=True) + trial.suggest_int("depth", 2, 10, step=2)


@pytest.fixture(scope="module")
def source_study():
    return run_study(lambda trial: 7 - 100 * evaluate_sphere(trial, 2.3, 5), 30, direction="maximize")


def test_first_trial_equals_prior():
    prior = {"kind": None, "rate": 3e-3, "depth": 4}
    assert run_study(suggest_mixed_params, 1, prior=prior).trials[0].params == prior


def test_prior_follows_enqueued_trials():
    study = optuna.create_study(sampler=ArchimedesSampler(seed=0, prior={"rate": 3e-3}))
    study.enqueue_trial({"rate": 0.5})
    study.optimize(suggest_mixed_params, 2)
    assert [trial.params["rate"] for trial in study.trials] == [0.5, 3e-3]


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"depth": 99}, "using 10"),
        ({"rate": "0.1"}, "ignoring it"),
        ({"kind": "b"}, "ignoring it"),
        ({"rat": 0.1}, r"No trial has the prior's \['rat'\]"),
    ],
)
def test_inapplicable_prior_warns(prior, message):
    with pytest.warns(UserWarning, match=message):
        run_study(suggest_mixed_params, 10, prior=prior)


@pytest.mark.parametrize(("value", "trial_count", "threshold"), [(2.8, 12, 0.25), (-4, 30, 0.05)])
def test_search_refines_good_prior_and_leaves_wrong_prior(value, trial_count, threshold):
    assert run_study(evaluate_sphere, trial_count, prior={f"x{i}": value for i in range(4)}).best_value < threshold


@pytest.mark.parametrize(("value", "is_shortened"), [(2.6, True), (-4.5, False)])
def test_only_good_enqueued_trial_shortens_design(value, is_shortened):
    study = optuna.create_study(sampler=ArchimedesSampler(seed=0))
    study.enqueue_trial({f"x{i}": value for i in range(4)})
    study.optimize(evaluate_sphere, 4)
    design = run_study(evaluate_sphere, 4).trials
    assert study.trials[2].params == pytest.approx(design[2].params)
    assert (study.trials[3].params != pytest.approx(design[3].params)) == is_shortened


def test_warm_start_transfers_across_scale_direction_and_space(source_study):
    studies = [run_study(evaluate_sphere, 16, seed=seed, warm_start=[source_study]) for seed in range(3)]
    assert all(study.trials[0].params.items() <= source_study.best_params.items() for study in studies)
    assert all(study.best_value < study.trials[0].value / 10 for study in studies)
    cold_values = [run_study(evaluate_sphere, 16, seed=seed).best_value for seed in range(3)]
    assert np.median([study.best_value for study in studies]) < np.median(cold_values) / 5


def test_search_leaves_wrong_warm_start(source_study):
    assert run_study(lambda trial: evaluate_sphere(trial, -2), 30, warm_start=[source_study]).best_value < 0.05


def test_warm_start_accepts_narrower_range_and_several_objectives(source_study):
    study = optuna.create_study(sampler=ArchimedesSampler(seed=0, warm_start=source_study), directions=["minimize"] * 2)
    study.optimize(lambda trial: (-trial.suggest_float("x0", 0, 1), trial.suggest_int("x1", 0, 9)), 8)
    assert study.trials[0].params == {"x0": pytest.approx(1), "x1": 2}
    assert run_study(evaluate_sphere, 8, warm_start=[study]).trials[0].params["x1"] in range(10)


def test_warm_start_without_usable_trials_warns():
    with pytest.warns(UserWarning, match="warm_start study has no successful trial"):
        run_study(evaluate_sphere, 10, warm_start=[optuna.create_study()])


def test_pickled_sampler_keeps_prior_and_warm_start(source_study):
    options = {"prior": {"x0": 1.0}, "warm_start": [source_study]}
    study = run_study(evaluate_sphere, 1, **options)
    study.sampler = pickle.loads(pickle.dumps(study.sampler))
    study.optimize(evaluate_sphere, 9)
    expected = run_study(evaluate_sphere, 10, **options)
    assert np.array_equal([trial.value for trial in study.trials], [trial.value for trial in expected.trials])
