"""Predicts a raster strip by strip at the model's ground resolution, and returns the result on the raster's grid."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from aoa.trainers.data.rasters import resample_strips
from aoa.trainers.data.rasters.base import Strip
from aoa.trainers.prediction.predictor import Predictor


def predict_on_input_grid(
    predictor: Predictor,
    strips: Iterable[Strip],
    shape: tuple[int, int],
    model_shape: tuple[int, int],
    observe: Callable[[np.ndarray], None],
) -> Iterator[Strip]:
    """Yield strips of rows, probabilities (1, rows, width) and validity.

    Args:
        predictor: The model.
        strips: The scene from top to bottom, as `read_strips` yields it.
        shape: The shape of the scene and of the result.
        model_shape: The shape that the scene is resampled to for the network.
        observe: Called with consecutive rows of the probabilities on the grid of `model_shape`.
    """
    if model_shape == shape:
        yield from _predict_strips(predictor, strips, shape, observe)
        return
    # The input's exact validity, as one bit per pixel, for the rows that are read but not yet predicted.
    pending_valid_rows: deque[np.ndarray] = deque()

    def record_validity() -> Iterator[Strip]:
        for rows, planes, valid in strips:
            pending_valid_rows.extend(np.packbits(valid, axis=1))
            yield rows, planes, valid

    model_strips = _predict_strips(
        predictor, resample_strips(record_validity(), shape, model_shape), model_shape, observe
    )
    for rows, probabilities, _ in resample_strips(model_strips, model_shape, shape):
        packed_rows = [pending_valid_rows.popleft() for _ in range(rows.start, rows.stop)]
        valid = np.unpackbits(np.stack(packed_rows), axis=1, count=shape[1]).view(bool)
        yield rows, probabilities.clip(0, 1) * valid, valid


def _predict_strips(
    predictor: Predictor, strips: Iterable[Strip], shape: tuple[int, int], observe: Callable[[np.ndarray], None]
) -> Iterator[Strip]:
    pixel_strips = ((np.moveaxis(planes, 0, -1), valid) for _, planes, valid in strips)
    top = 0
    for probabilities, valid in predictor.predict_strips(pixel_strips, shape):
        observe(probabilities)
        yield slice(top, top + len(valid)), probabilities[None], valid
        top += len(valid)
