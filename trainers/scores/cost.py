"""The parameter count, FLOPs and inference speed of a network."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn

from aoa.trainers.devices import autocast
from aoa.trainers.layers.quanvolution import Quanvolution


@contextmanager
def use_evaluation_mode(network: nn.Module) -> Iterator[None]:
    """Put `network` in evaluation mode without gradients, and restore its mode on exit."""
    was_training = network.training
    try:
        network.eval()
        with torch.no_grad():
            yield
    finally:
        network.train(was_training)


def _count_call_flops(function: Callable[[], object]) -> int:
    from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count  # slow to import

    def count_attention_flops(query: torch.Size, key: torch.Size, value: torch.Size, *_: Any, **__: Any) -> int:
        return sdpa_flop_count(query, key, value)

    # torch counts attention only on a GPU.
    cpu_attention_mapping = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: count_attention_flops}
    with torch.no_grad(), FlopCounterMode(display=False, custom_mapping=cpu_attention_mapping) as counter:
        function()
    return counter.get_total_flops()


def _list_quanvolutions(network: nn.Module) -> list[Quanvolution]:
    return [module for module in network.modules() if isinstance(module, Quanvolution)]


def _pass_coefficients(coefficients: Tensor, _: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
    return arguments[0], coefficients


def count_flops(network: nn.Module, images: Tensor) -> int:
    """Return the FLOPs of `network` on `images`: two per multiply-add in convolutions, matmuls and attention.

    Compiling quantum circuits is not counted, because it is not repeated for each image.
    """
    with use_evaluation_mode(network), ExitStack() as hooks:
        for layer in _list_quanvolutions(network):
            hook = partial(_pass_coefficients, layer.circuits.compute_coefficients())
            hooks.enter_context(layer.register_forward_pre_hook(hook))
        return _count_call_flops(lambda: network(images))


def count_training_flops(network: nn.Module, image: Tensor, batch_size: int) -> float:
    """Return `count_flops` of `network` on one `image`, plus its share of compiling the trained circuits.

    They are compiled once for each batch of `batch_size`.
    """
    flops: float = count_flops(network, image)
    for layer in _list_quanvolutions(network):
        if isinstance(angles := layer.circuits.angles, nn.Parameter):
            flops += _count_call_flops(partial(layer.circuits.compute_coefficients, angles)) / batch_size
    return flops


def measure_median_seconds(
    function: Callable[[], object], device: torch.device, budget: float, clock: Callable[[], float] = time.perf_counter
) -> float:
    """Return the median duration of `function`, excluding one warm-up call.

    Args:
        function: The operation to time.
        device: The device to synchronize after each call.
        budget: The total duration to measure, in seconds. At least one call is measured.
        clock: Returns the current time in seconds.
    """
    durations: list[float] = []
    while len(durations) < 2 or sum(durations[1:]) < budget:
        start = clock()
        function()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        durations.append(clock() - start)
    return median(durations[1:])


def measure_cost(network: nn.Module, in_channels: int, device: torch.device, size: int = 256) -> dict[str, float]:
    """Return `parameters`, and the `flops` and `fps` for one square image.

    Args:
        network: The network to measure. It is moved to `device`.
        in_channels: The number of input bands.
        device: The device to time it on.
        size: The side of the image, in pixels.
    """
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    noise = torch.randn(1, size, size, in_channels, generator=torch.Generator().manual_seed(0))
    images = noise.permute(0, 3, 1, 2).to(device)
    flops = count_flops(network, images)
    with use_evaluation_mode(network), autocast(device):
        seconds = measure_median_seconds(lambda: network(images), device, budget=0.3)
    return {"parameters": sum(weights.numel() for weights in network.parameters()), "flops": flops, "fps": 1 / seconds}
