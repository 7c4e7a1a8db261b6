"""The table of built-in networks, and `create_model`."""

import inspect
from collections.abc import Callable
from importlib import import_module
from numbers import Integral, Real
from typing import Any

from aoa.names import format_unknown_name
from aoa.trainers.errors import InputError
from aoa.trainers.models.downscaling import DownscaledNetwork
from aoa.trainers.models.network import Network
from aoa.trainers.models.quantum_wrapper import CIRCUIT_DEFAULTS, create_wrapped_network

# name: "module:factory". A factory takes `in_channels` and keyword-only settings. Its module is imported on first use.
MODELS = {
    "qdcnn": "dcnn:create_qdcnn",
    "qcnn": "dcnn:create_qcnn",
    "dcnn": "dcnn:create_dcnn",
    "pccau": "pccau:PCCAUNet",
    "msau": "msau:MSAUNet",
    "unet": "unet:create_unet",
    "resunet": "resunet:ResUNet",
    "sdunet": "sdunet:SDUNet",
    "saunet": "saunet:SAUNet",
    "fcn": "fcn:FCN",
    "deeplabv3plus": "deeplab:DeepLabV3Plus",
    "pspnet": "pspnet:PSPNet",
    "linknet34": "linknet:LinkNet",
    "dlinknet": "dlinknet:DLinkNet",
    "coanet": "coanet:CoANet",
    "mecanet": "mecanet:MECANet",
}


def _import_factory(name: str) -> Callable[..., Network]:
    module_name, _, attribute = MODELS[name].partition(":")
    return getattr(import_module(f"{__name__}.{module_name}"), attribute)


def _get_default_settings(factory: Callable[..., Network]) -> dict[str, Any]:
    parameters = inspect.signature(factory).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}


def _validate_settings(name: str, settings: dict[str, Any], defaults: dict[str, Any]) -> None:
    """Check that each of `settings` is in `defaults` and has the type of its default."""
    for setting, value in settings.items():
        if setting not in defaults:
            raise InputError(f"{name} has no setting {setting!r}. It has: {', '.join(defaults)}.")
        default = defaults[setting]
        if type(default) is int and not (isinstance(value, Integral) and int(value) >= min(default, 1)):
            raise InputError(f"{setting} of {name} must be an integer of at least {min(default, 1)}, not {value!r}.")
        if type(default) is float and not isinstance(value, Real):
            raise InputError(f"{setting} of {name} must be a number, not {value!r}.")
        if type(default) is bool and setting != "pretrained" and value not in (True, False):
            raise InputError(f"{setting} of {name} must be true or false, not {value!r}.")


def _apply_revision(settings: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` for the factory with `defaults`, which takes `revision` only if its layers have changed."""
    if (revision := settings.get("revision", 2)) > 2:
        raise InputError(f"revision must be 1 or 2, not {revision}.")
    if revision == 1 and "encoder" in defaults:
        from aoa.trainers.layers.encoder import add_timm_default_tag  # it imports timm

        settings = settings | {"encoder": add_timm_default_tag(settings.get("encoder", defaults["encoder"]))}
    return {name: value for name, value in settings.items() if name != "revision" or name in defaults}


def create_model(name: str, in_channels: int = 3, *, quantum: bool = False, **settings: Any) -> Network:
    """Create a built-in network, which maps images (N, C, H, W) to logits (N, 1, H, W) for any H and W.

    Args:
        name: A key of `MODELS`.
        in_channels: The number of input bands.
        quantum: Whether to add a quanvolution stem to a network that has none. It adds the settings in
            `CIRCUIT_DEFAULTS`.
        **settings: The network's keyword arguments, whose defaults give its full size. `pretrained` is True for
            encoder weights from the Hugging Face hub, False for random ones, or the path of a safetensors file.
            Every network also takes `downscale`, the integer factor by which its input is average-pooled,
            and `revision`, which is 1 for the layers and encoder weights of release 0.1.0.

    Raises:
        InputError: If `name` or a setting is invalid, or the pretrained weights cannot be loaded.
    """
    if name not in MODELS:
        raise InputError(format_unknown_name("network", name, MODELS))
    factory = _import_factory(name)
    defaults = _get_default_settings(factory)
    if "pretrained" not in defaults and not isinstance(settings.pop("pretrained", False), bool):
        raise InputError(f"{name} has no encoder that could take pretrained weights. Omit the pretrained file.")
    adds_stem = quantum and "circuit_depth" not in defaults
    _validate_settings(
        name, settings, defaults | {"downscale": 1, "revision": 2} | (CIRCUIT_DEFAULTS if adds_stem else {})
    )
    downscale = int(settings.pop("downscale", 1))
    settings = _apply_revision(settings, defaults)
    network = (
        create_wrapped_network(factory, in_channels, **settings) if adds_stem else factory(in_channels, **settings)
    )
    return network if downscale == 1 else DownscaledNetwork(network, downscale)
