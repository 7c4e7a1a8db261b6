"""PCCAU-Net. The paper trains with Adam at 1e-4 on batches of four 512-px crops, with equal parts BCE and Dice."""

from aoa.search_spaces.common import training_parameters
from aoa.search_spaces.space import Choice, Int, Parameter, SearchSpace


def create_pccau_space(compact: bool) -> SearchSpace:
    """Return the space of `pccau`, sized for a CPU if `compact`."""
    network_parameters: dict[str, Parameter] = {
        "width": Int(8, 24, 16, step=8) if compact else Int(32, 64, 56, step=8),
        "heads": Choice((1, 2) if compact else (1, 2, 4), 1),
        "key_grid": Int(2, 6, 4) if compact else Int(4, 16, 8, step=2),
    }
    return SearchSpace(
        "U-Net with pyramid input, CoordConv and dual-input cross attention",
        training_parameters(learning_rate=1e-4, batch_size=4, dice_weight=0.5) | network_parameters,
        crop=64 if compact else 512,
    )
