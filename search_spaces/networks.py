"""The table of the built-in networks' spaces."""

from collections.abc import Callable
from dataclasses import replace

from aoa.names import format_unknown_name
from aoa.search_spaces import coanet, dcnn, linknet, msau, pccau, scene_parsing, unet
from aoa.search_spaces.common import add_quantum_stem, get_recommended_training_values
from aoa.search_spaces.scaling import scale_to_budget
from aoa.search_spaces.space import Int, SearchSpace

_LONG_BUDGET_SECONDS = 1800
_DOWNSCALE = Int(1, 4, 1)

SPACES: dict[str, Callable[[bool], SearchSpace]] = {
    "qdcnn": dcnn.create_qdcnn_space,
    "qcnn": dcnn.create_qcnn_space,
    "dcnn": dcnn.create_dcnn_space,
    "pccau": pccau.create_pccau_space,
    "msau": msau.create_msau_space,
    "unet": unet.create_unet_space,
    "resunet": unet.create_resunet_space,
    "sdunet": unet.create_sdunet_space,
    "saunet": unet.create_saunet_space,
    "fcn": scene_parsing.create_fcn_space,
    "deeplabv3plus": scene_parsing.create_deeplabv3plus_space,
    "pspnet": scene_parsing.create_pspnet_space,
    "linknet34": linknet.create_linknet34_space,
    "dlinknet": linknet.create_dlinknet_space,
    "coanet": coanet.create_coanet_space,
    "mecanet": linknet.create_mecanet_space,
}


def get_space(name: str, *, quantum: bool = False, compact: bool = False, roomy: bool = False) -> SearchSpace:
    """Return the search space of a built-in network.

    Args:
        name: A key of `SPACES`.
        quantum: Whether to add a quanvolution stem and search its circuit. No effect on a network that has one.
        compact: Whether to use the small widths and crops that suit a CPU.
        roomy: Whether a compact space recommends the size that suits half an hour, and not four minutes.

    Raises:
        ValueError: If `name` is unknown.
    """
    if name not in SPACES:
        raise ValueError(format_unknown_name("study", name, SPACES))
    space = SPACES[name](compact)
    parameters = {**space.parameters, "downscale": _DOWNSCALE}
    space = replace(
        space, parameters=parameters, recommended={**get_recommended_training_values(compact), **space.recommended}
    )
    if compact and roomy:
        space = scale_to_budget(space, _LONG_BUDGET_SECONDS)
    return add_quantum_stem(space) if quantum else space
