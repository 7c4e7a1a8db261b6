"""Archimedes moves of the hyperparameters that can change during a training."""

from collections.abc import Mapping, Sequence

import numpy as np

from aoa import ArchimedesOptimizer
from aoa.search_spaces import Float, Int, SearchSpace

MUTABLE_NAMES = ("learning_rate", "batch_size", "momentum", "weight_decay", "dice_weight", "augmentation_strength")
GENERATION_COUNT, MOVE_COUNT = 4, 2
_MAX_OFFSET = 0.2  # of a parameter's range: a factor of four for the learning rate


def get_mutable_parameters(space: SearchSpace) -> dict[str, Float | Int]:
    """Return the numeric parameters of `space` that a move may change."""
    return {
        name: each for name, each in space.parameters.items() if name in MUTABLE_NAMES and isinstance(each, Float | Int)
    }


def propose_moves(
    parameters: Mapping[str, Float | Int],
    values: Mapping[str, float],
    earlier_gains: Sequence[Sequence[float]],
    seed: int,
) -> list[dict[str, float]]:
    """Return `MOVE_COUNT` variations of the current `values`.

    An object's position is an offset from the current values, and its fitness is its fork's gain over the unchanged
    fork. So the population learns a direction, which stays meaningful while all scores rise.

    Args:
        parameters: From `get_mutable_parameters`.
        values: Their current values.
        earlier_gains: For each earlier generation, the gain of each move. The optimizer is replayed from them.
        seed: Determines the moves.
    """
    optimizer = ArchimedesOptimizer(
        [(-_MAX_OFFSET, _MAX_OFFSET)] * len(parameters),
        max_evaluations=GENERATION_COUNT * MOVE_COUNT,
        population_size=MOVE_COUNT,
        seed=seed,
    )
    for gains in earlier_gains:
        optimizer.tell(zip(optimizer.ask(MOVE_COUNT), -np.array(gains), strict=True))
    return [
        {
            name: parameter.denormalize(parameter.normalize(values[name]) + offset)
            for (name, parameter), offset in zip(parameters.items(), offsets.tolist(), strict=True)
        }
        for offsets in optimizer.ask(MOVE_COUNT)
    ]
