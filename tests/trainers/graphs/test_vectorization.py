import numpy as np
import pytest
import shapely
from scipy import ndimage

from aoa.trainers.graphs import skeleton
from aoa.trainers.graphs.apls import compute_apls
from aoa.trainers.graphs.cleanup import LABEL_CLEANUP
from aoa.trainers.graphs.paths import PointGraph
from aoa.trainers.graphs.road_mask import RoadMask
from aoa.trainers.graphs.vectorization import vectorize_mask
from tests.support.road_lines import STREETS, STREETS_SHAPE, count_degrees, create_lines, draw_roads

MAIN_ROAD = [(0, 60), (240, 60)]


def vectorize_roads(coordinates, *cleanup, scale=1):
    return vectorize_mask(RoadMask.from_array(draw_roads(coordinates, STREETS_SHAPE, scale=scale)), *cleanup)


def generate_blobs(seed, shape, sigma):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return np.abs(noise) < 0.3 * noise.std()


@pytest.mark.parametrize("scale", [0.5, 1, 3, 8])
def test_drawn_lines_are_recovered_at_any_resolution(scale):
    graph = vectorize_roads(STREETS, scale=scale)
    assert count_degrees(graph.lines) == [1, 1, 1, 1, 1, 3, 4]
    assert compute_apls(create_lines(*STREETS), graph.scale_lines(STREETS_SHAPE)) > 0.97
    assert graph.widths / scale == pytest.approx(7, abs=0.5 + 1 / scale)
    assert shapely.get_num_coordinates(graph.lines).max() <= 5
    assert not graph.gap_fractions.any()


@pytest.mark.parametrize("scale", [1, 4])
@pytest.mark.parametrize(
    ("coordinates", "expected_degrees"),
    [
        pytest.param([[(0, 60), (100, 60)], [(130, 62), (240, 62)]], [1, 1], id="gap is closed"),
        pytest.param([[(0, 60), (70, 60)], [(170, 60), (240, 60)]], [1] * 4, id="long gap stays"),
        pytest.param([MAIN_ROAD, [(100, 90), (100, 200)]], [1] * 4, id="dead end before a road stays"),
        pytest.param([MAIN_ROAD, [(0, 85), (150, 85)]], [1] * 4, id="parallel road stays apart"),
        pytest.param([MAIN_ROAD, [(100, 60), (100, 75)]], [1, 1], id="spur is removed"),
        pytest.param([MAIN_ROAD, [(100, 60), (100, 110)]], [1, 1, 1, 3], id="dead end stays"),
        pytest.param([[(0, 15), (240, 15)], [(100, 15), (100, 0)]], [1, 1, 1, 3], id="exit stays"),
        pytest.param([MAIN_ROAD, [(100, 150), (130, 150)]], [1, 1], id="fragment is removed"),
        pytest.param([[(0, 3), (240, 3)]], [1, 1], id="road along the border stays"),
        pytest.param([[(50, 50), (150, 50), (150, 150), (50, 150), (50, 50)]], [2], id="cycle stays"),
    ],
)
def test_cleanup(coordinates, expected_degrees, scale):
    assert count_degrees(vectorize_roads(coordinates, scale=scale).lines) == expected_degrees


@pytest.mark.parametrize(("trace", "expected_degrees"), [(0.005, [1] * 4), (0.02, [1, 1, 1, 3])])
@pytest.mark.parametrize("scale", [1, 4])
def test_side_road_is_joined_along_a_trace_of_probability(trace, expected_degrees, scale):
    road, hidden = (draw_roads([MAIN_ROAD, [(100, y), (100, 200)]], STREETS_SHAPE, scale=scale) for y in (90, 60))
    graph = vectorize_mask(RoadMask.from_array(road, np.maximum(road, trace * hidden)))
    assert count_degrees(graph.lines) == expected_degrees


def test_bridges_meet_at_a_hidden_crossing():
    road = draw_roads([MAIN_ROAD, [(100, 0), (100, 200)]], STREETS_SHAPE)
    road[48:72, 88:112] = False
    assert count_degrees(vectorize_mask(RoadMask.from_array(road)).lines) == [1, 1, 1, 1, 4]


