"""Writes a study's results into its run directory, while it runs and when it ends."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import optuna
from optuna.trial import FrozenTrial

from aoa.studies.config.run_config import RUN_FORMAT, RunConfig
from aoa.studies.reporting.summary import compute_gain
from aoa.studies.reporting.tables import format_csv
from aoa.studies.search.history import SearchHistory
from aoa.studies.search.strategy import SearchStrategy
from aoa.studies.search.trial_queries import get_best_trial
from aoa.studies.storage.base import ArtifactStore
from aoa.studies.storage.checkpoint_keys import FINAL_MODEL, MODEL, CheckpointKey, list_checkpoints
from aoa.studies.storage.journal import serialize_as_journal
from aoa.studies.storage.model_file import BEST_FILE
from aoa.studies.storage.run_directory import SNAPSHOT_FILE, TRIALS_FILE, RunDirectory
from aoa.trainers.checkpoints.metadata import ModelMetadata

_MODEL_FIELDS = {
    "network",
    "trial",
    "parameters",
    "schedule",
    "samples",
    "threshold",
    "validation",
    "validation_fraction",
    "final",
    "test",
}
_IDLE_TO_WRITING_RATIO = 50
_FIRST_REPORT_DELAY_SECONDS = 30


def write_tables(directory: RunDirectory, run_config: RunConfig, study: optuna.Study) -> None:
    """Write trials.csv and best.json of `study` into `directory`, and the snapshot of a study in a database."""
    with directory.get_results_lock():
        history = SearchHistory(study)
        if not history.trials:
            return
        if run_config.storage:
            directory.write_result(SNAPSHOT_FILE, serialize_as_journal(study))
        directory.write_result(TRIALS_FILE, format_csv(study.trials_dataframe()))
        if (best_trial := get_best_trial(history.trials)) is None:
            return
        metadata = directory.find_model_metadata()
        content = {
            "format": RUN_FORMAT,
            "study": run_config.study,
            "synthetic": run_config.synthetic,
            "model": metadata and _describe_model(run_config, history, metadata),
            "trial": best_trial.number,
            "value": best_trial.value,
            "params": best_trial.params,
            "fixed": dict(run_config.space.fixed),
        }
        directory.write_result(BEST_FILE, json.dumps(content, indent=2) + "\n")


def _describe_model(run_config: RunConfig, history: SearchHistory, metadata: ModelMetadata) -> dict[str, Any]:
    gain = compute_gain(run_config, history, metadata.trial)
    measurements = history.get_measurements(metadata.trial)
    return metadata.model_dump(include=_MODEL_FIELDS) | {
        "starting_trial": history.starting_trial,
        "gain": gain and asdict(gain),
        "learning_curve": [each.model_dump(include={"sample_count", "seconds", "score"}) for each in measurements],
    }


def write_figures(directory: RunDirectory, run_config: RunConfig, study: optuna.Study) -> None:
    """Write the report and the figures of `study` into `directory`."""
    from aoa.studies.reporting.report import write_report  # matplotlib is slow to import

    write_report(directory, run_config, study)


class _ThrottledWriter:
    """Calls `write` when there are new results, but so seldom that it takes a small fraction of the time."""

    def __init__(self, write: Callable[[], None], delay_seconds: float = 0) -> None:
        self._write, self._next_time, self._written_count = write, time.monotonic() + delay_seconds, 0

    def write_if_due(self, result_count: int) -> None:
        if result_count != self._written_count and (started := time.monotonic()) >= self._next_time:
            self._write()
            self._written_count = result_count
            self._next_time = started + _IDLE_TO_WRITING_RATIO * (time.monotonic() - started)


class ResultWriter:
    """Keeps the run `directory` up to date with `study` and the models among its `artifacts`."""

    def __init__(
        self,
        directory: RunDirectory,
        run_config: RunConfig,
        artifacts: ArtifactStore,
        study: optuna.Study,
        strategy: SearchStrategy,
    ) -> None:
        self._directory, self._run_config, self._artifacts = directory, run_config, artifacts
        self._study, self._strategy = study, strategy
        self._writers = [
            _ThrottledWriter(self.write_data),
            _ThrottledWriter(self.write_figures, _FIRST_REPORT_DELAY_SECONDS),
        ]

    def on_poll(self, trials: list[FrozenTrial]) -> None:
        """Write what is due, if `trials` or the learning curves have changed."""
        result_count = sum(trial.state.is_finished() for trial in trials)
        result_count += sum(len(segment.measurements) for segment in self._strategy.history.get_segments())
        for writer in self._writers:
            writer.write_if_due(result_count)

    def write_data(self) -> None:
        """Write the model and the tables."""
        self._strategy.history.refresh()
        self._update_model()
        write_tables(self._directory, self._run_config, self._study)

    def write_figures(self) -> None:
        """Write the report and the figures."""
        write_figures(self._directory, self._run_config, self._study)

    def _update_model(self) -> None:
        """Offer the final model or, until there is one, the incumbent's latest."""
        keys = list_checkpoints(self._artifacts, FINAL_MODEL)
        if (incumbent := self._strategy.get_incumbent()) is not None:
            keys.append(CheckpointKey(incumbent, MODEL))
        for key in keys:
            if model := self._artifacts.read(key.name):
                self._directory.update_model(model, self._artifacts.read(key.preview_name))
