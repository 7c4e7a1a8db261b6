"""The directory of a run. It stores no path to itself, so it can be moved."""

import json
import logging
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from aoa.studies.config.run_config import RUN_FORMAT, RunConfig
from aoa.studies.storage.model_file import BEST_FILE, MODEL_FILE, ModelFile, StoredModel
from aoa.trainers.atomic_write import write_atomically, write_unless_in_use
from aoa.trainers.checkpoints.metadata import CorruptCheckpointError, ModelMetadata, check_format
from aoa.trainers.errors import InputError
from aoa.trainers.file_locks import create_file_lock

if TYPE_CHECKING:
    import optuna

CONFIG_FILE, CONFIG_BACKUP_FILE = "run.json", "run.backup.json"
JOURNAL_FILE, SNAPSHOT_FILE = "study.journal", "snapshot.journal"
TRIALS_FILE, CONVERGENCE_FILE, REPORT_FILE = "trials.csv", "convergence.png", "report.html"
SOURCE_DIRECTORY = "init-from"  # the copy of what a fine-tuned run started from
_logger = logging.getLogger(__name__)


def _parse_config(path: Path) -> RunConfig | None:
    """Return None if the file at `path` is missing or damaged, and raise `InputError` if its format is newer."""
    try:
        values = json.loads(path.read_bytes())
        check_format(values["format"], RUN_FORMAT, path)
        return RunConfig.model_validate(values)
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return None


@dataclass(frozen=True)
class RunDirectory:
    """The configuration, model and result files of the run at `path`."""

    path: Path
    _logged_errors: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    def get_results_lock(self) -> filelock.BaseFileLock:
        """Return the reentrant lock to hold while writing results, since several processes may share the directory."""
        return create_file_lock(self.path.resolve() / "locks" / "results.lock", is_singleton=True)

    def find_config(self) -> RunConfig | None:
        """Return the stored configuration, restored from its backup if necessary, or None if there is none."""
        path, backup_path = self.path / CONFIG_FILE, self.path / CONFIG_BACKUP_FILE
        if run_config := _parse_config(path):
            return run_config
        if run_config := _parse_config(backup_path):
            _logger.warning("%s is damaged or missing. Restored it from %s.", path, backup_path)
            write_unless_in_use(path, backup_path.read_bytes())
        elif path.exists():
            raise InputError(
                f"{path} is damaged, or was not written by aoa-tune, and it has no intact backup. "
                f"`predict` and `export` accept the path of {MODEL_FILE} instead of the directory."
            )
        return run_config

    def read_config(self) -> RunConfig:
        """Return the stored configuration, and raise `InputError` if there is none."""
        if run_config := self.find_config():
            return run_config
        nested_runs = sorted(str(file.parent) for file in self.path.glob(f"*/{CONFIG_FILE}"))
        hint = f" Name one of the runs in it, such as {nested_runs[0]}." if nested_runs else ""
        raise InputError(f"{self.path} is not a run directory: it has no {CONFIG_FILE}.{hint}")

    def check_compatible(self, run_config: RunConfig) -> None:
        """Raise `InputError` if `run_config` would mix its trials with another run's or overwrite unrelated files."""
        stored_config = self.find_config()
        if stored_config is None:
            if result_names := [
                name
                for name in (JOURNAL_FILE, TRIALS_FILE, BEST_FILE, MODEL_FILE, REPORT_FILE)
                if (self.path / name).exists()
            ]:
                raise InputError(
                    f"{self.path} contains {result_names[0]} but no {CONFIG_FILE}. Choose another directory with --out."
                )
            return
        differences = run_config.describe_differences(stored_config)
        if (stored_config.storage is None) != (run_config.storage is None):
            differences.append(f"its storage was {stored_config.storage or 'the run directory'}")
        if differences:
            raise InputError(
                f"{self.path} contains a different run: {'; '.join(differences[:4])}. "
                "Repeat its settings to resume it, or choose another directory with --out."
            )

    def write_config(self, run_config: RunConfig) -> None:
        """Store `run_config` after checking that it is compatible with the directory's content."""
        with self.get_results_lock():
            self.check_compatible(run_config)
            content = run_config.model_dump_json(indent=2) + "\n"
            for path in (self.path / CONFIG_FILE, self.path / CONFIG_BACKUP_FILE):
                if not path.exists() or path.read_bytes() != content.encode():
                    write_atomically(path, content)

    def write_result(self, name: str, content: str | bytes) -> None:
        """Write `content` to the result file `name`. If another program has the file open, only log a warning."""
        write_unless_in_use(self.path / name, content)

    def find_model_metadata(self) -> ModelMetadata | None:
        """Return the metadata of the model, which is restored if necessary, or None if there is no intact model."""
        try:
            model = self._find_model()
        except CorruptCheckpointError as error:
            if str(error) not in self._logged_errors:
                self._logged_errors.add(str(error))
                _logger.warning("%s", error)
            return None
        return model.metadata if model else None

    def get_model_path(self) -> Path:
        """Return the path of the model, which is restored if necessary. Raise `InputError` if none is intact."""
        self.read_config()
        if model := self._find_model():
            return model.path
        raise InputError(f"{self.path} has no {MODEL_FILE} yet. Run its study until a trial has finished.")

    def update_model(self, model: bytes, preview: bytes | None) -> bool:
        """Store `model` and its `preview` image if it is better than the current model, and return whether it was.

        A model evaluated on the full validation split ranks above any model evaluated on a subset.
        """
        with self.get_results_lock():
            return ModelFile(self.path).update(model, preview)

    def read_preview(self) -> bytes | None:
        """Return the image of the model's predictions, or None if there is no intact one."""
        with self.get_results_lock():
            return ModelFile(self.path).read_preview()

    def _find_model(self) -> StoredModel | None:
        if model := ModelFile(self.path).read_intact():
            return model
        with self.get_results_lock():
            return ModelFile(self.path).repair()


def find_model_path(path: Path) -> Path:
    """Return the model file for `path`: a run directory, a model file, or a directory with only the model."""
    if path.is_file():
        return path
    if (path / MODEL_FILE).is_file() and RunDirectory(path).find_config() is None:
        return path / MODEL_FILE
    if not path.exists() and path.suffix == Path(MODEL_FILE).suffix:
        raise InputError(f"{path} does not exist.")
    return RunDirectory(path).get_model_path()


def load_study(run: str | Path) -> "optuna.Study":
    """Load the Optuna study of a run, which may still be running.

    Args:
        run: The run directory. For a study in a database, its latest snapshot is loaded.
    """
    import optuna

    from aoa.studies.storage.journal import get_backup_path, open_journal

    directory = RunDirectory(Path(run).resolve())
    run_config = directory.read_config()
    journal_path = directory.path / (SNAPSHOT_FILE if run_config.storage else JOURNAL_FILE)
    if journal_path.exists() or get_backup_path(journal_path).exists():
        with suppress(KeyError):  # the journal does not contain the study
            return optuna.load_study(study_name=run_config.study_name, storage=open_journal(journal_path))
    if (directory.path / TRIALS_FILE).exists():
        remedy = "Run the study's command again to rewrite it" if run_config.storage else "It has no backup"
        raise InputError(f"{journal_path} is damaged or missing. {remedy}.")
    raise InputError(f"{directory.path} has no trials yet. Run its study until a trial has finished.")
