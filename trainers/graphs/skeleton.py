"""Thins a road mask window by window, and links the pixels of the whole skeleton."""

import math

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from aoa.trainers.data.visualization import downsample_roads
from aoa.trainers.graphs.paths import PointGraph
from aoa.trainers.graphs.road_mask import RoadMask

BLOCK_SIZE = 8
# A road area that is wider than this many blocks is hollowed. That bounds the number of thinning iterations, and with
# it the distance over which a window's border affects the skeleton.
MAX_AREA_BLOCK_COUNT = 9
WINDOW_SIZE, WINDOW_MARGIN = 1536, 128  # multiples of BLOCK_SIZE


def extract_skeleton(mask: RoadMask, road_width: float) -> PointGraph:
    """Return the skeleton of `mask`, whose roads are about `road_width` pixels wide, in pixel coordinates."""
    # Thinning shortens a road by half its width. Repeating the border pixels lets it end on the border.
    padding = math.ceil(road_width / 2) + 1
    height, width = (side + 2 * padding for side in mask.shape)
    row_indices, column_indices = (np.arange(-padding, side + padding).clip(0, side - 1) for side in mask.shape)
    keys, widths, stride = [np.zeros(0, np.int64)], [np.zeros(0, np.float32)], width + 1
    for top in range(0, height, WINDOW_SIZE):
        window_top = max(0, top - WINDOW_MARGIN)
        strip = mask.read_rows(row_indices[window_top : top + WINDOW_SIZE + WINDOW_MARGIN])
        for left in range(0, width, WINDOW_SIZE):
            window_left = max(0, left - WINDOW_MARGIN)
            road = strip.take(column_indices[window_left : left + WINDOW_SIZE + WINDOW_MARGIN], axis=1)
            if not road.any():
                continue
            road = _hollow_areas(_fill_holes(road, road_width**2))
            core_origin = top - window_top, left - window_left
            pixels = _find_pixels(skeletonize(road)[core_origin[0] :, core_origin[1] :][:WINDOW_SIZE, :WINDOW_SIZE])
            keys.append((pixels[:, 0] + top) * stride + pixels[:, 1] + left)
            widths.append(_measure_widths(road, pixels + core_origin))
    order = np.argsort(all_keys := np.concatenate(keys), kind="stable")
    all_keys = all_keys[order]
    points = np.column_stack(np.divmod(all_keys, stride)[::-1]) + (0.5 - padding)
    points = points.clip(0, mask.shape[::-1]).astype(np.float32)
    return PointGraph(points, _link_pixels(all_keys, stride), np.concatenate(widths)[order])


def _find_pixels(mask: np.ndarray) -> np.ndarray:
    """Return `np.argwhere(mask)`, several times faster."""
    return np.column_stack(np.divmod(np.flatnonzero(mask), mask.shape[1]))


def _fill_holes(road: np.ndarray, max_area: float) -> np.ndarray:
    """Fill the holes of up to `max_area` pixels, each of which would become a cycle."""
    labels = ndimage.label(~road)[0]
    is_filled = np.bincount(labels.ravel()) <= max_area
    is_filled[np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])] = False
    return road | is_filled.take(labels) if is_filled[1:].any() else road


def _hollow_areas(road: np.ndarray) -> np.ndarray:
    is_interior = ndimage.minimum_filter(downsample_roads(road, BLOCK_SIZE) == 1, MAX_AREA_BLOCK_COUNT, mode="constant")
    if not is_interior.any():
        return road
    return road & ~is_interior.repeat(BLOCK_SIZE, axis=0).repeat(BLOCK_SIZE, axis=1)[: len(road), : road.shape[1]]


def _measure_widths(road: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Return the width of `road` at the skeleton's `pixels`, from their distance to the background."""
    padded = np.pad(road, 2)
    is_adjacent = padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
    boundary = _find_pixels(is_adjacent & ~padded[1:-1, 1:-1]) - 1
    distances = KDTree(boundary, balanced_tree=False, compact_nodes=False).query(pixels)[0]
    # Along an axis, twice the distance is the width if that is even, and exceeds it by 1 if it is odd.
    return (2 * distances - 0.5).astype(np.float32)


def _link_pixels(keys: np.ndarray, stride: int) -> np.ndarray:
    """Link the adjacent pixels among the sorted `keys`, which are row * `stride` + column."""

    def find_neighbors(offset: int) -> np.ndarray:
        indices = np.searchsorted(keys, keys + offset).clip(max=len(keys) - 1)
        return np.where(keys[indices] == keys + offset, indices, -1).astype(np.int32)

    right, below = find_neighbors(1), find_neighbors(stride)
    # A diagonal link beside two straight ones would close a triangle.
    below_right = np.where((right < 0) & (below < 0), find_neighbors(stride + 1), -1)
    below_left = np.where((find_neighbors(-1) < 0) & (below < 0), find_neighbors(stride - 1), -1)
    neighbors = np.column_stack([right, below, below_right, below_left])
    return np.column_stack([np.nonzero(neighbors >= 0)[0].astype(np.int32), neighbors[neighbors >= 0]])
