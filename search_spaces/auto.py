"""One conditional space over all networks."""

from collections.abc import Mapping

from aoa.search_spaces.space import NETWORK_PARAMETER, Choice, Parameter, SearchSpace, Value

# The networks that learn fastest on a CPU. The study starts from the first, and tries the others in this order.
_PREFERRED_NETWORKS = ("dcnn", "unet", "linknet34")


def create_auto_space(spaces: Mapping[str, SearchSpace]) -> SearchSpace:
    """Join the `spaces` of the networks.

    A parameter whose range is the same for all of them is shared, so that what the sampler learns on one network
    carries over. Every other one is named `NETWORK.setting`, and is active only for that network.
    """
    first_name = _PREFERRED_NETWORKS[0]
    first = spaces[first_name]
    shared = {
        name: parameter
        for name, parameter in first.parameters.items()
        if all(str(space.parameters.get(name)) == str(parameter) for space in spaces.values())
    }

    def add_prefix(network: str, values: Mapping[str, Value]) -> dict[str, Value]:
        return {name if name in shared else f"{network}.{name}": value for name, value in values.items()}

    parameters: dict[str, Parameter] = {NETWORK_PARAMETER: Choice(tuple(spaces), first_name), **shared}
    fixed: dict[str, Value] = {}
    recommended: dict[str, Value] = {}
    for network, space in spaces.items():
        parameters |= {f"{network}.{name}": each for name, each in space.parameters.items() if name not in shared}
        fixed |= add_prefix(network, space.fixed)
        recommended |= add_prefix(network, space.recommended)

    def select_network(network: str, values: Mapping[str, Value]) -> dict[str, Value]:
        return {NETWORK_PARAMETER: network, **add_prefix(network, values)}

    networks = dict.fromkeys([*_PREFERRED_NETWORKS, *spaces])
    start, second, *others = (select_network(network, spaces[network].initial_trials[-1]) for network in networks)
    neighbors = [select_network(first_name, changes) for changes in first.portfolio]
    summary = "Every network, compared at equal cost"
    return SearchSpace(summary, parameters, fixed, first.crop, recommended | start, (second, *neighbors, *others))
