"""Compact signatures of pixel content. Runs store them, so their definitions must not change.

An anchor is the hash of a short run of pixels at a position that the content itself selects, so two lossless crops of
one image share anchors at any offset. A descriptor holds the signs of local contrast on a grid, which survive
recompression and a change of brightness or data type.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product

import numpy as np

ANCHOR_LENGTH = 16
MIN_ANCHOR_CHANGES = 10  # between adjacent pixels; flatter runs recur by chance
GRID_SIDE = 16
CELL_SIDE = 6
MIN_DESCRIPTOR_SIDE = 32  # the cells of a smaller image overlap too much to be independent
MIN_SHARED_CELLS = 128
MIN_SIGN_AGREEMENT = 0.85  # unrelated images agree in about half of the cells
ORIENTATIONS = list(product((False, True), repeat=3))  # transpose, then flip rows, then flip columns

_HASH_WEIGHTS = np.cumprod(np.full(ANCHOR_LENGTH, 0x9E3779B97F4A7C15, np.uint64))
_CELL_SUMS = np.kron(np.eye(GRID_SIDE), np.ones(CELL_SIDE)).astype(np.float32)
_CENTER_SUMS = np.kron(np.eye(GRID_SIDE), [0, 0, 1, 1, 0, 0]).astype(np.float32)
_CELL_ORDER = np.arange(GRID_SIDE**2) * 71 % GRID_SIDE**2  # spreads each 32-bit sort key over the whole image


def compute_anchors(image: np.ndarray, rows: np.ndarray, period: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the hashes (n,) and the positions (n, 2) of about one anchor per `period` pixels in `rows` of `image`."""
    width = image.shape[1]
    values = image[rows, :, image.shape[2] // 2].astype(np.float32).view(np.uint32).ravel()
    if width < ANCHOR_LENGTH:
        return np.empty(0, np.uint64), np.empty((0, 2), np.int32)
    count = len(values) - ANCHOR_LENGTH + 1
    first, middle, last = values[:count], values[7 : 7 + count], values[-count:]
    selector = first * np.uint32(0x9E3779B1) + middle * np.uint32(0x85EBCA6B) + last * np.uint32(0xC2B2AE35)
    starts = np.flatnonzero((selector < 2**32 // period) & (first != last))
    starts = starts[starts % width <= width - ANCHOR_LENGTH]
    runs = values[starts[:, None] + np.arange(ANCHOR_LENGTH)]
    is_textured = (runs[:, 1:] != runs[:, :-1]).sum(axis=1) >= MIN_ANCHOR_CHANGES
    row_indices, columns = np.divmod(starts[is_textured], width)
    return runs[is_textured] @ _HASH_WEIGHTS, np.stack([rows[row_indices], columns], axis=1).astype(np.int32)


def compute_descriptor(image: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return (GRID_SIDE, GRID_SIDE) int8 signs of center minus surround, with 0 for an uninformative cell."""
    if min(labels.shape) < MIN_DESCRIPTOR_SIDE:
        return np.zeros((GRID_SIDE, GRID_SIDE), np.int8)
    rows, columns = map(_get_cell_indices, labels.shape)
    pixels = image.take(rows, 0).take(columns, 1).astype(np.float32).reshape(len(rows), -1)
    totals, centers = (sums @ pixels @ sums.T.repeat(image.shape[2], 0) for sums in (_CELL_SUMS, _CENTER_SUMS))
    contrast = 9 * centers - totals
    # Different scenes may have roads at the same position, so cells on a road's edge are no evidence.
    label_sums = _CELL_SUMS @ labels.take(rows, 0).take(columns, 1).astype(np.float32) @ _CELL_SUMS.T
    is_informative = ((label_sums == 0) | (label_sums == CELL_SIDE**2)) & (np.abs(contrast) > 1e-4 * np.abs(totals))
    return np.where(is_informative, np.sign(contrast), 0).astype(np.int8)


@lru_cache(maxsize=64)
def _get_cell_indices(length: int) -> np.ndarray:
    """Return the pixel indices of the cells along one axis. They are symmetric, so a flip only reorders the cells."""
    starts = np.arange(GRID_SIDE // 2) * (length - CELL_SIDE) // (GRID_SIDE - 1)
    return (np.concatenate([starts, length - CELL_SIDE - starts[::-1]])[:, None] + np.arange(CELL_SIDE)).ravel()


def match_descriptors(descriptors: np.ndarray, shapes: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
    """Yield (image, orientation, other image, other orientation) for near duplicates, as indices.

    Only neighbors in several sort orders are compared (locality-sensitive hashing), so the time is O(n log n).
    """
    count = len(descriptors)
    if not count:
        return
    bit_planes, oriented_shapes = [], []
    for transpose, flip_rows, flip_columns in ORIENTATIONS:
        oriented = descriptors.transpose(0, 2, 1) if transpose else descriptors
        cells = oriented[:, :: 1 - 2 * flip_rows, :: 1 - 2 * flip_columns].reshape(count, -1).take(_CELL_ORDER, 1)
        bit_planes.append(np.packbits([cells > 0, cells != 0], axis=2).view(np.uint32))
        oriented_shapes.append(shapes[:, :: 1 - 2 * transpose] @ [1 << 32, 1])
    (signs, is_informative), shape_keys = np.concatenate(bit_planes, axis=1), np.concatenate(oriented_shapes)
    for sort_key in signs.T:
        order = np.lexsort([sort_key, shape_keys])
        first, second = order[:-1], order[1:]
        shared = is_informative[first] & is_informative[second]
        shared_counts = np.bitwise_count(shared).sum(axis=1)
        agreeing_counts = np.bitwise_count(shared & ~(signs[first] ^ signs[second])).sum(axis=1)
        is_match = (shared_counts >= MIN_SHARED_CELLS) & (agreeing_counts >= MIN_SIGN_AGREEMENT * shared_counts)
        is_match &= (shape_keys[first] == shape_keys[second]) & (first % count != second % count)
        for entry, other in zip(first[is_match].tolist(), second[is_match].tolist(), strict=True):
            yield entry % count, entry // count, other % count, other // count
