"""The sampler in full studies: with pruning, failures, conditional parameters, constraints and exceeded budgets."""

import math

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState, create_trial

from aoa import ArchimedesSampler, Settings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::optuna.exceptions.ExperimentalWarning")
both_variants = pytest.mark.parametrize("variant", ["guided", "published"])


def evaluate_sphere(trial, dimension_count=3):
    return sum((trial.suggest_float(f"x{i}", -5, 5) - 1.5) ** 2 for i in range(dimension_count))


def run_study(objective, trial_count, *, variant="guided", seed=0, n_trials=None, **options):
    study = optuna.create_study(sampler=ArchimedesSampler(seed=seed, variant=variant, n_trials=n_trials), **options)
    study.optimize(objective, n_trials=trial_count, catch=(RuntimeError,))
    return study


def count_distinct_params(trials):
    return len({tuple(trial.params.items()) for trial in trials})


@pytest.mark.parametrize(("variant", "trial_count", "threshold"), [("guided", 40, 0.05), ("published", 200, 0.2)])
def test_optimizes_every_distribution_type_in_both_directions(variant, trial_count, threshold):
    def compute_loss(trial):
        return (
            (math.log10(trial.suggest_float("rate", 1e-6, 1, log=True)) + 4) ** 2
            + (math.log2(trial.suggest_int("batch", 1, 256, log=True)) - 3) ** 2 / 4
            + (trial.suggest_float("share", 0, 1, step=0.1) - 0.7) ** 2
            + (trial.suggest_categorical("kind", ["a", None, True]) is not None)
        )

    minimized = run_study(compute_loss, trial_count, variant=variant, n_trials=trial_count)
    maximized = run_study(
        lambda trial: -compute_loss(trial), trial_count, variant=variant, n_trials=trial_count, direction="maximize"
    )
    assert minimized.best_value < threshold
    assert [trial.params for trial in minimized.trials] == [trial.params for trial in maximized.trials]


@pytest.mark.parametrize("seed", range(3))
def test_plateau_is_not_resampled(seed):
    def compute_piecewise_constant_loss(trial):
        cell = np.rint([10 * trial.suggest_float(f"x{i}", -5, 5) for i in range(4)]).astype(int)
        return np.square(cell / 10 - 1).sum() + np.random.default_rng([seed, *cell + 50]).standard_normal()

    study = run_study(compute_piecewise_constant_loss, 70, seed=seed)
    assert sum(trial.value == study.best_value for trial in study.trials) <= 2


@pytest.mark.parametrize(("dimension_count", "trial_count", "threshold"), [(1, 20, 1e-3), (6, 50, 0.05), (50, 90, 100)])
def test_converges_with_one_to_fifty_parameters(dimension_count, trial_count, threshold):
    # In 50-D the loss at the center is 112, and the best of 90 random trials about 350.
    assert run_study(lambda trial: evaluate_sphere(trial, dimension_count), trial_count).best_value < threshold


def test_finds_optimum_in_corner():
    study = run_study(lambda trial: sum(trial.suggest_float(name, 0, 1) for name in "abc"), 30)
    assert study.best_value < 0.01


def test_converges_with_noise():
    rng = np.random.default_rng(0)
    study = run_study(lambda trial: evaluate_sphere(trial) + rng.normal(0, 1), 50)
    assert np.median([evaluate_sphere(trial) for trial in study.trials[-15:]]) < 2


@pytest.mark.parametrize(("variant", "trial_count", "threshold"), [("guided", 50, 0.01), ("published", 200, 0.5)])
def test_optimizes_conditional_parameters(variant, trial_count, threshold):
    def compute_loss(trial):
        if trial.suggest_categorical("model", ["tree", "net"]) == "tree":
            return 30 + trial.suggest_int("leaves", 2, 30) / 10
        return evaluate_sphere(trial, 2) + (trial.suggest_int("width", 1, 20) - 13) ** 2 / 10

    assert run_study(compute_loss, trial_count, variant=variant, n_trials=trial_count).best_value < threshold


def test_optimizes_dynamic_range():
    def compute_loss(trial):
        x = trial.suggest_float("x", 1, 10)
        return (x - 7) ** 2 + (trial.suggest_float("y", 0, x) - 2) ** 2

    assert run_study(compute_loss, 40).best_value < 0.05


