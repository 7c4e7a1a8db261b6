"""ImageNet encoders, with weights from the Hugging Face hub or from a file."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from safetensors import SafetensorError
from safetensors.torch import load_file
from segmentation_models_pytorch.encoders import TimmUniversalEncoder
from timm.models import adapt_input_conv
from torch import Tensor, nn

from aoa.trainers.errors import InputError

Pretrained = bool | str | Path  # True for hub weights, False for random ones, or a safetensors file

WEIGHTS_FILE = "model.safetensors"
TORCHVISION_TAG = "tv_in1k"
PRETRAINED_HINT = (
    "Give a local safetensors file with `--pretrained FILE`, or start from random weights with `--pretrained none` "
    "(in Python, `pretrained=PATH` or `pretrained=False`)."
)


def _find_hub_repository(encoder: str) -> str | None:
    try:
        return timm.get_pretrained_cfg(encoder).hf_hub_id  # type: ignore[union-attr]
    except (AttributeError, RuntimeError):
        return None


def add_timm_default_tag(encoder: str) -> str:
    """Return `encoder` with the tag of timm's default weights, as in resnet18.a1_in1k, if it has torchvision's too."""
    if _find_hub_repository(f"{encoder}.{TORCHVISION_TAG}"):
        return f"{encoder}.{timm.get_pretrained_cfg(encoder).tag}"  # type: ignore[union-attr]
    return encoder


def _fetch_weights_file(encoder: str, *, check_only: bool = False) -> str:
    """Return the path of the hub's weights, from the cache if possible, so that later trials work offline.

    An `encoder` without a tag gets torchvision's weights if there are any, and otherwise timm's default.
    With `check_only`, nothing is downloaded, and the result may be a URL.
    """
    repository = _find_hub_repository(f"{encoder}.{TORCHVISION_TAG}") or _find_hub_repository(encoder)
    if not repository:
        raise InputError(f"The hub has no weights for {encoder}. {PRETRAINED_HINT}")
    if isinstance(cached := try_to_load_from_cache(repository, WEIGHTS_FILE), str):
        return cached
    try:
        if check_only:
            return get_hf_file_metadata(hf_hub_url(repository, WEIGHTS_FILE)).location
        return hf_hub_download(repository, WEIGHTS_FILE)
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
        url = f"https://huggingface.co/{repository}"
        raise InputError(
            f"Could not download {WEIGHTS_FILE} from {url} ({type(error).__name__}). {PRETRAINED_HINT}"
        ) from error


def read_weights(encoder: str, pretrained: Pretrained) -> dict[str, Tensor] | None:
    """Read the `pretrained` weights of `encoder` under timm's names. Return None if `pretrained` is False."""
    if pretrained is False:
        return None
    path = _fetch_weights_file(encoder) if pretrained is True else Path(pretrained).expanduser()
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Could not read the weights in {path}: {error}. {PRETRAINED_HINT}") from error


def find_weight_problems(requests: Collection[tuple[str, Any]]) -> dict[tuple[str, Any], str]:
    """Return the error for each pair of encoder and `pretrained` in `requests` whose weights cannot be loaded."""

    def find_problem(encoder: str, pretrained: Pretrained) -> str | None:
        try:
            if pretrained is True:
                _fetch_weights_file(encoder, check_only=True)
            elif pretrained:
                create_encoder(encoder, 3, pretrained)
        except InputError as error:
            return str(error)
        return None

    with ThreadPoolExecutor() as executor:  # without a network, each request may wait for its timeout
        problems = executor.map(lambda request: find_problem(*request), requests)
        return {request: problem for request, problem in zip(requests, problems, strict=True) if problem}


def _load_weights(model: nn.Module, weights: dict[str, Tensor], encoder: str) -> None:
    """Load every tensor of `model` or raise `InputError`. The first convolution is adapted to the band count."""
    # timm renames `features.0` to `features_0` when it makes a feature extractor.
    weights_by_name = {name.replace(".", "_"): tensor for name, tensor in weights.items()}
    state = model.state_dict()
    first_name = next(iter(state))
    for name, destination in state.items():
        if name.endswith("num_batches_tracked"):
            continue
        tensor = weights_by_name.get(name.replace(".", "_"))
        if name == first_name and tensor is not None and tensor.ndim == 4 and tensor.shape[1] == 3:
            tensor = adapt_input_conv(destination.shape[1], tensor)
        if tensor is None or tensor.shape != destination.shape:
            raise InputError(f"The pretrained weights do not match {encoder} at {name}. {PRETRAINED_HINT}")
        destination.copy_(tensor)
    # A shallower encoder of the same family matches by name and shape, so check for unused blocks.
    stages = tuple(f"{stage}." for stage, _ in model.named_children())
    if unexpected_names := [name for name in weights if name.startswith(stages) and name not in state]:
        raise InputError(
            f"The pretrained weights do not match {encoder}, which has no {unexpected_names[0]}. {PRETRAINED_HINT}"
        )


def create_encoder(
    encoder: str, in_channels: int, pretrained: Pretrained, *, output_stride: int = 32, stages: int = 5
) -> TimmUniversalEncoder:
    """Create a timm network that returns its feature maps at strides 1, 2, 4 and so on.

    Args:
        encoder: A timm model name.
        in_channels: The number of input bands.
        pretrained: True for hub weights, False for random ones, or the path of a safetensors file.
        output_stride: The largest stride. Later stages are dilated instead.
        stages: The number of downsampling stages to keep.
    """
    if not timm.is_model(encoder):
        raise InputError(f"Unknown encoder {encoder!r}. Use a name from timm, such as resnet18 or mobilenetv2_100.")
    unsupported_message = f"Unsupported encoder {encoder!r}. Use a ResNet, or another with a stage at every stride."
    try:
        feature_extractor = TimmUniversalEncoder(encoder, False, in_channels, stages, output_stride)
    except (AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{unsupported_message} ({error})") from error
    if not all(feature_extractor.out_channels):
        raise InputError(unsupported_message)
    if (weights := read_weights(encoder, pretrained)) is not None:
        _load_weights(feature_extractor.model, weights, encoder)
    return feature_extractor
