import pytest
import torch

from aoa.trainers.layers.coordinates import AppendCoordinates

pytestmark = pytest.mark.usefixtures("seeded_torch")


def test_coordinates_span_the_image():
    planes = AppendCoordinates()(torch.zeros(1, 1, 2, 4))[0]
    assert planes[1].tolist() == [[-0.5] * 4, [0.5] * 4]
    assert planes[2].tolist() == [[-0.75, -0.25, 0.25, 0.75]] * 2
