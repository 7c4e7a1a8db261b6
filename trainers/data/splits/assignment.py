"""Chooses the split method, so that no two splits share ground or content."""

from collections import Counter
from collections.abc import Sequence

from aoa.trainers.data.overlap.extents import Extents
from aoa.trainers.data.overlap.graph import OverlapGraph
from aoa.trainers.data.splits.grouped import hold_out_groups
from aoa.trainers.data.splits.independent import split_independent_scenes
from aoa.trainers.data.splits.regions import (
    RoadDetector,
    SceneRegion,
    cut_into_blocks,
    describe_method,
    separate_given_splits,
)

MIN_SCENE_COUNT = 4  # with fewer, a whole scene is too large a part to hold out for both validation and test


def assign_splits(
    scenes: Sequence[SceneRegion], extent_sets: Sequence[Extents], detect_roads: RoadDetector
) -> tuple[list[SceneRegion], str]:
    """Assign the scenes that the user did not hold out to splits.

    Args:
        scenes: All whole scenes, in the order of their `scene` index.
        extent_sets: The scenes' extents, once per kind of evidence (georeference, content).
        detect_roads: Sets `has_road` on blocks.

    Returns:
        The regions with their splits, without those that straddle two splits, and a description of the method.
    """
    pool, given_scenes, missing_splits = separate_given_splits(scenes)
    if not missing_splits:
        return split_independent_scenes(scenes, detect_roads)
    graph = OverlapGraph([extents.crop(pool) for extents in extent_sets])
    has_few_scenes = graph.node_count < (MIN_SCENE_COUNT if "test" in missing_splits else 2)
    if not graph.has_overlap and (len(pool) == 1 or not has_few_scenes):
        return split_independent_scenes(scenes, detect_roads)

    if not has_few_scenes:
        regions, is_spatial = hold_out_groups(pool, graph, missing_splits)
        if _is_usable(regions, missing_splits):
            method = "by spatial block" if is_spatial else "by group of overlapping or identical scenes"
            return regions + given_scenes, describe_method(method, missing_splits)
    blocks = [
        region for scene in pool for region in (detect_roads(cut_into_blocks(scene)) if scene.has_road else [scene])
    ]
    graph = OverlapGraph([extents.crop(blocks) for extents in extent_sets])
    regions, _ = hold_out_groups(blocks, graph, missing_splits)
    return regions + given_scenes, describe_method("by block", missing_splits)


def _is_usable(regions: list[SceneRegion], held_out_splits: list[str]) -> bool:
    road_counts = Counter(region.split for region in regions if region.has_road)
    return all(road_counts[split] for split in ("train", *held_out_splits))
