"""Folds batch normalization into the preceding convolution, for faster inference."""

import copy
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval


def fold_batch_norm(network: nn.Module) -> nn.Module:
    """Return a folded copy of `network`. Only adjacent layers of a `Sequential` have a known call order."""
    network = copy.deepcopy(network).eval()
    for sequential in [module for module in network.modules() if type(module) is nn.Sequential]:
        layers: list[Any] = list(sequential)
        for index, (first, second) in enumerate(pairwise(layers)):
            is_convolution = type(first) is nn.Conv2d or (type(first) is nn.ConvTranspose2d and first.groups == 1)
            if is_convolution and type(second) is nn.BatchNorm2d and second.track_running_stats:
                sequential[index] = fuse_conv_bn_eval(first, second, transpose=type(first) is nn.ConvTranspose2d)
                sequential[index + 1] = nn.Identity()
    return network.to(memory_format=torch.channels_last)
