import numpy as np
from numpy.testing import assert_allclose

from aoa.core.unit_cube import Axis, UnitCube


def test_snap_to_grid_is_idempotent_and_uniform_over_steps():
    cube = UnitCube(
        [Axis(0, 2, 1, categorical=True), Axis(1e-3, 1, log=True), Axis(1, 40, 1, log=True), Axis(-1, 1, 0.25)]
    )
    points = cube.snap_to_grid(np.random.default_rng(0).random((9000, 4)))
    assert_allclose(cube.snap_to_grid(points), points)
    values, counts = np.unique(cube.from_unit(points)[:, 3], return_counts=True)
    assert_allclose(values, np.linspace(-1, 1, 9))
    assert_allclose(counts, 1000, rtol=0.12)
