"""Loads files, arrays or synthetic scenes as a `Dataset`, through the cache."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from aoa.trainers.data.cache import CacheEntry, fetch_entry, find_entry
from aoa.trainers.data.dataset import MAX_ROAD_FRACTION, Dataset, Scenes, SkippedFile, SplitOverlap
from aoa.trainers.data.format_1 import find_seen_indices
from aoa.trainers.data.overlap.seen_scenes import SeenScenes
from aoa.trainers.data.pairing import CONTACT_SHEET_FILE, Pairing, find_pairs, is_contact_sheet
from aoa.trainers.data.parallel import ProgressCallback
from aoa.trainers.data.rasters import NamedArray, Pair, find_dependencies
from aoa.trainers.data.source import DataSource
from aoa.trainers.data.splits import SPLITS, StoredSplit
from aoa.trainers.data.summary import describe_road_width, format_examples
from aoa.trainers.data.vectors import is_vector_path
from aoa.trainers.errors import InputError


def load_dataset(
    source: DataSource, *, progress: ProgressCallback | None = None, split: StoredSplit | None = None
) -> Dataset:
    """Load a data set as read-only memory maps. Only the first call decodes, until a file changes.

    Args:
        source: The files and how to decode them.
        progress: Called while files are checked and decoded.
        split: A run's split, to apply instead of the current rules.

    Raises:
        InputError: If files are unpaired or unreadable, or if the masks are implausible.
    """
    reload = partial(load_dataset, source, progress=progress)
    if source.synthetic:
        dataset = _load_splits(_generate_synthetic_pairing, "synthetic", source, progress, split)
        return replace(dataset, reload=reload)
    pairing = pair_source_files(source, progress, is_format_1=bool(split and split.is_format_1))
    check_label_options(source, pairing)
    dataset = _load_splits(lambda: pairing, _get_file_stamps(pairing), source, progress, split)
    return replace(dataset, skipped_files=(*pairing.skipped, *dataset.skipped_files), reload=reload)


def load_scenes(source: DataSource, *, progress: ProgressCallback | None = None) -> Scenes:
    """Load the scenes to score a model on: the given test split if there is one, or else all that have masks.

    Args:
        source: The files and how to decode them.
        progress: Called while files are checked and decoded.
    """
    if source.synthetic:
        return load_dataset(source, progress=progress).test
    pairing = pair_source_files(source, progress)
    pairing.pairs = [pair for pair in pairing.pairs if pair.split == "test"] or pairing.pairs
    scenes = _load_unsplit(pairing, source, progress)
    if source.road_values is None:
        check_road_fraction(scenes, "pixels that have data")
    return scenes


def dataset_from_arrays(
    images: Iterable[Any],
    masks: Iterable[Any],
    *,
    bands: tuple[int, ...] | None = None,
    road_values: tuple[int, ...] | None = None,
    ignore_values: tuple[int, ...] | None = None,
    split: StoredSplit | None = None,
) -> Dataset:
    """Load arrays as a data set, by the same rules as files.

    Args:
        images: Arrays (H, W, C) or (H, W), in a sequence or stacked.
        masks: One mask per image.
        bands: The band numbers to read, from 1.
        road_values: The mask values that mean road.
        ignore_values: The mask values that count in no loss or metric.
        split: A run's split, to apply instead of the current rules.
    """
    if getattr(masks, "ndim", None) == 2:  # one scene, not a stack
        images, masks = [images], [masks]
    image_arrays, mask_arrays = _name_arrays("images", images), _name_arrays("masks", masks)
    if len(image_arrays) != len(mask_arrays) or not image_arrays:
        raise InputError(f"Each image needs one mask, but got {len(image_arrays)} and {len(mask_arrays)}.")
    pairs = [Pair(image.name, image, mask) for image, mask in zip(image_arrays, mask_arrays, strict=True)]
    source = DataSource(bands=bands, road_values=road_values, ignore_values=ignore_values)

    def reload(*, split: StoredSplit | None) -> Dataset:
        content = [_hash_array(named.array) for named in image_arrays + mask_arrays]
        return replace(_load_splits(lambda: Pairing(pairs), content, source, None, split), reload=reload)

    return reload(split=split)


def recover_seen_scenes(
    source: DataSource, fingerprint: str, progress: ProgressCallback | None
) -> tuple[SeenScenes, bool]:
    """Find the training and validation scenes of a format-1 run with `fingerprint` among the files of `source`.

    Returns:
        Their signatures and True or, if they cannot be identified, the signatures of all scenes and False.
    """
    pairing = pair_source_files(source, progress)
    scenes = _load_unsplit(pairing, source, progress)
    names = set(scenes.names)
    indices = find_seen_indices([pair for pair in pairing.pairs if pair.name in names], scenes, fingerprint)
    return SeenScenes.create([scenes], slice(None) if indices is None else indices), indices is not None


def pair_source_files(
    source: DataSource, progress: ProgressCallback | None = None, *, is_format_1: bool = False
) -> Pairing:
    """Pair the files of `source`, after downloading them if it names a public data set."""
    if source.synthetic:
        raise InputError("Synthetic scenes have no files.")
    directory = None if source.data is None else Path(source.data).expanduser()
    if directory is not None and not directory.is_dir():
        if source.data != "massachusetts":
            state = "is a file" if directory.exists() else "does not exist"
            raise InputError(f"The data directory {directory} {state}.")
        from aoa.trainers.data.download import download_massachusetts

        directory = download_massachusetts(progress)
    return find_pairs(directory, source.images, source.masks, is_format_1=is_format_1)


def check_label_options(source: DataSource, pairing: Pairing) -> None:
    """Raise `InputError` if an option of `source` selects labels of another kind than those of `pairing`."""
    if not pairing.pairs:
        return
    path = pairing.pairs[0].mask
    if is_vector_path(path) and (source.road_values or source.ignore_values):
        raise InputError(
            f"--road-values and --ignore-values apply to raster masks, but {path} has vector labels. "
            "Select the roads with --label-filter."
        )
    if not is_vector_path(path) and source.label_filter:
        raise InputError(
            f"--label-filter applies to vector labels, but {path} is a raster mask. Select the roads with "
            "--road-values, or a vector file with --masks."
        )


def check_output_path(path: Path, source: DataSource) -> None:
    """Raise `InputError` if a contact sheet at `path` would replace an input of `source` or a file beside one."""
    if not path.exists() or is_contact_sheet(path):
        return
    pairing = pair_source_files(source)
    rasters = [raster for pair in pairing.pairs for raster in (pair.image, pair.mask) if isinstance(raster, Path)]
    inputs = [*rasters, *(file.path for file in pairing.skipped)]
    inputs += [dependency for raster in rasters for dependency in find_dependencies(raster)]
    # An untagged file with the default name is a sheet of release 0.1.0, unless it is paired.
    is_in_data = source.data and path.resolve().is_relative_to(Path(source.data).expanduser().resolve())
    if (is_in_data and path.name != CONTACT_SHEET_FILE) or any(
        file.exists() and path.samefile(file) for file in inputs
    ):
        raise InputError(f"The contact sheet would overwrite {path}, which is part of the data. Use another --out.")


def check_road_fraction(scenes: Scenes, description: str) -> None:
    """Raise `InputError` if the masks of `scenes` seem inverted. `description` names their pixels in the message."""
    if scenes.centerlines:
        return  # vector labels were checked when they were rasterized
    if (fraction := scenes.road_counts.sum() / max(1, scenes.valid_counts.sum())) > MAX_ROAD_FRACTION:
        raise InputError(
            f"The masks mark {fraction:.0%} of the {description} as road. If roads are black on white, pass "
            "--road-values 0. Otherwise, name the road's value with --road-values."
        )


def _load_splits(
    get_pairing: Callable[[], Pairing],
    content: object,
    source: DataSource,
    progress: ProgressCallback | None,
    split: StoredSplit | None,
) -> Dataset:
    def build_entry(directory: Path) -> dict[str, Any]:
        from aoa.trainers.data.building import EntryBuilder

        return EntryBuilder(directory, get_pairing(), source, progress).build_split(split)

    # The entry that the current rules built usually has the stored split already.
    key = _compute_key(source, content, "current split")
    entry = find_entry(key) if split else None
    if split and not (entry and entry.manifest["fingerprint"] == split.fingerprint):
        entry, key = None, _compute_key(source, content, (split.fingerprint, split.is_format_1))
    entry = entry or fetch_entry(key, build_entry)
    dataset = _create_dataset(entry, source, bool(split and split.is_format_1))
    if names := set(entry.manifest.get("skipped_names", ())):
        paths = [Path(str(pair.image)) for pair in get_pairing().pairs if pair.name in names]
        skipped_files = tuple(SkippedFile(path, "outside the extent of the labels") for path in paths)
        dataset = replace(dataset, skipped_files=skipped_files)
    options = "labels and --label-filter" if dataset.train.centerlines else "masks and --road-values"
    for name, scenes in (("training", dataset.train), ("validation", dataset.val)):
        if not scenes.road_counts.any():
            raise InputError(
                f"The {name} split ({format_examples(scenes.names) or 'too little data to hold any out'}) has no road "
                f"on pixels that have data. Check its {options}, or add scenes with roads."
            )
    if source.road_values is None:
        check_road_fraction(dataset.train, "training pixels that have data")
    return dataset


def _load_unsplit(pairing: Pairing, source: DataSource, progress: ProgressCallback | None) -> Scenes:
    def build_entry(directory: Path) -> dict[str, Any]:
        from aoa.trainers.data.building import EntryBuilder

        return EntryBuilder(directory, pairing, source, progress).build_unsplit()

    return fetch_entry(_compute_key(source, _get_file_stamps(pairing), "unsplit"), build_entry).map_scenes("test")


def _create_dataset(entry: CacheEntry, source: DataSource, is_format_1: bool) -> Dataset:
    manifest = entry.manifest
    train, val, test = map(entry.map_scenes, SPLITS)
    scene_shapes, regions = (tuple(map(tuple, manifest[name])) for name in ("scene_shapes", "regions"))
    band_meanings = manifest["band_meanings"]
    return Dataset(
        train,
        val,
        test,
        bands=tuple(manifest["bands"]),
        mean=tuple(manifest["mean"]),
        std=tuple(manifest["std"]),
        fingerprint=manifest["fingerprint"],
        band_count=manifest["band_count"],
        ground_resolution=manifest["ground_resolution"],
        has_unlabeled_imagery=manifest["has_unlabeled_imagery"],
        band_meanings=band_meanings and tuple(band_meanings),
        split=StoredSplit(manifest["fingerprint"], is_format_1, manifest["split_method"], scene_shapes, regions),
        split_overlaps=tuple(map(SplitOverlap._make, manifest["split_overlaps"])),
        dropped_names=tuple(manifest["dropped_names"]),
        corrections=tuple(manifest["corrections"]),
        road_width=manifest["road_width"],
        label_notes=(*manifest.get("label_notes", ()), *describe_road_width(manifest["road_width"], source.road_width)),
    )


def _generate_synthetic_pairing() -> Pairing:
    from aoa.trainers.data.synthetic import generate_synthetic_pairs

    return Pairing(generate_synthetic_pairs())


def _name_arrays(role: str, arrays: Iterable[Any]) -> list[NamedArray]:
    return [NamedArray(f"{role}[{index}]", np.asanyarray(array)) for index, array in enumerate(arrays)]


def _hash_array(array: np.ndarray) -> tuple[object, ...]:
    digest = hashlib.sha256(np.ma.getmask(array).tobytes())
    for rows in np.array_split(np.atleast_1d(np.ma.getdata(array)), 1 + (array.nbytes >> 24)):
        digest.update(rows.tobytes())
    return array.shape, array.dtype.str, digest.hexdigest()


def _get_file_stamps(pairing: Pairing) -> object:
    @cache  # scenes may share a label file
    def get_stamps(file: Path) -> list[object]:
        return [_get_file_stamp(path) for path in (file, *find_dependencies(file))]

    stamps = [
        (pair.name, pair.split, get_stamps(raster))
        for pair in pairing.pairs
        for raster in (pair.image, pair.mask)
        if isinstance(raster, Path)
    ]
    return stamps, pairing.errors


def _get_file_stamp(path: Path) -> tuple[object, ...] | None:
    """Return a value that changes with the file's content, also where a copy restored the modification time."""
    try:
        status = path.stat()
    except OSError:
        return None  # the inspection reports the file
    return path.name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _hash_decoder_source() -> str:
    """Return a hash of this package, so that entries that another version of it decoded are not reused."""
    modules = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(module.read_bytes() for module in modules)).hexdigest()


def _compute_key(source: DataSource, content: object, split_rule: object) -> str:
    options = replace(source, data=None, images=None, masks=None)
    return hashlib.sha256(ascii((_hash_decoder_source(), options, content, split_rule)).encode()).hexdigest()[:32]
