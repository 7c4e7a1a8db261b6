"""The options and the search space of a fine-tuning study, whose architecture is that of the source model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from aoa.search_spaces import AUTO, Choice, Float, Int, Parameter, SearchSpace, Value
from aoa.studies.config.options import StudyOptions
from aoa.studies.config.space_overrides import apply_space_overrides, flatten_network_tables
from aoa.studies.config.study_space import Warn, create_study_space
from aoa.studies.fine_tuning.source import Source
from aoa.trainers.data import Dataset
from aoa.trainers.errors import InputError
from aoa.trainers.hyperparameters import MAX_CROP_SIZE, MIN_CROP_SIZE, TRAINING_HYPERPARAMETER_NAMES

# Selected on Dubai and DeepGlobe, from a Massachusetts `dcnn`.
_MUON_LEARNING_RATE, _MAX_LEARNING_RATE_RATIO = 0.06, 3.0
_LOW_LEARNING_RATE_RATIO = 0.25  # of the first challenger's learning rate to the starting one
_LEARNING_RATE_MARGIN = 16  # the range reaches at least this factor below the starting learning rate
_CROP_STEP = 8
# The settings of built-in networks that change neither the shapes of the weights nor their meaning.
_FREE_SETTINGS = ("downscale", "dropout", "connectivity_weight", "trainable_angles", "angle_optimizer")


class Scale(NamedTuple):
    """The `downscale` at which the source's filters fit new data, before rounding, and the `evidence` for it."""

    downscale: float
    evidence: str | None


def estimate_scale(source: Source, dataset: Dataset, road_width: float) -> Scale:
    """Compare `dataset`, whose roads are `road_width` pixels wide, with the data of `source`."""
    record, downscale = source.record, get_source_downscale(source)
    if record.ground_resolution and dataset.ground_resolution:
        evidence = f"{dataset.ground_resolution:.3g} m per pixel, against the source's {record.ground_resolution:.3g} m"
        return Scale(downscale * record.ground_resolution / dataset.ground_resolution, evidence)
    if record.road_width and road_width:
        evidence = f"roads are {road_width:.1f} px wide, against the source's {record.road_width:.1f} px"
        return Scale(downscale * road_width / record.road_width, evidence)
    return Scale(downscale, None)


def get_source_downscale(source: Source) -> int:
    """Return the `downscale` of the model of `source`. A custom model has no such wrapper."""
    return 1 if source.metadata.own_builder else int(source.metadata.parameters.get("downscale", 1))


def conform_options(options: StudyOptions, source: Source, warn: Warn) -> StudyOptions:
    """Return `options` with the network of `source`, and without the overrides that its architecture decides.

    Raises:
        InputError: If `options` require another architecture.
    """
    metadata, overrides = source.metadata, dict(options.space)
    network, is_quantum = metadata.network, bool(metadata.parameters.get("quantum", False))
    prefix = f"The model of --init-from is {metadata.own_builder or network}"
    if metadata.own_builder and options.model is None:
        raise InputError(f"{prefix}. Stored function names are never imported: pass it with --model MODULE:FUNCTION.")
    if not metadata.own_builder:
        if options.model is not None or options.study not in (None, AUTO, network):
            option = "--model" if options.model is not None else f"--study {options.study}"
            raise InputError(f"{prefix}, whose weights do not fit {option}. Omit that option, or --init-from.")
        if options.study == AUTO:
            warn(f"{prefix}, so --study auto searches only that network.")
            overrides = _select_network_overrides(overrides, network)
        if overrides.pop("pretrained", False) or options.encoder_weights:
            warn("--pretrained is not used: the encoder's weights come from --init-from.")
    if options.quantum and not is_quantum and "circuit_depth" not in metadata.parameters:
        raise InputError(f"{prefix} without a quanvolution stem. Omit --quantum, or --init-from.")
    stored = {"network": network, **metadata.parameters}
    for name in [name for name in overrides if not _is_free(name, source)]:
        if name == "shared_turns" and overrides[name] is False and not metadata.own_builder:
            continue  # symmetric weights may train without the constraint
        if name not in stored or not _allows_value(overrides.pop(name), stored[name]):
            actual = f"{name} = {stored[name]}" if name in stored else f"no stored setting {name}"
            raise InputError(f"{prefix} with {actual}, which its weights depend on. Remove {name} from [space].")
    study = options.study if metadata.own_builder else network
    return options.model_copy(update={"study": study, "quantum": is_quantum, "space": overrides, "pretrained": None})


def _is_free(name: str, source: Source) -> bool:
    free_settings = ("dropout",) if source.metadata.own_builder else _FREE_SETTINGS
    return name in TRAINING_HYPERPARAMETER_NAMES or name in free_settings


def _allows_value(override: Any, value: Value) -> bool:
    """Return whether `value` is the fixed value, one of the choices or within the bounds of `override`."""
    if isinstance(override, Mapping) and "choices" not in override:
        bounds = override.get("low", value), value, override.get("high", value)
        return all(isinstance(bound, int | float) for bound in bounds) and bounds[0] <= bounds[1] <= bounds[2]
    choices = override["choices"] if isinstance(override, Mapping) else override
    return value in choices if isinstance(choices, list | tuple) else value == choices


