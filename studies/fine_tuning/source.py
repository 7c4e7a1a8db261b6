"""Reads the source of a fine-tuning study, and keeps a copy of it in the run directory."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ValidationError

from aoa.search_spaces import Value, split_network
from aoa.studies.fine_tuning.seen_scenes import (
    SourceScenes,
    read_inherited_scenes,
    read_own_scenes,
    recover_dataset,
    recover_own_scenes,
)
from aoa.studies.search.trial_queries import get_score, is_trained
from aoa.studies.storage.run_directory import MODEL_FILE, SOURCE_DIRECTORY, RunDirectory, find_model_path, load_study
from aoa.trainers.atomic_write import write_atomically
from aoa.trainers.checkpoints.checksum import verify_checkpoint
from aoa.trainers.checkpoints.metadata import ModelMetadata, check_format, read_metadata
from aoa.trainers.data import Dataset, DataSource
from aoa.trainers.data.road_width import estimate_road_width
from aoa.trainers.errors import InputError

RECORD_FILE, RECORD_FORMAT = "source.json", 1
_MAX_TRIAL_COUNT = 200  # the latest ones; the sampler's time grows with their number


class SourceRecord(BaseModel):
    """What is known about a source besides its model and its scenes. The field names are stored keys."""

    format: int = RECORD_FORMAT
    trials: list[tuple[dict[str, Value], float]] = []  # the parameters and the score of each
    ground_resolution: float | None = None
    road_width: float | None = None
    has_scenes: bool = False
    has_unknown_scenes: bool = True


@dataclass(frozen=True)
class Source:
    """A model to fine-tune.

    Attributes:
        path: What `init_from` named.
        model: The content of the model file.
        record: Its trials and the scale of its data.
        scenes: The scenes that trained or chose it, if they are known.
        run: The run directory that `scenes` are still to be read from.
    """

    path: Path
    model: bytes
    record: SourceRecord
    scenes: SourceScenes | None = None
    run: RunDirectory | None = None

    @cached_property
    def metadata(self) -> ModelMetadata:
        return read_metadata(self.model)

    @cached_property
    def digest(self) -> str:
        """A hash of the model and the trials, which identifies the source wherever it is."""
        digest = hashlib.sha256(self.model)
        digest.update(json.dumps(self.record.trials, sort_keys=True).encode())
        return digest.hexdigest()[:16]

    def resolve_scenes(self, dataset: Dataset, data_source: DataSource) -> "Source":
        """Return this source with its `scenes`. A format-1 run's are sought in `dataset` and its `data_source` too."""
        if self.run is None:
            return self
        record, scenes = self.record.model_copy(), read_own_scenes(self.run)
        if scenes is None and (own_dataset := recover_dataset(self.run, dataset)):
            scenes = SourceScenes.create(own_dataset)
            record.ground_resolution = own_dataset.ground_resolution
            record.road_width = estimate_road_width(own_dataset.train)
        scenes = scenes or recover_own_scenes(self.run, data_source)
        origin = self.run.read_config().init_from
        record.has_unknown_scenes = scenes is None or bool(origin and origin.has_unknown_scenes)
        if inherited := read_inherited_scenes(self.run):
            scenes = scenes.concatenate(inherited) if scenes else inherited
        record.has_scenes = scenes is not None
        return replace(self, record=record, scenes=scenes, run=None)

    def write_copy(self, directory: RunDirectory) -> None:
        """Store this source in the run `directory`, where `read_source` accepts it. Call it before run.json exists."""
        path = directory.path / SOURCE_DIRECTORY
        with directory.get_results_lock():
            if (stored := directory.find_config()) and not (
                stored.init_from and stored.init_from.digest == self.digest
            ):
                return  # another command started a different run here, which `write_config` reports
            if stored and _find_copy(directory, self.digest):
                return
            write_atomically(path / MODEL_FILE, self.model)
            if self.scenes:
                self.scenes.write_files(path)
            write_atomically(path / RECORD_FILE, self.record.model_dump_json() + "\n")


