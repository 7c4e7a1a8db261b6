import numpy as np
import pytest
from numpy.testing import assert_allclose

from aoa.core.unit_cube import Axis, UnitCube
from aoa.guided.gaussian_process import GaussianProcess
from aoa.guided.hyperparameters import Hyperparameters, compute_negative_log_likelihood, fit_hyperparameters
from aoa.guided.kernel import FeatureEncoder

CUBE = UnitCube([Axis(0, 2, 1, categorical=True), Axis(1e-3, 1, log=True), Axis(1, 40, 1, log=True), Axis(-1, 1, 0.25)])


@pytest.mark.parametrize("seed", range(3))
def test_likelihood_gradient_matches_finite_differences(seed):
    rng = np.random.default_rng(seed)
    points = CUBE.snap_to_grid(rng.random((15, 4)))
    points[::4, 1] = points[::5, 0] = np.nan
    center, data = rng.normal(size=12), (points, np.r_[0, rng.random(14)], rng.random((15, 2)))

    def evaluate_likelihood(offset):
        values, curvatures = np.exp((center + offset)[:8]), (center + offset)[8:]
        hyperparameters = Hyperparameters(values[:4], *values[4:], curvatures)
        return compute_negative_log_likelihood(hyperparameters, FeatureEncoder(CUBE, points), *data)

    expected = [(evaluate_likelihood(step)[0] - evaluate_likelihood(-step)[0]) / 2e-3 for step in 1e-3 * np.eye(12)]
    assert_allclose(evaluate_likelihood(0)[1], expected, atol=1e-3)


def test_predicts_held_out_points_and_identifies_relevant_parameter():
    points = CUBE.snap_to_grid(np.random.default_rng(0).random((80, 4)))
    losses = np.sin(5 * points[:, 1]) + (points[:, 0] > 0.6)
    hyperparameters = fit_hyperparameters(CUBE, points[:50], losses[:50], np.empty((50, 0)))
    model = GaussianProcess(CUBE, points[:50], losses[:50], hyperparameters)
    assert_allclose(model.unwarp_losses(model.predict_posterior(points[50:])[0]), losses[50:], atol=0.1)
    assert hyperparameters.weights[1] > 20 * hyperparameters.weights[2:].max()