def test_label_cleanup_keeps_gaps_and_short_roads():
    graph = vectorize_roads([[(0, 60), (100, 60)], [(120, 60), (140, 60)], [(50, 60), (50, 78)]], LABEL_CLEANUP)
    assert count_degrees(graph.lines) == [1, 1, 1, 1, 1, 3]


def test_large_area_does_not_hide_thin_roads():
    road = draw_roads([[(0, 20), (600, 20)], [(20, 0), (20, 600)], [(0, 50), (600, 50)]], (600, 600), width=3)
    road[150:550, 150:550] = True
    lines = vectorize_mask(RoadMask.from_array(road)).lines
    assert count_degrees(lines[shapely.bounds(lines)[:, :2].min(axis=1) < 100]) == [1] * 6 + [4, 4]


def test_small_hole_gives_no_cycle():
    road = draw_roads([MAIN_ROAD], STREETS_SHAPE)
    road[59:61, 100:112] = False
    assert count_degrees(vectorize_mask(RoadMask.from_array(road)).lines) == [1, 1]


def test_probability_is_averaged_with_gaps_as_zero():
    probabilities = np.zeros((200, 40), np.float32)
    probabilities[:100, 10:17], probabilities[120:, 10:17] = 0.9, 0.6
    mask = RoadMask(probabilities.shape)
    for rows in np.array_split(probabilities, 7):
        mask.append_rows(rows > 0.5, rows)
    graph = vectorize_mask(mask)
    assert graph.probabilities == pytest.approx([(100 * 0.9 + 80 * 0.6) / 200], abs=0.02)
    assert graph.gap_fractions == pytest.approx([27 / 200], abs=0.02)


def test_windows_give_the_skeleton_of_the_whole_mask(monkeypatch):
    road = generate_blobs(0, (520, 530), 12)
    road[100:420, 150:400] = True  # wider than a window with its margins
    expected = skeleton.extract_skeleton(RoadMask.from_array(road), 8)
    monkeypatch.setattr(skeleton, "WINDOW_SIZE", 96)
    actual = skeleton.extract_skeleton(RoadMask.from_array(road), 8)
    for name in ("points", "links", "widths"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize("seed", range(24))
def test_any_mask_gives_a_consistent_graph(seed):
    rng = np.random.default_rng(seed)
    road = generate_blobs(seed, rng.integers(1, 150, 2), seed % 6) ^ bool(seed % 4 == 3)
    graph = vectorize_mask(RoadMask.from_array(road, np.maximum(road, 0.1)))
    ends = shapely.get_coordinates(shapely.get_point(graph.lines[:, None], [0, -1]))
    assert len(np.unique(np.column_stack([graph.nodes.ravel(), ends]), axis=0)) == len(np.unique(graph.nodes))
    assert shapely.covers(shapely.box(0, 0, *road.shape[::-1]), graph.lines).all()
    assert (shapely.length(graph.lines) > 0).all()
    assert (graph.widths > 0).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (60, 70)])
@pytest.mark.parametrize("value", [False, True])
def test_uniform_mask_gives_at_most_one_line(shape, value):
    assert len(vectorize_mask(RoadMask.from_array(np.full(shape, value))).lines) <= value


@pytest.mark.parametrize("seed", range(10))
def test_paths_partition_the_links(seed):
    links = np.random.default_rng(seed).integers(30, size=(30, 2), dtype=np.int32)
    graph = PointGraph(np.zeros((30, 2)), links, np.ones(30))
    for index, vertices in enumerate(np.split(graph.paths.vertices, graph.paths.offsets[1:-1])):
        steps = np.sort(np.column_stack([vertices[:-1], vertices[1:]]))
        assert sorted(steps.tolist()) == sorted(np.sort(links[graph.paths.link_paths == index]).tolist())
        assert (graph.degrees[vertices[1:-1]] == 2).all()
        assert vertices[0] == vertices[-1] or (graph.degrees[vertices[[0, -1]]] != 2).all()
