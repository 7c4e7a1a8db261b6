"""Describes how a data set was read, as JSON-safe values and as lines of text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from aoa.trainers.data.dataset import Dataset, Scenes
from aoa.trainers.data.pairing import format_skipped_files
from aoa.trainers.data.pairing.pairs import UNLABELED_REASON
from aoa.trainers.data.road_width import MAX_CENTERLINE_WIDTH, estimate_road_width
from aoa.trainers.data.source import DEFAULT_ROAD_WIDTH


def describe_dataset(dataset: Dataset) -> dict[str, Any]:
    """Summarize a data set.

    Args:
        dataset: The data set.

    Returns:
        The JSON-safe values of `check-data --json`. `road_share` is a fraction of the pixels that have data, and
        `no_data_share` of all pixels. A split's `scenes` counts each block of a scene, and the total does not.
    """
    splits = dataset.get_splits()
    shapes = np.concatenate([scenes.shapes for scenes in splits.values()])
    areas = shapes.prod(axis=1)
    return _count_pixels(list(splits.values())) | {
        "scenes": len(dataset.split.scene_shapes) - len(dataset.dropped_names),
        "splits": {
            name: _count_pixels([scenes]) | {"scene_names": list(scenes.names)} for name, scenes in splits.items()
        },
        "split_method": dataset.split.method,
        "split_overlaps": [overlap._asdict() for overlap in dataset.split_overlaps],
        "dropped_scene_names": list(dataset.dropped_names),
        "unlabelled_images": sum(file.reason == UNLABELED_REASON for file in dataset.skipped_files),
        "skipped_files": [{"path": str(file.path), "reason": file.reason} for file in dataset.skipped_files],
        "smallest_scene": shapes[areas.argmin()].tolist(),
        "largest_scene": shapes[areas.argmax()].tolist(),
        "bands": list(dataset.bands),
        "dtype": dataset.train.pixels.dtype.name,
        "mean": list(dataset.mean),
        "std": list(dataset.std),
        "road_width": dataset.road_width,
        "has_centerline_masks": _has_centerline_masks(dataset),
        "label_notes": list(dataset.label_notes),
        "fingerprint": dataset.fingerprint,
    }


def describe_road_width(applied_width: float | None, given_width: float | None) -> list[str]:
    """Return the line, if any, on the `applied_width` of centerlines and the `given_width` of --road-width."""
    if applied_width:
        return [f"Road width: {applied_width:g} m" + " (the default; set it with --road-width)" * (not given_width)]
    return ["Warning: --road-width has no effect, because the labels have no centerlines."] if given_width else []


def format_data_warnings(dataset: Dataset, max_name_count: int | None = None) -> list[str]:
    """Return lines on the labels, skipped files, dropped scenes and overlap between the splits of `dataset`.

    Args:
        dataset: The data set.
        max_name_count: The most names to list for each of the last three. By default all.
    """
    skipped = dataset.skipped_files
    lines = [*dataset.label_notes, *format_skipped_files(skipped[:max_name_count])]
    if max_name_count is not None and len(skipped) > max_name_count:
        lines.append(f"Skipped {len(skipped) - max_name_count} more files. `aoa-tune check-data` names all.")
    if dataset.dropped_names:
        names = format_examples(dataset.dropped_names, max_name_count)
        lines.append(f"Dropped {len(dataset.dropped_names)} scene(s) that straddle two splits: {names}")
    if overlaps := dataset.split_overlaps:
        pairs = [f"{item.scene} ({item.split}) with {item.other_scene} ({item.other_split})" for item in overlaps]
        lines.append(
            f"Warning: {len(overlaps)} held-out scene(s) overlap or duplicate a scene of another split, which "
            f"inflates their scores: {format_examples(pairs, max_name_count)}"
        )
    return lines


def format_examples(names: Sequence[str], max_count: int | None = 3, separator: str = ", ") -> str:
    """Join the first `max_count` of `names` with `separator`, and count the rest."""
    shown = names[:max_count]
    return separator.join(shown) + f" and {len(names) - len(shown)} more" * (len(names) > len(shown))


def _has_centerline_masks(dataset: Dataset) -> bool:
    """Return whether raster masks mark roads by lines of one pixel, although roads are wider at their resolution."""
    is_coarse = (dataset.ground_resolution or 0) * MAX_CENTERLINE_WIDTH > DEFAULT_ROAD_WIDTH
    if is_coarse or dataset.road_width or dataset.train.centerlines:
        return False
    return 0 < estimate_road_width(dataset.train) < MAX_CENTERLINE_WIDTH


def _count_pixels(splits: Sequence[Scenes]) -> dict[str, Any]:
    pixel_count = sum(len(scenes.labels) for scenes in splits)
    valid_count = sum(int(scenes.valid_counts.sum()) for scenes in splits)
    road_count = sum(int(scenes.road_counts.sum()) for scenes in splits)
    return {
        "scenes": sum(map(len, splits)),
        "pixels": pixel_count,
        "road_share": road_count / max(valid_count, 1),
        "no_data_share": (pixel_count - valid_count) / max(pixel_count, 1),
    }
