import numpy as np
import pytest

from aoa.trainers.data import dataset_from_arrays
from aoa.trainers.data.road_width import estimate_road_width


@pytest.mark.parametrize("width", [4, 12])
def test_width_of_a_ring_road_is_measured(width):
    rng, (rows, columns) = np.random.default_rng(0), np.indices((160, 160))
    mask = np.abs(np.hypot(rows - 80, columns - 80) - 60) < width / 2
    images = rng.integers(40, 200, (5, 160, 160, 3), dtype=np.uint8)
    assert estimate_road_width(dataset_from_arrays(images, [mask] * 5).train) == pytest.approx(width, rel=0.05)
