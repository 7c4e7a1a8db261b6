"""A study whose objective only sleeps, for measuring and testing workers and their supervisor without torch."""

import json
import math
import secrets
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
import safetensors.numpy

from aoa.search_spaces import Float, SearchSpace
from aoa.studies.config.budget import SearchBudget
from aoa.studies.execution.pools import LocalPool, Pool
from aoa.studies.execution.signals import StopReason
from aoa.studies.execution.supervisor import Supervisor
from aoa.studies.execution.worker import Worker, WorkerJob
from aoa.studies.search.history import Measurement, SearchHistory
from aoa.studies.storage.checkpoint_keys import FINAL_MODEL, STATE, CheckpointKey
from aoa.studies.storage.location import StudyLocation

SPACE = SearchSpace("Six floats", {f"x{index}": Float(-5, 5, start=4.0) for index in range(6)})
TRIAL_COST = 100
CHECKPOINT = safetensors.numpy.save({"weight": np.zeros(1)}, {"aoa-tune": json.dumps({"format": 1})})


@dataclass
class StubObjective:
    """A sphere function, whose score rises with the cost. Only first segments sleep."""

    worker: Worker
    trial_seconds: float
    injected_failure: Callable[[optuna.Trial], None] | None

    def run_trial(self, trial, parameters):
        if self.injected_failure:
            self.injected_failure(trial)
        start_time = time.time()
        while (remaining_seconds := start_time + self.trial_seconds - time.time()) > 0:
            self.worker.raise_if_stopped()
            time.sleep(min(remaining_seconds, 0.05))
        trial.set_user_attr("busy", [start_time, time.time()])
        self.worker.connection.artifacts.write(CheckpointKey(trial.number, STATE).name, CHECKPOINT)
        return self.measure(parameters, TRIAL_COST)

    def continue_trial(self, segment, parameters):
        return self.measure(parameters, segment.end_cost)

    def finish_trial(self, segment, parameters, limits, record):
        cost = min(limits.cost, limits.sample_count)
        cost = cost if cost < math.inf else segment.start_cost
        last_measurement = self.measure(parameters, cost)
        for rung in range(1, math.ceil(math.log2(cost / TRIAL_COST))):
            if (rung_cost := TRIAL_COST * 2**rung) > segment.start_cost:
                record(StubObjective.measure(self, parameters, rung_cost))
        record(last_measurement)
        self.worker.connection.artifacts.write(CheckpointKey(segment.trial, FINAL_MODEL).name, CHECKPOINT)

    def measure(self, parameters, cost):
        score = math.log(cost) - sum((value - 1) ** 2 for value in parameters.values())
        return Measurement(cost=cost, sample_count=round(cost), seconds=cost / TRIAL_COST, score=score)


def run_stub_study(
    location: StudyLocation,
    trial_count: int | None,
    *,
    trial_seconds: float = 0.0,
    worker_count: int | None = 1,
    pool: Pool | None = None,
    injected_failure: Callable[[optuna.Trial], None] | None = None,
    on_poll: Callable[[list, StopReason], None] = lambda trials, stop_reason: None,
    **budget_options: Any,
) -> tuple[list[optuna.trial.FrozenTrial], StopReason]:
    def create_objective(worker: Worker) -> StubObjective:
        return StubObjective(worker, trial_seconds, injected_failure)

    with closing(location.connect()) as connection:
        study, stop_reason = connection.open_study(location.study_name), StopReason()
        budget_options.setdefault("earlier_final_count", len(SearchHistory(study).get_complete_finals()))
        budget = SearchBudget(TRIAL_COST, trial_count, final_cost=8 * TRIAL_COST, **budget_options)
        job = WorkerJob(location, create_objective, SPACE, budget, f"command-{secrets.token_hex(4)}")
        Supervisor(job, connection, study, pool or LocalPool(), worker_count).run(
            stop_reason, [lambda trials: on_poll(trials, stop_reason)]
        )
        return study.trials, stop_reason
