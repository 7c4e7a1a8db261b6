"""Selects the scenes to score a model on: those that neither trained it nor chose it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from aoa.studies.config.run_config import RunConfig
from aoa.studies.fine_tuning.seen_scenes import read_inherited_scenes
from aoa.studies.run_data import inherit_source, load_run_dataset, read_seen_scenes, read_split
from aoa.studies.storage.run_directory import RunDirectory
from aoa.trainers.checkpoints.metadata import ModelMetadata
from aoa.trainers.data import Dataset, DataSource, Scenes, load_dataset, load_scenes
from aoa.trainers.data.loading import check_label_options, check_road_fraction, pair_source_files, recover_seen_scenes
from aoa.trainers.data.overlap.seen_scenes import SeenScenes
from aoa.trainers.data.parallel import ProgressCallback
from aoa.trainers.errors import InputError


@dataclass(frozen=True)
class HeldOutScenes:
    """The scenes to score.

    Attributes:
        split: "test" or "validation" of the run's own data, or "other".
        scenes: The decoded scenes.
        indices: Those of `scenes` that are scored.
        left_out_count: How many scenes of the data were left out. None if that could not be determined.
        warnings: Reasons why the score may be too high.
    """

    split: str
    scenes: Scenes
    indices: list[int]
    left_out_count: int | None
    warnings: tuple[str, ...] = ()


def select_own_scenes(dataset: Dataset, *, drop_overlapping: bool = False) -> HeldOutScenes:
    """Select the test split of the run's own `dataset`, or else its validation split."""
    if not len(dataset.test):
        return HeldOutScenes("validation", dataset.val, list(range(len(dataset.val))), len(dataset.train))
    overlapping = {overlap.scene for overlap in dataset.split_overlaps if overlap.split == "test"}
    indices = [index for index, name in enumerate(dataset.test.names) if not (drop_overlapping and name in overlapping)]
    left_out_count = sum(map(len, dataset.get_splits().values())) - len(indices)
    warning = (
        f"{len(overlapping)} of the {len(dataset.test)} test scenes overlap or duplicate a training or validation "
        "scene in the split that this run was made with, so these scores are too high."
    )
    warnings = (warning,) if overlapping and not drop_overlapping else ()
    return HeldOutScenes("test", dataset.test, indices, left_out_count, warnings)


def select_given_scenes(
    directory: RunDirectory,
    run_config: RunConfig,
    metadata: ModelMetadata,
    source: DataSource,
    progress: ProgressCallback,
) -> HeldOutScenes:
    """Select the scenes of `source` that did not train or choose the model (`metadata`) of the run in `directory`."""
    split = read_split(directory)
    assert split is not None
    inherited = inherit_source(source, run_config.source)
    if source.road_values or source.ignore_values or source.label_filter:  # inherited ones may not apply
        check_label_options(source, pair_source_files(inherited, progress))
    conformed = replace(inherited, ground_resolution=metadata.ground_resolution)
    if source.bands is None:
        conformed = replace(conformed, bands=metadata.bands, band_meanings=metadata.band_meanings)
    scenes = load_scenes(conformed, progress=progress)
    if len(scenes) >= len(split.scene_shapes) and len(scenes.labels) >= run_config.training_pixels:
        # The run's own data keeps its held-out split, also one that consists of blocks.
        may_be_own_data = split.is_format_1 or len(scenes) == len(split.scene_shapes)
        dataset = _find_own_dataset(directory, inherited, progress) if may_be_own_data else None
        if dataset:
            return _check_selection(select_own_scenes(dataset, drop_overlapping=not split.is_format_1), directory)
    if source.road_values is None and inherited.road_values is not None:
        check_road_fraction(scenes, f"pixels, with the run's road values {list(inherited.road_values)},")

    seen_scenes, is_complete = read_seen_scenes(directory), True
    if seen_scenes is None:
        seen_scenes, is_complete = _derive_seen_scenes(directory, inherited, progress)
    is_seen = seen_scenes.match(scenes) if seen_scenes else np.zeros(len(scenes), bool)
    if inherited_scenes := read_inherited_scenes(directory):
        is_seen |= inherited_scenes.merge_splits().match(scenes)
    warning = (
        f"{directory.path} has no record of the scenes that trained it, and its data ({run_config.data_name}) is not "
        "available unchanged. If the given data includes such scenes, these scores are too high."
    )
    left_out_count = int(is_seen.sum()) if seen_scenes else None
    selection = HeldOutScenes("other", scenes, np.flatnonzero(~is_seen).tolist(), left_out_count)
    return _check_selection(selection if is_complete else replace(selection, warnings=(warning,)), directory)


def _find_own_dataset(directory: RunDirectory, source: DataSource, progress: ProgressCallback) -> Dataset | None:
    with suppress(InputError):
        dataset = load_run_dataset(directory, partial(load_dataset, source, progress=progress))
        if dataset.fingerprint == directory.read_config().fingerprint:
            return dataset
    return None


def _derive_seen_scenes(
    directory: RunDirectory, given_source: DataSource, progress: ProgressCallback
) -> tuple[SeenScenes | None, bool]:
    """Return the seen scenes of a run that did not store them, and whether its fingerprint confirms them."""
    run_config = directory.read_config()
    suspected = None
    if run_config.source:
        if dataset := _find_own_dataset(directory, run_config.source, progress):
            return SeenScenes.create([dataset.train, dataset.val]), True
        with suppress(InputError):
            suspected, is_confirmed = recover_seen_scenes(run_config.source, run_config.fingerprint, progress)
            if is_confirmed:
                return suspected, True
    with suppress(InputError):
        seen_scenes, is_confirmed = recover_seen_scenes(given_source, run_config.fingerprint, progress)
        if is_confirmed:
            return seen_scenes, True
    return suspected, False


def _check_selection(selection: HeldOutScenes, directory: RunDirectory) -> HeldOutScenes:
    if selection.indices:
        return selection
    reason = (
        "lie in its data directory, which has changed, and the run has no record of which ones trained it"
        if selection.warnings
        else "share ground or content with the scenes that trained or chose its model"
    )
    raise InputError(
        f"No scene is left to score {directory.path} on: all {selection.left_out_count} scenes {reason}. "
        "Pass other scenes with --data."
    )
