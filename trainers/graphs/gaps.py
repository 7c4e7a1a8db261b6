"""Closes the gaps that trees, shadows and vehicles leave in predicted roads."""

import math
from collections.abc import Callable

import networkx
import numpy as np
import shapely
from scipy.spatial import KDTree

from aoa.trainers.graphs.paths import PointGraph, label_components

# In road widths.
DIRECTION_LENGTH = 3  # the part of a dead end that gives its direction
END_SNAP_DISTANCE = 1.5  # a bridge that arrives this close to another dead end joins that end
SEARCH_STEP = 0.5
SEARCH_SLOPE = 0.4  # the radius of the search cone per distance from the dead end
MAX_GAP_PER_LENGTH = 1.0  # a bridge is at most this many times as long as the connected roads that it extends
MIN_PLAUSIBLE_FRACTION = 0.85  # of a bridge that does not continue straight into another dead end
MAX_FACING_COSINE = -0.85  # of the angle between the directions of two dead ends that do
SAMPLE_COUNT = 32  # per bridge
MIN_DETOUR_RATIO = 4  # a bridge is omitted if a route of up to this many times its length exists


def close_gaps(
    graph: PointGraph,
    road_width: float,
    max_length: float,
    is_on_border: np.ndarray,
    is_plausible: Callable[[np.ndarray], np.ndarray],
) -> PointGraph:
    """Extend each dead end by a straight bridge to the first road ahead of it.

    Args:
        graph: The skeleton.
        road_width: The typical width of its roads, in pixels.
        max_length: The maximum length of a bridge, in pixels.
        is_on_border: Whether each vertex lies on the scene's border, where a road leaves the scene.
        is_plausible: Returns whether the network saw at least a trace of road at each of the points (..., 2).
    """
    paths, points = graph.paths, graph.points
    is_dead_end = (graph.degrees[paths.ends] == 1) & ~is_on_border[paths.ends]
    path_indices, sides = np.nonzero(is_dead_end)
    if not len(path_indices):
        return graph
    sources = paths.ends[path_indices, sides]
    step_counts = np.minimum(np.diff(paths.offsets)[path_indices] - 1, math.ceil(DIRECTION_LENGTH * road_width))
    inner_indices = np.where(
        sides, paths.offsets[path_indices + 1] - 1 - step_counts, paths.offsets[path_indices] + step_counts
    )
    directions = points[sources] - points[paths.vertices[inner_indices]]
    directions /= np.maximum(np.hypot(*directions.T), 1e-6)[:, None]

    vertex_directions = np.zeros_like(points)
    vertex_directions[sources] = directions

    hits = _search_cones(points[paths.vertices], points[sources], directions, SEARCH_STEP * road_width, max_length)
    sources, source_paths, hits = sources[hits >= 0], path_indices[hits >= 0], hits[hits >= 0]
    targets, target_paths = paths.vertices[hits], paths.indices[hits]
    for side in (0, 1):
        ends = paths.ends[target_paths, side]
        is_near = np.hypot(*(points[ends] - points[targets]).T) <= END_SNAP_DISTANCE * road_width
        targets = np.where(is_near & is_dead_end[target_paths, side] & (graph.degrees[targets] > 1), ends, targets)

    lengths = np.hypot(*(points[sources] - points[targets]).T)
    components = graph.label_path_components()
    component_lengths = np.bincount(components, graph.compute_path_lengths())[components[source_paths]]
    is_short = (lengths > 0) & (lengths <= np.minimum(max_length, MAX_GAP_PER_LENGTH * component_lengths + road_width))
    # A true dead end often points at another road, but rarely at another dead end that points back.
    is_facing = (vertex_directions[sources] * vertex_directions[targets]).sum(axis=1) <= MAX_FACING_COSINE
    samples = np.linspace(points[sources], points[targets], SAMPLE_COUNT)
    is_candidate = is_short & (is_facing | (is_plausible(samples).mean(axis=0) >= MIN_PLAUSIBLE_FRACTION))
    bridges = np.column_stack([sources, targets])[is_candidate][np.argsort(lengths[is_candidate], kind="stable")]
    return _add_bridges(graph, _select_bridges(graph, bridges, road_width))