def _select_network_overrides(overrides: Mapping[str, Any], network: str) -> dict[str, Any]:
    """Return the `overrides` of an auto study that apply to `network`, without their prefix."""
    flattened = flatten_network_tables(overrides)
    shared = {name: override for name, override in flattened.items() if "." not in name}
    prefix = f"{network}."
    return shared | {name.removeprefix(prefix): each for name, each in flattened.items() if name.startswith(prefix)}


def create_fine_tuning_space(
    source: Source,
    scale: Scale,
    options: StudyOptions,
    overrides: Mapping[str, Any],
    dataset: Dataset,
    *,
    compact: bool,
    warn: Warn,
) -> SearchSpace:
    """Return the space of `create_study_space` with the architecture of `source`, starting from its hyperparameters.

    It has no baseline trial, since a paper's values describe training from scratch.
    """
    from aoa.trainers.models.downscaling import MAX_DOWNSCALE  # it imports torch

    metadata = source.metadata
    is_custom = metadata.own_builder is not None
    base = create_study_space(options, {} if is_custom else {"pretrained": False}, dataset, compact=compact, warn=warn)
    parameters = {name: parameter for name, parameter in base.parameters.items() if _is_free(name, source)}
    fixed = {
        name: value
        for name, value in metadata.parameters.items()
        if name not in (*parameters, *TRAINING_HYPERPARAMETER_NAMES) and (is_custom or name != "pretrained")
    }
    if "encoder" in base.parameters:
        fixed["pretrained"] = False

    downscale = 1 if is_custom else min(max(round(scale.downscale), 1), MAX_DOWNSCALE)
    if isinstance(override := overrides.get("downscale"), int) and override > 0:
        downscale = override

    def get_crop_size(factor: int) -> int:  # the same size inside the network
        crop_size = metadata.crop * factor / get_source_downscale(source)
        crop_size = crop_size if crop_size == metadata.crop else round(crop_size / _CROP_STEP) * _CROP_STEP
        return min(max(int(crop_size), MIN_CROP_SIZE), MAX_CROP_SIZE)

    recommended = base.initial_trials[-1]
    start = recommended | metadata.parameters | {"downscale": downscale, "crop_size": get_crop_size(downscale)}
    start["learning_rate"] = _get_learning_rate_ratio(source) * float(start["learning_rate"])
    parameters = {name: _move_start(name, parameter, start[name]) for name, parameter in parameters.items()}
    crop = options.crop or (base.crop if "crop_size" in parameters else get_crop_size(downscale))
    space = apply_space_overrides(SearchSpace(f"{base.summary}, fine-tuned", parameters, fixed, crop), overrides)

    neighbor = downscale + 1 if downscale == 1 or scale.downscale > downscale else downscale - 1
    if scale.evidence is None and recommended.get("downscale", downscale) != downscale:
        neighbor = int(recommended["downscale"])
    learning_rate = float(space.start.get("learning_rate", 0))
    portfolio: tuple[dict[str, Value], ...] = (
        {"learning_rate": _LOW_LEARNING_RATE_RATIO * learning_rate},
        {} if is_custom else {"downscale": neighbor, "crop_size": get_crop_size(neighbor)},
        {name: value for name, value in recommended.items() if name not in ("downscale", "crop_size")},
    )
    return replace(space, portfolio=portfolio)


def _get_learning_rate_ratio(source: Source) -> float:
    """Return the ratio of the starting learning rate to that of `source`.

    Muon's steps have a fixed size, so trained weights, which have grown, need a higher rate than new ones. The limit
    keeps a chain of fine-tunings from compounding it. A pretrained encoder, as a custom model may have, is spared.
    """
    parameters = source.metadata.parameters
    if parameters.get("optimizer") != "muon" or "encoder" in parameters or source.metadata.own_builder:
        return 1.0
    ratio = _MUON_LEARNING_RATE / float(parameters.get("learning_rate", _MUON_LEARNING_RATE))
    return min(max(ratio, 1.0), _MAX_LEARNING_RATE_RATIO)


def _move_start(name: str, parameter: Parameter, value: Any) -> Parameter:
    """Return `parameter` with the initial `value`. Batch and crop sizes keep their range, which suits the device."""
    if isinstance(parameter, Choice):
        return Choice(tuple(dict.fromkeys((*parameter.choices, value))), value)
    if isinstance(parameter, Int):
        parameter = replace(parameter, high=max(parameter.high, value)) if name == "downscale" else parameter
        return replace(parameter, start=parameter.denormalize(parameter.normalize(value)))
    assert isinstance(parameter, Float)
    value = float(value) if value > 0 or not parameter.log else parameter.low
    low = value / _LEARNING_RATE_MARGIN if name == "learning_rate" else value
    return replace(parameter, low=min(parameter.low, low), high=max(parameter.high, value), start=value)


def select_source_trials(source: Source, space: SearchSpace) -> list[tuple[dict[str, Value], float]]:
    """Return the trials of `source` with their training hyperparameters that are in the ranges of `space`."""
    # The best crop size and downscale depend on the data's resolution.
    names = [name for name in space.parameters if name not in ("crop_size", "downscale")]
    trials = []
    for parameters, score in source.record.trials:
        values = {name: parameters[name] for name in names if name in parameters}
        if "learning_rate" in values:
            values["learning_rate"] = _get_learning_rate_ratio(source) * float(values["learning_rate"])
        if values and all(value in space.parameters[name] for name, value in values.items()):
            trials.append((values, score))
    return trials
