"""Inspection of networks and layers."""

import torch


def count_modules(network, module_type):
    return sum(isinstance(module, module_type) for module in network.modules())


def compute_receptive_field(layer, channels, side, outputs=slice(None)):
    """Return the mask of the input pixels that affect the `outputs` channels of the center pixel."""
    features = torch.randn(1, channels, side, side, requires_grad=True)
    layer.eval()(features)[0, outputs, side // 2, side // 2].square().sum().backward()
    return features.grad[0].abs().sum(0) > 0
