import numpy as np
import pytest
from affine import Affine
from rasterio.crs import CRS

from aoa.trainers.data import NO_DATA, Scenes
from aoa.trainers.data.overlap.extents import convert_footprints
from aoa.trainers.data.rasters import Footprint
from aoa.trainers.scores import score_masks
from aoa.trainers.scores.routing import ScenePrediction, predict_scene
from tests.support.predictors import create_brightness_predictor
from tests.support.road_lines import STREETS, STREETS_SHAPE, draw_roads

ROAD = draw_roads(STREETS, STREETS_SHAPE)
CENTERLINES = [np.array(line, float) for line in STREETS]


def score_apls(predicted, labels, **attributes):
    return score_masks([ScenePrediction(predicted, labels.astype(np.uint8), **attributes)])["apls"]


def test_scenes_with_roads_are_averaged():
    empty = np.zeros_like(ROAD)
    assert score_masks([(ROAD, ROAD), (empty, ROAD), (empty, empty)])["apls"] == pytest.approx(0.5)


def test_labeled_lines_replace_the_skeleton():
    assert 0.97 < score_apls(ROAD, ROAD, centerlines=CENTERLINES) < 1
    assert score_apls(ROAD, ROAD, centerlines=CENTERLINES[:1]) < 0.5
    assert score_apls(ROAD, ROAD, centerlines=[]) == 0


@pytest.mark.parametrize(("pixel_size", "expected"), [((0.5, 2), 1), ((2, 0.5), 0)])
def test_snap_distance_is_in_meters(pixel_size, expected):
    road = draw_roads(STREETS[:1], STREETS_SHAPE)
    assert score_apls(np.roll(road, 6, axis=0), road, pixel_size=pixel_size) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("centerlines", [None, CENTERLINES])
@pytest.mark.parametrize("region", [np.s_[:, 160:170], np.s_[:, :50], np.s_[:80], np.s_[100:, 130:]])
def test_no_data_is_cut_from_both_graphs(region, centerlines):
    labels, predicted = ROAD.astype(np.uint8), ROAD.copy()
    labels[region], predicted[region] = NO_DATA, True
    assert score_apls(predicted, labels, centerlines=centerlines) > 0.9


def test_probabilities_decide_on_closing_a_gap():
    predicted = ROAD.copy()
    predicted[64:85, 90:110] = False
    assert score_apls(predicted, ROAD, probabilities=np.maximum(predicted, 0.1 * ROAD)) > 0.97
    assert score_apls(predicted, ROAD, probabilities=predicted) < 0.7


def test_prediction_has_each_scene_pixel_size_and_lines():
    shapes = np.array([[20, 30], [20, 30]])
    footprint = Footprint(CRS.from_epsg(4326), Affine(1e-5, 0, 10, 0, -1e-5, 60), (20, 30))
    lines = np.array([[0, 1], [2, 3], [np.nan, np.nan]])
    extents = convert_footprints([footprint, None], shapes)
    pixels, labels = np.full((1200, 3), 200, np.uint8), np.zeros(1200, np.uint8)
    scenes = Scenes(("a", "b"), shapes, pixels, labels, *shapes, extents=extents, centerlines=(lines, None))
    first, second = (predict_scene(create_brightness_predictor(), scenes, index) for index in (0, 1))
    assert first.probabilities == pytest.approx(0.882, abs=1e-3)
    assert first.pixel_size == pytest.approx((1.112, 0.556), rel=0.005)
    np.testing.assert_array_equal(first.centerlines, [lines[:2]])
    assert (second.pixel_size, second.centerlines) == ((1, 1), None)