def _search_cones(
    points: np.ndarray, origins: np.ndarray, directions: np.ndarray, step: float, max_distance: float
) -> np.ndarray:
    """Return the index of the first of `points` in the cone along each of `directions` from `origins`, or -1."""
    tree, hits = KDTree(points, balanced_tree=False, compact_nodes=False), np.full(len(origins), -1)
    pending = np.flatnonzero(directions.any(axis=1))
    for distance in np.arange(step, max_distance + step, step):
        centers = origins[pending] + distance * directions[pending]
        nearest = tree.query(centers, distance_upper_bound=SEARCH_SLOPE * distance)[1]
        is_hit = nearest < len(points)
        hits[pending[is_hit]] = nearest[is_hit]
        pending = pending[~is_hit]
    return hits


def _select_bridges(graph: PointGraph, bridges: np.ndarray, road_width: float) -> np.ndarray:
    """Accept the vertex pairs `bridges` in order, except those that save no long detour."""
    paths, lines = graph.paths, shapely.linestrings(graph.points[bridges])
    is_node = graph.degrees != 2
    is_node[bridges] = is_node[paths.ends] = True
    indices = np.flatnonzero(is_node[paths.vertices])
    steps = np.hypot(*np.diff(graph.points[paths.vertices], axis=0).T)
    distances = np.concatenate([[0], np.cumsum(steps, dtype=np.float64)])[indices]
    is_edge = np.diff(paths.indices[indices]) == 0
    edges = paths.vertices[indices[:-1]], paths.vertices[indices[1:]], np.diff(distances)
    order = np.flatnonzero(is_edge)[np.argsort(-edges[2][is_edge])]  # the shortest of parallel edges is added last
    network = networkx.Graph()
    network.add_weighted_edges_from(zip(*(column[order].tolist() for column in edges), strict=True))

    is_accepted = np.zeros(len(bridges), bool)
    for index, ((source, target), length) in enumerate(zip(bridges.tolist(), shapely.length(lines), strict=True)):
        cutoff = MIN_DETOUR_RATIO * max(length, road_width)
        if target not in networkx.single_source_dijkstra_path_length(network, source, cutoff):
            network.add_edge(source, target, weight=length)
            is_accepted[index] = True
    return bridges[is_accepted]


def _add_bridges(graph: PointGraph, bridges: np.ndarray) -> PointGraph:
    """Link the vertex pairs `bridges` through new vertices about a pixel apart. Bridges that cross share one."""
    if not len(bridges):
        return graph
    starts, stops = graph.points[bridges.T]
    counts = np.maximum(np.hypot(*(stops - starts).T).astype(int), 1)
    indices, offsets = np.repeat(np.arange(len(bridges)), counts), np.cumsum(counts) - counts
    fractions = (np.arange(len(indices)) - offsets[indices] + 1) / (counts[indices] + 1)
    points = starts[indices] + fractions[:, None] * (stops - starts)[indices]
    lines = shapely.linestrings(graph.points[bridges])
    crossings = shapely.STRtree(lines).query(lines, "crosses").T
    positions = shapely.line_locate_point(lines[crossings], shapely.intersection(*lines[crossings.T])[:, None])
    nearest = offsets[crossings] + np.minimum(positions.astype(int), counts[crossings] - 1)
    groups = label_components(nearest, len(points))
    vertices = len(graph.points) + np.unique(groups, return_index=True)[1][groups]
    links = np.column_stack(
        [np.insert(vertices, offsets, bridges[:, 0]), np.insert(vertices, offsets + counts, bridges[:, 1])]
    )
    return PointGraph(
        np.concatenate([graph.points, points], dtype=np.float32),
        np.concatenate([graph.links, links], dtype=np.int32),
        np.pad(graph.widths, (0, len(points)), constant_values=np.nan),
    )
