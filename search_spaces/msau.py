"""MSAU-Net. The paper gives no training settings, so the initial values are Adam's defaults."""

from aoa.search_spaces.common import training_parameters
from aoa.search_spaces.space import Choice, Float, Int, Parameter, SearchSpace


def create_msau_space(compact: bool) -> SearchSpace:
    """Return the space of `msau`, sized for a CPU if `compact`."""
    network_parameters: dict[str, Parameter] = {
        "width": Int(8, 24, 16, step=8) if compact else Int(32, 64, 64, step=16),
        "heads": Choice((1, 2, 4), 2) if compact else Choice((1, 2, 4, 8), 4),
        "edge_threshold": Float(0.1, 0.8, 0.3, log=True),
        "edge_ratio": Float(0.2, 0.9, 0.5),
    }
    return SearchSpace(
        "U-Net with Canny edges and multi-head self-attention",
        training_parameters(learning_rate=1e-3, batch_size=8) | network_parameters,
        fixed={"key_grid": 4} if compact else {},
        crop=64 if compact else 256,
    )
