"""The Latin hypercube from which a search takes its first points."""

from __future__ import annotations

import numpy as np

from aoa.core.input_warp import get_default_curvatures, unwarp_points
from aoa.core.seeding import create_rng
from aoa.core.unit_cube import UnitCube

CENTERED_WIDTH = 0.7


def sample_design_point(
    seed: int, trial_number: int, names: list[str], cube: UnitCube, size: int, *, centered: bool
) -> np.ndarray:
    """Return one point of a sequence of Latin hypercubes.

    Args:
        seed: The seed of the study.
        trial_number: The index of the point in the sequence.
        names: The parameter names. Each seeds its own coordinate, so parameters can be sampled one at a time.
        cube: The search space.
        size: The number of points per hypercube.
        centered: Whether the first hypercube covers only the middle `CENTERED_WIDTH` of each numerical range.
            Good values are rare near the bounds. If so, the default input warps also apply.
    """
    block, index = divmod(trial_number, size)
    rngs = (create_rng(seed, block, f"design {name}") for name in names)
    point = np.array([(rng.permutation(size) + rng.random(size))[index] / size for rng in rngs])
    if not centered:
        return point
    if not block:
        point = np.where(cube.is_categorical, point, 0.5 + (point - 0.5) * CENTERED_WIDTH)
    return unwarp_points(point, get_default_curvatures(cube))
