"""Adapts the starting configuration of a compact space to the budget and to the width of the roads."""

from collections.abc import Mapping
from dataclasses import replace

from aoa.search_spaces.space import Int, SearchSpace, Value

REFERENCE_SECONDS = 240  # the budget for which compact spaces recommend their sizes
_SIZE_EXPONENT = 1 / 3  # the cost grows with the square of the width, which leaves a third for more samples
_TARGET_ROAD_WIDTH = 6.5  # in pixels after downscaling


def scale_to_budget(space: SearchSpace, seconds: float) -> SearchSpace:
    """Return `space` with a wider network, and larger batches and crops, if `seconds` is above the reference.

    The search cannot find this out by itself, because every early comparison favors the smaller network.
    """
    factor = max(seconds / REFERENCE_SECONDS, 1) ** _SIZE_EXPONENT
    return _scale_recommended(space, {"width": factor, "batch_size": factor, "crop_size": factor**0.5})


def scale_to_road_width(space: SearchSpace, road_width: float) -> SearchSpace:
    """Return `space` with the `downscale` that suits roads of `road_width` pixels, and its neighbor in the portfolio.

    Crops grow with it, so that they keep their size inside the network.
    """
    if not isinstance(parameter := space.parameters.get("downscale"), Int):
        return space
    ideal = road_width / _TARGET_ROAD_WIDTH
    downscale = min(max(round(ideal), 1), parameter.high)
    neighbor = downscale + 1 if downscale == 1 or ideal > downscale else downscale - 1
    scaled = _scale_recommended(space, {"downscale": downscale, "crop_size": downscale})
    neighboring = _scale_recommended(space, {"downscale": neighbor, "crop_size": neighbor})
    alternative = neighboring.initial_trials[-1]
    changes: dict[str, Value] = {name: alternative[name] for name in ("downscale", "crop_size") if name in alternative}
    parameters = (neighboring if neighbor > downscale else scaled).parameters  # the wider ranges
    return replace(scaled, parameters=parameters, portfolio=(changes, *space.portfolio))


def _scale_recommended(space: SearchSpace, factors: Mapping[str, float]) -> SearchSpace:
    """Multiply the recommended values of integer parameters by `factors`, and widen their ranges if necessary."""
    parameters, recommended = dict(space.parameters), dict(space.recommended)
    for name, factor in factors.items():
        if isinstance(parameter := parameters.get(name), Int) and factor != 1:
            target = int(recommended.get(name, parameter.start)) * factor
            recommended[name] = value = (
                parameter.low + round((target - parameter.low) / parameter.step) * parameter.step
            )
            parameters[name] = replace(parameter, high=max(parameter.high, value + parameter.step))
    return replace(space, parameters=parameters, recommended=recommended)
