"""All metrics of a set of predicted masks."""

import math
from collections.abc import Iterable
from statistics import fmean

import numpy as np
from skimage.morphology import skeletonize

from aoa.trainers.data.dataset import NO_DATA, ROAD
from aoa.trainers.scores.confusion import ConfusionCounts
from aoa.trainers.scores.geometry import compute_boundary_distances, dilate_mask
from aoa.trainers.scores.metric_names import METRIC_NAMES
from aoa.trainers.scores.routing import ScenePrediction, compute_scene_apls

RELAXED_RADIUS = 3


def _count_overlap(mask: np.ndarray, reference: np.ndarray) -> tuple[int, int]:
    """Return the numbers of pixels of `mask` inside and outside `reference`."""
    inside_count = int(np.count_nonzero(mask & reference))
    return inside_count, int(np.count_nonzero(mask)) - inside_count


def _count_confusion(predicted: np.ndarray, road: np.ndarray, valid: np.ndarray) -> ConfusionCounts:
    true_positive, false_positive = _count_overlap(predicted, road)
    false_negative = int(np.count_nonzero(road)) - true_positive
    true_negative = int(np.count_nonzero(valid)) - true_positive - false_positive - false_negative
    return ConfusionCounts(true_positive, false_positive, false_negative, true_negative)


def _compute_precision_recall(overlap_counts: np.ndarray) -> tuple[float, float]:
    """`overlap_counts` holds `_count_overlap` of the predicted pixels and of the labeled pixels."""
    (matched_predictions, false_positive), (matched_labels, false_negative) = overlap_counts.tolist()
    return (
        ConfusionCounts(matched_predictions, false_positive, false_negative).precision,
        ConfusionCounts(matched_labels, false_positive, false_negative).recall,
    )


def _compute_hausdorff(predicted: np.ndarray, road: np.ndarray, valid: np.ndarray) -> tuple[float, float]:
    """Return the maximum and the 95th percentile of the boundary distances."""
    if predicted.any() and road.any():
        distances = compute_boundary_distances(predicted, road)
        return float(distances.max()), float(np.percentile(distances, 95))
    # The upper bound for the scene. Omitting the scene would reward an empty prediction.
    diagonal = math.hypot(*(np.ptp(np.flatnonzero(valid.any(axis))) for axis in (0, 1)))
    return diagonal, diagonal


def score_masks(pairs: Iterable[tuple[np.ndarray, np.ndarray] | ScenePrediction]) -> dict[str, float | None]:
    """Compute all metrics over a set of scenes, excluding no-data pixels.

    Args:
        pairs: Per scene, a predicted boolean mask and labels of 0 (background), 1 (road) and 2 (no data).
            A `ScenePrediction` also gives APLS the probabilities, the pixel size and the labeled lines.

    Returns:
        A value for each key of `METRIC_NAMES`. Pixel counts are summed over the scenes. APLS and the Hausdorff
        distances are means over the scenes in which either mask has road; without such a scene they are 1 and None.
        Every value is None if no pixel has data.

    Raises:
        ValueError: A mask is not boolean and 2-D, or its shape differs from that of its labels.
    """
    counts, distances, similarities = ConfusionCounts(), [], []
    relaxed_counts, centerline_counts = np.zeros((2, 2, 2), dtype=np.int64)
    for pair in pairs:
        mask, labels, *_ = scene = ScenePrediction(*pair)
        if mask.shape != labels.shape or mask.ndim != 2 or mask.dtype != bool:
            raise ValueError(f"Expected a boolean 2-D mask of shape {labels.shape}, not {mask.dtype} {mask.shape}.")
        road, valid = labels == ROAD, labels != NO_DATA
        predicted = mask & valid
        counts += _count_confusion(predicted, road, valid)
        if not (predicted.any() or road.any()):
            continue
        directions = (predicted, road), (road, predicted)
        relaxed_counts += [_count_overlap(source, dilate_mask(target, RELAXED_RADIUS)) for source, target in directions]
        centerline_counts += [_count_overlap(skeletonize(source), target) for source, target in directions]
        distances.append(_compute_hausdorff(predicted, road, valid))
        if (similarity := compute_scene_apls(scene)) is not None:
            similarities.append(similarity)
    if counts == ConfusionCounts():
        return dict.fromkeys(METRIC_NAMES)

    relaxed_precision, relaxed_recall = _compute_precision_recall(relaxed_counts)
    topology_precision, topology_recall = _compute_precision_recall(centerline_counts)
    topology_sum = topology_precision + topology_recall
    return {
        **counts.compute_metrics(),
        "mean_iou": counts.mean_iou,
        "relaxed_precision": relaxed_precision,
        "relaxed_recall": relaxed_recall,
        "cldice": 2 * topology_precision * topology_recall / topology_sum if topology_sum else 0.0,
        # Roads that are too short to give a line match only if their masks do.
        "apls": fmean(similarities) if similarities else float(counts.iou == 1),
        "hausdorff": fmean(maximum for maximum, _ in distances) if distances else None,
        "hausdorff_95": fmean(percentile for _, percentile in distances) if distances else None,
    }
