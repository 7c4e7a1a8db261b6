"""Converts a road mask to simplified centerlines with their attributes."""

from dataclasses import dataclass

import numpy as np
import shapely

from aoa.trainers.graphs.cleanup import PREDICTION_CLEANUP, Cleanup, clean_skeleton
from aoa.trainers.graphs.paths import Paths
from aoa.trainers.graphs.road_mask import RoadMask
from aoa.trainers.graphs.skeleton import extract_skeleton

# A mask is downsampled by the largest integer factor that leaves its roads this many pixels wide.
MIN_DOWNSAMPLED_ROAD_WIDTH = 12
SIMPLIFICATION_TOLERANCE = 1.25  # in downsampled pixels; above the amplitude of a digital line's steps


@dataclass(frozen=True, eq=False)
class RoadGraph:
    """Centerlines between junctions and dead ends. Every array has one element per line.

    Attributes:
        shape: The height and width of the mask, whose pixels are the unit of `lines` and `widths`.
        lines: LineStrings, with x as the column and y as the row from the mask's top left corner.
        nodes: (lines, 2) indices of the first and the last point. Lines with a common node have its exact coordinates.
        widths: The mean width of the road outside its gaps, or the scene's median for a line that is all gap.
        probabilities: The mean probability along the line, where a gap counts as 0.
        gap_fractions: The fraction of the line that closes gaps.
    """

    shape: tuple[int, ...]
    lines: np.ndarray
    nodes: np.ndarray
    widths: np.ndarray
    probabilities: np.ndarray
    gap_fractions: np.ndarray

    def scale_lines(self, shape: tuple[float, ...]) -> np.ndarray:
        """Return `lines` on a grid of `shape` that has the same extent."""
        scale = np.divide(shape, self.shape)[::-1]
        return shapely.transform(self.lines, lambda points: points * scale)


def vectorize_mask(mask: RoadMask, cleanup: Cleanup | None = PREDICTION_CLEANUP) -> RoadGraph:
    """Return the centerlines of `mask` after `cleanup`, or its plain skeleton if `cleanup` is None."""
    road_width = mask.estimate_road_width()
    factor = max(1, int(road_width // MIN_DOWNSAMPLED_ROAD_WIDTH))
    downsampled = mask.downsample(factor)
    graph = extract_skeleton(downsampled, road_width / factor)
    if cleanup:
        graph = clean_skeleton(graph, downsampled.shape, cleanup, lambda points: mask.is_plausible(points * factor))

    def upsample_points(points: np.ndarray) -> np.ndarray:
        return np.minimum(points * factor, mask.shape[::-1])

    # Unlike plain Douglas-Peucker, this keeps a small cycle from collapsing to a point.
    lines = shapely.simplify(graph.create_lines(), SIMPLIFICATION_TOLERANCE, preserve_topology=True)
    widths = _average_over_paths(graph.paths, graph.widths)
    if np.isnan(widths).any():
        widths[np.isnan(widths)] = np.nanmedian(graph.widths)
    return RoadGraph(
        mask.shape,
        shapely.transform(lines, upsample_points),
        nodes=np.unique(graph.paths.ends, return_inverse=True)[1].reshape(-1, 2),
        widths=factor * widths,
        probabilities=_average_over_paths(graph.paths, mask.sample_probabilities(upsample_points(graph.points))),
        gap_fractions=_average_over_paths(graph.paths, np.isnan(graph.widths)),
    )


def _average_over_paths(paths: Paths, vertex_values: np.ndarray) -> np.ndarray:
    """Return the mean of the `vertex_values` that are not NaN, for each of `paths`."""
    values = vertex_values[paths.vertices]
    is_known = ~np.isnan(values)
    indices = paths.indices[is_known]
    with np.errstate(invalid="ignore"):
        return np.bincount(indices, values[is_known], len(paths)) / np.bincount(indices, minlength=len(paths))
