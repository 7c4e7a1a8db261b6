import pytest
import torch
from torch import nn
from torch.nn import functional

from aoa.trainers.layers.sweeps import MESSAGE_LIMIT, Sweeps, sweep_lines
from tests.support.networks import compute_receptive_field

pytestmark = pytest.mark.usefixtures("seeded_torch")


@pytest.mark.parametrize(("lines", "width", "length"), [(1, 4, 3), (5, 7, 3), (4, 2, 9)])
def test_sweep_and_gradients_match_a_reference_loop(lines, width, length):
    features = torch.randn(lines, 2, width, 3, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(3, 3, length, dtype=torch.float64, requires_grad=True)
    bias = torch.randn(3, dtype=torch.float64, requires_grad=True)
    expected = [features[0].mT]
    for line in features[1:]:
        expected.append(line.mT + functional.conv1d(expected[-1], weight, bias, padding=length // 2).clamp(0, 2))
    torch.testing.assert_close(sweep_lines(features, weight, bias, 2.0), torch.stack(expected).mT)
    assert torch.autograd.gradcheck(sweep_lines, (features, weight, bias, 2.0), fast_mode=True)


@pytest.mark.parametrize("revision", [1, 2])
@pytest.mark.parametrize("initialize", [nn.init.ones_, nn.init.normal_])
def test_outputs_and_gradients_stay_bounded_with_large_weights(revision, initialize):
    sweeps, features = Sweeps(8, revision=revision), torch.randn(1, 8, 256, 12, requires_grad=True)
    initialize(sweeps.vertical.weight)
    output = sweeps(features)
    output.sum().backward()
    assert output.abs().max() < 1e4
    assert features.grad.abs().max() < 1e6


def test_initial_sweeps_equal_the_authors_unbounded_ones():
    sweeps, features = Sweeps(48).eval(), torch.randn(1, 48, 8, 12)
    lines = features.permute(2, 0, 3, 1)
    for convolution in (sweeps.vertical, sweeps.horizontal):
        for _ in range(2):
            lines = sweep_lines(lines, convolution.weight, convolution.bias, 100 * MESSAGE_LIMIT).flip(0)
        lines = lines.transpose(0, 2)
    torch.testing.assert_close(sweeps(features), sweeps.project(lines.permute(1, 3, 0, 2)))


def test_sweeps_have_a_global_receptive_field():
    assert compute_receptive_field(Sweeps(8, length=1), 8, 7).all()
