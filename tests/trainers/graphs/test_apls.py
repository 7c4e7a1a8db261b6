from statistics import harmonic_mean

import numpy as np
import pytest
import shapely

from aoa.trainers.graphs import apls
from aoa.trainers.graphs.apls import compute_apls
from tests.support.road_lines import STREETS, create_lines

ROAD = create_lines([(0, 0), (200, 0)])  # control points at 0, 50, 100, 150 and 200


def test_gap_breaks_the_paths_across_it():
    # 1 + 3 of the 10 pairs stay on one side of the gap, and every path of the proposal exists in the reference.
    proposal = create_lines([(0, 0), (70, 0)], [(80, 0), (200, 0)])
    assert compute_apls(ROAD, proposal) == compute_apls(proposal, ROAD) == pytest.approx(harmonic_mean([0.4, 1]))


def test_missing_branch_counts_every_pair_with_its_end():
    # The reference has 4 nodes and 6 pairs, of which 3 have the branch's end.
    reference = create_lines([(0, 0), (60, 0)], [(30, 0), (30, 30)])
    assert compute_apls(reference, reference[:1]) == pytest.approx(harmonic_mean([0.5, 1]))


def test_detour_costs_its_relative_length():
    # The only control points are the two ends: 24 m apart in one graph, and 30 m in the other.
    score = compute_apls(create_lines([(0, 0), (24, 0)]), create_lines([(0, 0), (12, 9), (24, 0)]))
    assert score == pytest.approx(harmonic_mean([1 - 6 / 24, 1 - 6 / 30]))


def test_detour_of_twice_the_length_scores_zero():
    assert compute_apls(create_lines([(0, 0), (10, 0)]), create_lines([(0, 0), (5, 12), (10, 0)])) == 0


@pytest.mark.parametrize(("offset", "expected"), [(3.9, 1), (4.1, 0)])
def test_control_points_snap_within_four_meters(offset, expected):
    assert compute_apls(ROAD, create_lines([(0, offset), (200, offset)])) == pytest.approx(expected)


def test_shorter_of_parallel_lines_is_the_route():
    # Nodes at x = -10, 0, 24 and 34. The bypass is too short for a control point, and no shortest path uses it.
    road = [(-10, 0), (34, 0)]
    assert compute_apls(create_lines(road, [(0, 0), (12, 9), (24, 0)]), create_lines(road)) == pytest.approx(1)


def test_cycle_is_measured_in_both_directions():
    square = [(0, 0), (50, 0), (50, 50), (0, 50), (0, 0)]
    # The corners are the control points. Opening one side triples 1 of the 6 paths; in reverse, it is 2/3 shorter.
    assert compute_apls(create_lines(square), create_lines(square[:-1])) == pytest.approx(harmonic_mean([5 / 6, 8 / 9]))


def test_score_does_not_depend_on_how_lines_are_divided():
    whole = create_lines([(0, 0), (90, 30)], [(30, 10.01), (30, 70)], [(60, -20), (60, 60)])
    parts = create_lines(
        [(0, 0), (15, 5)], [(30, 10), (15, 5)], [(30, 10), (60, 20), (90, 30)], [(30, 70), (30, 10)],
        [(60, -20), (60, 20)], [(60, 20), (60, 60)], [(60, 60), (60, 20)], [(5, 5), (5, 5)],
    )  # fmt: skip
    assert compute_apls(whole, parts) == pytest.approx(1, abs=1e-3)


def test_empty_graphs():
    empty = create_lines()
    assert (compute_apls(empty, empty), compute_apls(ROAD, empty), compute_apls(empty, ROAD)) == (1, 0, 0)


def test_identical_graphs_score_one():
    assert compute_apls(create_lines(*STREETS), create_lines(*STREETS)) == pytest.approx(1)


def test_sampled_origins_approximate_all_pairs(monkeypatch):
    corners = 60 * np.argwhere(np.ones((12, 12)))
    reference = shapely.linestrings([[corner, corner + step] for corner in corners for step in ((60, 0), (0, 60))])
    proposal = reference[np.random.default_rng(0).random(len(reference)) < 0.75]
    sampled = compute_apls(reference, proposal)
    monkeypatch.setattr(apls, "MAX_SOURCE_COUNT", 10_000)
    assert 0 < abs(sampled - compute_apls(reference, proposal)) < 0.005
