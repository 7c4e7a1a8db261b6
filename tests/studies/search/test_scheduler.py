import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from aoa.studies.search.scheduler import (
    Budget,
    ContinueTrial,
    Curve,
    FinishTrial,
    Observation,
    StartTrial,
    Wait,
    estimate_noise,
    get_incumbent,
    get_next_task,
    get_retained_trials,
)


class Outcome(NamedTuple):
    curves: list
    delivered_trial: int
    delivered_cost: float
    most_retained: int
    search_utilization: float


def create_curve(trial, scores, standard_error=0.0, **fields):
    return Curve(trial, [Observation(2**rung, score, standard_error) for rung, score in enumerate(scores)], **fields)


def simulate(get_score, total, *, trial_count=None, max_cost=math.inf, worker_count=1, standard_error=0.0):
    """Run a study with `trial_cost=1`, in which one unit of cost takes one unit of time."""
    curves, end_times, now, spent, most_retained = [], {}, 0.0, 0.0, 0
    while True:
        if trial_count is None:
            remaining = total - sum(end_times.values()) - now * (worker_count - len(end_times))
            budget = Budget(remaining, 1, None, max_cost, worker_count)
        else:
            budget = Budget(total - spent + len(curves), 1, trial_count - len(curves), max_cost, worker_count)
        assert budget.remaining >= 0
        task = get_next_task(curves, budget) if len(end_times) < worker_count else Wait()
        if isinstance(task, FinishTrial):
            assert not end_times
            assert curves[task.trial].resumable
            cost = curves[task.trial].cost + budget.remaining / (1 if trial_count else worker_count)
            return Outcome(curves, task.trial, min(cost, max_cost), most_retained, spent / now / worker_count)
        if isinstance(task, StartTrial):
            task = ContinueTrial(len(curves), 1)
            curves.append(Curve(task.trial))
        if isinstance(task, ContinueTrial):
            curve = curves[task.trial]
            assert curve.resumable
            assert curve.running_until is None
            assert task.cost == min(2 ** len(curve.observations), max_cost)
            spent += task.cost - curve.cost
            end_times[task.trial] = now + task.cost - curve.cost
            curves[task.trial] = replace(curve, running_until=task.cost)
            continue
        trial = min(end_times, key=end_times.get)
        now, curve = end_times.pop(trial), curves[trial]
        score = get_score(trial, curve.running_until)
        observations = [*curve.observations, Observation(curve.running_until, score, standard_error)]
        curves[trial] = (
            Curve(trial, observations) if math.isfinite(score) else Curve(trial, curve.observations, None, False)
        )
        retained = get_retained_trials(curves)
        most_retained = max(most_retained, len(retained))
        curves = [c if c.trial in retained or not c.resumable else replace(c, resumable=False) for c in curves]


def create_scores(seed, *, prior=0.0, mean=-0.05, deviation=0.02, noise=0.0, gain=0.03):
    """Return parallel curves that gain `gain` per doubling of the cost."""

    def get_score(trial, cost):
        offset = np.random.default_rng([seed, trial]).normal(mean, deviation) if trial else prior
        return 0.3 + offset + gain * math.log2(cost) + np.random.default_rng([seed, trial, int(cost)]).normal(0, noise)

    return get_score


def test_good_prior_gets_most_of_a_short_budget():
    outcome = simulate(create_scores(0), 50)
    assert outcome.delivered_trial == 0
    assert outcome.delivered_cost >= 44


def test_poor_prior_widens_the_search_and_is_replaced():
    get_score = create_scores(0, prior=-0.25, deviation=0.05)
    outcome = simulate(get_score, 50)
    assert len(outcome.curves) >= 2 * len(simulate(create_scores(0), 50).curves)
    assert outcome.delivered_trial == max(range(len(outcome.curves)), key=lambda trial: get_score(trial, 64))
    assert outcome.delivered_cost >= 20


@pytest.mark.parametrize("prior_scores", [[0.117, 0.12, 0.25, 0.33], [0.2, 0.25, 0.3, 0.35]])
def test_challengers_that_lead_early_and_lose_late_are_not_delivered(prior_scores):
    challenger_scores = [prior_scores[0] + 0.04, prior_scores[1] + 0.04, 0.26, 0.28]
    outcome = simulate(lambda trial, cost: (challenger_scores if trial else prior_scores)[int(math.log2(cost))], 50)
    assert outcome.delivered_trial == 0


def test_short_study_finds_a_challenger_that_is_second_at_the_first_rung():
    scores = [[0.09, 0.22, 0.28, 0.32], [0.02, 0.03, 0.04, 0.05], [0.10, 0.20, 0.24, 0.26], [0.085, 0.26, 0.32, 0.36]]
    outcome = simulate(lambda trial, cost: scores[min(trial, 3)][int(math.log2(cost))], 50, standard_error=0.01)
    assert outcome.delivered_trial == 3


def test_flat_curves_widen_the_search():
    steep, flat = (simulate(create_scores(0, gain=gain), 400) for gain in (0.03, 0.0))
    assert len(flat.curves) >= 2 * len(steep.curves)


