"""Turns a skeleton into a routable graph: closes gaps, and removes spurs, fragments and double junctions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from aoa.trainers.graphs.gaps import close_gaps
from aoa.trainers.graphs.paths import PointGraph, label_components


@dataclass(frozen=True)
class Cleanup:
    """Thresholds in units of the scene's median road width, so that they hold at any resolution.

    Attributes:
        max_gap_length: Gaps up to this length are closed.
        max_fragment_gap_length: The same for gaps beside components under `min_component_length`, most of which are
            false positives.
        min_spur_length: Shorter dead ends are removed, unless they leave the scene.
        min_component_length: Connected components of a smaller total length are removed. One that leaves the scene
            needs only `min_spur_length`, and one that crosses it is kept.
    """

    max_gap_length: float
    max_fragment_gap_length: float
    min_spur_length: float
    min_component_length: float


PREDICTION_CLEANUP = Cleanup(8, 2, 4, 12)  # chosen on validation scenes by benchmarks/graph_accuracy.py
LABEL_CLEANUP = Cleanup(0, 0, 0, 0)  # removes only the artifacts of thinning


def clean_skeleton(
    graph: PointGraph, shape: tuple[int, ...], cleanup: Cleanup, is_plausible: Callable[[np.ndarray], np.ndarray]
) -> PointGraph:
    """Return the skeleton `graph` of a mask of `shape` after `cleanup`. `is_plausible` is as for `close_gaps`."""
    if not len(graph.links):
        return graph
    road_width = float(np.median(graph.widths))
    # A branch that ends within the width of its road is an artifact, and would give a dead end a wrong direction.
    ends = graph.paths.ends
    graph = graph.remove_paths(_find_spurs(graph) & (graph.compute_path_lengths() < graph.widths[ends].max(axis=1)))
    for max_gap_length in (cleanup.max_fragment_gap_length, cleanup.max_gap_length):
        if max_gap_length:
            graph = close_gaps(
                graph, road_width, max_gap_length * road_width, _find_border_vertices(graph, shape), is_plausible
            )
        graph = _remove_fragments(graph, cleanup, road_width, shape)
    is_on_border = _find_border_vertices(graph, shape)
    is_short = graph.compute_path_lengths() < cleanup.min_spur_length * road_width
    graph = graph.remove_paths(_find_spurs(graph) & is_short & ~is_on_border[graph.paths.ends].any(axis=1))
    return _merge_junctions(graph, road_width)


def _find_border_vertices(graph: PointGraph, shape: tuple[int, ...]) -> np.ndarray:
    distances = np.minimum(graph.points, np.array(shape[::-1], np.float32) - graph.points)
    return np.minimum(*distances.T) <= graph.widths / 2


def _find_spurs(graph: PointGraph) -> np.ndarray:
    """Return which paths lead from a junction to a dead end."""
    return (graph.degrees[graph.paths.ends] == 1).sum(axis=1) == 1


def _merge_junctions(graph: PointGraph, road_width: float) -> PointGraph:
    """Contract each path between junctions that is shorter than its road is wide. Thinning splits a crossing so."""
    ends = graph.paths.ends
    is_short = graph.compute_path_lengths() < np.fmax(graph.widths[ends].min(axis=1), road_width)
    is_contracted = is_short & (graph.degrees[ends] > 2).all(axis=1)
    if not is_contracted.any():
        return graph
    junctions, links = np.unique(ends[is_contracted], return_inverse=True)
    clusters = label_components(links.reshape(-1, 2), len(junctions))
    representatives = junctions[np.unique(clusters, return_index=True)[1]]
    points, vertex_map = graph.points.copy(), np.arange(len(graph.points), dtype=np.int32)
    for axis in (0, 1):
        points[representatives, axis] = np.bincount(clusters, points[junctions, axis]) / np.bincount(clusters)
    vertex_map[junctions] = representatives[clusters]
    return replace(graph, points=points, links=vertex_map[graph.remove_paths(is_contracted).links])


def _remove_fragments(graph: PointGraph, cleanup: Cleanup, road_width: float, shape: tuple[int, ...]) -> PointGraph:
    ends, lengths = graph.paths.ends, graph.compute_path_lengths()
    components = graph.label_path_components()
    exit_counts = np.bincount(components, _find_border_vertices(graph, shape)[ends].sum(axis=1))
    min_lengths = np.select(
        [exit_counts == 0, exit_counts == 1], [cleanup.min_component_length, cleanup.min_spur_length]
    )
    is_fragment = np.bincount(components, lengths) < min_lengths * road_width
    return graph.remove_paths(is_fragment[components] | (lengths == 0))
