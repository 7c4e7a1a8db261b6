"""Keeps the scenes that a source model has seen out of the validation and test splits of its fine-tuning."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np

from aoa.studies.run_data import load_run_dataset, read_seen_scenes, read_seen_scenes_file, read_split
from aoa.studies.storage.run_directory import SOURCE_DIRECTORY, RunDirectory
from aoa.trainers.atomic_write import write_atomically
from aoa.trainers.data import Dataset, DataSource, load_dataset
from aoa.trainers.data.loading import recover_seen_scenes
from aoa.trainers.data.overlap.seen_scenes import SeenScenes
from aoa.trainers.data.summary import format_examples
from aoa.trainers.errors import InputError

_FILE_NAMES = ("training-scenes.npz", "validation-scenes.npz")


@dataclass(frozen=True)
class SourceScenes:
    """The `training` and `validation` scenes of a model, and of all models that it was fine-tuned from."""

    training: SeenScenes
    validation: SeenScenes

    @classmethod
    def create(cls, dataset: Dataset) -> "SourceScenes":
        """Compute the signatures of the splits of `dataset`."""
        return cls(SeenScenes.create([dataset.train]), SeenScenes.create([dataset.val]))

    @classmethod
    def divide(cls, seen_scenes: SeenScenes, training_count: int) -> "SourceScenes":
        """Divide `seen_scenes` after the first `training_count`."""
        is_training = np.arange(len(seen_scenes.shapes)) < training_count
        return cls(seen_scenes.select(is_training), seen_scenes.select(~is_training))

    @classmethod
    def read_files(cls, path: Path) -> "SourceScenes":
        """Read the files that `write_files` stored in the directory `path`, or raise `InputError`."""
        training, validation = (read_seen_scenes_file(path / name) for name in _FILE_NAMES)
        if training is None or validation is None:
            raise InputError(f"{' or '.join(_FILE_NAMES)} in {path} is damaged or missing.")
        return cls(training, validation)

    def write_files(self, path: Path) -> None:
        """Store the signatures in the directory `path`."""
        for name, scenes in zip(_FILE_NAMES, (self.training, self.validation), strict=True):
            write_atomically(path / name, scenes.serialize())

    def concatenate(self, other: "SourceScenes") -> "SourceScenes":
        """Return these scenes and those of `other`, by split."""
        return SourceScenes(self.training.concatenate(other.training), self.validation.concatenate(other.validation))

    def merge_splits(self) -> SeenScenes:
        """Return the training and validation scenes together."""
        return self.training.concatenate(self.validation)


def read_inherited_scenes(run: RunDirectory) -> SourceScenes | None:
    """Return the scenes of the source that `run` was fine-tuned from, or None if it has no source or no such record."""
    origin = run.read_config().init_from
    return SourceScenes.read_files(run.path / SOURCE_DIRECTORY) if origin and origin.has_scenes else None


def read_own_scenes(run: RunDirectory) -> SourceScenes | None:
    """Return the training and validation scenes that `run` has stored, or None if it lacks them, as format 1 does."""
    seen_scenes, split = read_seen_scenes(run), read_split(run)
    if not (seen_scenes and split and split.regions):
        return None
    return SourceScenes.divide(seen_scenes, sum(region[-1] == "train" for region in split.regions))


def recover_own_scenes(run: RunDirectory, data_source: DataSource) -> SourceScenes | None:
    """Find the scenes of the format-1 `run` among more files, at its stored path or in `data_source`."""
    run_config = run.read_config()
    for source in filter(None, (run_config.source, data_source)):
        with suppress(InputError):
            seen_scenes, is_confirmed = recover_seen_scenes(source, run_config.fingerprint, None)
            if is_confirmed:  # their splits are unknown, so all count as training scenes
                return SourceScenes.divide(seen_scenes, len(seen_scenes.shapes))
    return None


def recover_dataset(run: RunDirectory, dataset: Dataset) -> Dataset | None:
    """Return the data set of `run` if it is unchanged at its stored path, or is that of `dataset` in another split."""
    run_config = run.read_config()
    loaders: list[Callable[..., Dataset]] = [partial(load_dataset, run_config.source)] if run_config.source else []
    for load in loaders + ([dataset.reload] if dataset.reload else []):
        with suppress(InputError):
            if (own_dataset := load_run_dataset(run, load)).fingerprint == run_config.fingerprint:
                return own_dataset
    return None


def exclude_seen_scenes(dataset: Dataset, scenes: SourceScenes) -> tuple[Dataset, tuple[str, ...]]:
    """Drop the validation scenes that trained the source, and the test scenes that trained or chose it.

    Returns:
        The data set with the reduced split, and the names of the dropped scenes.

    Raises:
        InputError: If no validation scene with roads remains.
    """
    is_seen = {"train": np.zeros(len(dataset.train), bool), "val": scenes.training.match(dataset.val)}
    is_seen["test"] = scenes.merge_splits().match(dataset.test) if len(dataset.test) else np.zeros(0, bool)
    names = tuple(name for split, each in dataset.get_splits().items() for name in compress(each.names, is_seen[split]))
    if not names:
        return dataset, ()
    if not dataset.val.road_counts[~is_seen["val"]].any():
        raise InputError(
            f"Every validation scene with roads trained the model of --init-from: {format_examples(names)}. Its scores "
            "would be too high. Put scenes that it has not seen into a val/ directory of the data."
        )
    flags = {split: iter(values) for split, values in is_seen.items()}  # a split's scenes are in the order of regions
    regions = tuple(region for region in dataset.split.regions if not next(flags[region[-1]]))
    # The fingerprint of a split that is not decoded yet is only a cache key.
    cache_key = hashlib.sha256(repr(regions).encode()).hexdigest()
    assert dataset.reload is not None
    return dataset.reload(split=replace(dataset.split, fingerprint=cache_key, regions=regions)), names
