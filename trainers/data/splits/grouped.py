"""Holds out regions that overlap: whole connected groups where possible, and spatial blocks of large groups."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from aoa.trainers.data.overlap.graph import OverlapGraph
from aoa.trainers.data.splits.regions import HELD_OUT_FRACTION, SPLITS, SceneRegion, get_hash_sort_key

MAX_GROUP_FRACTION = 0.3  # a larger connected group is divided into spatial blocks
BLOCKS_PER_GROUP = 25
MIN_BLOCK_CAPACITY = 64  # in nodes; the straddlers around a smaller block would outnumber it


def hold_out_groups(
    pool: Sequence[SceneRegion], graph: OverlapGraph, splits: Sequence[str]
) -> tuple[list[SceneRegion], bool]:
    """Move a fraction of `pool` to each of `splits`, and drop the regions that overlap another split.

    Args:
        pool: The regions to divide.
        graph: Their overlaps.
        splits: The names of the splits to hold out.

    Returns:
        The remaining regions with their splits, and whether any was dropped.
    """
    sizes = np.bincount(graph.nodes)
    has_road = np.bincount(graph.nodes, [region.has_road for region in pool]) > 0
    units = _sort_units(list(_list_units(graph, sizes)), graph, pool)
    strata = [[unit for unit in units if has_road[unit].any() == with_road] for with_road in (True, False)]
    states = np.full(graph.node_count, "train", object)
    training_road_count = int(has_road.sum())
    for split in splits:
        for needs_road, stratum in zip((True, False), strata, strict=True):
            target_count, count = round(HELD_OUT_FRACTION * sum(sizes[unit].sum() for unit in stratum)), 0
            for unit in stratum:
                if count >= max(target_count, needs_road):
                    break
                members = unit[(states[unit] == "train") | (states[unit] == f"overlaps {split}")]
                is_required = needs_road and count == 0
                if count + sizes[members].sum() / 2 > target_count and not is_required:
                    continue
                removed = np.union1d(members, graph.get_neighbors(members))
                removed = removed[states[removed] == "train"]
                if needs_road and not (has_road[members].any() and has_road[removed].sum() < training_road_count):
                    continue
                states[removed] = f"overlaps {split}"
                states[members] = split
                training_road_count -= int(has_road[removed].sum())
                count += sizes[members].sum()
    regions = [replace(region, split=state) for region, state in zip(pool, states[graph.nodes], strict=True)]
    retained = [region for region in regions if region.split in SPLITS]
    return retained, len(retained) < len(regions)


def _list_units(graph: OverlapGraph, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the sets of nodes that are held out together."""
    groups = defaultdict(list)
    for node, label in enumerate(graph.label_components().tolist()):
        groups[label].append(node)
    max_group_size = MAX_GROUP_FRACTION * sizes.sum()
    min_capacity = min(MIN_BLOCK_CAPACITY, round(HELD_OUT_FRACTION * graph.node_count))
    for group in map(np.array, groups.values()):
        if sizes[group].sum() <= max_group_size:
            yield group
        else:
            capacity = max(1, min_capacity, len(group) // BLOCKS_PER_GROUP)
            yield from _bisect_group(group, graph.get_plane_coordinates(group), capacity)


def _bisect_group(nodes: np.ndarray, centers: np.ndarray, capacity: int) -> Iterator[np.ndarray]:
    """Halve `nodes` along the longer axis of `centers` until no block has more than `capacity` nodes."""
    if len(nodes) <= capacity:
        yield nodes
        return
    coordinates = centers[:, np.ptp(centers, axis=0).argmax()]
    order = np.argsort(coordinates, kind="stable")
    # A cut between two rows of a tile grid, not through one, keeps the blocks rectangular.
    gaps = np.diff(coordinates[order])
    cuts = np.flatnonzero(gaps >= gaps.mean()) + 1
    offsets = np.abs(cuts - len(nodes) / 2)
    cut = cuts[offsets.argmin()] if offsets.min(initial=np.inf) <= len(nodes) / 3 else len(nodes) // 2
    for half in (order[:cut], order[cut:]):
        yield from _bisect_group(nodes[half], centers[half], capacity)


def _sort_units(units: list[np.ndarray], graph: OverlapGraph, pool: Sequence[SceneRegion]) -> list[np.ndarray]:
    """Sort pseudorandomly, except that units with few straddlers per node come first."""
    node_keys: dict[int, tuple[bytes, str]] = {}
    for node, key in zip(graph.nodes.tolist(), map(get_hash_sort_key, pool), strict=True):
        node_keys[node] = min(key, node_keys.get(node, key))

    def get_sort_key(unit: np.ndarray) -> tuple[int, tuple[bytes, str]]:
        members = unit.tolist()
        straddler_count = len(set(graph.get_neighbors(unit).tolist()).difference(members))
        return -(-2 * straddler_count // len(unit)), min(node_keys[node] for node in members)

    return sorted(units, key=get_sort_key)
