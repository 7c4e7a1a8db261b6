"""A resumed study derives each trial's random state from the seed and the trial number."""

import optuna
import pytest

from aoa.studies.search.samplers import create_sampler


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("random", {"x": 4.594162222689958, "n": 46}),
        ("tpe", {"x": -0.8669669033007903, "n": 1}),
        ("cmaes", {"x": -1.7663290372914546, "n": 6}),
    ],
)
def test_seeded_trial_sequence_is_stable(name, expected):
    study = optuna.create_study(sampler=create_sampler(name, 3, 12), direction="maximize")
    study.optimize(lambda trial: -(trial.suggest_float("x", -5, 5) ** 2) - trial.suggest_int("n", 1, 64, log=True), 12)
    assert study.trials[-1].params == pytest.approx(expected)
