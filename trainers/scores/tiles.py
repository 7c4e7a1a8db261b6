"""Deterministic subsets of a split, for validation that costs less than the training."""

from collections.abc import Iterable

import numpy as np

from aoa.trainers.data.dataset import NO_DATA, ROAD, Scenes

Scene = tuple[np.ndarray, np.ndarray]  # image and labels
TILE_SIZE = 256
REPRESENTATIVE_PIXEL_COUNT = 12 * TILE_SIZE**2  # the smallest subset whose scores are stable enough to compare
_MIN_TILE_COUNT = 4


def sort_tiles_by_road(scenes: Iterable[Scene], tile_size: int = TILE_SIZE) -> list[Scene]:
    """Return views of the `tile_size` tiles of `scenes` that have valid pixels, by descending road area."""
    tiles = [
        (image[top : top + tile_size, left : left + tile_size], labels[top : top + tile_size, left : left + tile_size])
        for image, labels in scenes
        for top in range(0, labels.shape[0], tile_size)
        for left in range(0, labels.shape[1], tile_size)
    ]
    valid_tiles = [tile for tile in tiles if (tile[1] != NO_DATA).any()]
    return sorted(valid_tiles, key=lambda tile: -np.count_nonzero(tile[1] == ROAD))


def select_validation_subset(
    scenes: Scenes, pixel_count: int, tile_size: int = TILE_SIZE, *, includes_extremes: bool = False
) -> list[Scene]:
    """Return tiles at evenly spaced quantiles of the road area.

    Args:
        scenes: The split. All its scenes are returned if it has no more pixels than the subset would.
        pixel_count: The approximate size of the subset.
        tile_size: The side of a tile.
        includes_extremes: Use the tiles with the most and the least road, as format 1 does. Otherwise each tile is the
            median of its stratum, so that one large paved area cannot dominate the score.
    """
    # Scenes may be smaller than a tile. Format 1 ignores that.
    tile_area = tile_size**2 if includes_extremes else int(scenes.shapes.clip(max=tile_size).prod(axis=1).max())
    tile_count = max(_MIN_TILE_COUNT, max(pixel_count, _MIN_TILE_COUNT * TILE_SIZE**2) // tile_area)
    if tile_count * tile_area >= scenes.valid_counts.sum():
        return list(scenes)
    tiles = sort_tiles_by_road(scenes, tile_size)
    margin = 0 if includes_extremes else max(len(tiles) / tile_count - 1, 0) / 2
    subset = [tiles[index] for index in np.linspace(margin, len(tiles) - 1 - margin, tile_count).round().astype(int)]
    # Consecutive tiles of one shape are predicted as a batch.
    return sorted(subset, key=lambda tile: tile[1].shape, reverse=True)
