"""Each equation against precomputed values, and full iterations with a stub random generator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from aoa import Settings, equations
from aoa.population import Population, advance_population


def test_approach_best_interpolates():
    assert_allclose(equations.approach_best(np.array([0.2, 0.9]), np.array([0.6, 0.5]), 0.25), [0.3, 0.8])


def test_transfer_operator_and_density_factor():
    progress = np.array([0, 0.5, 1])
    assert_allclose(equations.compute_transfer_operator(progress), [0.367879, 0.606531, 1], atol=1e-6)
    assert_allclose(equations.compute_density_factor(progress), [2.718282, 1.148721, 0], atol=1e-6)


def test_acceleration():
    assert equations.compute_acceleration(0.5, 0.4, 0.3, 0.2, 0.5) == pytest.approx(2)


def test_normalization_spans_all_objects_and_coordinates():
    assert_allclose(equations.normalize_accelerations(np.array([[2.0, 4], [7, 12]])), [[0.1, 0.28], [0.55, 1]])
    assert_allclose(equations.normalize_accelerations(np.array([3.0, 3])), 0.1)


def test_collision_move():
    assert equations.apply_collision_move(1, 4, 0.2, density_factor=1.5, r=0.5, c1=2) == pytest.approx(1.9)


@pytest.mark.parametrize(("transfer", "direction", "expected"), [(0.45, 1, 2.72), (0.45, -1, 1.28), (0.9, 1, 2.9)])
def test_equilibrium_move(transfer, direction, expected):
    moved = equations.apply_equilibrium_move(
        1, 2, 0.2, density_factor=1.5, transfer=transfer, direction=direction, r=0.5, c2=6, c3=2
    )
    assert moved == pytest.approx(expected)


def test_direction():
    assert equations.compute_direction(np.array([0.1, 0.5, 0.51]), 0.5).tolist() == [1, 1, -1]


class StubRng:
    """Returns 0.5 for every uniform number, and pairs each of two objects with the other."""

    def random(self, size=None):
        return 0.5 if size is None else np.full(size, 0.5)

    def integers(self, count, size):
        return np.array([1, 0]).reshape(size)


TWO_OBJECTS = Population(*np.array([[0.6, 0.5], [0.4, 0.8], [0.5, 0.3], [0.2, 0.6]])[:, :, None])


def test_collision_iteration_uses_updated_accelerations():
    # Densities (0.4, 0.6) and volumes (0.5, 0.4) give accelerations (4.2, 2.08), normalized to (1, 0.1).
    moved = advance_population(TWO_OBJECTS, TWO_OBJECTS.select_rows([0]), 0.0, StubRng(), Settings.paper())
    assert_allclose(np.hstack(moved).T, [[0.6 - 0.1 * np.e, 0.5 + 0.01 * np.e], [0.4, 0.6], [0.5, 0.4], [1, 0.1]])


def test_equilibrium_iteration():
    moved = advance_population(TWO_OBJECTS, TWO_OBJECTS.select_rows([0]), 0.5, StubRng(), Settings.paper())
    assert_allclose(moved.position.ravel(), [0.6, 0.6 + 6 * 0.5 * 0.1 * 1.148721 * 0.1], atol=1e-6)


@pytest.mark.parametrize(("settings", "threshold"), [(Settings(), 0.0837), (Settings.paper(), 0.3069)])
def test_collisions_end_at_configured_threshold(settings, threshold):
    before, after = (
        advance_population(TWO_OBJECTS, TWO_OBJECTS.select_rows([0]), threshold + offset, StubRng(), settings).position
        for offset in (-1e-3, 1e-3)
    )
    assert before[1, 0] < 0.6  # Collision: between the object and its partner.
    assert after[1, 0] > 0.6  # Equilibrium: beyond the best object.


def test_settings_reject_non_finite_constant():
    with pytest.raises(ValueError, match="c2"):
        Settings(c2=float("nan"))
