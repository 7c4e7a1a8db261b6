"""The search space of a new study: the built-in one with the user's overrides, without what cannot be had."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from aoa.names import format_unknown_name
from aoa.search_spaces import (
    AUTO,
    NETWORK_PARAMETER,
    SPACES,
    Choice,
    SearchSpace,
    Value,
    get_custom_space,
    get_study_space,
)
from aoa.search_spaces.common import COMPACT_CROP_SIZE
from aoa.search_spaces.space import get_setting_name
from aoa.studies.config.options import StudyOptions
from aoa.studies.config.space_overrides import apply_space_overrides, get_boundary_values
from aoa.trainers.data import Dataset
from aoa.trainers.data.road_width import estimate_road_width
from aoa.trainers.errors import InputError

Warn = Callable[[str], None]
_ROAD_WIDTH_PER_CROP_PIXEL = 0.1


def create_study_space(
    options: StudyOptions, overrides: Mapping[str, Any], dataset: Dataset, *, compact: bool, warn: Warn
) -> SearchSpace:
    """Return the space for `options` and `overrides`, passing `warn` a message for each part that is left out."""
    fixes_crop = bool(options.crop or options.samples)  # a budget in samples would make larger crops free
    if options.model is None:
        road_width = estimate_road_width(dataset.train) if compact else 0.0
        if fixes_crop:  # which cannot grow with `downscale`, and must still give the network enough context
            road_width = min(road_width, _ROAD_WIDTH_PER_CROP_PIXEL * (options.crop or COMPACT_CROP_SIZE))
        space = get_study_space(
            str(options.study), quantum=options.quantum, compact=compact, road_width=road_width, timeout=options.timeout
        )
    else:
        space = get_custom_space(quantum=options.quantum, compact=compact)
    if fixes_crop:
        space = _drop_parameters(space, [name for name in space.parameters if get_setting_name(name) == "crop_size"])
        space = replace(space, crop=options.crop or space.crop)
    if options.model is not None:
        return apply_space_overrides(space, overrides)
    if options.study == AUTO:
        overrides = _expand_shared_overrides(space, overrides)
    space = _drop_unavailable_encoders(apply_space_overrides(space, overrides), overrides, warn)
    return _drop_unselected_networks(space) if options.study == AUTO else space


def _drop_parameters(space: SearchSpace, names: Collection[str]) -> SearchSpace:
    return replace(
        space,
        parameters={name: parameter for name, parameter in space.parameters.items() if name not in names},
        fixed={name: value for name, value in space.fixed.items() if name not in names},
    )


def _get_possible_values(space: SearchSpace, name: str) -> tuple[Value, ...]:
    parameter = space.parameters.get(name)
    return (space.fixed[name],) if parameter is None else get_boundary_values(parameter)


def _expand_shared_overrides(space: SearchSpace, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Apply an override without a network's prefix to every network that has the setting."""
    names = [*space.parameters, *space.fixed]
    expanded: dict[str, Any] = {}
    for name, override in overrides.items():
        if "." in name and (network := name.partition(".")[0]) not in SPACES:
            raise InputError(format_unknown_name("network", network, SPACES))
        if name == "pretrained":
            targets = [f"{each.removesuffix('encoder')}pretrained" for each in names if each.endswith(".encoder")]
        else:
            targets = [each for each in names if each.endswith(f".{name}")]
        expanded |= {target: override for target in targets or [name] if target == name or target not in overrides}
    return expanded


def _drop_unselected_networks(space: SearchSpace) -> SearchSpace:
    networks = _get_possible_values(space, NETWORK_PARAMETER)
    if unknown_networks := [network for network in networks if network not in SPACES]:
        raise InputError(format_unknown_name("network", str(unknown_networks[0]), SPACES))
    names = [name for name in [*space.parameters, *space.fixed] if "." in name]
    space = _drop_parameters(space, [name for name in names if name.partition(".")[0] not in networks])
    portfolio = tuple(entry for entry in space.portfolio if entry[NETWORK_PARAMETER] in networks)
    if space.recommended[NETWORK_PARAMETER] in networks:
        return replace(space, portfolio=portfolio)
    return replace(space, portfolio=portfolio[1:], recommended={**space.recommended, **portfolio[0]})


def _drop_unavailable_encoders(space: SearchSpace, overrides: Mapping[str, Any], warn: Warn) -> SearchSpace:
    """Keep the encoders whose weights can be loaded. A network without any is left out if others remain."""
    selects_network = NETWORK_PARAMETER in space.recommended
    space = _drop_unselected_networks(space) if selects_network else space
    requests = {
        name: [
            (str(encoder), space.fixed.get(name.removesuffix("encoder") + "pretrained", True))
            for encoder in _get_possible_values(space, name)
        ]
        for name in [*space.parameters, *space.fixed]
        if get_setting_name(name) == "encoder" and (selects_network or name not in overrides)
    }
    if not any(pretrained for pairs in requests.values() for _, pretrained in pairs):
        return space
    from aoa.trainers.layers.encoder import find_weight_problems  # it imports timm

    problems = find_weight_problems({pair for pairs in requests.values() for pair in pairs})
    parameters, missing_networks = dict(space.parameters), []
    for name, pairs in requests.items():
        available = tuple(encoder for encoder, pretrained in pairs if (encoder, pretrained) not in problems)
        if not available and not selects_network:
            return space  # building the starting configuration gives the error and its remedies
        if not available:
            missing_networks.append(name.partition(".")[0])
        elif name in parameters:
            start = parameters[name].start
            parameters[name] = Choice(available, start if start in available else available[0])
    if missing_networks:
        networks = tuple(
            each for each in _get_possible_values(space, NETWORK_PARAMETER) if each not in missing_networks
        )
        if not networks:
            raise InputError(next(iter(problems.values())))
        start = parameters[NETWORK_PARAMETER].start
        parameters[NETWORK_PARAMETER] = Choice(networks, start if start in networks else networks[0])
        warn(f"Left out, because their pretrained weights cannot be loaded: {', '.join(missing_networks)}.")
    if problems:
        encoders = ", ".join(sorted({encoder for encoder, _ in problems}))
        warn(f"Encoders without usable pretrained weights are not searched: {encoders}.")
    return replace(space, parameters=parameters)
