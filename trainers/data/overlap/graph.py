"""Which regions overlap, as a sparse graph."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from aoa.trainers.data.overlap.disjoint_sets import DisjointSets
from aoa.trainers.data.overlap.extents import Extents

QUERY_CHUNK_SIZE = 512  # bounds the memory for candidate pairs
FRAME_DISTANCE = 1e12  # separates the frames along a fourth axis, so that one tree serves all


class OverlapGraph:
    """Regions with equal extents share a node, which keeps the edge count linear. Edges join overlapping nodes.

    Args:
        extent_sets: The extents of the same regions, once per kind of evidence.

    Attributes:
        nodes: The node index of each region.
        has_overlap: Whether any two regions overlap or are equal.
    """

    def __init__(self, extent_sets: Sequence[Extents]) -> None:
        self._extent_sets = extent_sets
        region_count = len(extent_sets[0].frames)
        equal_pairs, overlapping_pairs = map(np.concatenate, zip(*map(_find_pairs, extent_sets), strict=True))
        self.nodes = _label_components(equal_pairs, region_count)
        self.node_count = int(self.nodes.max()) + 1
        self._edges = self.nodes[overlapping_pairs]
        sources, targets = np.concatenate([self._edges, self._edges[:, ::-1]]).T
        order = np.argsort(sources)
        self._sources, self._targets = sources[order], targets[order]
        self._bounds = np.searchsorted(self._sources, np.arange(self.node_count + 1)).tolist()
        self.has_overlap = self.node_count < region_count or len(overlapping_pairs) > 0

    def label_components(self) -> np.ndarray:
        """Return the connected component of each node."""
        return _label_components(self._edges, self.node_count)

    def get_neighbors(self, nodes: np.ndarray) -> np.ndarray:
        """Return the nodes that overlap any of `nodes`, with repetitions."""
        bounds, indices = self._bounds, self._targets
        return np.concatenate([indices[:0], *(indices[bounds[node] : bounds[node + 1]] for node in nodes.tolist())])

    def get_plane_coordinates(self, nodes: np.ndarray) -> np.ndarray:
        """Return the centers of `nodes` along the pixel axes of one of them, in the frame that locates the most."""
        regions = np.unique(self.nodes, return_index=True)[1][nodes]
        extents = max(self._extent_sets, key=lambda extents: np.count_nonzero(extents.frames[regions] != ""))
        corners = extents.corners[regions]
        reference = corners[np.argmax(extents.frames[regions] != "")]
        return corners.mean(axis=1) @ _normalize_vectors(reference[[1, 3]] - reference[0]).T

    def find_overlaps(self, is_reference: np.ndarray) -> np.ndarray:
        """Return for each region the index of a region with `is_reference` that it overlaps or equals, or -1."""
        references = np.full(self.node_count, -1)
        np.maximum.at(references, self.nodes[is_reference], np.flatnonzero(is_reference))
        overlaps = np.full(self.node_count, -1)
        np.maximum.at(overlaps, self._sources, references[self._targets])
        return np.where(references >= 0, references, overlaps)[self.nodes]


def _label_components(pairs: np.ndarray, count: int) -> np.ndarray:
    sets = DisjointSets(count)
    for first, second in zip(*pairs.T.tolist(), strict=True):
        sets.merge_sets(first, second)
    return np.unique([sets.find_root(index) for index in range(count)], return_inverse=True)[1]


def _find_pairs(extents: Extents) -> tuple[np.ndarray, np.ndarray]:
    """Return (region, first region with an equal extent) pairs, and the overlapping pairs among those first regions."""
    located = np.flatnonzero(extents.frames != "")
    if not len(located):
        return np.empty((0, 2), int), np.empty((0, 2), int)
    frame_offsets = FRAME_DISTANCE * np.unique(extents.frames, return_inverse=True)[1]
    bounds = np.column_stack([frame_offsets, extents.corners.min(axis=1), extents.corners.max(axis=1)])[located]
    _, first_indices, inverse = np.unique(bounds.astype(np.float64), axis=0, return_index=True, return_inverse=True)
    distinct = located[first_indices]
    equal_pairs = np.column_stack([located, distinct[inverse.ravel()]])
    if len(np.unique(frame_offsets[distinct])) == len(distinct):  # no frame has two distinct extents
        return equal_pairs, np.empty((0, 2), int)
    from scipy.spatial import KDTree

    corners, tolerances = extents.corners[distinct], extents.get_tolerances()[distinct]
    centers = corners.mean(axis=1)
    radii = np.linalg.norm(corners - centers[:, None], axis=2).max(axis=1)
    tree = KDTree(np.column_stack([centers, frame_offsets[distinct]]))
    edges = np.roll(corners, -1, axis=1) - corners
    outward_normals = _normalize_vectors(np.cross(edges, np.cross(edges[:, 0], edges[:, 1])[:, None]))

    def compute_depths(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the least penetration of `second` behind the edges of `first` (separating axis test)."""
        edge_offsets = np.einsum("nek,nek->ne", outward_normals[first], corners[first] - centers[first, None])
        projections = outward_normals[first] @ (corners[second] - centers[first, None]).transpose(0, 2, 1)
        return (edge_offsets - projections.min(axis=2)).min(axis=1)

    pairs = []
    for start in range(0, len(distinct), QUERY_CHUNK_SIZE):
        chunk = slice(start, start + QUERY_CHUNK_SIZE)
        neighbors = tree.query_ball_point(tree.data[chunk], 2 * radii[chunk])
        first = start + np.repeat(np.arange(len(neighbors)), [len(indices) for indices in neighbors])
        second = np.fromiter(chain.from_iterable(neighbors), int)
        # The larger extent of a pair finds the smaller one.
        is_larger = (radii[first] > radii[second]) | ((radii[first] == radii[second]) & (first < second))
        first, second = first[is_larger], second[is_larger]
        depths = np.minimum(compute_depths(first, second), compute_depths(second, first))
        # The smaller tolerance lets a tile inside a coarse or very large scene count.
        is_overlapping = depths > np.minimum(tolerances[first], tolerances[second])
        pairs.append(np.column_stack([first, second])[is_overlapping])
    return equal_pairs, distinct[np.concatenate(pairs)]


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.finfo(float).tiny)
