"""A graph of points and straight links, and its decomposition into paths between ends and junctions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely
from scipy.sparse import coo_array, csgraph


def label_components(links: np.ndarray, vertex_count: int) -> np.ndarray:
    """Return the connected component of each of `vertex_count` vertices, given undirected `links` (count, 2)."""
    adjacency = coo_array((np.ones(len(links)), tuple(links.T)), shape=(vertex_count, vertex_count))
    return csgraph.connected_components(adjacency, directed=False)[1]


@dataclass(frozen=True, eq=False)
class Paths:
    """The maximal chains of links whose inner vertices have degree 2. Every link is in exactly one.

    Attributes:
        vertices: The vertices of all paths, concatenated in order.
        offsets: The index in `vertices` at which each path starts, followed by `len(vertices)`.
        link_paths: The path of each link.
    """

    vertices: np.ndarray
    offsets: np.ndarray
    link_paths: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def ends(self) -> np.ndarray:
        """The first and the last vertex of each path, as (paths, 2)."""
        return self.vertices[np.column_stack([self.offsets[:-1], self.offsets[1:] - 1])]

    @property
    def indices(self) -> np.ndarray:
        """The path of each element of `vertices`."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.offsets))


@dataclass(frozen=True, eq=False)
class PointGraph:
    """An undirected graph with a vertex at each pixel of a skeleton, or at each point of a set of lines.

    Attributes:
        points: (vertices, 2) x and y. A vertex may have no link.
        links: (links, 2) int32 vertex indices.
        widths: The road's width at each vertex. It is NaN within a closed gap.
    """

    points: np.ndarray
    links: np.ndarray
    widths: np.ndarray

    @cached_property
    def degrees(self) -> np.ndarray:
        """The number of links at each vertex."""
        return np.bincount(self.links.ravel(), minlength=len(self.points)).astype(np.int32)

    @cached_property
    def paths(self) -> Paths:
        """The paths between the vertices whose degree is not 2, and the isolated cycles."""
        return _trace_paths(self.links, self.degrees)

    def compute_link_lengths(self) -> np.ndarray:
        """Return the length of each link."""
        return np.hypot(*(self.points[self.links[:, 0]] - self.points[self.links[:, 1]]).T)

    def compute_path_lengths(self) -> np.ndarray:
        """Return the length of each of `paths`."""
        return np.bincount(self.paths.link_paths, self.compute_link_lengths())

    def label_path_components(self) -> np.ndarray:
        """Return the connected component of each of `paths`."""
        vertices, ends = np.unique(self.paths.ends, return_inverse=True)
        return label_components(ends.reshape(-1, 2), len(vertices))[ends.ravel()[::2]]

    def remove_paths(self, is_removed: np.ndarray) -> "PointGraph":
        """Return the graph without the `paths` where `is_removed` is True."""
        return replace(self, links=self.links[~is_removed[self.paths.link_paths]]) if is_removed.any() else self

    def create_lines(self) -> np.ndarray:
        """Return `paths` as LineStrings."""
        lines = np.empty(len(self.paths), object)
        return shapely.linestrings(self.points[self.paths.vertices], indices=self.paths.indices, out=lines)


def _trace_paths(links: np.ndarray, degrees: np.ndarray) -> Paths:
    """Order the links without a Python loop. Arc `a` leaves vertex `links.flat[a]`, and arc `a ^ 1` is its reverse."""
    if not len(links):
        return Paths(np.zeros(0, np.int32), np.zeros(1, np.int64), np.zeros(0, np.int32))
    tails = links.ravel()
    is_inner = degrees[tails] == 2
    inner_arcs = np.flatnonzero(is_inner).astype(np.int32)
    arc_pairs = inner_arcs[np.argsort(tails[inner_arcs], kind="stable")].reshape(-1, 2)
    link_paths = label_components(arc_pairs >> 1, len(links))

    first_arcs = np.empty(link_paths.max() + 1, np.int32)
    first_arcs[link_paths] = np.arange(0, len(tails), 2)  # remains only for cycles
    outer_arcs = np.flatnonzero(~is_inner)
    first_arcs[link_paths[outer_arcs >> 1]] = outer_arcs
    # One search from a root that precedes every first arc visits each path's arcs in order.
    root = len(tails)
    sources = np.concatenate([arc_pairs.ravel() ^ 1, np.full(len(first_arcs), root, np.int32)])
    targets = np.concatenate([arc_pairs[:, ::-1].ravel(), first_arcs])
    successors = coo_array((np.ones(len(sources), np.int8), (sources, targets)), shape=(root + 1, root + 1)).tocsr()
    arcs = csgraph.breadth_first_order(successors, root, return_predecessors=False)[1:]
    arcs = arcs[np.argsort(link_paths[arcs >> 1], kind="stable")]

    stops = np.cumsum(np.bincount(link_paths))
    vertices = np.insert(tails[arcs], stops, tails[arcs[stops - 1] ^ 1])
    return Paths(vertices, np.concatenate([[0], stops + np.arange(1, len(stops) + 1)]), link_paths)
