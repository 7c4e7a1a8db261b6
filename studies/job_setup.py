"""Derives what a command's workers need from its options, data and devices. It writes nothing."""

import os
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import joblib

from aoa.studies.config.budget import SearchBudget
from aoa.studies.config.options import StudyOptions
from aoa.studies.config.resolution import resolve_run_config
from aoa.studies.config.run_config import RunConfig
from aoa.studies.config.study_space import create_study_space
from aoa.studies.execution.worker import WorkerJob
from aoa.studies.fine_tuning.plan import FineTuningPlan, InitialState
from aoa.studies.storage.location import StudyLocation
from aoa.studies.storage.run_directory import RunDirectory
from aoa.studies.training.objective import RoadTask
from aoa.trainers.data import Dataset
from aoa.trainers.models.custom import resolve_model_factory

if TYPE_CHECKING:
    import sqlalchemy


@dataclass(frozen=True)
class JobSetup:
    """The workers' task, and where they run."""

    task: RoadTask
    stored_config: RunConfig | None  # from before this command
    location: StudyLocation
    devices: list[str]
    worker_count: int | None  # None for as many as a cluster has
    initial_state: InitialState | None = None  # of a fine-tuning study

    def create_job(self, budget: SearchBudget) -> WorkerJob:
        """Return the job of one command with the `budget`."""
        config, supervisor_lock = self.task.run_config, f"command-{secrets.token_hex(6)}"
        job = WorkerJob(
            self.location, self.task, config.space, budget, supervisor_lock, config.sampler, config.seed, config.prune
        )
        return replace(job, source_trials=self.initial_state.trials) if self.initial_state else job


def create_job_setup(
    options: StudyOptions,
    directory: RunDirectory,
    dataset: Dataset,
    *,
    devices: list[str],
    config_path: Path | None,
    url: "sqlalchemy.URL | None",
    uses_arrays: bool,
    warn: Callable[[str], None],
    fine_tuning: FineTuningPlan | None = None,
) -> JobSetup:
    """Resolve the run's configuration, and check that `directory` accepts it."""
    model_factory, storage = resolve_model_factory(options.model, config_path), None
    if url is not None:
        from aoa.studies.storage.database import format_url_without_password

        storage = format_url_without_password(url)
    stored_config = directory.find_config()
    run_config = resolve_run_config(
        options,
        stored_config,
        dataset=dataset,
        source=None if uses_arrays else options.source,
        model_factory=model_factory,
        on_gpu=devices != ["cpu"],
        storage=storage,
        warn=warn,
        origin=fine_tuning.origin if fine_tuning else None,
        create_space=fine_tuning.space_factory if fine_tuning else create_study_space,
    )
    directory.check_compatible(run_config)
    initial_state = None
    if fine_tuning:
        run_config, initial_state = fine_tuning.adapt_source(run_config, model_factory)
    is_local = options.scheduler is None
    worker_count = options.workers or (len(devices) if is_local else None)
    core_count = _count_usable_cores() if is_local else None
    task = RoadTask(
        run_config,
        dataset if is_local else None,
        model_factory,
        options.device,
        search_thread_count=core_count and max(1, core_count // (worker_count or 1)),
        total_thread_count=core_count,
        checkpoint_seconds=options.checkpoint_seconds,
        split=None if is_local else dataset.split,
    )
    location = StudyLocation(directory.path, run_config.study_name, url)
    return JobSetup(task, stored_config, location, devices, worker_count, initial_state)


def _count_usable_cores() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return int(requested) if requested.isdigit() and int(requested) else joblib.cpu_count(only_physical_cores=True)
