"""A moving average of the weights. At a constant learning rate, it scores about as a decayed training would."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor, nn

_WINDOW_DIVISOR = 9  # the average covers about the last tenth of the steps, so it needs no horizon


class WeightAverage:
    """Averages the floating-point parameters and buffers of `network`, batch norm statistics included."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network

    @cached_property
    def _weights(self) -> dict[str, Tensor]:
        """Collected on first use, when lazy modules have their shapes. Tied weights count once."""
        state = self._network.state_dict()
        # A constant buffer may be infinite, as an attention mask is, and would average to NaN.
        is_averaged = {name: tensor.is_floating_point() and not tensor.isinf().any() for name, tensor in state.items()}
        names = {tensor.data_ptr(): name for name, tensor in state.items() if is_averaged[name]}
        return {name: state[name] for name in names.values()}

    @cached_property
    def _averages(self) -> dict[str, Tensor]:
        return {name: weight.clone() for name, weight in self._weights.items()}

    def update(self, step_count: int) -> None:
        """Add the current weights, after `step_count` steps."""
        weight = _WINDOW_DIVISOR / (_WINDOW_DIVISOR + step_count - 1)
        torch._foreach_lerp_(list(self._averages.values()), list(self._weights.values()), weight)

    def reset(self) -> None:
        """Set the average to the current weights."""
        torch._foreach_copy_(list(self._averages.values()), list(self._weights.values()))

    @contextmanager
    def apply(self) -> Iterator[None]:
        """Swap the average into the network for the duration of the block. A custom network may not be copyable."""
        weights = list(self._weights.values())
        originals = [weight.clone() for weight in weights]
        torch._foreach_copy_(weights, list(self._averages.values()))
        try:
            yield
        finally:
            torch._foreach_copy_(weights, originals)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the averages by name."""
        return self._averages

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        """Load `tensors`. Those that are missing start from the network's current weights."""
        for name, average in self._averages.items():
            average.copy_(tensors.get(name, self._weights[name]))
