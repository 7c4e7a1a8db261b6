"""The split of scenes that do not overlap. Format-1 runs store no split and rely on it, so it must not change."""

from collections.abc import Sequence
from dataclasses import replace

from aoa.trainers.data.splits.regions import (
    HELD_OUT_FRACTION,
    RoadDetector,
    SceneRegion,
    cut_into_blocks,
    describe_method,
    get_hash_sort_key,
    separate_given_splits,
)


def split_independent_scenes(
    scenes: Sequence[SceneRegion], detect_roads: RoadDetector
) -> tuple[list[SceneRegion], str]:
    """Return every region with its split, and a description of the method."""
    pool, given_scenes, missing_splits = separate_given_splits(scenes)
    if not missing_splits:
        return pool + given_scenes, "given"
    method = "by scene"
    if sum(scene.has_road for scene in pool) == 1:
        pool = [
            region for scene in pool for region in (detect_roads(cut_into_blocks(scene)) if scene.has_road else [scene])
        ]
        method = "by block"
    return _hold_out_regions(pool, missing_splits) + given_scenes, describe_method(method, missing_splits)


def _hold_out_regions(pool: list[SceneRegion], splits: list[str]) -> list[SceneRegion]:
    """Move a fraction of the regions with road, and of those without, to each of `splits`."""
    held_out: dict[SceneRegion, str] = {}
    for has_road in (True, False):
        remaining = sorted((region for region in pool if region.has_road == has_road), key=get_hash_sort_key)
        target_count = round(HELD_OUT_FRACTION * len(remaining))
        for split in splits:
            count = max(target_count, 1) if split == "val" and has_road and len(remaining) > 1 else target_count
            held_out |= dict.fromkeys(remaining[:count], split)
            remaining = remaining[count:]
    return [replace(region, split=held_out.get(region, "train")) for region in pool]
