import pytest
import torch

from aoa.trainers.optimizers import Muon
from aoa.trainers.optimizers.muon import compute_orthogonalizing_factors


def orthogonalize_batches(batches):
    return list(map(torch.bmm, compute_orthogonalizing_factors(batches), batches))


def run_newton_schulz(matrix):
    """The iteration as published, on the matrix itself."""
    matrix = matrix.double() / matrix.norm()
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (-4.7750 * gram + 2.0315 * gram @ gram) @ matrix
    return matrix.float()


@pytest.mark.parametrize("seed", range(5))
def test_orthogonalization_matches_newton_schulz_at_any_scale(seed):
    torch.manual_seed(seed)
    shapes = [(2, 16, 144), (1, 32, 27), (3, 16, 5), (1, 64, 300)]
    batches = [torch.randn(shape) * 10 ** torch.randint(-6, 4, ()).float() for shape in shapes]
    for batch, result in zip(batches, orthogonalize_batches(batches), strict=True):
        torch.testing.assert_close(result, torch.stack(list(map(run_newton_schulz, batch))), atol=2e-3, rtol=0)


def test_low_rank_or_zero_gradients_give_a_bounded_update():
    torch.manual_seed(0)
    low_rank = torch.randn(8, 64, 1) @ torch.randn(8, 1, 576) + 1e-5 * torch.randn(8, 64, 576)
    bounded, zero = orthogonalize_batches([low_rank, torch.zeros(1, 4, 9)])
    assert torch.linalg.matrix_norm(bounded, 2).max() < 1.3
    assert not zero.any()


def apply_gradients(layer, gradients, optimizer):
    for gradient in gradients:
        for weight in layer.parameters():
            weight.grad = torch.empty_like(weight).copy_(gradient[: weight.numel()].view(weight.shape))
        optimizer.step()
    return layer


def test_linear_weight_matches_torch_muon_and_bias_matches_adamw():
    torch.manual_seed(0)
    actual, expected, gradients = torch.nn.Linear(40, 24), torch.nn.Linear(40, 24), torch.randn(3, 960)
    expected.load_state_dict(actual.state_dict())
    apply_gradients(actual, gradients, Muon(actual.parameters(), 0.1, 0.9, 0.1))
    reference = torch.optim.Muon([expected.weight], 0.1, 0.1, 0.9, adjust_lr_fn="match_rms_adamw")
    apply_gradients(
        apply_gradients(expected, gradients, reference),
        gradients,
        torch.optim.AdamW([expected.bias], 0.1, weight_decay=0.1),
    )
    torch.testing.assert_close(actual.weight, expected.weight, atol=5e-3, rtol=0)  # torch's is in bfloat16
    torch.testing.assert_close(actual.bias, expected.bias)


def test_wide_convolution_update_is_independent_of_memory_layout():
    def compute_update(layout):
        torch.manual_seed(0)
        layer = torch.nn.Conv2d(8, 130, 3).to(memory_format=layout)
        before = layer.weight.detach().clone()
        return apply_gradients(layer, torch.randn(2, 9360), Muon(layer.parameters(), 0.1, 0.9, 0)).weight - before

    contiguous, channels_last = compute_update(torch.contiguous_format), compute_update(torch.channels_last)
    torch.testing.assert_close(contiguous, channels_last)
    assert 0.02 < contiguous.square().mean().sqrt() < 0.05  # two steps of 0.2 times the learning rate


def test_step_calls_the_closure_with_gradients_enabled_and_returns_its_loss():
    torch.manual_seed(0)
    actual, expected, inputs = torch.nn.Linear(4, 3), torch.nn.Linear(4, 3), torch.randn(8, 4)
    expected.load_state_dict(actual.state_dict())

    def compute_gradients(layer):
        loss = layer(inputs).square().mean()
        loss.backward()
        return loss

    expected_loss = compute_gradients(expected)
    assert Muon(expected.parameters(), 0.1, 0.9, 0).step() is None
    with torch.no_grad():
        loss = Muon(actual.parameters(), 0.1, 0.9, 0).step(lambda: compute_gradients(actual))
    assert loss == expected_loss
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)
