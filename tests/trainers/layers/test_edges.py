import pytest
import torch

from aoa.trainers.layers.edges import CannyEdges

pytestmark = pytest.mark.usefixtures("seeded_torch")


def test_canny_keeps_weak_edges_only_if_connected_to_strong_ones():
    image = torch.zeros(1, 3, 40, 40)
    image[..., 10:] += torch.linspace(1.5, 0.6, 40)[:, None]  # strong at the top, weak at the bottom
    image[..., 30:] += 0.6  # weak everywhere
    edges = CannyEdges(threshold=0.3, ratio=0.5)(image)[0, 0]
    assert edges[:, 9:11].sum(1).tolist() == [1] * 40
    assert edges.sum() == 40
    assert 0 < CannyEdges(threshold=0.3, ratio=1.0)(image).sum() < 30
