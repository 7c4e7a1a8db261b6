import optuna
import pytest

from aoa.studies.search.pruner import HalfwayPruner


@pytest.mark.parametrize(
    ("other_count", "score", "is_enqueued", "expected"),
    [(4, 0.24, False, True), (4, 0.26, False, False), (2, 0.0, False, False), (4, 0.0, True, False)],
)
def test_proposed_trial_below_the_median_is_pruned(other_count, score, is_enqueued, expected):
    study = optuna.create_study(direction="maximize", pruner=HalfwayPruner())
    for value in (0.1, 0.2, 0.3, 0.4)[:other_count]:
        study.add_trial(optuna.trial.create_trial(state=optuna.trial.TrialState.PRUNED, intermediate_values={5: value}))
    if is_enqueued:
        study.enqueue_trial({"x": 1})
    trial = study.ask()
    trial.report(score, 5)
    assert trial.should_prune() == expected
