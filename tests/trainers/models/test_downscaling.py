import pytest
import torch
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from aoa.trainers import Quanvolution, create_model
from aoa.trainers.models import MODELS


def count_flops(name, **settings):
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        create_model(name, width=8, **settings).eval()(torch.zeros(1, 3, 96, 96))
    return counter.get_total_flops()


@pytest.mark.parametrize("name", ["dcnn", "qdcnn", "unet"])
@pytest.mark.parametrize("downscale", [2, 3])
def test_downscaled_network_equals_the_plain_network_on_a_smaller_image(seeded_torch, name, downscale):
    downscaled, plain = create_model(name, width=4, downscale=downscale), create_model(name, width=4)
    plain.load_state_dict(downscaled.network.state_dict())
    images = torch.randn(2, 3, 32, 48)
    expected = functional.interpolate(plain(images), scale_factor=downscale, mode="bilinear")
    actual = downscaled(functional.interpolate(images, scale_factor=downscale, mode="nearest"))
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["dcnn", "unet"])
def test_flop_count_falls_with_the_square_of_the_factor(name):
    full_count = count_flops(name)
    assert count_flops(name, downscale=3) == full_count / 9
    assert full_count / 4 < count_flops(name, stem_stride=2) < full_count / 3.5


@pytest.mark.parametrize(("bands", "circuit_count", "expected_channels"), [(3, 3, 12), (3, 4, 16), (9, 1, 12)])
def test_quantum_stem_has_whole_circuits_and_a_qubit_per_band(bands, circuit_count, expected_channels):
    network = create_model("qdcnn", bands, circuit_count=circuit_count)
    (layer,) = (module for module in network.modules() if isinstance(module, Quanvolution))
    assert layer.out_channels == expected_channels


@pytest.mark.parametrize("name", MODELS)
def test_every_network_trains_on_the_logits_that_it_predicts(create_tiny_model, name):
    network, images = create_tiny_model(name, downscale=2).eval(), torch.randn(1, 3, 21, 38)
    road = (images[:, :1] > 0).float()
    with torch.no_grad():
        torch.testing.assert_close(network.training_outputs(images, road, torch.ones_like(road))[0], network(images))


def test_auxiliary_loss_receives_the_downscaled_masks(create_tiny_model):
    network, images = create_tiny_model("coanet", downscale=2).eval(), torch.randn(2, 3, 32, 32)
    tensors = images, (images[:, :1] > 0).float(), (images[:, 1:2] > -1).float()
    _, expected = network.network.training_outputs(*tensors)
    _, actual = network.training_outputs(*(functional.interpolate(tensor, scale_factor=2) for tensor in tensors))
    assert expected > 0
    torch.testing.assert_close(actual, expected)
