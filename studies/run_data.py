"""The data of a run: loads it with the split that the run was made with, and stores that split."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from zipfile import BadZipFile

from pydantic import TypeAdapter

from aoa.studies.storage.run_directory import RunDirectory
from aoa.trainers.atomic_write import write_atomically
from aoa.trainers.checkpoints.metadata import check_format
from aoa.trainers.data import Dataset, DataSource, StoredSplit
from aoa.trainers.data.overlap.seen_scenes import SeenScenes
from aoa.trainers.data.summary import format_examples
from aoa.trainers.errors import InputError

SPLIT_FILE, SEEN_SCENES_FILE = "split.json", "seen-scenes.npz"
SPLIT_FORMAT = 1


def read_split(directory: RunDirectory) -> StoredSplit | None:
    """Return the split of the run in `directory`, or None if there is no run. Format-1 runs have no split file."""
    if (run_config := directory.find_config()) is None:
        return None
    path = directory.path / SPLIT_FILE
    if not path.exists():
        return StoredSplit(run_config.fingerprint, is_format_1=True)
    try:
        values = json.loads(path.read_bytes())
        check_format(values["format"], SPLIT_FORMAT, path)
        split = TypeAdapter(StoredSplit).validate_python(values)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is corrupt. Restore it, or delete it to derive the split from the data.") from None
    return replace(split, fingerprint=run_config.fingerprint)


def read_seen_scenes(directory: RunDirectory) -> SeenScenes | None:
    """Return the stored signatures of the run's training and validation scenes, or None if none can be read."""
    return read_seen_scenes_file(directory.path / SEEN_SCENES_FILE)


def read_seen_scenes_file(path: Path) -> SeenScenes | None:
    """Return the signatures in the file `path`, or None if it is missing or damaged."""
    with suppress(FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError):
        return SeenScenes.load(path)
    return None


def write_split(directory: RunDirectory, dataset: Dataset) -> None:
    """Store the split of `dataset`. Call it before run.json is written, whose presence alone means format 1."""
    with directory.get_results_lock():
        run_config = directory.find_config()
        if run_config and run_config.fingerprint != dataset.fingerprint:
            return  # another command started a different run here, which `write_config` reports
        if run_config is None or read_seen_scenes(directory) is None:
            seen_scenes = SeenScenes.create([dataset.train, dataset.val])
            write_atomically(directory.path / SEEN_SCENES_FILE, seen_scenes.serialize())
        values = {
            "format": SPLIT_FORMAT,
            **vars(dataset.split),
            "scene_names": {name: scenes.names for name, scenes in dataset.get_splits().items()},
            "skipped_files": {str(file.path): file.reason for file in dataset.skipped_files},
        }
        directory.write_result(SPLIT_FILE, json.dumps(values) + "\n")


def load_run_dataset(directory: RunDirectory, load: Callable[..., Dataset]) -> Dataset:
    """Load a data set with the split of the run in `directory`, if there is one.

    Args:
        directory: The run directory, which need not exist.
        load: `load_dataset` or `dataset_from_arrays` with all arguments bound except `split`.

    Returns:
        The data set. Its fingerprint differs from the run's if it is other data.

    Raises:
        InputError: If the run has format 1, and the data is no longer decoded as it was then.
    """
    split = read_split(directory)
    if split is None or split.regions:
        return load(split=split)
    try:
        dataset = load(split=split)
    except InputError:
        return load(split=None)  # only the current rules accept this layout, or they report the error
    if dataset.fingerprint == split.fingerprint:
        return dataset
    with suppress(InputError):  # a later run whose split file was deleted
        if (current := load(split=None)).fingerprint == split.fingerprint:
            return current
    if dataset.corrections:
        raise InputError(
            f"{directory.path} was made by aoa-tune 0.1.0, which decoded this data differently. Now: "
            f"{format_examples([text.rstrip('.') for text in dataset.corrections], separator='; ')}. Its trials and "
            "scores do not apply to the corrected data, so it cannot be resumed, trained or scored on its own split. "
            "`predict` and `export` still work. Start a new study with another --out."
        )
    return dataset


def inherit_source(source: DataSource, stored: DataSource | None) -> DataSource:
    """Fill in the options that `source` leaves unset from the run's `stored` source."""
    if stored is None or source.synthetic:
        return source
    unset = [field.name for field in fields(source) if getattr(source, field.name) is None and field.name != "data"]
    inherited = {name: getattr(stored, name) for name in unset}
    for name in inherited.keys() & {"images", "masks"}:
        selection = inherited[name]
        is_relative = selection and source.data and not Path(selection).is_absolute()
        if not (is_relative and any(Path(str(source.data)).rglob(selection))):
            del inherited[name]
    return replace(source, **inherited)
