import optuna

from aoa.studies.search.proposals import LearningCurveSampler
from aoa.studies.search.scheduler import Curve, Observation


def create_study(scores):
    study = optuna.create_study(direction="maximize")
    for index, score in enumerate(scores):
        study.enqueue_trial({"x": (index + 0.5) / len(scores)})
        trial = study.ask()
        trial.suggest_float("x", 0, 1)
        study.tell(trial, score)
    return study


def propose_value(scores, curves):
    study = create_study(scores)
    study.sampler = LearningCurveSampler(seed=0)
    study.sampler.update_curves(curves)
    return study.ask().suggest_float("x", 0, 1)


def test_proposals_follow_the_scores_of_higher_rungs():
    scores = [0.2, 0.3, 0.2, 0.1, 0.0, 0.1, 0.15, 0.1]
    curves = [
        Curve(trial, [Observation(1, scores[trial]), Observation(2, score)])
        for trial, score in [(5, 0.4), (6, 0.5), (7, 0.4)]
    ]
    assert propose_value(scores, []) < 0.4
    assert propose_value(scores, curves) > 0.6


def test_proposals_depend_only_on_the_order_of_scores():
    assert propose_value([0.1, 0.3, 0.2, 0.2, 0.0], []) == propose_value([1, 900, 2, 2, -50], [])


def test_conditional_study_with_failures_resumes_identically():
    def run_study(is_resumed):
        study, curves = optuna.create_study(direction="maximize", sampler=LearningCurveSampler(seed=1)), []
        for number in range(12):
            if is_resumed:
                study.sampler = LearningCurveSampler(seed=1)
            study.sampler.update_curves(curves)
            trial = study.ask()
            score = trial.suggest_float(trial.suggest_categorical("network", ["first", "second"]), 0, 1)
            if number % 5 == 0:
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
                curves.append(Curve(number, resumable=False))
            else:
                study.tell(trial, score)
                curves.append(Curve(number, [Observation(1, score), Observation(2, score + number % 2)]))
        return [trial.params for trial in study.trials]

    assert run_study(is_resumed=True) == run_study(is_resumed=False)


def test_uninformed_design_tries_every_optimizer_after_an_enqueued_trial():
    optimizers = ["adam", "adamw", "sgd", "muon"]

    def compute_score(trial):
        return trial.suggest_float("x", 0, 1) + (trial.suggest_categorical("optimizer", optimizers) == "adam")

    for seed in range(5):
        study = optuna.create_study(direction="maximize", sampler=LearningCurveSampler(seed=seed, is_informed=False))
        study.enqueue_trial({"x": 0.5, "optimizer": "adam"})
        study.optimize(compute_score, n_trials=8)
        assert {trial.params["optimizer"] for trial in study.trials} == set(optimizers)
