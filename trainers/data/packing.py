"""Strip-wise decoding of inspected scenes into the flat files that `Scenes` maps."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from aoa.trainers.data.dataset import NO_DATA, ROAD
from aoa.trainers.data.inspection import DatasetInspection
from aoa.trainers.data.parallel import ProgressCallback, raise_errors, run_parallel
from aoa.trainers.data.rasters.base import split_into_strips
from aoa.trainers.data.scene_reader import SceneInspection
from aoa.trainers.data.splits import SPLITS, SceneRegion

SUM_CHUNK_SIZE = 1 << 15  # values; as float64, they fit in the CPU cache


@dataclass
class RegionWriter:
    """Writes one region into its split's files, and accumulates its statistics."""

    region: SceneRegion
    offset: int  # in pixels
    moments: np.ndarray  # (2, bands): sums, and sums of squares
    valid_count: int = 0
    road_count: int = 0
    has_unlabeled_imagery: bool = False
    digests: tuple[Any, Any] = field(default_factory=lambda: (hashlib.sha256(), hashlib.sha256()))  # pixels, labels

    def write_rows(self, directory: Path, top: int, planes: np.ndarray, labels: np.ndarray, is_masked: bool) -> None:
        """Write rows of the region, starting at its row `top`.

        Args:
            directory: Holds the split's files.
            top: The index of the first row within the region.
            planes: The pixels (bands, rows, width).
            labels: The labels (rows, width).
            is_masked: Whether `planes` is 0 wherever `labels` is NO_DATA. Digests and statistics treat it so.
        """
        pixels, labels = np.stack(list(planes), axis=-1), labels.copy()
        start = self.offset + top * labels.shape[1]
        for suffix, array in (("pixels", pixels), ("labels", labels)):
            # Plain writes, because a full disk under a memory map kills the process.
            with (directory / f"{self.region.split}.{suffix}").open("r+b") as file:
                file.seek(start * array[0, 0].nbytes)
                file.write(array.data)
        valid = labels != NO_DATA
        if not is_masked:
            self.has_unlabeled_imagery = True
            planes, pixels = planes * valid, pixels * valid[..., None]
        self.digests[0].update(pixels)
        self.digests[1].update(labels)
        self.valid_count += int(np.count_nonzero(valid))
        self.road_count += int(np.count_nonzero(labels == ROAD))
        if self.region.split == "train":
            self.moments += np.transpose([_compute_moments(plane.ravel()) for plane in planes])


def get_scene_regions(inspection: DatasetInspection) -> list[SceneRegion]:
    """Return one region for each whole scene of `inspection`."""
    return [
        SceneRegion(
            scene.pair.name, index, range(scene.shape[0]), range(scene.shape[1]), scene.pair.split, scene.has_road
        )
        for index, scene in enumerate(inspection.scenes)
    ]


def flag_road_regions(inspection: DatasetInspection, blocks: list[SceneRegion]) -> list[SceneRegion]:
    """Return `blocks`, which belong to one scene of `inspection`, with `has_road` set."""
    scene = inspection.scenes[blocks[0].scene]
    road_blocks = set()
    with scene.open_labels() as read_labels:
        for rows in split_into_strips(scene.shape):
            road = read_labels(rows) == ROAD
            road_blocks |= {block for block in blocks if road[_get_window(block, rows)].any()}
    return [replace(block, has_road=block in road_blocks) for block in blocks]


def get_packed_size(inspection: DatasetInspection) -> int:
    """Return the bytes that the decoded scenes of `inspection` occupy."""
    bytes_per_pixel = len(inspection.bands) * np.dtype(inspection.dtype).itemsize + 1
    return bytes_per_pixel * sum(scene.shape[0] * scene.shape[1] for scene in inspection.scenes)


