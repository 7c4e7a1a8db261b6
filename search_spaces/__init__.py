"""A search space for every network, as data."""

from aoa.search_spaces.networks import SPACES, get_space
from aoa.search_spaces.space import NETWORK_PARAMETER, Choice, Float, Int, Parameter, SearchSpace, Value, split_network
from aoa.search_spaces.study import AUTO, STUDY_NAMES, get_custom_space, get_study_space

__all__ = [
    "AUTO",
    "NETWORK_PARAMETER",
    "SPACES",
    "STUDY_NAMES",
    "Choice",
    "Float",
    "Int",
    "Parameter",
    "SearchSpace",
    "Value",
    "get_custom_space",
    "get_space",
    "get_study_space",
    "split_network",
]
