"""The conditions under which samplers are compared, and one run under such a condition."""

from __future__ import annotations

import warnings
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, IntDistribution
from optuna.trial import Trial, TrialState

from .factory import open_sampler
from .hints import create_hint_options
from .tasks import (
    BBOB,
    DEVELOPMENT_NEAR_BOUND,
    DEVELOPMENT_REAL,
    DEVELOPMENT_TABLES,
    HELD_OUT_NEAR_BOUND,
    HELD_OUT_REAL,
    HELD_OUT_TABLES,
    Params,
    Task,
    get_task,
)

NETWORK_TASKS = [f"network/{i}" for i in range(4)]
MIXED_TASKS = [*HELD_OUT_TABLES[::2], *BBOB[::2]]
PRUNERS = {
    "median": optuna.pruners.MedianPruner,
    "halving": lambda: optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3),
    "hyperband": lambda: optuna.pruners.HyperbandPruner(min_resource=1, max_resource=27),
}
RUNGS = (1, 3, 9, 27)
HINT_SAMPLERS = ("prior-good", "prior-wrong", "warm-good", "warm-wrong")
MAX_TRIALS_PER_TIME_UNIT = 3


@dataclass(frozen=True)
class Scenario:
    title: str
    tasks: list[str]
    samplers: tuple[str, ...] = ("tpe", "guided")
    trials: int = 100
    seeds: int = 7
    guided_seeds: int | None = None  # If it differs from `seeds`.
    workers: int = 1
    noisy: bool = False
    pruner: str | None = None
    cost_role: str | None = None  # The use of the task's cost: an "objective", a "constraint" or the "duration".
    reduced: dict[str, tuple[list[str], int]] = field(default_factory=dict)  # Tasks and seeds of costly samplers.

    def list_runs(self, sampler: str) -> list[tuple[str, int]]:
        """The (task, seed) pairs of a sampler."""
        seeds = self.guided_seeds if sampler == "guided" and self.guided_seeds else self.seeds
        tasks, seeds = self.reduced.get(sampler, (self.tasks, seeds))
        return [(task, seed) for task in tasks for seed in range(seeds)] if sampler in self.samplers else []


TIMED_TABLES = [task for task in HELD_OUT_TABLES if not task.startswith("nasbench")]
COST_SAMPLERS = ("guided", "cost-aware")
SCENARIOS = {
    "real": Scenario(
        "Real objectives",
        HELD_OUT_REAL,
        ("guided", "tpe", "gp", "hebo", *HINT_SAMPLERS),
        trials=50,
        seeds=15,
        reduced={
            "gp": (HELD_OUT_REAL, 3),
            "hebo": (HELD_OUT_REAL, 1),
            **dict.fromkeys(HINT_SAMPLERS, (HELD_OUT_REAL, 5)),
        },
    ),
    "main": Scenario(
        "Tables",
        HELD_OUT_TABLES,
        ("guided", "tpe", "gp", "cmaes", "random", "published", "gaussian", "uniform"),
        seeds=15,
        reduced={"gp": (HELD_OUT_TABLES, 7), "gaussian": (HELD_OUT_TABLES, 5), "uniform": (HELD_OUT_TABLES, 5)},
    ),
    "near-bound": Scenario("Optima near the bounds", HELD_OUT_NEAR_BOUND, trials=50, seeds=15, guided_seeds=7),
    "real-development": Scenario("Development real objectives", DEVELOPMENT_REAL, trials=50, seeds=15, guided_seeds=7),
    "near-bound-development": Scenario(
        "Development optima near the bounds", DEVELOPMENT_NEAR_BOUND, trials=50, seeds=15
    ),
    "tables-development": Scenario("Development tables", DEVELOPMENT_TABLES, seeds=15, guided_seeds=7),
    "bbob": Scenario("BBOB", BBOB, seeds=15),
    "time-tables": Scenario(
        "Recorded training times", TIMED_TABLES, COST_SAMPLERS, trials=50, seeds=5, cost_role="duration"
    ),
    "time-network": Scenario("Tenfold costs", NETWORK_TASKS, COST_SAMPLERS, trials=50, seeds=5, cost_role="duration"),
    "short": Scenario("30 trials", HELD_OUT_TABLES, trials=30, seeds=15),
    "network": Scenario("25 trials, noisy and pruned", NETWORK_TASKS, trials=25, seeds=25, noisy=True, pruner="median"),
    "long": Scenario("500 trials", MIXED_TASKS, trials=500, seeds=5),
    "noise": Scenario("Noise", MIXED_TASKS, noisy=True, guided_seeds=3),
    **{name: Scenario(f"Pruning, {name}", MIXED_TASKS, pruner=name, guided_seeds=3) for name in PRUNERS},
    **{
        f"workers-{count}": Scenario(f"{count} workers", MIXED_TASKS, workers=count, guided_seeds=3)
        for count in (4, 8, 16)
    },
    "conditional": Scenario("Conditional space", [f"conditional/{i}" for i in range(6)], guided_seeds=3),
    "constraint": Scenario("A constraint", MIXED_TASKS, cost_role="constraint"),
    "objectives": Scenario("Two objectives", MIXED_TASKS, cost_role="objective", guided_seeds=3),
    "small": Scenario("2 parameters", [f"bbob/f{function}-2d" for function in (3, 9, 13, 16, 22)]),
    "wide": Scenario("20 and 40 parameters", ["bbob/f2-20d", "bbob/f9-20d", "bbob/f7-40d"], seeds=5),
}