def pack_scenes(
    directory: Path, inspection: DatasetInspection, regions: Sequence[SceneRegion], progress: ProgressCallback | None
) -> dict[str, Any]:
    """Write the pixels and labels of each split, and return the manifest that describes them.

    Args:
        directory: Receives the files `<split>.pixels` and `<split>.labels`.
        inspection: The scenes.
        regions: The parts of the scenes to write, each with its split.
        progress: Receives the number of decoded scenes.
    """
    splits: dict[str | None, list[RegionWriter]] = {split: [] for split in SPLITS}
    scene_writers = defaultdict(list)
    pixel_counts: dict[str | None, int] = defaultdict(int)
    for region in regions:
        writer = RegionWriter(region, pixel_counts[region.split], np.zeros((2, len(inspection.bands))))
        pixel_counts[region.split] += len(region.rows) * len(region.columns)
        splits[region.split].append(writer)
        scene_writers[region.scene].append(writer)
    paths = [directory / f"{split}.{suffix}" for split in SPLITS for suffix in ("pixels", "labels")]
    for path in paths:
        path.touch()

    def pack_index(index: int) -> None:
        _pack_scene(directory, inspection.scenes[index], scene_writers[index])

    errors: list[str] = []
    run_parallel(pack_index, list(scene_writers), "Decoding", progress, errors)
    raise_errors(errors)
    for path in paths:
        with path.open("r+b") as file:
            os.fsync(file.fileno())

    moments = sum((writer.moments for writer in splits["train"]), np.zeros((2, len(inspection.bands))))
    mean, mean_square = moments / max(1, sum(writer.valid_count for writer in splits["train"]))
    std = np.sqrt(np.maximum(mean_square - mean**2, 0))
    content = [
        (split, len(writer.region.rows), len(writer.region.columns), [digest.hexdigest() for digest in writer.digests])
        for split in SPLITS
        for writer in splits[split]
    ]
    descriptions = {split: _describe_split(splits[split]) for split in SPLITS}
    for split in SPLITS if inspection.vector_labels else ():
        split_regions = [writer.region for writer in splits[split]]
        descriptions[split]["vertex_counts"] = _write_centerlines(
            directory / f"{split}.lines", inspection, split_regions
        )
    return {
        "bands": inspection.bands,
        "band_count": inspection.band_count,
        "band_meanings": inspection.band_meanings,
        "ground_resolution": inspection.ground_resolution,
        "has_unlabeled_imagery": any(writer.has_unlabeled_imagery for writer in splits["train"]),
        "corrections": inspection.corrections,
        "road_width": inspection.road_width,
        "dtype": inspection.dtype,
        "mean": mean.tolist(),
        "std": np.where(std > 1e-6 * np.abs(mean), std, 1).tolist(),  # a constant band normalizes to 0, not NaN
        "fingerprint": compute_fingerprint(content),
        "splits": descriptions,
    }


def compute_fingerprint(content: Sequence[tuple]) -> str:
    """Hash `content`: the split, height, width, and pixel and label digests of each region. Runs store the result."""
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


def _pack_scene(directory: Path, scene: SceneInspection, writers: list[RegionWriter]) -> None:
    with scene.open_labels() as read_labels, closing(scene.read_image_strips()) as strips:
        for rows, planes, valid in strips:
            labels = read_labels(rows)
            is_masked = labels.max() < NO_DATA  # unlabeled pixels keep their imagery
            np.maximum(labels, ~valid * np.uint8(NO_DATA), out=labels)
            for writer in writers:
                window = _get_window(writer.region, rows)
                if labels[window].size:
                    top = max(0, rows.start - writer.region.rows.start)
                    writer.write_rows(directory, top, planes[:, *window], labels[window], is_masked)


def _write_centerlines(path: Path, inspection: DatasetInspection, regions: list[SceneRegion]) -> list[int | None]:
    """Write the lines of `regions` to `path`, and return each one's vertex count, or None if it has polygons."""
    vertex_counts: list[int | None] = []
    with path.open("wb") as file:
        for region in regions:
            features = inspection.scenes[region.scene].features
            assert features
            vertices = features.clip_centerlines(region.rows, region.columns) if inspection.road_width else None
            vertex_counts.append(None if vertices is None else len(vertices))
            file.write(b"" if vertices is None else vertices.tobytes())
    return vertex_counts


def _get_window(region: SceneRegion, strip: slice) -> tuple[slice, slice]:
    """Return the part of the rows `strip` that lies in `region`, relative to the strip."""
    top, bottom = (max(0, row - strip.start) for row in (region.rows.start, region.rows.stop))
    return slice(top, bottom), slice(region.columns.start, region.columns.stop)


def _compute_moments(values: np.ndarray) -> tuple[float, float]:
    total = sum_of_squares = 0.0
    for start in range(0, len(values), SUM_CHUNK_SIZE):
        chunk = values[start : start + SUM_CHUNK_SIZE].astype(np.float64)
        total += np.einsum("i->", chunk)
        sum_of_squares += np.einsum("i,i->", chunk, chunk)
    return total, sum_of_squares


def _describe_split(writers: list[RegionWriter]) -> dict[str, list]:
    return {
        "names": [writer.region.name for writer in writers],
        "digests": [writer.digests[0].hexdigest() for writer in writers],
        "shapes": [(len(writer.region.rows), len(writer.region.columns)) for writer in writers],
        "valid_counts": [writer.valid_count for writer in writers],
        "road_counts": [writer.road_count for writer in writers],
    }
