"""Compares a quanvolution's kernels with the reference implementation, which float64 on a CPU selects."""

from copy import deepcopy

import torch


def compute_output_and_gradients(layer, images):
    """Return the output, and the gradients of the images and the angles for a seeded output gradient."""
    images = images.detach().requires_grad_()
    output = layer(images)
    gradient = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad(output, [images, layer.circuits.angles], gradient.to(output))


def assert_matches_reference(layer, images, tolerance=1e-5):
    """`tolerance` is relative to each tensor's largest element."""
    expected_tensors = compute_output_and_gradients(deepcopy(layer).cpu().double(), images.cpu())
    for actual, expected in zip(compute_output_and_gradients(layer, images), expected_tensors, strict=True):
        scale = expected.abs().max().item()
        assert scale > 1e-3
        torch.testing.assert_close(actual.cpu().double(), expected.double(), atol=tolerance * scale, rtol=0)
