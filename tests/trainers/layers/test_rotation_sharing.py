import pytest
import torch

from aoa.trainers import create_model
from aoa.trainers.hyperparameters import OPTIMIZERS, TrainingHyperparameters
from aoa.trainers.optimizers.functional import FunctionalOptimizer


def train_network(network, optimizer, bands):
    optimizer = FunctionalOptimizer(network.named_parameters(), TrainingHyperparameters(optimizer=optimizer))
    for _ in range(3):
        optimizer.zero_grad()
        (network(torch.randn(2, bands, 16, 16)) - torch.randn(2, 1, 16, 16)).square().mean().backward()
        optimizer.step(0.01)
    return network


def measure_equivariance_error(network, bands):
    """The batch contains all four rotations, so that the batch-norm statistics are invariant."""
    image = torch.randn(1, bands, 16, 16)
    logits = network(torch.cat([image.rot90(rotation, (2, 3)) for rotation in range(4)]))
    return (logits[1] - logits[0].rot90(1, (1, 2))).norm() / (logits[0] - logits[0].mean()).norm()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(
    ("name", "bands", "settings"),
    [
        ("dcnn", 3, {}),
        ("dcnn", 4, {"early_pooling": True}),
        ("unet", 1, {}),
        ("dcnn", 3, {"stem_stride": 2}),
        ("dcnn", 3, {"early_pooling": True, "stem_stride": 2, "downscale": 2}),
        ("unet", 3, {"levels": 3, "stem_stride": 2}),
    ],
)
def test_network_is_rotation_equivariant_after_training(create_tiny_model, name, bands, settings, optimizer):
    shared, unconstrained = (
        train_network(create_tiny_model(name, bands, shared_turns=enabled, **settings), optimizer, bands)
        for enabled in (True, False)
    )
    assert measure_equivariance_error(shared, bands) < 0.01 < 0.3 < measure_equivariance_error(unconstrained, bands)


def test_gradient_equals_the_mean_over_four_rotations(create_tiny_model):
    shared, unconstrained = create_tiny_model("dcnn", shared_turns=True).eval(), create_tiny_model("dcnn").eval()
    unconstrained.load_state_dict(shared.state_dict())
    images = torch.randn(2, 3, 16, 16)
    shared(images).square().mean().backward()
    unconstrained(torch.cat([images.rot90(rotation, (2, 3)) for rotation in range(4)])).square().mean().backward()
    for actual, expected in zip(shared.parameters(), unconstrained.parameters(), strict=True):
        torch.testing.assert_close(actual.grad, expected.grad)


def test_width_not_divisible_by_four_trains():
    network = create_model("dcnn", width=6, shared_turns=True)
    before = network.head.weight.detach().clone()
    assert not torch.equal(train_network(network, "muon", 3).head.weight, before)


def test_quantum_network_shares_the_filters_after_its_stem():
    network = create_model("qdcnn", width=4, circuit_count=3, trainable_angles=True, shared_turns=True)
    filters = train_network(network, "muon", 3).full_size[1][0].weight.detach()
    assert filters[0].std() > 0
    for rotation in range(1, 4):
        torch.testing.assert_close(filters[rotation], filters[0].rot90(rotation, (1, 2)), atol=1e-4, rtol=0)
