"""The APLS of one scene's predicted mask, against its labeled lines or the skeleton of its labeled mask."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import shapely

from aoa.trainers.data.dataset import NO_DATA, ROAD, Scenes, find_image_pixels
from aoa.trainers.data.overlap.extents import EARTH_FRAME
from aoa.trainers.graphs.apls import compute_apls
from aoa.trainers.graphs.cleanup import LABEL_CLEANUP
from aoa.trainers.graphs.road_mask import RoadMask
from aoa.trainers.graphs.vectorization import vectorize_mask

if TYPE_CHECKING:
    from aoa.trainers.prediction import Predictor

DEFAULT_PIXEL_SIZE = (1.0, 1.0)  # in meters, for imagery without a georeference
SAMPLE_SPACING = 0.5  # in pixels; the precision with which lines are cut at no-data


class ScenePrediction(NamedTuple):
    """A scene to score. Only APLS reads the optional attributes.

    Attributes:
        mask: The predicted boolean mask.
        labels: 0 (background), 1 (road) or 2 (no data).
        probabilities: The source of `mask`, which decides on closing a gap.
        pixel_size: The height and width of a pixel in meters.
        centerlines: The labeled lines, each (vertices, 2) x and y in pixels. By default the skeleton of `labels`.
    """

    mask: np.ndarray
    labels: np.ndarray
    probabilities: np.ndarray | None = None
    pixel_size: tuple[float, float] = DEFAULT_PIXEL_SIZE
    centerlines: Sequence[np.ndarray] | None = None


def predict_scene(predictor: "Predictor", scenes: Scenes, index: int) -> ScenePrediction:
    """Apply `predictor` to scene `index` of `scenes`."""
    image, labels = scenes[index]
    probabilities = predictor.probabilities(image, find_image_pixels(image, labels))
    pixel_size = DEFAULT_PIXEL_SIZE
    if scenes.extents and scenes.extents.frames[index] == EARTH_FRAME:
        corners = scenes.extents.corners[index]
        pixel_size = tuple(np.linalg.norm(corners[[3, 1]] - corners[0], axis=1) / labels.shape)
    mask = predictor.apply_threshold(probabilities)
    return ScenePrediction(mask, labels, probabilities, pixel_size, scenes.get_centerlines(index))


def compute_scene_apls(scene: ScenePrediction) -> float | None:
    """Return the APLS of the graph that `predict --vector` derives, or None if neither graph has a line.

    At least one pixel of `scene` must have data.
    """
    valid = scene.labels != NO_DATA
    rows, columns = (np.flatnonzero(valid.any(axis)) for axis in (1, 0))
    window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    probabilities = None if scene.probabilities is None else scene.probabilities[window]
    proposal = vectorize_mask(RoadMask.from_array(scene.mask[window] & valid[window], probabilities)).lines
    if scene.centerlines is None:
        reference = vectorize_mask(RoadMask.from_array(scene.labels[window] == ROAD), LABEL_CLEANUP).lines
    else:
        reference = np.array([shapely.LineString(line - (columns[0], rows[0])) for line in scene.centerlines], object)
    if not valid.all():
        reference, proposal = (_clip_lines(lines, valid[window]) for lines in (reference, proposal))
    if not (len(reference) or len(proposal)):
        return None
    scale = scene.pixel_size[::-1]
    return compute_apls(*(shapely.transform(lines, lambda points: points * scale) for lines in (reference, proposal)))


def _clip_lines(lines: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Return the parts of `lines` that lie on `valid` pixels."""
    points, indices = shapely.get_coordinates(shapely.segmentize(lines, SAMPLE_SPACING), return_index=True)
    last_pixel = np.subtract(valid.shape[::-1], 1)
    columns, rows = points.astype(int).clip(0, last_pixel).T
    is_valid = valid[rows, columns] & ((points >= 0) & (points <= last_pixel + 1)).all(axis=1)
    is_cut = np.isin(np.arange(len(lines)), indices[~is_valid])
    part_indices = indices + np.cumsum(~is_valid)
    is_kept = is_valid & is_cut[indices] & (np.bincount(part_indices, is_valid)[part_indices] > 1)
    parts = shapely.linestrings(points[is_kept], indices=np.unique(part_indices[is_kept], return_inverse=True)[1])
    return np.concatenate([lines[~is_cut], shapely.simplify(parts, 1e-6)])