def test_adapts_to_changed_search_space():
    study = run_study(lambda trial: evaluate_sphere(trial, 2) + trial.suggest_float("old", 0, 1), 20)
    study.optimize(lambda t: (t.suggest_float("x0", 2, 9) - 7) ** 2 + (t.suggest_float("new", 0, 9) - 2) ** 2 - 50, 30)
    assert study.best_value < -49.9


@both_variants
def test_discrete_space_is_exhausted_before_any_duplicate(variant):
    def compute_loss(trial):
        if trial.suggest_categorical("on", [False, True]):
            return trial.suggest_int("a", 0, 3) + trial.suggest_int("b", 0, 3)
        return trial.suggest_int("a", 0, 3)

    study = run_study(compute_loss, 26, variant=variant)
    assert count_distinct_params(study.trials[:20]) == 20
    assert all(trial.state == TrialState.COMPLETE for trial in study.trials)


@both_variants
@pytest.mark.parametrize(
    ("pruner", "min_pruned_count"),
    [
        (optuna.pruners.MedianPruner, 1),  # A converging search rarely falls below the median of its earlier trials.
        (lambda: optuna.pruners.PercentilePruner(15), 6),
        (optuna.pruners.SuccessiveHalvingPruner, 6),
        (lambda: optuna.pruners.HyperbandPruner(max_resource=9), 6),
    ],
    ids=["median", "percentile", "halving", "hyperband"],
)
def test_converges_with_pruner(variant, pruner, min_pruned_count):
    def compute_score(trial):
        final = 100 - evaluate_sphere(trial)
        for step in (1, 3, 9):
            trial.report(final * step / 9, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return final

    trial_count, threshold = (40, 99.9) if variant == "guided" else (120, 99)
    study = run_study(
        compute_score,
        trial_count,
        variant=variant,
        n_trials=trial_count,
        pruner=pruner(),
        direction="maximize",
        study_name="s",
    )
    assert len(study.get_trials(states=[TrialState.PRUNED])) >= min_pruned_count
    assert study.best_value > threshold


@pytest.mark.parametrize(("variant", "trial_count", "threshold"), [("guided", 35, 0.05), ("published", 120, 1)])
def test_converges_when_every_trial_is_pruned(variant, trial_count, threshold):
    def report_and_prune(trial):
        trial.report(evaluate_sphere(trial), 1)
        raise optuna.TrialPruned

    assert (
        min(
            evaluate_sphere(trial)
            for trial in run_study(report_and_prune, trial_count, variant=variant, n_trials=trial_count).trials
        )
        < threshold
    )


def inject_failure(trial, failure_mode):
    if failure_mode == "crash":
        raise RuntimeError
    if failure_mode == "pruned at nan":
        trial.report(math.nan, 9)
    if str(failure_mode).startswith("pruned"):
        raise optuna.TrialPruned
    return failure_mode


FAILURE_MODES = ["crash", "pruned", "pruned at nan", math.nan, math.inf, 1e30]


@pytest.mark.parametrize("failure_mode", FAILURE_MODES)
def test_avoids_failing_region(failure_mode):
    def compute_loss(trial):
        value = evaluate_sphere(trial)
        return inject_failure(trial, failure_mode) if trial.params["x0"] < 0 or trial.params["x1"] > 2.5 else value

    study = run_study(compute_loss, 40)
    failed_trials = [trial for trial in study.trials[15:] if trial.value is None or trial.value > 1e9]
    assert len(failed_trials) <= 6  # Random search: 16 of 25.
    assert study.best_value < 0.1


def test_converges_despite_parameter_independent_failures():
    def compute_loss(trial):
        value = evaluate_sphere(trial)
        return inject_failure(trial, "crash") if trial.number % 4 == 1 else value

    assert run_study(compute_loss, 45).best_value < 0.02


@both_variants
@pytest.mark.parametrize(("seed", "min_dimension_count"), [(0, 1), (2, 1), (1, 3), (2, 3)])
def test_tolerates_mixed_failures_and_extreme_values(variant, seed, min_dimension_count):
    rng, failure_modes = np.random.default_rng(seed), [*FAILURE_MODES, -math.inf, -1.7e308, 1.7e308, 5e-324, 0.0]

    def compute_loss(trial):
        if rng.random() < 0.1:
            raise RuntimeError
        trial.suggest_categorical("kind", [math.nan, "a", 2])
        value = evaluate_sphere(trial, rng.integers(min_dimension_count, 4))
        trial.set_constraint(f"c{rng.integers(2)}", rng.choice([-1, -1, -1, 1, math.inf, -math.inf]))
        trial.report(rng.choice([value, math.inf]), int(rng.integers(1, 4)))
        return inject_failure(trial, failure_modes[rng.integers(len(failure_modes))]) if rng.random() < 0.7 else value

    study = run_study(compute_loss, 40, variant=variant, seed=seed)
    sampled = [trial for trial in study.trials if trial.params]
    assert all(-5 <= trial.params["x0"] <= 5 for trial in sampled)
    # The sampler cannot know that a trial will omit x2, so only trials that request it must be distinct.
    full_trials = [trial for trial in sampled if "x2" in trial.params]
    assert count_distinct_params(full_trials) == len(full_trials) > (30 if min_dimension_count == 3 else 5)
    assert np.ptp([trial.params["x0"] for trial in sampled[10:]]) > 1


@both_variants
@pytest.mark.parametrize("failure_mode", ["crash", 1.0])
def test_keeps_exploring_when_all_results_are_equal(variant, failure_mode):
    study = run_study(
        lambda trial: (evaluate_sphere(trial), inject_failure(trial, failure_mode))[1], 25, variant=variant
    )
    assert count_distinct_params(study.trials) == 25
    assert np.std([trial.params["x0"] for trial in study.trials[10:]]) > 1


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_invariant_to_objective_scale(scale):
    assert run_study(lambda trial: scale * (evaluate_sphere(trial) + 100), 30).best_value / scale < 100.05


@both_variants
@pytest.mark.parametrize("source", ["enqueued", "added", "other sampler"])
def test_uses_external_trials(variant, source):
    def compute_narrow_loss(trial):
        return -1 / (0.5 + evaluate_sphere(trial, 6))

    study, initial_params = optuna.create_study(), {f"x{i}": 1.6 for i in range(6)}
    if source == "added":
        study.add_trial(
            create_trial(
                params=initial_params, distributions=dict.fromkeys(initial_params, FloatDistribution(-9, 9)), value=-1.8
            )
        )
    elif source == "other sampler":
        study.sampler = optuna.samplers.PartialFixedSampler(initial_params, optuna.samplers.RandomSampler(0))
        study.optimize(compute_narrow_loss, 1)
    else:
        study.enqueue_trial(initial_params)
    study.sampler = ArchimedesSampler(seed=0, n_trials=30, variant=variant)
    study.optimize(compute_narrow_loss, 30)
    assert (
        min(evaluate_sphere(trial, 6) for trial in study.trials[1:]) < 1
    )  # One random trial in 200,000 comes this close.


@pytest.mark.parametrize("wrapped", [False, True])
def test_conditions_on_fixed_parameters(wrapped):
    def compute_loss(trial):
        x = trial.suggest_float("x", -5, 5)
        return (trial.suggest_float("y", -5, 5) - x) ** 2 + 0.1 * (x - 2) ** 2

    study = run_study(compute_loss, 25)
    if wrapped:
        study.sampler = optuna.samplers.PartialFixedSampler({"x": -3}, study.sampler)
    else:
        for _ in range(5):
            study.enqueue_trial({"x": -3})
    study.optimize(compute_loss, 5)
    assert min(abs(trial.params["y"] + 3) for trial in study.trials[25:]) < 1


def test_accepts_added_trials_with_other_choices():
    study = optuna.create_study(sampler=ArchimedesSampler(seed=0))
    old = {"kind": CategoricalDistribution(["removed", "b"]), "x0": CategoricalDistribution(["text"])}
    study.add_trials(
        [create_trial(params={"kind": kind, "x0": "text"}, distributions=old, value=9) for kind in ["removed", "b"] * 5]
    )
    new = {"kind": CategoricalDistribution(["a", "b", "c"]), "x0": FloatDistribution(-5, 5)}
    study.add_trial(create_trial(params={"kind": "a", "x0": 0}, distributions=new, value=3.25))
    study.optimize(
        lambda trial: (trial.suggest_categorical("kind", ["a", "b", "c"]) != "c") + evaluate_sphere(trial, 1), 25
    )
    assert study.best_value < 0.1


@pytest.mark.parametrize(("variant", "trial_count", "threshold"), [("guided", 45, 4.2), ("published", 200, 5)])
def test_reaches_optimum_on_constraint_boundary(variant, trial_count, threshold):
    def compute_loss(trial):
        value = evaluate_sphere(trial)
        trial.set_constraint("left", trial.params["x0"] + 0.5)
        trial.set_constraint("inactive", -1)
        return value

    assert 4 <= run_study(compute_loss, trial_count, variant=variant, n_trials=trial_count).best_value < threshold


def test_finds_small_feasible_region():
    def compute_loss(trial):
        trial.set_constraint("near", evaluate_sphere(trial) - 0.5)
        return trial.params["x0"]

    assert run_study(compute_loss, 40).best_value < 1.1


@pytest.mark.parametrize(("variant", "trial_count", "min_front_size"), [("guided", 40, 20), ("published", 150, 10)])
@pytest.mark.parametrize("objective_count", [2, 3])
def test_multi_objective_trials_cover_pareto_front(variant, trial_count, min_front_size, objective_count):
    def compute_objectives(trial):
        position, penalty = trial.suggest_float("position", 0, 1), evaluate_sphere(trial, 2) / 10
        return [position + penalty, math.sqrt(position) - penalty, penalty][:objective_count]

    directions = ["minimize", "maximize", "minimize"][:objective_count]
    study = run_study(compute_objectives, trial_count, variant=variant, n_trials=trial_count, directions=directions)
    positions = [trial.params["position"] for trial in study.best_trials if evaluate_sphere(trial, 2) < 1]
    assert len(positions) >= min_front_size
    assert max(positions) - min(positions) > 0.5


@pytest.mark.parametrize("n_trials", [None, 20])
@pytest.mark.parametrize(("variant", "trial_count"), [("guided", 150), ("published", 400)])
def test_keeps_exploring_and_improving_past_budget(variant, trial_count, n_trials):
    study = run_study(lambda trial: evaluate_sphere(trial, 2), trial_count, variant=variant, n_trials=n_trials)
    values = [trial.value for trial in study.trials]
    assert count_distinct_params(study.trials) == trial_count
    assert min(values) < min(values[:20]) / 10
    assert max(values[100:]) > 1


def test_restart_escapes_local_minimum():
    def compute_loss(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        return min((x - 0.3) ** 2 + (y - 0.3) ** 2, 10 * ((x - 0.85) ** 2 + (y - 0.8) ** 2) - 0.05)

    assert run_study(compute_loss, 200).best_value < -0.04


@pytest.mark.parametrize(
    ("variant", "budget", "design_size", "design_width"),
    [
        ("guided", 10, 3, 7),
        ("guided", 50, 5, 7),
        ("guided", 100, 8, 7),
        ("published", 10, 3, 10),
        ("published", 100, 10, 10),
    ],
)
def test_budget_sets_size_of_initial_design(variant, budget, design_size, design_width):
    def sample_points(objective):
        study = run_study(objective, design_size + 3, variant=variant, n_trials=budget)
        return np.array([list(trial.params.values()) for trial in study.trials])

    minimized, maximized = sample_points(evaluate_sphere), sample_points(lambda trial: -evaluate_sphere(trial))
    strata = np.floor((minimized[:design_size] / design_width + 0.5) * design_size)
    assert np.sort(strata, axis=0).T.tolist() == [list(range(design_size))] * 3
    assert np.array_equal(minimized[:design_size], maximized[:design_size])
    assert not np.allclose(minimized[design_size:], maximized[design_size:])


def test_warns_when_initial_design_spends_budget():
    with pytest.warns(UserWarning, match="population_size=50 spends all 10 evaluations"):
        ArchimedesSampler(n_trials=10, population_size=50)


def test_logs_seeds_and_fallbacks(caplog):
    with caplog.at_level("DEBUG", logger="aoa.sampler"):
        run_study(evaluate_sphere, 2, seed=7)
    assert "no finished trial has 'x0'" in caplog.text
    assert "Trial 1 draws from seed (7, 1)" in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"seed": -1},
        {"seed": 0.5},
        {"n_trials": 0},
        {"variant": "tpe"},
        {"population_size": 1},
        {"settings": Settings()},
    ],
)
def test_invalid_argument_raises_value_error(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ArchimedesSampler(**options)