def open_source(init_from: str | None, directory: RunDirectory, warn: Callable[[str], None]) -> Source | None:
    """Return the source of the study in `directory`, or None if it trains from scratch.

    A run that exists resumes from its own copy, unless `init_from` names another path that exists.

    Raises:
        InputError: If neither `init_from` nor the copy can be read.
    """
    stored_config = directory.find_config()
    origin = stored_config and stored_config.init_from
    path = Path(init_from).expanduser().resolve() if init_from else None
    if path and path in (directory.path, directory.path / MODEL_FILE):
        raise InputError(f"--init-from and --out both name {directory.path}. Choose another directory with --out.")
    if not origin:
        if path and stored_config:
            raise InputError(f"{directory.path} contains a run without --init-from. Choose another --out.")
        return read_source(path, warn) if path else None
    original_path, copy = Path(origin.path), _find_copy(directory, origin.digest)
    if path and path != original_path and path.exists():
        if (source := read_source(path, warn)).digest != origin.digest:
            raise InputError(
                f"{directory.path} contains a different run: it started from {original_path}, and {path} has another "
                "model or other trials. Omit --init-from to resume it, or choose another directory with --out."
            )
        return replace(copy or source, path=path)
    if copy:
        with suppress(InputError, OSError):
            if find_model_path(original_path).read_bytes() == copy.model:
                return replace(copy, path=original_path)
        warn(f"{original_path} has moved or changed. This run continues from its copy in {copy.path}.")
        return replace(copy, path=original_path)
    with suppress(InputError):
        if (source := read_source(original_path, warn)).digest == origin.digest:
            return source
    raise InputError(
        f"The copy of the source in {directory.path / SOURCE_DIRECTORY} is damaged or missing, and {original_path} "
        "has moved or changed. Restore the copy, or pass the unchanged source with --init-from."
    )


def read_source(path: Path, warn: Callable[[str], None]) -> Source:
    """Read `path`: a run directory, a model file, or the copy of a source that a fine-tuned run holds."""
    if not path.exists():
        raise InputError(f"--init-from must name a run directory or a {MODEL_FILE}, but {path} does not exist.")
    model_path = find_model_path(path)
    metadata = read_metadata(model_path)
    verify_checkpoint(model := model_path.read_bytes(), model_path)
    if (path / RECORD_FILE).is_file():
        record = _read_record(path / RECORD_FILE)
        return Source(path, model, record, SourceScenes.read_files(path) if record.has_scenes else None)
    run = RunDirectory(model_path.parent)
    is_in_run = (path.is_dir() or path.name == MODEL_FILE) and run.find_config() is not None
    record = SourceRecord(ground_resolution=metadata.ground_resolution, road_width=metadata.road_width)
    if is_in_run and path.is_dir():
        try:
            record.trials = _read_trials(run, metadata)
        except InputError as error:
            warn(f"The trials of the source cannot be read. {error}")
    return Source(path, model, record, run=run if is_in_run else None)


def _find_copy(directory: RunDirectory, digest: str) -> Source | None:
    with suppress(InputError):
        copy = read_source(directory.path / SOURCE_DIRECTORY, lambda message: None)
        if copy.digest == digest and (copy.path / RECORD_FILE).exists():
            return copy
    return None


def _read_record(path: Path) -> SourceRecord:
    try:
        record = SourceRecord.model_validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(f"{path} is damaged, or was not written by aoa-tune.") from None
    check_format(record.format, RECORD_FORMAT, path)
    return record


def _read_trials(run: RunDirectory, metadata: ModelMetadata) -> list[tuple[dict[str, Value], float]]:
    """Return the trained trials of the model's network, with unprefixed parameter names."""
    run_config, trials = run.read_config(), []
    for trial in filter(is_trained, load_study(run.path).get_trials(deepcopy=False)):
        values = {**run_config.space.fixed, **trial.params}
        network, parameters = split_network(values) if run_config.selects_network else (metadata.network, values)
        if network == metadata.network:
            trials.append((parameters, get_score(trial)))
    return trials[-_MAX_TRIAL_COUNT:]
