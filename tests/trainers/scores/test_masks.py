import json
import math

import numpy as np
import pytest
from medpy.metric import binary
from scipy import ndimage

from aoa.trainers.data.dataset import NO_DATA
from aoa.trainers.scores import score_masks
from aoa.trainers.scores.metric_names import METRIC_NAMES

DISTANCE_KEYS = {"hausdorff", "hausdorff_95"}


def generate_blobs(seed, shape=(60, 83)):
    """Return a prediction, and labels that partly overlap it."""
    fields = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, *shape)), (0.7, 2, 2))
    predicted, road = fields > fields.std()
    return predicted, road.astype(np.uint8)


def draw_line(columns=slice(5, 35), rows=slice(10, 13)):
    mask = np.zeros((30, 40), dtype=bool)
    mask[rows, columns] = True
    return mask


def score_pair(predicted, road):
    return score_masks([(predicted, road.astype(np.uint8))])


@pytest.mark.parametrize("seed", range(8))
def test_scores_agree_with_medpy_and_a_distance_transform(seed):
    predicted, labels = generate_blobs(seed)
    road = labels == 1
    expected = {
        "iou": binary.jc(predicted, road),
        "mean_iou": (binary.jc(predicted, road) + binary.jc(~predicted, ~road)) / 2,
        "f1": binary.dc(predicted, road),
        "precision": binary.precision(predicted, road),
        "recall": binary.recall(predicted, road),
        "hausdorff": binary.hd(predicted, road),
        "hausdorff_95": binary.hd95(predicted, road),
        "relaxed_precision": (ndimage.distance_transform_edt(~road)[predicted] <= 3).mean(),
        "relaxed_recall": (ndimage.distance_transform_edt(~predicted)[road] <= 3).mean(),
    }
    scores = score_pair(predicted, labels)
    assert scores.keys() == {*expected, "cldice", "apls"} == METRIC_NAMES.keys()
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert all(type(value) is float for value in scores.values())


def test_counts_are_summed_and_distances_averaged():
    pairs = [
        generate_blobs(0),
        generate_blobs(1, (20, 30)),
        (np.zeros((9, 9), dtype=bool), np.zeros((9, 9), dtype=np.uint8)),
    ]
    scores = score_masks(iter(pairs))
    predicted, labels = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
    assert scores["iou"] == pytest.approx(binary.jc(predicted, labels))
    assert scores["hausdorff"] == pytest.approx(np.mean([binary.hd(*pair) for pair in pairs[:2]]))


@pytest.mark.parametrize("is_empty", [False, True])
def test_no_data_pixels_are_excluded(is_empty):
    predicted, labels = generate_blobs(3)
    predicted[:, :50] &= not is_empty
    labels[:, 50:] = NO_DATA
    assert score_pair(predicted, labels) == score_pair(predicted[:, :50], labels[:, :50])


def test_one_empty_mask_gives_worst_scores():
    empty_mask = draw_line(slice(0))
    for predicted, road in [(empty_mask, draw_line()), (draw_line(), empty_mask)]:
        scores = score_pair(predicted, road)
        assert [scores[name] for name in DISTANCE_KEYS] == [math.hypot(29, 39)] * 2
        assert not any(scores[name] for name in scores.keys() - DISTANCE_KEYS - {"mean_iou"})
        assert (scores["iou"], scores["f1"]) == (binary.jc(predicted, road), binary.dc(predicted, road))


def test_two_empty_masks_give_perfect_scores():
    scores = score_pair(draw_line(slice(0)), draw_line(slice(0)))
    assert json.loads(json.dumps(scores, allow_nan=False)) == {
        name: None if name in DISTANCE_KEYS else 1.0 for name in scores
    }


def test_no_valid_pixels_give_none():
    assert set(score_masks([]).values()) == {None}
    assert set(score_pair(draw_line(), np.full((30, 40), NO_DATA)).values()) == {None}


@pytest.mark.parametrize(("shift", "fraction"), [(3, 1.0), (4, 2 / 3)])
def test_relaxed_metrics_tolerate_three_pixel_offset(shift, fraction):
    scores = score_pair(draw_line(rows=slice(10 + shift, 13 + shift)), draw_line())
    assert (scores["iou"], scores["hausdorff"]) == (0, shift)
    assert (scores["relaxed_precision"], scores["relaxed_recall"]) == pytest.approx((fraction, fraction))


def test_cldice_penalizes_gaps_and_ignores_width():
    thin = draw_line(rows=slice(11, 12))
    assert score_pair(thin, draw_line())["cldice"] > 0.95 > 0.4 > score_pair(thin, draw_line())["iou"]
    assert score_pair(thin & ~draw_line(slice(15, 25)), thin)["cldice"] == pytest.approx(2 * (2 / 3) / (1 + 2 / 3))


def test_non_boolean_or_mismatched_mask_is_rejected():
    for invalid_mask in (draw_line().astype(float), draw_line()[:1]):
        with pytest.raises(ValueError, match="boolean 2-D mask of shape"):
            score_pair(invalid_mask, draw_line())
