"""Parameters and recommended values that many search spaces share."""

from dataclasses import replace

from aoa.search_spaces.space import Choice, Float, Int, Parameter, SearchSpace, Value

# Represents a paper's "no weight decay" on a logarithmic scale.
NEGLIGIBLE_DECAY = 1e-7
COMPACT_CROP_SIZE = 64  # of the networks without a pretrained encoder


def training_parameters(
    *,
    learning_rate: float,
    batch_size: int,
    optimizer: str = "adam",
    momentum: float = 0.9,
    weight_decay: float = NEGLIGIBLE_DECAY,
    dice_weight: float = 0.0,
) -> dict[str, Parameter]:
    """Return the ranges of the training hyperparameters.

    `learning_rate`, `batch_size`, `optimizer`, `momentum`, `weight_decay` and `dice_weight` are their initial values.
    """
    return {
        "learning_rate": Float(1e-4, 1e-1, learning_rate, log=True),
        "batch_size": Int(2, 32, batch_size, log=True),
        "momentum": Float(0.5, 0.98, momentum),
        "optimizer": Choice(("adam", "adamw", "sgd", "muon"), optimizer),
        "weight_decay": Float(NEGLIGIBLE_DECAY, 1e-2, weight_decay, log=True),
        "dice_weight": Float(0.0, 1.0, dice_weight),
    }


def get_recommended_training_values(compact: bool) -> dict[str, Value]:
    """Return the recommended training hyperparameters, with a smaller batch if `compact`.

    They were selected on the Massachusetts subset with the compact `dcnn` and `unet`.
    """
    return {
        "learning_rate": 8e-3,
        "batch_size": 8 if compact else 16,
        "optimizer": "muon",
        "weight_decay": 3e-3,
        "dice_weight": 0.5,
    }


# A higher learning rate would destroy the pretrained features.
RECOMMENDED_IF_PRETRAINED: dict[str, Value] = {"learning_rate": 1e-3}

ROTATION_SHARING = Choice((False, True), start=False)
STEM_STRIDE = Int(1, 2, start=1)

CIRCUIT_PARAMETERS: dict[str, Parameter] = {
    "circuit_depth": Int(1, 6, start=2),
    "gate_set": Choice(("cnot", "crx", "cry", "crz", "qaoa"), start="cnot"),
    "trainable_angles": Choice((False, True), start=False),
    "angle_optimizer": Choice(("gradient", "aoa"), start="gradient"),
    "qubits": Int(2, 6, start=4),
    "hadamard": Choice((False, True), start=False),
    "mix_bands": Choice((False, True), start=False),
}
CIRCUIT_DILATION = Int(1, 4, start=2)
_STEM_PARAMETERS: dict[str, Parameter] = {
    "circuit_count": Choice(("per_band", 2, 6, 12), start="per_band"),
    "circuit_dilation": CIRCUIT_DILATION,
}


def create_encoder_choice(compact: bool, *full_size_encoders: str) -> Choice:
    """Return the encoders to search: two light ones if `compact`, or else `full_size_encoders`, the paper's first."""
    encoders = ("resnet18", "resnet34") if compact else full_size_encoders
    return Choice(encoders, encoders[0])


def add_quantum_stem(space: SearchSpace) -> SearchSpace:
    """Return `space` with a quanvolution stem and its circuit parameters, or unchanged if it already has them."""
    if "circuit_depth" in space.parameters:
        return space
    return replace(
        space,
        summary=f"{space.summary}, with a quanvolution stem",
        parameters={**space.parameters, **CIRCUIT_PARAMETERS, **_STEM_PARAMETERS},
        fixed={**space.fixed, "quantum": True},
    )
