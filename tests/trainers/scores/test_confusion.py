import numpy as np
import pytest
import torch

from aoa.trainers.data import NO_DATA, ROAD, DataSource, load_dataset
from aoa.trainers.scores.confusion import ConfusionCounts
from aoa.trainers.scores.thresholds import ThresholdSweep
from aoa.trainers.scores.tiles import TILE_SIZE, select_validation_subset


def test_metrics_match_known_counts():
    counts = ConfusionCounts(2, 1, 0, 4) + ConfusionCounts(4, 1, 4, 4)
    assert (counts.iou, counts.precision, counts.recall) == (0.5, 0.75, 0.6)
    assert counts.f1 == pytest.approx(2 / 3)
    assert counts.mean_iou == pytest.approx((0.5 + 8 / 14) / 2)
    assert (ConfusionCounts(0, 0, 0, 9).iou, ConfusionCounts(0, 0, 3, 9).precision) == (1, 0)


@pytest.mark.parametrize("seed", range(5))
def test_sweep_matches_direct_counting_and_maximizes_iou(seed):
    rng, sweep = np.random.default_rng(seed), ThresholdSweep()
    labels = rng.integers(3, size=(2, 30, 30), dtype=np.uint8)
    probabilities = np.clip(rng.normal(0.2 + 0.2 * (labels == ROAD), 0.3), 0, 1).astype(np.float32)
    for scene_index in range(2):
        sweep.add_batch(torch.from_numpy(probabilities[scene_index]), labels[scene_index])

    def compute_iou(threshold):
        predicted, road = (probabilities >= threshold) & (labels != NO_DATA), labels == ROAD
        return (predicted & road).sum() / (predicted | road).sum()

    assert sweep.get_counts(0.37).iou == pytest.approx(compute_iou(0.37))
    assert compute_iou(sweep.find_best_threshold()) == max(compute_iou(step / 100) for step in range(1, 100))


def test_validation_subset_has_the_median_of_each_stratum_or_the_extremes():
    scenes = load_dataset(DataSource()).train

    def count_road_pixels(tile_count, **options):
        subset = select_validation_subset(scenes, tile_count * TILE_SIZE**2, **options)
        return [np.count_nonzero(labels == ROAD) for _, labels in subset]

    ranked_counts = sorted(scenes.road_counts, reverse=True)
    assert count_road_pixels(5, includes_extremes=True)[::4] == [ranked_counts[0], ranked_counts[-1]]
    ranks = [ranked_counts.index(road_count) for road_count in count_road_pixels(4)]
    np.testing.assert_allclose(ranks, (np.arange(4) + 0.5) * len(scenes) / 4 - 0.5, atol=0.5)
    assert len(select_validation_subset(scenes, 10**9)) == len(scenes)


def test_validation_subset_has_the_requested_size_if_scenes_are_smaller_than_a_tile():
    scenes = load_dataset(DataSource()).train
    subset = select_validation_subset(scenes, 8 * TILE_SIZE**2, tile_size=4 * TILE_SIZE)
    assert sum(labels.size for _, labels in subset) == 8 * TILE_SIZE**2
