"""Muon as a `torch.optim.Optimizer`."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from aoa.trainers.optimizers.functional import update_weights


class Muon(torch.optim.Optimizer):
    """Muon for convolutions and linear layers, and AdamW for the other parameters.

    Args:
        parameters: The network's parameters.
        lr: The learning rate of both, on Adam's scale.
        momentum: Muon's momentum and AdamW's beta1.
        weight_decay: Decoupled weight decay.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, momentum: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "momentum": momentum, "weight_decay": weight_decay})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters.

        Args:
            closure: Called first, with gradients enabled, to compute the loss and its gradients.

        Returns:
            The result of `closure`, or None without one.
        """
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            update_weights(
                "muon", group["params"], self.state, float(group["lr"]), group["momentum"], group["weight_decay"]
            )
        return loss
