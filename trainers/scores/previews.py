"""Images of predictions beside their labels."""

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from aoa.trainers.data import ROAD, to_rgb
from aoa.trainers.data.dataset import find_image_pixels
from aoa.trainers.data.visualization import NO_DATA_COLOR
from aoa.trainers.scores.tiles import TILE_SIZE, Scene, sort_tiles_by_road

if TYPE_CHECKING:
    from aoa.trainers.prediction import Predictor

LEGEND = "White is true positive, orange is false positive, blue is false negative, purple is no data."
# Indexed by label, then by prediction.
_COLORS = np.array([[(0, 0, 0), (240, 140, 30)], [(60, 130, 240), (255, 255, 255)], [NO_DATA_COLOR] * 2], np.uint8)
_PANEL_GAP = 6


def select_example_tiles(scenes: Sequence[Scene], count: int = 4) -> list[Scene]:
    """Return up to `count` tiles of `scenes`, from the maximum to the median road area, full-size if possible."""
    tiles = sort_tiles_by_road(scenes)
    tiles = [tile for tile in tiles if tile[1].shape == (TILE_SIZE, TILE_SIZE)] or tiles
    return [tiles[index] for index in np.unique(np.linspace(0, len(tiles) // 2, count).astype(int))]


def render_labels(labels: np.ndarray) -> np.ndarray:
    """Return `labels` as an RGB image."""
    return _COLORS[labels, (labels == ROAD).astype(int)]


def render_prediction(predictor: "Predictor", tile: Scene) -> np.ndarray:
    """Return the prediction of `predictor` on `tile` as an RGB image in the colors of `LEGEND`."""
    image, labels = tile
    return _COLORS[labels, predictor.predict_mask(image, find_image_pixels(image, labels)).astype(int)]


def render_preview_png(predictor: "Predictor", tiles: Sequence[Scene]) -> bytes:
    """Return a PNG with one column for each of `tiles`: image, labels and the prediction of `predictor`."""
    height, width = np.max([labels.shape for _, labels in tiles], axis=0) + _PANEL_GAP
    sheet = Image.new("RGB", (len(tiles) * width - _PANEL_GAP, 3 * height - _PANEL_GAP), "white")
    for column, tile in enumerate(tiles):
        image = to_rgb(tile[0], predictor.mean, predictor.std)
        for row, panel in enumerate([image, render_labels(tile[1]), render_prediction(predictor, tile)]):
            sheet.paste(Image.fromarray(panel), (column * width, row * height))
    buffer = io.BytesIO()
    sheet.save(buffer, "png", compress_level=1)
    return buffer.getvalue()
