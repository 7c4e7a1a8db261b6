"""The units that are assigned to splits, and the form in which a run stores their assignment."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

SPLITS = ("train", "val", "test")
HELD_OUT_FRACTION = 0.15  # for validation, and again for test
MAX_BLOCKS_PER_SIDE = 5
MIN_BLOCK_SIDE = 128


@dataclass(frozen=True)
class SceneRegion:
    """A whole scene or a block of one. `scene` is the scene's index in the data set."""

    name: str
    scene: int
    rows: range
    columns: range
    split: str | None
    has_road: bool

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def crop(self, rows: range, columns: range) -> "SceneRegion":
        """Return the block `rows` x `columns` of this whole scene."""
        if (rows, columns) == (self.rows, self.columns):
            return self
        return replace(self, name=f"{self.name} (x {columns.start}, y {rows.start})", rows=rows, columns=columns)


RoadDetector = Callable[[list[SceneRegion]], list[SceneRegion]]  # sets `has_road` on the blocks of one scene


@dataclass(frozen=True)
class StoredSplit:
    """The split that a run was made with, which is applied again instead of the current rules.

    Attributes:
        fingerprint: The fingerprint of the data set with this split.
        is_format_1: Whether files are paired, and unless `regions` is given also split, by the rules of format 1.
        method: The description of the rule that made the split.
        scene_shapes: The height and width of every scene of the data set.
        regions: The scene index, top, bottom, left, right and split of every region.
    """

    fingerprint: str
    is_format_1: bool = False
    method: str = ""
    scene_shapes: tuple[tuple[int, int], ...] = ()
    regions: tuple[tuple[int, int, int, int, int, str], ...] = ()

    def apply(self, scenes: Sequence[SceneRegion]) -> list[SceneRegion] | None:
        """Return the stored regions of `scenes`, or None if these scenes have other shapes."""
        if tuple(scene.shape for scene in scenes) != self.scene_shapes:
            return None
        return [
            replace(scenes[index].crop(range(top, bottom), range(left, right)), split=split)
            for index, top, bottom, left, right, split in self.regions
        ]


def separate_given_splits(scenes: Sequence[SceneRegion]) -> tuple[list[SceneRegion], list[SceneRegion], list[str]]:
    """Return the training pool, the scenes that the user held out, and the splits to take from the pool."""
    given_splits = {scene.split for scene in scenes}
    if not given_splits & {"train", None}:  # a lone val/ or test/ directory is the whole data set
        return [replace(scene, split="train") for scene in scenes], [], ["val", "test"]
    pool = [replace(scene, split="train") for scene in scenes if scene.split in ("train", None)]
    missing_splits = [] if "val" in given_splits else [split for split in ("val", "test") if split not in given_splits]
    return pool, [scene for scene in scenes if scene.split in ("val", "test")], missing_splits


def describe_method(method: str, missing_splits: Sequence[str]) -> str:
    """Describe a split in which `method` took `missing_splits` from the training pool."""
    return method if "test" in missing_splits else f"given, with validation taken from train {method}"


def get_hash_sort_key(region: SceneRegion) -> tuple[bytes, str]:
    """Return a pseudorandom sort key that depends on the file's stem, not on its directory or format."""
    stem = region.name.rpartition("/")[2].partition(".")[0]
    identifier = f"{stem} {region.rows.start} {region.columns.start}"
    return hashlib.sha256(identifier.encode(errors="replace")).digest(), region.name


def cut_into_blocks(scene: SceneRegion) -> list[SceneRegion]:
    """Partition `scene` into a grid of 2 to `MAX_BLOCKS_PER_SIDE` blocks per side."""

    def partition_axis(length: int) -> list[range]:
        count = min(length, int(np.clip(length // MIN_BLOCK_SIDE, 2, MAX_BLOCKS_PER_SIDE)))
        return [range(*bounds) for bounds in pairwise(length * index // count for index in range(count + 1))]

    height, width = scene.shape
    return [scene.crop(rows, columns) for rows in partition_axis(height) for columns in partition_axis(width)]
