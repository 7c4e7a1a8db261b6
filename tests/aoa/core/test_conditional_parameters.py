import numpy as np
from numpy.testing import assert_allclose

from aoa.core.conditional_parameters import ConditionalParameters
from aoa.core.unit_cube import Axis, UnitCube


def test_infers_nested_and_threshold_conditions():
    def apply_conditions(points):
        points = points.copy()
        points[points[:, 0] > 0.3, 1] = np.nan
        points[~(points[:, 1] > 0.5), 2] = np.nan
        points[points[:, 3] < 0.5, 4] = np.nan
        return points

    cube = UnitCube([Axis(0, 2, 1, categorical=True), Axis(0, 1, 1), Axis(0, 1), Axis(1, 4, 1), Axis(0, 1)])
    observed, held_out = cube.snap_to_grid(np.random.default_rng(0).random((2, 60, 5)))
    conditionals = ConditionalParameters(apply_conditions(observed), cube)
    assert_allclose(conditionals.mask_inactive(held_out), apply_conditions(held_out))
