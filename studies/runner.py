"""Runs a study from start to end, or from wherever it stopped."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import optuna
from rich.console import Console

from aoa.names import suggest_name
from aoa.search_spaces import STUDY_NAMES
from aoa.studies.config.budget import compute_deadlines, create_search_budget
from aoa.studies.config.options import StudyOptions, resolve_options
from aoa.studies.config.run_config import RunConfig
from aoa.studies.errors import StudyError, format_error, is_storage_error
from aoa.studies.execution.pools import DaskPool, LocalPool, Pool
from aoa.studies.execution.signals import StopReason, defer_signals
from aoa.studies.execution.supervisor import Supervisor
from aoa.studies.fine_tuning.source import open_source
from aoa.studies.fine_tuning.space import conform_options
from aoa.studies.reporting import summary
from aoa.studies.reporting.console import create_console, open_progress_bar
from aoa.studies.reporting.progress import StudyProgress
from aoa.studies.reporting.result_writer import ResultWriter
from aoa.studies.run_data import load_run_dataset, write_split
from aoa.studies.search.history import SearchHistory
from aoa.studies.search.strategy import SearchStrategy
from aoa.studies.search.trial_queries import get_best_trial, get_score
from aoa.studies.storage.base import StudyConnection
from aoa.studies.storage.checkpoint_keys import FINAL_MODEL, INITIAL_WEIGHTS_NAME, CheckpointKey, offer_final_model
from aoa.studies.storage.run_directory import TRIALS_FILE, RunDirectory, load_study
from aoa.trainers.checkpoints.metadata import CorruptCheckpointError
from aoa.trainers.data import dataset_from_arrays, load_dataset
from aoa.trainers.data.summary import format_data_warnings
from aoa.trainers.errors import InputError
from aoa.trial_timing import get_finished_trials

if TYPE_CHECKING:
    from aoa.studies.job_setup import JobSetup

_RESUME_HINT = "The same command resumes."


@dataclass(frozen=True)
class StudyResult:
    """The outcome of `run_study`.

    Attributes:
        folder: The run directory.
        study: The Optuna study.
        best_value: The highest IoU of a trial on the validation subset, after a trial's cost.
        best_params: That trial's parameters.
        model_params: The parameters of the delivered model. It may come from another trial, which led later.
        validation: The model's scores on the validation split, or on the part of it that the timeout affords.
        test: Its scores on the test split. Empty without one, or without the time to score it.
    """

    folder: Path
    study: optuna.Study
    best_value: float
    best_params: dict[str, Any]
    model_params: dict[str, Any]
    validation: dict[str, float]
    test: dict[str, float]


def run_study(
    study: str | None = None,
    *,
    config: str | Path | None = None,
    quiet: bool = False,
    started: float | None = None,
    **options: Any,
) -> StudyResult:
    """Tune a network, as `aoa-tune --study` does.

    Args:
        study: A name from `aoa.search_spaces.SPACES`, or "auto" to choose the network too.
        config: A TOML file of settings, which `options` override.
        quiet: Print nothing.
        started: The `time.time` from which `timeout` counts. By default, now.
        **options: Any flag of the command, with underscores, and `space`. `images` and `masks` may be arrays, and
            `model` a function of `in_channels` and the network's settings that returns a `torch.nn.Module`.

    Raises:
        InputError: An option or the data is invalid.
        StudyError: The study failed. What it had finished is stored.
    """
    started = started or time.time()
    arrays = None
    if any(not isinstance(options.get(key), str | Path | None) for key in ("images", "masks")):
        arrays = options.pop("images", None), options.pop("masks", None)
    config = Path(config) if config else None
    study_options = resolve_options({"study": study, **options}, config)
    url = None
    if study_options.storage:
        from aoa.studies.storage.database import parse_url

        url = parse_url(study_options.storage.get_secret_value())
    default_name = (study_options.study or "own") + "-quantum" * study_options.quantum
    if study_options.init_from:  # the source may have the default name, and may be gone when the study resumes
        default_name = f"{default_name}-fine-tuned" if study_options.study else "fine-tuned"
    default_name += "-synthetic" * (study_options.source.synthetic and arrays is None)
    directory = RunDirectory(Path(study_options.out or Path("runs", default_name)).expanduser().resolve())
    if directory.path.exists() and not directory.path.is_dir():
        raise InputError(f"--out must be a directory, and {directory.path} is a file.")
    console = create_console(quiet=quiet)
    with _silence_optuna():
        if source := open_source(study_options.init_from, directory, console.print):
            study_options = conform_options(study_options, source, console.print)
    _validate_options(study_options, arrays)

    with _silence_optuna(), closing(_open_pool(study_options)) as pool:
        with open_progress_bar(console) as update_bar:
            if arrays:
                load = partial(
                    dataset_from_arrays,
                    *arrays,
                    bands=study_options.bands,
                    road_values=study_options.road_values,
                    ignore_values=study_options.ignore_values,
                )
            else:
                load = partial(load_dataset, study_options.source, progress=update_bar)
            dataset = load_run_dataset(directory, load)
        fine_tuning = None
        if source:
            from aoa.studies.fine_tuning.plan import FineTuningPlan  # it loads torch

            fine_tuning = FineTuningPlan.create(source, dataset, study_options.source, directory)
            dataset = fine_tuning.dataset
        for line in format_data_warnings(dataset, max_name_count=50):
            console.print(line)
        from aoa.studies.job_setup import create_job_setup  # it loads torch, so errors in the data are reported first

        devices = pool.list_devices(study_options.device)
        setup = create_job_setup(
            study_options,
            directory,
            dataset,
            devices=devices,
            config_path=config,
            url=url,
            uses_arrays=bool(arrays),
            warn=console.print,
            fine_tuning=fine_tuning,
        )
        if fine_tuning:
            fine_tuning.source.write_copy(directory)
        write_split(directory, dataset)
        try:
            stop_reason = _supervise_study(setup, directory, pool, console, started)
        except Exception as error:
            if not is_storage_error(error):
                raise
            raise StudyError(
                setup.location.redact_secrets(f"The storage failed. {format_error(error)}. {_RESUME_HINT}")
            ) from None
        return _conclude_study(directory, setup.task.run_config, stop_reason, console)


def _validate_options(study_options: StudyOptions, arrays: tuple[Any, Any] | None) -> None:
    if study_options.model is None and study_options.study not in STUDY_NAMES:
        problem = f"Unknown study {study_options.study!r}." if study_options.study else "Name a network with --study."
        raise InputError(f"{problem} {suggest_name(study_options.study or '', STUDY_NAMES)}")
    if arrays and (any(isinstance(part, str | Path | None) for part in arrays) or not study_options.source.synthetic):
        raise InputError("Give both images and masks as arrays, and no data directory with them.")
    if study_options.source.synthetic and (study_options.road_width or study_options.label_filter):
        raise InputError("--road-width and --label-filter need georeferenced files. Pass them with --data.")
    if study_options.scheduler and not (
        study_options.storage and study_options.storage.get_secret_value().startswith("postgres")
    ):
        raise InputError("--scheduler needs --storage postgresql://..., through which the cluster's workers meet.")
    if study_options.scheduler and arrays:
        raise InputError("A cluster's workers read the data themselves. Save the arrays as files that they can reach.")


def _open_pool(study_options: StudyOptions) -> Pool:
    if study_options.scheduler:
        return DaskPool(study_options.scheduler)
    return LocalPool("aoa.studies.training.objective", "aoa.sampler")


@contextmanager
def _silence_optuna() -> Iterator[None]:
    previous_verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(previous_verbosity)


def _supervise_study(
    setup: "JobSetup", directory: RunDirectory, pool: Pool, console: Console, started: float
) -> StopReason:
    run_config = setup.task.run_config
    if run_config.storage is None:  # before the journal, which a directory must not hold without its configuration
        directory.write_config(run_config)
    with defer_signals() as stop_reason, closing(setup.location.connect()) as connection:
        study = connection.open_study(run_config.study_name)
        if (directory.path / TRIALS_FILE).exists() and not study.get_trials(deepcopy=False):
            raise InputError(f"{directory.path} has results, but this storage lacks their study. Use another --out.")
        if run_config.storage:  # only now that the database has answered
            directory.write_config(run_config)
        _prepare_stored_study(setup, directory, connection, study)
        history = SearchHistory(study)
        budget = create_search_budget(
            run_config,
            compute_deadlines(run_config, started, time.time()),
            worker_count=setup.worker_count or len(pool.list_worker_ids(None)) or 1,
            earlier_final_count=len(history.get_complete_finals()),
        )
        strategy = SearchStrategy(history, budget)
        console.print("\n".join(_describe_setup(setup, directory, history)))
        writer = ResultWriter(directory, run_config, connection.artifacts, study, strategy)
        writer.write_data()
        with open_progress_bar(console) as update_bar:
            progress = StudyProgress(console, update_bar, run_config, strategy)
            supervisor = Supervisor(setup.create_job(budget), connection, study, pool, setup.worker_count)
            supervisor.run(stop_reason, [progress.on_poll, writer.on_poll])
        writer.write_data()
        writer.write_figures()
    return stop_reason


def _prepare_stored_study(
    setup: "JobSetup", directory: RunDirectory, connection: StudyConnection, study: optuna.Study
) -> None:
    """Migrate an earlier format. A final model that only `directory` still has is restored, so as not to retrain it."""
    from aoa.studies.training.migration import migrate_study

    if setup.initial_state and connection.artifacts.read(INITIAL_WEIGHTS_NAME) is None:
        connection.artifacts.write(INITIAL_WEIGHTS_NAME, setup.initial_state.weights)
    metadata = None
    with suppress(CorruptCheckpointError):  # the study recomputes it
        metadata = directory.find_model_metadata()
    if metadata and metadata.final:
        model, key = directory.get_model_path().read_bytes(), CheckpointKey(metadata.trial, FINAL_MODEL)
        offer_final_model(connection.artifacts, key, model, directory.read_preview())
    migrate_study(connection, study, setup.stored_config or setup.task.run_config)


def _describe_setup(setup: "JobSetup", directory: RunDirectory, history: SearchHistory) -> Iterator[str]:
    run_config, worker_count = setup.task.run_config, setup.worker_count
    workers = f"{worker_count} worker{'s' * (worker_count > 1)}" if worker_count else "a Dask cluster"
    devices = ", ".join(setup.devices)
    yield f"Tuning {run_config.label} on {run_config.data_name} with {workers} ({devices}), in {directory.path}"
    if run_config.synthetic:
        yield summary.SYNTHETIC_WARNING
    yield from summary.describe_origin(run_config)
    fixed = {name: value for name, value in run_config.space.fixed.items() if "." not in name}
    yield (
        f"Each trial trains for {run_config.format_cost(run_config.trial_cost)}, and promising ones continue."
        + f" Fixed: {summary.format_parameters(fixed)}." * bool(fixed)
    )
    if run_config.storage:
        yield f"Study {run_config.study_name} in {run_config.storage}"
        if run_config.storage.startswith("sqlite") and worker_count != 1:
            yield "SQLite is slow with several workers and unsafe across hosts. The default storage is neither."
    if history.trials:
        finished_count = len(get_finished_trials(history.trials))
        yield f"resuming {finished_count} of {run_config.trials or 'as many as fit the time'} trials"


def _conclude_study(
    directory: RunDirectory, run_config: RunConfig, stop_reason: StopReason, console: Console
) -> StudyResult:
    study, metadata = load_study(directory.path), directory.find_model_metadata()
    history = SearchHistory(study)
    lines = [
        "",
        *summary.describe_study(run_config, history, metadata),
        *summary.get_warnings(run_config, history, metadata),
    ]
    lines.append(f"Results: {directory.path} (open report.html)")
    if metadata and metadata.final and not run_config.synthetic:
        lines.append("Next: `aoa-tune evaluate` scores this run's model, and `aoa-tune predict` maps new images.")
    console.print("\n".join(lines))
    if stop_reason.signal:
        console.print(f"Stopped. {_RESUME_HINT}")
        stop_reason.reraise_signal()
    if stop_reason.error:
        raise StudyError(f"{stop_reason.error.rstrip('.')}. {_RESUME_HINT}")
    if (best_trial := get_best_trial(history.trials)) is None or metadata is None:
        errors = [trial.user_attrs["error"] for trial in history.trials if "error" in trial.user_attrs]
        if errors and best_trial is None:
            raise StudyError(f"No trial trained. The last error: {errors[-1].rstrip('.')}. Raise --trials to continue.")
        problem = (
            "The model was damaged, and no time was left to recompute it"
            if best_trial
            else "No trial finished in the time"
        )
        raise StudyError(f"{problem}. {_RESUME_HINT}")
    return StudyResult(
        directory.path,
        study,
        get_score(best_trial),
        best_trial.params,
        metadata.parameters,
        metadata.validation,
        metadata.test,
    )
