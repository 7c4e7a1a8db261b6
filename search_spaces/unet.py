"""U-Net and its variants. Their initial values are Adam's defaults, on batches of eight."""

from dataclasses import replace

from aoa.search_spaces.common import COMPACT_CROP_SIZE, ROTATION_SHARING, STEM_STRIDE, training_parameters
from aoa.search_spaces.space import Float, Int, Parameter, SearchSpace


def _create_space(summary: str, compact: bool, **network_parameters: Parameter) -> SearchSpace:
    training = training_parameters(learning_rate=1e-3, batch_size=8)
    return SearchSpace(summary, training | network_parameters, crop=COMPACT_CROP_SIZE if compact else 256)


def create_unet_space(compact: bool) -> SearchSpace:
    """Return the space of `unet`, sized for a CPU if `compact`."""
    width = Int(8, 24, 16, step=8) if compact else Int(32, 64, 64, step=16)
    space = _create_space(
        "The classic U-Net, with batch norm",
        compact,
        width=width,
        levels=Int(3, 5, 5),
        shared_turns=ROTATION_SHARING,
        stem_stride=STEM_STRIDE,
    )
    # At width 8, C4 weight sharing leaves two independent filters in the first layer, and some seeds fail to train.
    compact_values = {"width": 16, "levels": 3, "stem_stride": 2, "learning_rate": 0.015} if compact else {}
    return replace(space, recommended={"shared_turns": True, **compact_values})


def create_resunet_space(compact: bool) -> SearchSpace:
    """Return the space of `resunet`, sized for a CPU if `compact`."""
    width = Int(8, 24, 16, step=8) if compact else Int(32, 64, 64, step=16)
    return _create_space("U-Net of residual units", compact, width=width)


def create_saunet_space(compact: bool) -> SearchSpace:
    """Return the space of `saunet`, sized for a CPU if `compact`."""
    width = Int(8, 24, 16, step=8) if compact else Int(16, 64, 32, step=16)
    return _create_space("U-Net with self-attention at the bottleneck", compact, width=width)


def create_sdunet_space(compact: bool) -> SearchSpace:
    """Return the space of `sdunet`, sized for a CPU if `compact`."""
    return _create_space(
        "Dense U-Net with directional sweeps on two skips",
        compact,
        growth=Int(2, 6, 4, step=2) if compact else Int(8, 16, 12, step=4),
        sweep_length=Int(3, 9, 9, step=2) if compact else Int(5, 13, 9, step=2),
        dropout=Float(0.0, 0.3, 0.2),
    )
