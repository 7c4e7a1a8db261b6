"""PriorBand and ASHA, from their own packages. Each function yields the checkpoints that it pays for, step by step."""

from __future__ import annotations

import datetime
import itertools
import random
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.scheduler.tables import Checkpoint, Table


def run_priorband(table: Table, prior_row: int, seed: int, *, sample_prior_first: bool | str) -> Iterator[Checkpoint]:
    import neps
    import torch

    random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
    prior = _create_config(table.points[prior_row])
    space = {name: neps.HPOFloat(0, 1, prior=value, prior_confidence="medium") for name, value in prior.items()}
    space["step"] = neps.HPOInteger(1, table.max_step, is_fidelity=True)
    optimizer = neps.AskAndTell(
        neps.algorithms.priorband(neps.SearchSpace(space), sample_prior_first=sample_prior_first)
    )
    checkpoints: dict[str, Checkpoint] = {}
    while True:
        trial = optimizer.ask()
        if trial.metadata.previous_trial_id is None:
            point = np.array([trial.config[name] for name in prior])
            row, step = table.find_nearest_row(point, [checkpoint.row for checkpoint in checkpoints.values()]), 0
        else:
            row, step = checkpoints[trial.metadata.previous_trial_id]
        checkpoints[trial.id] = Checkpoint(row, int(trial.config["step"]))
        yield from (Checkpoint(row, index + 1) for index in range(step, checkpoints[trial.id].step))
        optimizer.tell(trial, -float(table.validation[checkpoints[trial.id]]))


def run_asha(table: Table, prior_row: int, seed: int, *, class_name: str) -> Iterator[Checkpoint]:
    from syne_tune.backend.trial_status import Trial
    from syne_tune.config_space import uniform
    from syne_tune.optimizer import baselines

    np.random.seed(seed)
    prior = _create_config(table.points[prior_row])
    scheduler = getattr(baselines, class_name)(
        config_space={name: uniform(0, 1) for name in prior},
        metric="loss",
        time_attr="step",
        max_t=table.max_step,
        random_seed=seed,
        points_to_evaluate=[prior],
    )
    rows: list[int] = []
    for number in itertools.count():
        trial = Trial(number, scheduler.suggest().config, datetime.datetime.now())
        rows.append(table.find_nearest_row(np.array([trial.config[name] for name in prior]), rows))
        scheduler.on_trial_add(trial)
        for step in range(1, table.max_step + 1):
            yield Checkpoint(rows[-1], step)
            result = {"step": step, "loss": -float(table.validation[rows[-1], step])}
            if scheduler.on_trial_result(trial, result) == "STOP":
                break


PEERS = {
    "priorband": partial(run_priorband, sample_prior_first="highest_fidelity"),
    "asha": partial(run_asha, class_name="ASHA"),
    "asha_cqr": partial(run_asha, class_name="ASHACQR"),
}


def run_peer(method: str, table: Table, prior_row: int, seed: int, budgets: list[float]) -> list[Checkpoint]:
    """Return the checkpoint with the best validation score within each of `budgets`, in full trainings."""
    step_counts = [int(budget * table.max_step) for budget in budgets]
    checkpoints = list(itertools.islice(PEERS[method](table, prior_row, seed), max(step_counts)))
    return [max(checkpoints[:count], key=lambda checkpoint: table.validation[checkpoint]) for count in step_counts]


def _create_config(point: np.ndarray) -> dict[str, float]:
    return {f"x{index}": float(value) for index, value in enumerate(point)}
