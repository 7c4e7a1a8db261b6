import pytest
import torch

from aoa.trainers import Quanvolution
from aoa.trainers.training.averaging import WeightAverage

CHANGES = {
    "load_state_dict": lambda layer: layer.load_state_dict(Quanvolution(3, 12, seed=1).state_dict()),
    "assign": lambda layer: layer.load_state_dict(Quanvolution(3, 12, seed=1).state_dict(), assign=True),
    "in place": lambda layer: layer.circuits.angles.add_(1),
    "data": lambda layer: layer.circuits.angles.data.add_(1),
    "numpy": lambda layer: layer.circuits.angles.detach().numpy().fill(1),
    "axes": lambda layer: layer.circuits.axes.data.fill_(1),
    "float64": lambda layer: layer.double(),
    "float16 and back": lambda layer: layer.half().float(),
}


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_coefficients_are_cached_until_the_circuits_change(change, trainable):
    layer = Quanvolution(3, 12, trainable=trainable)
    before = layer.circuits.get_coefficients()
    assert layer.circuits.get_coefficients() is before
    CHANGES[change](layer)
    after = layer.circuits.get_coefficients()
    assert not torch.equal(after, before)
    torch.testing.assert_close(after, layer.circuits.compute_coefficients(), atol=0, rtol=0)


@torch.no_grad()
def test_cache_follows_weight_averaging():
    layer, images = Quanvolution(3, 12, trainable=True), torch.rand(1, 3, 4, 4)
    average, averaged_output = WeightAverage(layer), layer(images)
    average.reset()
    layer.circuits.angles.add_(1)
    current_output = layer(images)
    with average.apply():
        assert torch.equal(layer(images), averaged_output)
    assert torch.equal(layer(images), current_output)
    assert not torch.equal(current_output, averaged_output)


@pytest.mark.parametrize("trainable", [False, True])
def test_gradients_flow_after_inference(trainable):
    layer, images = Quanvolution(3, 12, trainable=trainable).double(), torch.rand(1, 3, 4, 4, requires_grad=True)
    with torch.inference_mode():
        layer(images)
    layer(images).sum().backward()
    assert images.grad.any()
    assert (layer.circuits.angles.grad is not None) == trainable
