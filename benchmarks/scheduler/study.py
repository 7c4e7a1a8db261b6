"""The scheduler and its sampler on a table, with one worker and one step as the trial cost."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import optuna

from aoa.studies.search.proposals import LearningCurveSampler
from aoa.studies.search.scheduler import (
    Budget,
    ContinueTrial,
    Curve,
    FinishTrial,
    Observation,
    get_next_task,
    get_retained_trials,
)
from benchmarks.scheduler.tables import Checkpoint, Table


def run_study(table: Table, prior_row: int, seed: int, budget: float) -> Checkpoint:
    """Return the delivered checkpoint. `budget` is in full trainings, and includes the final training."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = LearningCurveSampler(seed=seed)
    study = optuna.create_study(sampler=sampler, direction="maximize")
    names = [f"x{index}" for index in range(table.points.shape[1])]
    study.enqueue_trial(dict(zip(names, table.points[prior_row].tolist(), strict=True)))
    remaining = int(budget * table.max_step)
    rows: list[int] = []
    curves: list[Curve] = []
    while not isinstance(task := get_next_task(curves, Budget(remaining, 1, max_cost=table.max_step)), FinishTrial):
        if not isinstance(task, ContinueTrial):
            sampler.update_curves(curves)
            trial = study.ask()
            rows.append(table.find_nearest_row(np.array([trial.suggest_float(name, 0, 1) for name in names]), rows))
            study.tell(trial, table.validation[rows[-1], 1])
            curves.append(Curve(trial.number))
            task = ContinueTrial(trial.number, 1)
        curve = curves[task.trial]
        remaining -= int(task.cost - curve.cost)
        observation = Observation(task.cost, float(table.validation[rows[task.trial], int(task.cost)]))
        curves[task.trial] = Curve(task.trial, [*curve.observations, observation])
        retained = get_retained_trials(curves)
        curves = [c if c.trial in retained or not c.resumable else replace(c, resumable=False) for c in curves]
    return Checkpoint(rows[task.trial], min(int(curves[task.trial].cost) + remaining, table.max_step))