def test_noise_rarely_replaces_an_equally_good_prior():
    scores = [create_scores(seed, mean=0, deviation=0, noise=0.01) for seed in range(40)]
    assert sum(simulate(score, 50, standard_error=0.014).delivered_trial != 0 for score in scores) <= 6


@pytest.mark.parametrize(
    ("prior_scores", "challenger_scores", "standard_error", "expected_trial"),
    [
        pytest.param([0.117], [0.155], 0, 0, id="first rung only"),
        pytest.param([0.117, 0.20], [0.155, 0.21], 0, 0, id="shrinking lead"),
        pytest.param([0.30, 0.33], [0.29, 0.35], 0, 0, id="lead at one rung"),
        pytest.param([0.30, 0.33], [0.32, 0.35], 0.03, 0, id="lead within the standard error"),
        pytest.param([0.30, 0.33, 0.36, 0.39], [0.32, 0.35], 0, 0, id="far behind in cost"),
        pytest.param([0.30, 0.33, 0.36], [0.35, 0.38, 0.35], 0, 0, id="lead lost later"),
        pytest.param([0.30, 0.33, 0.36], [0.35, 0.38, 0.41], 0.01, 1, id="steady lead"),
    ],
)
def test_challenger_needs_a_confirmed_lead(prior_scores, challenger_scores, standard_error, expected_trial):
    curves = [create_curve(0, prior_scores, standard_error), create_curve(1, challenger_scores, standard_error)]
    assert get_incumbent(curves) == expected_trial


def test_prior_is_the_first_curve():
    assert get_incumbent([create_curve(1, [0.2]), create_curve(0, [0.3])]) == 1


def test_noise_combines_sampling_error_and_drift():
    curves = [create_curve(0, [0.3, 0.4], 0.03), create_curve(1, [0.3, 0.4 + 0.04 * math.sqrt(2)], 0.03)]
    assert estimate_noise(curves, *curves, 1) == pytest.approx(0.05)


def test_failed_prior_is_replaced_by_the_best_usable_trial():
    curves = [Curve(0, resumable=False), create_curve(1, [0.2]), create_curve(2, [0.3]), create_curve(3, [math.nan])]
    assert get_incumbent([*curves, create_curve(4, [0.4], resumable=False)]) == 2


def test_study_without_a_usable_trial_starts_trials_while_it_can():
    curves = [Curve(0, resumable=False)]
    assert get_incumbent(curves) is None
    assert get_next_task(curves, Budget(3, 1)) == StartTrial()
    assert get_next_task(curves, Budget(3, 1, new_trials=0)) == Wait()


def test_budget_below_the_trial_cost_still_trains_the_prior():
    assert get_next_task([], Budget(0.5, 1)) == StartTrial()
    assert get_next_task([create_curve(0, [0.1])], Budget(0, 1)) == FinishTrial(0)


def test_without_final_training_the_best_first_rung_score_is_delivered():
    curves = [create_curve(0, [0.3], 0.01), create_curve(1, [0.31], 0.01)]
    assert get_next_task(curves, Budget(0, 1, new_trials=0)) == FinishTrial(0)
    assert get_next_task([*curves, create_curve(2, [0.4], 0.01)], Budget(0, 1, new_trials=0)) == FinishTrial(2)


def test_default_trial_budget_can_replace_a_poor_prior():
    get_score = create_scores(1, prior=-0.2)
    outcome = simulate(get_score, 4, trial_count=16)
    assert outcome.delivered_trial == max(range(16), key=lambda trial: get_score(trial, 1))


def test_max_cost_leaves_the_rest_to_the_search():
    outcome = simulate(create_scores(0, mean=0), 250, max_cost=50)
    assert outcome.delivered_cost == 50
    assert len(outcome.curves) >= 40


def test_several_workers_stay_busy_and_the_incumbent_keeps_training():
    outcome = simulate(create_scores(0), 4 * 50, worker_count=4)
    assert outcome.search_utilization >= 0.8
    assert outcome.delivered_cost >= 0.75 * 50


def test_checkpoint_count_is_bounded():
    outcome = simulate(create_scores(0, mean=0, noise=0.005), 1000, trial_count=300)
    assert outcome.most_retained <= 40


@pytest.mark.parametrize("seed", range(40))
def test_random_studies_keep_their_budget_and_deliver(seed):
    rng = np.random.default_rng(seed)
    get_score = create_scores(seed, prior=rng.normal(0, 0.1), noise=0.02)
    failure_costs = [*rng.choice([1, 2, 8, math.inf], 500, p=[0.1, 0.05, 0.05, 0.8])]
    trial_count = rng.choice([None, None, 1, 5, 40])
    worker_count = int(rng.choice([1, 2, 5]))
    outcome = simulate(
        lambda trial, cost: math.nan if trial and cost >= failure_costs[trial] else get_score(trial, cost),
        int(rng.integers(1, 60)) * worker_count,
        trial_count=trial_count,
        max_cost=rng.choice([math.inf, 12]),
        worker_count=worker_count,
    )
    assert trial_count in (None, len(outcome.curves))
    budget = Budget(100, 1)
    assert get_next_task([outcome.curves[0], *outcome.curves[:0:-1]], budget) == get_next_task(outcome.curves, budget)
