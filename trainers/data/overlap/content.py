"""Locates scenes relative to each other by their pixels: duplicates, and overlapping tiles without a georeference."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aoa.trainers.data.overlap.disjoint_sets import DisjointSets
from aoa.trainers.data.overlap.extents import UNIT_SQUARE, Extents
from aoa.trainers.data.overlap.signatures import ORIENTATIONS, compute_anchors, compute_descriptor, match_descriptors
from aoa.trainers.data.splits.regions import SceneRegion

ROW_STEP = 16
VERIFICATION_GRID = np.linspace(0, 1, 16)
MIN_TEXTURED_SAMPLES = 32
MIN_EQUAL_FRACTION = 0.6


@dataclass(frozen=True)
class DecodedRegion:
    """A region with its pixels (height, width, bands), its labels, and the digest of its pixels."""

    region: SceneRegion
    image: np.ndarray
    labels: np.ndarray
    digest: str


class ContentAlignment:
    """A forest of scenes, in which each edge holds the pixel transform between two scenes that share content.

    Args:
        shapes: (scenes, 2) heights and widths.
    """

    def __init__(self, shapes: np.ndarray) -> None:
        self._shapes = shapes
        self._components = DisjointSets(len(shapes))
        self._edges: dict[int, list[tuple[int, np.ndarray]]] = defaultdict(list)

    @property
    def link_count(self) -> int:
        return self._components.merge_count

    def add_identical_files(self, paths: Sequence[object]) -> None:
        """Link the scenes whose image files in `paths` have equal bytes. This is known before decoding."""
        candidates: dict[tuple, list[tuple[int, Path]]] = defaultdict(list)
        for scene, path in enumerate(paths):
            if isinstance(path, Path) and path.suffix.lower() != ".vrt":  # equal VRT text may name other files
                with suppress(OSError), path.open("rb") as file:  # decoding reports an unreadable file
                    size = path.stat().st_size
                    file.seek(size // 2)
                    candidates[size, hash(file.read(1024)), *self._shapes[scene].tolist()].append((scene, path))
        for group in (group for group in candidates.values() if len(group) > 1):
            first_scenes: dict[bytes, int] = {}
            for scene, path in group:
                with suppress(OSError), path.open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").digest()
                    self._link_scenes(first_scenes.setdefault(digest, scene), scene, np.eye(3))

    def add_duplicates(self, decoded: Sequence[DecodedRegion]) -> None:
        """Link the scenes that have equal pixels, also after recompression, a flip or a rotation by 90 degrees."""
        digests = defaultdict(set)
        for item in decoded:
            digests[item.region.scene].add((item.region.rows, item.region.columns, item.digest))
        first_scenes: dict[tuple, int] = {}
        for scene, region_digests in digests.items():
            key = frozenset(region_digests), *self._shapes[scene].tolist()
            self._link_scenes(first_scenes.setdefault(key, scene), scene, np.eye(3))

        descriptors = np.array([compute_descriptor(item.image, item.labels) for item in decoded])
        shapes = np.array([item.region.shape for item in decoded])
        for index, orientation, other_index, other_orientation in match_descriptors(descriptors, shapes):
            region, other = decoded[index].region, decoded[other_index].region
            if not self._components.are_connected(region.scene, other.scene):
                inverse = np.linalg.inv(_create_orientation_matrix(orientation, region.shape)).round()
                self._link_regions(region, other, inverse @ _create_orientation_matrix(other_orientation, other.shape))

    def add_overlaps(self, decoded: Sequence[DecodedRegion]) -> None:
        """Link the scenes that have equal pixels at some offset."""
        period = int(np.clip(np.median([item.region.shape[1] for item in decoded]) // 16, 4, 64))
        anchors = [compute_anchors(item.image, _select_rows(len(item.image)), period) for item in decoded]
        owners = np.repeat(np.arange(len(decoded), dtype=np.int32), [len(hashes) for hashes, _ in anchors])
        hashes, positions = map(np.concatenate, zip(*anchors, strict=True))
        order = np.argsort(hashes)
        repeats = np.flatnonzero(np.diff(hashes[order]) == 0)
        first, second = order[repeats], order[repeats + 1]
        candidates = np.column_stack([owners[first], owners[second], positions[first] - positions[second]])
        distinct = np.unique(candidates @ np.cumprod(np.full(4, 0x5851F42D4C957F2D)), return_index=True)[1]
        for index, other_index, row, column in candidates[distinct].tolist():
            item, other = decoded[index], decoded[other_index]
            if not self._components.are_connected(item.region.scene, other.region.scene) and _is_equal_at_offset(
                item.image, other.image, row, column
            ):
                self._link_regions(item.region, other.region, _create_translation(column, row))

    def get_extents(self) -> Extents:
        """Return the extents of the linked scenes, in one pixel frame per tree."""
        frames, corners = np.full(len(self._shapes), "", object), np.zeros((len(self._shapes), 4, 3))
        for root in sorted(self._edges):
            stack = [] if frames[root] else [(root, np.eye(3))]
            while stack:
                scene, matrix = stack.pop()
                frames[scene] = str(root)
                corners[scene, :, :2] = UNIT_SQUARE * self._shapes[scene, ::-1] @ matrix[:2, :2].T + matrix[:2, 2]
                stack += [(other, matrix @ step) for other, step in self._edges[scene] if not frames[other]]
        return Extents(frames.astype(str), corners, self._shapes)

    def _link_regions(self, region: SceneRegion, other: SceneRegion, matrix: np.ndarray) -> None:
        to_scene = _create_translation(region.columns.start, region.rows.start)
        from_other_scene = _create_translation(-other.columns.start, -other.rows.start)
        self._link_scenes(region.scene, other.scene, to_scene @ matrix @ from_other_scene)

    def _link_scenes(self, scene: int, other: int, matrix: np.ndarray) -> None:
        """Record that `matrix` maps (x, y, 1) in `other` to `scene`."""
        if self._components.merge_sets(scene, other):
            self._edges[scene].append((other, matrix))
            self._edges[other].append((scene, np.linalg.inv(matrix).round()))


def _select_rows(height: int) -> np.ndarray:
    """Return rows such that two images share one at any vertical offset: all top rows, every 16th, and the last."""
    return np.r_[: min(ROW_STEP, height - 1), ROW_STEP : height - 1 : ROW_STEP, height - 1]


def _is_equal_at_offset(image: np.ndarray, other: np.ndarray, row: int, column: int) -> bool:
    """Compare a sample of the intersection, so that a shared logo or watermark does not link two scenes."""
    top, bottom = max(0, row), min(image.shape[0], row + other.shape[0])
    left, right = max(0, column), min(image.shape[1], column + other.shape[1])
    rows = (top + VERIFICATION_GRID * (bottom - top - 1)).astype(int)[:, None]
    columns = (left + VERIFICATION_GRID * (right - left - 2)).astype(int)
    band = image.shape[2] // 2
    left_values, right_values = (image[rows, columns + step, band] for step in (0, 1))
    other_left, other_right = (other[rows - row, columns - column + step, band] for step in (0, 1))
    is_equal = ((left_values == other_left) & (right_values == other_right))[left_values != right_values]
    return len(is_equal) >= MIN_TEXTURED_SAMPLES and is_equal.sum() >= MIN_EQUAL_FRACTION * len(is_equal)


def _create_translation(x: int, y: int) -> np.ndarray:
    return np.array([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def _create_orientation_matrix(orientation: int, shape: tuple[int, int]) -> np.ndarray:
    """Return the matrix that maps (x, y, 1) in an image of `shape` to its copy in `ORIENTATIONS[orientation]`."""
    transpose, flip_rows, flip_columns = ORIENTATIONS[orientation]
    height, width = shape[::-1] if transpose else shape
    flip = [[1 - 2 * flip_columns, 0, width * flip_columns], [0, 1 - 2 * flip_rows, height * flip_rows], [0, 0, 1]]
    return flip @ np.eye(3)[[1, 0, 2] if transpose else [0, 1, 2]]
