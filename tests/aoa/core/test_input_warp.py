import numpy as np
from numpy.testing import assert_allclose

from aoa.core.input_warp import get_default_curvatures, unwarp_points, warp_points
from aoa.core.unit_cube import Axis, UnitCube


def test_warp_is_increasing_and_invertible():
    curvatures = np.r_[0, np.random.default_rng(0).uniform(-15, 15, 20)]
    points = np.tile(np.linspace(0, 1, 30)[:, None], len(curvatures))
    warped = warp_points(points, curvatures)
    assert (np.diff(warped, axis=0) > 0).all()
    assert_allclose(unwarp_points(warped, curvatures), points, atol=1e-9)


def test_warp_with_log_ratio_equals_logarithmic_axis():
    values = np.geomspace(1e-6, 1, 7)[:, None]
    warped = warp_points(UnitCube([Axis(1e-6, 1)]).to_unit(values), np.log([1e6]))
    assert_allclose(warped, UnitCube([Axis(1e-6, 1, log=True)]).to_unit(values), atol=1e-12)


def test_only_wide_positive_linear_range_has_default_curvature():
    cube = UnitCube([Axis(1e-6, 1), Axis(1e-6, 1, log=True), Axis(0, 1), Axis(-5, 5), Axis(0.1, 1)])
    assert (get_default_curvatures(cube) > 0).tolist() == [True, False, False, False, False]
