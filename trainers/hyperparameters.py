"""The hyperparameters of the training loop, as opposed to those of the network."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from aoa.names import format_unknown_name
from aoa.trainers.errors import InputError

OPTIMIZERS = ("adam", "adamw", "sgd", "muon")
MAX_BATCH_SIZE = 4096
MIN_CROP_SIZE, MAX_CROP_SIZE = 16, 4096
MAX_AUGMENTATION_STRENGTH = 3


@dataclass(frozen=True)
class TrainingHyperparameters:
    """The optimizer, batch size and loss of a training. An invalid value raises `InputError`.

    Attributes:
        learning_rate: The peak of the schedule.
        batch_size: Crops per optimizer step.
        momentum: The momentum, or beta1 for Adam and AdamW.
        optimizer: One of `OPTIMIZERS`.
        weight_decay: An L2 penalty for SGD and Adam, and decoupled decay for AdamW and Muon.
        dice_weight: The weight of the Dice loss. Cross-entropy has weight `1 - dice_weight`.
        crop_size: The side of the training crops in pixels. By default, the run's `crop`.
        augmentation_strength: Multiplies the ranges of the contrast, brightness and saturation changes.
        encoder_learning_rate_ratio: Multiplies the learning rate of the submodule named `encoder`.
    """

    learning_rate: float = 0.01
    batch_size: int = 8
    momentum: float = 0.9
    optimizer: str = "adamw"
    weight_decay: float = 0.0
    dice_weight: float = 0.5
    crop_size: int | None = None
    augmentation_strength: float = 1.0
    encoder_learning_rate_ratio: float = 1.0

    def __post_init__(self) -> None:
        if self.optimizer not in OPTIMIZERS:
            raise InputError(format_unknown_name("optimizer", self.optimizer, OPTIMIZERS))
        constraints = {
            "learning_rate": ("a number above 0", lambda value: value > 0),
            "batch_size": (
                f"an integer from 1 to {MAX_BATCH_SIZE}",
                lambda value: isinstance(value, int) and 1 <= value <= MAX_BATCH_SIZE,
            ),
            "momentum": ("a number from 0 to below 1", lambda value: 0 <= value < 1),
            "weight_decay": ("a number of at least 0", lambda value: value >= 0),
            "dice_weight": ("a number from 0 to 1", lambda value: 0 <= value <= 1),
            "crop_size": (
                f"an integer from {MIN_CROP_SIZE} to {MAX_CROP_SIZE}",
                lambda value: value is None or (isinstance(value, int) and MIN_CROP_SIZE <= value <= MAX_CROP_SIZE),
            ),
            "augmentation_strength": (
                f"a number from 0 to {MAX_AUGMENTATION_STRENGTH}",
                lambda value: 0 <= value <= MAX_AUGMENTATION_STRENGTH,
            ),
            "encoder_learning_rate_ratio": ("a number of at least 0", lambda value: value >= 0),
        }
        for name, (expected, is_valid) in constraints.items():
            value = getattr(self, name)
            if isinstance(value, bool | str) or not is_valid(value):
                raise InputError(f"{name} must be {expected}, not {value!r}.")


TRAINING_HYPERPARAMETER_NAMES = tuple(field.name for field in fields(TrainingHyperparameters))


def split_parameters(parameters: Mapping[str, Any]) -> tuple[TrainingHyperparameters, dict[str, Any]]:
    """Split a trial's `parameters` into the training hyperparameters and the network's keyword arguments."""
    network_settings = dict(parameters)
    training_values = {name: network_settings.pop(name) for name in TRAINING_HYPERPARAMETER_NAMES if name in parameters}
    return TrainingHyperparameters(**training_values), network_settings
