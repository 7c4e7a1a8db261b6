"""`angle_optimizer = "aoa"`: a population-based optimizer moves the gate angles between gradient steps.

Losses are comparable only on one batch and at the same weights. Each search therefore starts a new population around
the current angles, and has no state that a checkpoint would need.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from aoa.trainers import devices
from aoa.trainers.batching.crop_sampler import Batch
from aoa.trainers.layers.quantum_stem import QuantumStem
from aoa.trainers.layers.quanvolution import Quanvolution
from aoa.trainers.training.losses import compute_road_loss

SEARCH_INTERVAL = 16  # in steps
POPULATION_SIZE, GENERATION_COUNT = 6, 4
_SEARCH_RADIUS = 0.2  # in radians, at the peak learning rate
_FORWARD_PASSES_PER_STEP = 3  # a backward pass costs two

Forward = Callable[[Tensor], Tensor]


class PopulationOptimizer(Protocol):
    """The interface of `aoa.ArchimedesOptimizer`, which this package does not import."""

    best_x: np.ndarray | None

    def __init__(self, bounds: np.ndarray, *, max_evaluations: int, population_size: int, seed: int) -> None: ...

    def ask(self, count: int) -> np.ndarray: ...

    def tell(self, solutions: Iterable[tuple[np.ndarray, float]]) -> None: ...


def find_searched_layers(network: nn.Module) -> list[Quanvolution]:
    """Return the layers of `network` whose angles an `AngleSearch` must train."""
    return [each.quanvolution for each in network.modules() if isinstance(each, QuantumStem) and each.searches_angles]


def get_search_cost_factor(network: nn.Module) -> float:
    """Return the ratio of the cost of training `network` to that of its gradient steps."""
    search_pass_count = POPULATION_SIZE * GENERATION_COUNT if find_searched_layers(network) else 0
    return 1 + search_pass_count / (SEARCH_INTERVAL * _FORWARD_PASSES_PER_STEP)


class AngleSearch:
    """Searches the angles of all of a network's quantum layers jointly.

    Args:
        network: A network for which `find_searched_layers` is not empty.
        optimizer_class: Creates the optimizer of each search.
    """

    def __init__(self, network: nn.Module, optimizer_class: type[PopulationOptimizer]) -> None:
        self._network, self._optimizer_class = network, optimizer_class
        self._layers = find_searched_layers(network)

    @torch.no_grad()
    def update_angles(self, batch: Batch, dice_weight: float, learning_rate_factor: float, seed: int) -> None:
        """Move the angles in place to the lowest loss that one search finds. The current angles are a candidate.

        Args:
            batch: The crops on which every candidate is scored.
            dice_weight: The weight of the Dice loss.
            learning_rate_factor: Scales the search radius, so that it follows the warmup and the decay.
            seed: The seed of the optimizer.
        """
        radius = _SEARCH_RADIUS * learning_rate_factor
        angle_count = sum(layer.circuits.angles.numel() for layer in self._layers)
        optimizer = self._optimizer_class(
            np.tile([-1.0, 1.0], (angle_count, 1)),
            max_evaluations=POPULATION_SIZE * GENERATION_COUNT,
            population_size=POPULATION_SIZE,
            seed=seed,
        )
        for generation in range(GENERATION_COUNT):
            points = optimizer.ask(POPULATION_SIZE)
            if generation == 0:
                points[-1] = 0
            optimizer.tell(zip(points, self.compute_losses(radius * points, batch, dice_weight), strict=True))
        if optimizer.best_x is not None:  # else no loss is finite, which the trainer reports
            for layer, (angles,) in self._add_offsets(radius * optimizer.best_x[None]).items():
                layer.circuits.angles.copy_(angles)

    @torch.no_grad()
    def compute_losses(self, offsets: np.ndarray, batch: Batch, dice_weight: float) -> list[float]:
        """Return the loss on `batch` with `dice_weight` for each row of angle `offsets`, from one forward pass."""
        images, road, valid = batch
        population_images = torch.cat([images] * len(offsets)).contiguous(memory_format=torch.channels_last)
        with self._apply_population(self._add_offsets(offsets)), devices.autocast(images.device):
            logits = self._network(population_images)
        losses = [compute_road_loss(each, road, valid, dice_weight) for each in logits.chunk(len(offsets))]
        return torch.stack(losses).tolist()

    def _add_offsets(self, offsets: np.ndarray) -> dict[Quanvolution, Tensor]:
        """Return each layer's angles plus its columns of `offsets`, as (members, circuits, depth, angles)."""
        angles = [layer.circuits.angles for layer in self._layers]
        columns = angles[0].new_tensor(offsets).split([each.numel() for each in angles], dim=1)
        return {
            layer: current + offset.reshape(-1, *current.shape)
            for layer, current, offset in zip(self._layers, angles, columns, strict=True)
        }

    @contextmanager
    def _apply_population(self, population: Mapping[Quanvolution, Tensor]) -> Iterator[None]:
        """Give each slice of the batch its own angles and batch statistics. Dropout is off, and no buffer changes."""
        member_count = len(population[self._layers[0]])
        norms = [each for each in self._network.modules() if isinstance(each, nn.BatchNorm2d) and each.training]
        with ExitStack() as stack:
            stack.callback(self._network.train, self._network.training)
            self._network.eval()
            for layer, angle_sets in population.items():
                coefficient_sets = map(layer.circuits.compute_coefficients, angle_sets)
                forwards: list[Forward] = [partial(layer.forward, coefficients=each) for each in coefficient_sets]
                stack.enter_context(_split_forward(layer, forwards))
            for norm in norms:
                stack.callback(setattr, norm, "track_running_stats", norm.track_running_stats)
                norm.track_running_stats = False
                stack.enter_context(_split_forward(norm, [partial(_normalize_by_batch, norm)] * member_count))
            yield


def _normalize_by_batch(norm: nn.BatchNorm2d, features: Tensor) -> Tensor:
    norm.training = features.numel() > norm.num_features  # one value per channel has no variance
    return type(norm).forward(norm, features)


@contextmanager
def _split_forward(module: nn.Module, forwards: list[Forward]) -> Iterator[None]:
    """Make `module` apply each of `forwards` to an equal slice of the batch."""

    def forward(features: Tensor) -> Tensor:
        slices = features.chunk(len(forwards))
        return torch.cat([function(each) for function, each in zip(forwards, slices, strict=False)])

    module.forward = forward
    try:
        yield
    finally:
        del module.forward
