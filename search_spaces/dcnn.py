"""The dilated network and its quantum variants. The paper trains with Adam at 0.01, batches of 32 and cross-entropy."""

from aoa.search_spaces.common import (
    CIRCUIT_DILATION,
    CIRCUIT_PARAMETERS,
    COMPACT_CROP_SIZE,
    ROTATION_SHARING,
    STEM_STRIDE,
    training_parameters,
)
from aoa.search_spaces.space import Choice, Int, Parameter, SearchSpace, Value

_QUANTUM_PARAMETERS = CIRCUIT_PARAMETERS | {"circuit_count": Int(2, 12, 8), "quantum_layer_count": Int(1, 2, 1)}
# Deep CNOT circuits multiply the pixels together, which loses information that shallow controlled rotations keep.
_COMPACT_CIRCUIT_VALUES: dict[str, Value] = {
    "circuit_count": 4,
    "circuit_depth": 1,
    "gate_set": "crx",
    "trainable_angles": True,
}


def _create_space(
    summary: str, compact: bool, stem_parameters: dict[str, Parameter], compact_stem_values: dict[str, Value]
) -> SearchSpace:
    network_parameters: dict[str, Parameter] = {
        "shared_turns": ROTATION_SHARING,
        "stem_stride": STEM_STRIDE,
        **stem_parameters,
        "width": Int(8, 40 if compact else 64, 16, step=8),
        "early_pooling": Choice((False, True), start=False),
    }
    # On a CPU, the layers at full resolution cost more time than they gain in IoU.
    compact_values = {"stem_stride": 2, "width": 24, "learning_rate": 0.02, **compact_stem_values} if compact else {}
    return SearchSpace(
        summary,
        training_parameters(learning_rate=0.01, batch_size=32) | network_parameters,
        crop=COMPACT_CROP_SIZE if compact else 256,
        recommended={"shared_turns": True, **compact_values},
    )


def create_dcnn_space(compact: bool) -> SearchSpace:
    """Return the space of `dcnn`, sized for a CPU if `compact`."""
    summary = "Dilated CNN, the classical baseline of qdcnn"
    return _create_space(summary, compact, {"stem_width": Int(8, 32, 32, step=4)}, {"stem_width": 16})


def create_qdcnn_space(compact: bool) -> SearchSpace:
    """Return the space of `qdcnn`, sized for a CPU if `compact`."""
    summary = "Dilated CNN with a dilated quanvolution stem"
    return _create_space(
        summary, compact, _QUANTUM_PARAMETERS | {"dilation": CIRCUIT_DILATION}, _COMPACT_CIRCUIT_VALUES
    )


def create_qcnn_space(compact: bool) -> SearchSpace:
    """Return the space of `qcnn`, sized for a CPU if `compact`."""
    summary = "Dilated CNN with an undilated quanvolution stem"
    return _create_space(summary, compact, _QUANTUM_PARAMETERS, _COMPACT_CIRCUIT_VALUES)
