import pytest
import torch
from torch.nn import functional

from aoa.trainers.layers.pooling import pool_to_grid

pytestmark = pytest.mark.usefixtures("seeded_torch")


@pytest.mark.parametrize(("grid_size", "height", "width"), [(1, 5, 7), (3, 10, 8), (6, 4, 13), (8, 16, 32)])
def test_pool_to_grid_matches_adaptive_average_pooling(grid_size, height, width):
    features = torch.randn(2, 3, height, width)
    torch.testing.assert_close(pool_to_grid(features, grid_size), functional.adaptive_avg_pool2d(features, grid_size))