def run_scenario(scenario: Scenario, task_name: str, sampler: str, seed: int) -> np.ndarray:
    """After each trial, the true loss of the best observed trial, or 1 minus the hypervolume."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    options = create_hint_options(sampler, task_name) if sampler in HINT_SAMPLERS else {}
    with open_sampler(sampler, seed, scenario.trials, get_task(task_name).space, **options) as optuna_sampler:
        study = optuna.create_study(
            study_name=f"seed-{seed}",
            directions=["minimize"] * (2 if scenario.cost_role == "objective" else 1),
            sampler=optuna_sampler,
            pruner=PRUNERS[scenario.pruner]() if scenario.pruner else None,
        )
        if scenario.cost_role == "duration":
            return _optimize_for_duration(study, task_name, scenario.trials)
        return _optimize_study(study, scenario, task_name, np.random.default_rng([seed, 1]))


def _optimize_study(study: optuna.Study, scenario: Scenario, task_name: str, rng: np.random.Generator) -> np.ndarray:
    """Workers are simulated: `scenario.workers` trials run concurrently, and the oldest finishes first."""
    task = get_task(task_name)
    running: deque[tuple[Trial, Params]] = deque()
    best_observed_loss, score, curve, results = np.inf, np.inf, [], []
    for finished_count in range(scenario.trials):
        while len(running) < min(scenario.workers, scenario.trials - finished_count):
            trial = study.ask()
            running.append((trial, _suggest_params(trial, task)))
        trial, params = running.popleft()
        loss = task.loss(params)
        observed_loss = task.observe_loss(params, rng) if scenario.noisy else loss
        if scenario.cost_role == "objective":
            results.append((loss, task.cost(params)))
            study.tell(trial, results[-1])
            score = 1 - _compute_hypervolume(np.array(results) / _estimate_quantile(task_name))
        elif scenario.pruner and _is_pruned(trial, observed_loss, rng):
            study.tell(trial, state=TrialState.PRUNED)
        else:
            violation = 0.0
            if scenario.cost_role == "constraint":
                violation = task.cost(params) - _estimate_quantile(task_name, quantile=0.25)[1]
                trial.set_constraint("cost", violation)
            study.tell(trial, observed_loss)
            if observed_loss < best_observed_loss and violation <= 0:
                best_observed_loss, score = observed_loss, loss
        curve.append(score)
    return np.array(curve)


def _optimize_for_duration(study: optuna.Study, task_name: str, unit_count: int) -> np.ndarray:
    """The least loss after each unit of simulated time. A unit is the median cost of a random trial."""
    task, unit = get_task(task_name), _estimate_quantile(task_name)[1]
    curve, elapsed = np.full(unit_count, np.inf), 0.0
    while elapsed < unit_count and len(study.get_trials(deepcopy=False)) < MAX_TRIALS_PER_TIME_UNIT * unit_count:
        trial = study.ask()
        params = _suggest_params(trial, task)
        loss, duration = task.loss(params), task.cost(params) / unit
        study.tell(trial, loss)
        stored = study.get_trials(deepcopy=False)[-1]  # The in-memory storage returns its own object.
        stored.datetime_start = datetime(2000, 1, 1)
        stored.datetime_complete = stored.datetime_start + timedelta(seconds=duration)
        elapsed += duration
        curve[int(elapsed) :] = np.minimum(curve[int(elapsed) :], loss)
    return curve


def _suggest_params(trial: Trial, task: Task) -> Params:
    params: Params = {}
    for name, distribution in task.space.items():
        if not task.is_active(name, params):
            continue
        if isinstance(distribution, CategoricalDistribution):
            params[name] = trial.suggest_categorical(name, distribution.choices)
        else:
            suggest = trial.suggest_int if isinstance(distribution, IntDistribution) else trial.suggest_float
            params[name] = suggest(name, distribution.low, distribution.high, log=distribution.log)
    return params


def _is_pruned(trial: Trial, final_loss: float, rng: np.random.Generator) -> bool:
    """Report a synthetic learning curve. Its slope differs by trial, so early reports rank the trials imperfectly."""
    slope = np.exp(0.2 * rng.standard_normal())
    for step in RUNGS[:-1]:
        trial.report(final_loss * (1 + slope * (step**-0.5 - RUNGS[-1] ** -0.5)), step)
        if trial.should_prune():
            return True
    trial.report(final_loss, RUNGS[-1])
    return False


@cache
def _estimate_quantile(task_name: str, quantile: float = 0.5) -> np.ndarray:
    """A quantile of the loss and of the cost over random trials."""
    task, study = get_task(task_name), optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    points = [_suggest_params(study.ask(), task) for _ in range(300)]
    return np.quantile([(task.loss(params), task.cost(params)) for params in points], quantile, axis=0)


def _compute_hypervolume(points: np.ndarray) -> float:
    """The area that the points dominate below (1, 1)."""
    first, second = np.minimum(points[np.argsort(points[:, 0])], 1).T
    return float(np.diff(first, append=1) @ (1 - np.minimum.accumulate(second)))
