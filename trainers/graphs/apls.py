"""Average Path Length Similarity (APLS), the routing metric of the SpaceNet road challenge.

The parameters are the defaults of SpaceNet's implementation, https://github.com/CosmiQ/apls.
"""

from typing import NamedTuple

import numpy as np
import shapely
from scipy.sparse import coo_array, csgraph, csr_array

# In meters.
MAX_SNAP_DISTANCE = 4.0
CONTROL_POINT_SPACING = 50.0
MIN_DIVIDED_LENGTH = 0.75 * CONTROL_POINT_SPACING
JOIN_TOLERANCE = 0.05  # covers the rounding of coordinates in a file
MIN_PATH_LENGTH = 0.001

MAX_SOURCE_COUNT = 100


class _Edges(NamedTuple):
    lines: np.ndarray
    lengths: np.ndarray
    nodes: np.ndarray  # (lines, 2) indices of the first and the last point


def compute_apls(reference: np.ndarray, proposal: np.ndarray) -> float:
    """Return the APLS of two road networks: 1 if all shortest paths agree in length, and 0 if none is matched.

    Args:
        reference: LineStrings in meters. Lines that touch or cross are connected.
        proposal: The same for the other network.
    """
    first, second = _build_edges(reference), _build_edges(proposal)
    if not (len(first.lines) and len(second.lines)):
        return float(len(first.lines) == len(second.lines))
    forward, backward = _compute_similarity(first, second), _compute_similarity(second, first)
    return 2 * forward * backward / (forward + backward) if forward and backward else 0.0


def _build_edges(lines: np.ndarray) -> _Edges:
    """Split and merge `lines` so that each runs from one junction or dead end to the next."""
    lines = shapely.get_parts(lines)
    lines = lines[shapely.length(lines) > 0]
    if len(lines):
        ends = shapely.points(_get_end_coordinates(lines))
        line_indices, end_indices = shapely.STRtree(ends).query(lines, "dwithin", JOIN_TOLERANCE)
        lines = shapely.snap(lines, shapely.multipoints(ends[end_indices], indices=line_indices), JOIN_TOLERANCE)
        lines = shapely.get_parts(shapely.line_merge(shapely.union_all(lines)))
    nodes = np.unique(_get_end_coordinates(lines), axis=0, return_inverse=True)[1]
    return _Edges(lines, shapely.length(lines), nodes.reshape(-1, 2))


def _get_end_coordinates(lines: np.ndarray) -> np.ndarray:
    return shapely.get_coordinates(shapely.get_point(lines[:, None], [0, -1]))


def _place_control_points(edges: _Edges) -> tuple[np.ndarray, np.ndarray]:
    """Return the line and the distance along it of each node, and of evenly spaced points on the long lines."""
    node_lines, node_sides = np.divmod(np.unique(edges.nodes, return_index=True)[1], 2)
    part_counts = np.maximum(np.ceil(edges.lengths / CONTROL_POINT_SPACING), 2).astype(int)
    counts = (part_counts - 1) * (edges.lengths >= MIN_DIVIDED_LENGTH)
    inner_lines = np.repeat(np.arange(len(counts)), counts)
    ranks = np.arange(len(inner_lines)) - (np.cumsum(counts) - counts)[inner_lines] + 1
    line_indices = np.concatenate([node_lines, inner_lines])
    return line_indices, np.concatenate([node_sides, ranks / part_counts[inner_lines]]) * edges.lengths[line_indices]


def _insert_points(edges: _Edges, line_indices: np.ndarray, distances: np.ndarray) -> csr_array:
    """Return the weighted graph of `edges` whose first vertices lie at `distances` along the lines `line_indices`."""
    # Two more vertices on each line rule out parallel links and loops, whose weights a sparse matrix would add up.
    all_lines = np.concatenate([line_indices, np.tile(np.arange(len(edges.lines)), 4)])
    all_distances = np.concatenate([distances, np.outer([1 / 3, 2 / 3, 0, 1], edges.lengths).ravel()])
    inner_count = len(distances) + 2 * len(edges.lines)
    vertices = np.concatenate([np.arange(inner_count), inner_count + edges.nodes.T.ravel()])
    ranks = np.concatenate([np.ones(inner_count), np.repeat([0, 2], len(edges.lines))])
    order = np.lexsort((all_distances, ranks, all_lines))
    is_link = np.diff(all_lines[order]) == 0
    starts, stops = order[:-1][is_link], order[1:][is_link]
    weights = np.maximum(all_distances[stops] - all_distances[starts], 1e-12)
    return coo_array((weights, (vertices[starts], vertices[stops])), shape=(vertices.max() + 1,) * 2).tocsr()


def _compute_similarity(source: _Edges, target: _Edges) -> float:
    """Return the mean of 1 - min(1, |L - L'| / L) over the pairs of control points that `source` connects.

    L is the length of the shortest path in `source`, and L' that between the nearest points of `target`. A pair
    without such a path scores 0. Those pairs are counted exactly, and only the mean over the others is sampled.
    """
    line_indices, distances = _place_control_points(source)
    points = shapely.line_interpolate_point(source.lines[line_indices], distances)
    matched, target_lines = shapely.STRtree(target.lines).query_nearest(points, MAX_SNAP_DISTANCE, all_matches=False)
    source_graph = _insert_points(source, line_indices, distances)
    target_graph = _insert_points(
        target, target_lines, shapely.line_locate_point(target.lines[target_lines], points[matched])
    )
    source_components = csgraph.connected_components(source_graph, directed=False)[1][: len(points)]
    target_components = csgraph.connected_components(target_graph, directed=False)[1][: len(matched)]
    component_pairs = np.column_stack([source_components[matched], target_components])
    _, groups, group_sizes = np.unique(component_pairs, axis=0, return_inverse=True, return_counts=True)
    partner_counts = group_sizes[groups.ravel()] - 1
    if not partner_counts.any():
        return 0.0
    routed_fraction = partner_counts.sum() / (np.bincount(source_components)[source_components] - 1).sum()

    origins = np.flatnonzero(partner_counts)
    weights = partner_counts[origins]
    if len(origins) > MAX_SOURCE_COUNT:  # a systematic sample, in proportion to the number of paths from each origin
        quantiles = (np.arange(MAX_SOURCE_COUNT) + 0.5) / MAX_SOURCE_COUNT
        samples = origins[np.searchsorted(np.cumsum(weights), quantiles * weights.sum())]
        origins, weights = np.unique(samples, return_counts=True)
    lengths = csgraph.dijkstra(source_graph, directed=False, indices=matched[origins])[:, matched]
    target_lengths = csgraph.dijkstra(target_graph, directed=False, indices=origins)[:, : len(matched)]
    is_routed = np.isfinite(lengths) & np.isfinite(target_lengths)
    is_routed[np.arange(len(origins)), origins] = False
    with np.errstate(invalid="ignore"):
        similarities = 1 - np.minimum(1, np.abs(lengths - target_lengths) / np.maximum(lengths, MIN_PATH_LENGTH))
    return float(routed_fraction * np.average(similarities.mean(axis=1, where=is_routed), weights=weights))
