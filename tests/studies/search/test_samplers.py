import optuna
import pytest

from aoa.search_spaces import Float, SearchSpace, get_space
from aoa.studies.search.samplers import create_sampler, create_warm_start

SPACE = get_space("dcnn")


def run(name, count, *, interrupted):
    """An interrupted trial gets a new sampler after its first parameter, as after a kill."""
    study = optuna.create_study(direction="maximize", sampler=create_sampler(name, 1, count))
    for _ in range(count):
        trial = study.ask()
        if interrupted:
            SPACE.parameters["learning_rate"].suggest(trial, "learning_rate")
            study.sampler = create_sampler(name, 1, count)
            trial = optuna.Trial(study, trial.number)
        values = SPACE.suggest(trial)
        study.tell(trial, -((values["momentum"] - 0.6) ** 2) - (values["dice_weight"] - 0.8) ** 2)
    return study


@pytest.mark.parametrize("name", ["aoa", "aoa-published", "tpe", "gp", "cmaes", "random"])
def test_a_sampler_is_distinct_resumable_and_stores_no_pickle(name):
    whole, pieced = (run(name, 11, interrupted=flag).trials for flag in (False, True))
    assert [trial.params for trial in whole] == [trial.params for trial in pieced]
    assert len({tuple(trial.params.values()) for trial in whole}) == 11
    assert not any("optimizer:" in key for trial in whole for key in trial.system_attrs)


def test_cmaes_converges():
    values = [trial.value for trial in run("cmaes", 100, interrupted=False).trials]
    assert sum(values[-20:]) > 0.3 * sum(values[:20])


def test_warm_start_proposes_the_best_source_trial_and_other_samplers_ignore_it():
    space = SearchSpace("", {"x": Float(0.0, 1.0, 0.5), "y": Float(0.0, 1.0, 0.5)})
    warm_start = create_warm_start(space, [({"x": 0.1}, 0.2), ({"x": 0.83}, 0.6)])

    def suggest_first_trial(name, *arguments):
        sampler = create_sampler(name, 0, 8, *arguments)
        return space.suggest(optuna.create_study(direction="maximize", sampler=sampler).ask())

    assert suggest_first_trial("aoa", warm_start)["x"] == 0.83
    for name in ("aoa-published", "tpe", "random"):
        assert suggest_first_trial(name, warm_start) == suggest_first_trial(name)
