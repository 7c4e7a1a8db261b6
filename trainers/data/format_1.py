"""Identifies the scenes that a format-1 run was made with, after other scenes were added to its data.

Such a run stores only the fingerprint of its split data set. The fingerprint is a hash of per-scene hashes, so a guess
at the original scenes can be confirmed without decoding them again.
"""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from aoa.trainers.data.dataset import Scenes
from aoa.trainers.data.packing import compute_fingerprint
from aoa.trainers.data.rasters import Pair
from aoa.trainers.data.splits import SPLITS, SceneRegion
from aoa.trainers.data.splits.independent import split_independent_scenes

MAX_SCENE_EVALUATIONS = 500_000  # guesses times scenes; a few seconds


def find_seen_indices(pairs: Sequence[Pair], scenes: Scenes, fingerprint: str) -> np.ndarray | None:
    """Return the indices of the training and validation scenes of the subset of `scenes` that has `fingerprint`.

    Args:
        pairs: The files of `scenes`.
        scenes: All scenes, decoded whole.
        fingerprint: From the run.

    Returns:
        None if no guess is confirmed.
    """
    regions, entries = [], []
    for index, (pair, (_, labels)) in enumerate(zip(pairs, scenes, strict=True)):
        height, width = labels.shape
        has_road = bool(scenes.road_counts[index])
        regions.append(SceneRegion(pair.name, index, range(height), range(width), pair.split, has_road))
        entries.append((height, width, [scenes.digests[index], hashlib.sha256(labels.data).hexdigest()]))
    for added in islice(_guess_added_scenes(pairs), 1 + MAX_SCENE_EVALUATIONS // len(pairs)):
        subset, _ = split_independent_scenes([item for item in regions if item.scene not in added], lambda _: [])
        content = [(split, *entries[item.scene]) for split in SPLITS for item in subset if item.split == split]
        if compute_fingerprint(content) == fingerprint:
            return np.array([item.scene for item in subset if item.split != "test"])
    return None


def _guess_added_scenes(pairs: Sequence[Pair]) -> Iterator[set[int]]:
    """Yield no scene, and then alternately the newest scenes and each single scene."""
    yield set()
    files = [[path.stat() for path in (pair.image, pair.mask) if isinstance(path, Path)] for pair in pairs]
    # A copy may keep the modification time, and a move of the whole data set renews the change time.
    orders = [
        np.argsort([-max(getattr(status, name) for status in statuses) for statuses in files]).tolist()
        for name in ("st_mtime_ns", "st_ctime_ns")
    ]
    for count in range(1, len(pairs) + 1):
        yield from (set(order[:count]) for order in orders)
        yield {orders[0][count - 1]}
