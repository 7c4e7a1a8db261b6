"""The trainer's optimizers, on torch's functional API: its optimizer classes take a second to import a compiler."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from aoa.trainers.hyperparameters import TrainingHyperparameters
from aoa.trainers.optimizers.muon import LearningRate, OptimizerState, apply_muon, is_matrix


def _apply_sgd(
    weights: list[Any], state: OptimizerState, learning_rate: Any, momentum: float, weight_decay: float
) -> None:
    for weight in weights:
        if not state[weight]:
            state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    sgd(
        weights,
        [weight.grad for weight in weights],
        [state[weight]["momentum_buffer"] for weight in weights],
        fused=True,
        lr=learning_rate,
        momentum=momentum,
        weight_decay=weight_decay,
        dampening=0,
        nesterov=False,
        maximize=False,
    )


def _apply_adam(
    weights: list[Any],
    state: OptimizerState,
    learning_rate: LearningRate,
    momentum: float,
    weight_decay: float,
    *,
    decoupled: bool = False,
) -> None:
    for weight in weights:
        if not state[weight]:
            state[weight].update(
                exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight), step=weight.new_zeros(())
            )
    first_moments, second_moments, steps = (
        [state[weight][name] for weight in weights] for name in ("exp_avg", "exp_avg_sq", "step")
    )
    adam(
        weights,
        [weight.grad for weight in weights],
        first_moments,
        second_moments,
        [],
        steps,
        fused=True,
        lr=learning_rate,
        beta1=momentum,
        beta2=0.999,
        weight_decay=weight_decay,
        decoupled_weight_decay=decoupled,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
    )


def _apply_muon_and_adamw(
    weights: list[Any], state: OptimizerState, learning_rate: LearningRate, momentum: float, weight_decay: float
) -> None:
    matrices = [weight for weight in weights if is_matrix(weight)]
    other_weights = [weight for weight in weights if not is_matrix(weight)]
    apply_muon(matrices, state, learning_rate, momentum, weight_decay)
    _apply_adam(other_weights, state, learning_rate, momentum, weight_decay, decoupled=True)


_UPDATE_RULES: dict[str, Any] = {
    "sgd": _apply_sgd,
    "adam": _apply_adam,
    "adamw": partial(_apply_adam, decoupled=True),
    "muon": _apply_muon_and_adamw,
}


@torch.no_grad()
def update_weights(
    optimizer_name: str,
    weights: Iterable[Tensor],
    state: OptimizerState,
    learning_rate: LearningRate,
    momentum: float,
    weight_decay: float,
) -> None:
    """Run one optimizer step in place.

    Args:
        optimizer_name: One of `OPTIMIZERS`.
        weights: The parameters. Those without a gradient are skipped.
        state: The optimizer's buffers, which are created on first use.
        learning_rate: The step size.
        momentum: The momentum, or beta1 for Adam and AdamW.
        weight_decay: An L2 penalty for SGD and Adam, and decoupled decay for AdamW and Muon.
    """
    weights = [weight for weight in weights if weight.grad is not None]
    _UPDATE_RULES[optimizer_name](weights, state, learning_rate, float(momentum), float(weight_decay))


class FunctionalOptimizer:
    """An optimizer that takes the learning rate at each step, and whose state is a flat dict of tensors.

    Args:
        named_weights: The network's named parameters. Frozen ones are ignored.
        hyperparameters: Provides `optimizer`, `momentum`, `weight_decay` and `encoder_learning_rate_ratio`.
    """

    def __init__(
        self, named_weights: Iterable[tuple[str, nn.Parameter]], hyperparameters: TrainingHyperparameters
    ) -> None:
        trainable = {name: weight for name, weight in named_weights if weight.requires_grad}
        self.weights, self.hyperparameters = list(trainable.values()), hyperparameters
        self._encoder_weights = [weight for name, weight in trainable.items() if "encoder" in name.split(".")]
        self._other_weights = [weight for name, weight in trainable.items() if "encoder" not in name.split(".")]
        self.param_groups = [{"params": self.weights}]  # GradScaler reads the gradients from here
        self._state: OptimizerState = defaultdict(dict)

    def step(self, learning_rate: LearningRate) -> None:
        """Update the weights from their gradients, at `learning_rate`."""
        hyperparameters = self.hyperparameters
        settings = hyperparameters.momentum, hyperparameters.weight_decay
        update_weights(hyperparameters.optimizer, self._other_weights, self._state, learning_rate, *settings)
        if self._encoder_weights:
            encoder_rate = learning_rate * hyperparameters.encoder_learning_rate_ratio
            update_weights(hyperparameters.optimizer, self._encoder_weights, self._state, encoder_rate, *settings)

    def zero_grad(self) -> None:
        """Free the gradients."""
        for weight in self.weights:
            weight.grad = None

    def state_dict(self) -> dict[str, Tensor]:
        """Return the buffers, keyed by `"<weight index>/<buffer name>"`."""
        states = enumerate(self._state[weight] for weight in self.weights)
        return {f"{index}/{name}": value for index, state in states for name, value in state.items()}

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore the `tensors` that `state_dict` returned."""
        for key, value in tensors.items():
            index, _, name = key.partition("/")
            weight = self.weights[int(index)]
            # Fused updates assume the weight's device and memory layout.
            buffer = weight.new_empty(()) if name == "step" else torch.empty_like(weight)
            self._state[weight][name] = buffer.copy_(value)
