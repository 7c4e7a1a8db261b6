"""The spaces of `aoa-tune` studies: a network's space, and the parameters that only its trainer interprets."""

from dataclasses import replace
from functools import partial

from aoa.search_spaces import coanet
from aoa.search_spaces.auto import create_auto_space
from aoa.search_spaces.common import (
    COMPACT_CROP_SIZE,
    add_quantum_stem,
    get_recommended_training_values,
    training_parameters,
)
from aoa.search_spaces.networks import SPACES, get_space
from aoa.search_spaces.scaling import scale_to_budget, scale_to_road_width
from aoa.search_spaces.space import Float, Int, Parameter, SearchSpace

AUTO = "auto"
STUDY_NAMES = (*SPACES, AUTO)
_AUGMENTATION_STRENGTH = Float(0.0, 2.0, 1.0)
# In a short training, the new decoder needs a higher rate than the pretrained encoder tolerates.
_COMPACT_ENCODER_VALUES = {"learning_rate": 8e-3, "encoder_learning_rate_ratio": 0.25}


def get_study_space(
    name: str,
    *,
    quantum: bool = False,
    compact: bool = False,
    road_width: float = 0.0,
    timeout: float | None = None,
) -> SearchSpace:
    """Return the space of `aoa-tune --study name`.

    Args:
        name: One of `STUDY_NAMES`.
        quantum: As in `get_space`.
        compact: As in `get_space`.
        road_width: The mean width of the labeled roads in pixels, which sets the recommended `downscale`.
        timeout: The budget in seconds, which sets the recommended size.
    """
    if name == AUTO:
        create_space = partial(
            get_study_space, quantum=quantum, compact=compact, road_width=road_width, timeout=timeout
        )
        return create_auto_space({network: create_space(network) for network in SPACES})
    space = _add_trainer_parameters(name, get_space(name, quantum=quantum, compact=compact), compact)
    return scale_to_road_width(scale_to_budget(space, timeout or 0), road_width) if compact else space


def get_custom_space(*, quantum: bool = False, compact: bool = False) -> SearchSpace:
    """Return the space of a custom model. `quantum` and `compact` are as in `get_space`."""
    parameters = training_parameters(learning_rate=1e-3, batch_size=8, optimizer="adamw", dice_weight=0.5)
    space = SearchSpace(
        "Custom model", parameters, {}, COMPACT_CROP_SIZE if compact else 256, get_recommended_training_values(compact)
    )
    space = add_quantum_stem(space) if quantum else space
    # Its crop size is not searched, because a custom model may accept only one.
    return replace(space, parameters={**space.parameters, "augmentation_strength": _AUGMENTATION_STRENGTH})


def _add_trainer_parameters(name: str, space: SearchSpace, compact: bool) -> SearchSpace:
    crop = space.crop
    parameters: dict[str, Parameter] = {
        "crop_size": Int(crop // 2, 2 * crop if compact else 3 * crop // 2, crop, step=8 if compact else 32),
        "augmentation_strength": _AUGMENTATION_STRENGTH,
    }
    recommended = dict(space.recommended)
    if recommended.get("stem_stride") == 2:  # which doubles the receptive field
        recommended["crop_size"] = 3 * crop // 2
    if "encoder" in space.parameters:
        recommended |= _COMPACT_ENCODER_VALUES if compact else {}
        ratio = coanet.ENCODER_LEARNING_RATE_RATIO if name == "coanet" else 1.0
        parameters["encoder_learning_rate_ratio"] = Float(0.03, 1.0, ratio, log=True)
    return replace(space, parameters={**space.parameters, **parameters}, recommended=recommended)
