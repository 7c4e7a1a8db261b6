"""Custom models: a user's `torch.nn.Module`, adapted to the `Network` interface."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from aoa.trainers.errors import InputError
from aoa.trainers.models.network import Network
from aoa.trainers.models.quantum_wrapper import create_wrapped_network

ModelFactory = Callable[..., nn.Module]  # (in_channels, **settings)


@dataclass(frozen=True)
class NamedModelFactory:
    """A model factory that is imported in the process that calls it.

    Attributes:
        name: "module:function", where the module may be a file path.
        directories: Where a relative path or a module that is not installed is searched.
    """

    name: str
    directories: tuple[str, ...]

    def __call__(self, *arguments: Any, **settings: Any) -> nn.Module:
        module, _, function = self.name.rpartition(":")
        if not module or not function:
            raise InputError(f"The model must be named as module:function, not {self.name!r}.")
        module_path = Path(module.removesuffix(".py"))
        directories = list(
            dict.fromkeys(str(directory / module_path.parent) for directory in map(Path, self.directories))
        )
        sys.path[:0] = [directory for directory in directories if directory not in sys.path]
        try:
            factory = getattr(import_module(module_path.name), function)
        except (ImportError, AttributeError, SyntaxError) as error:
            locations = " or ".join(["installed packages", *directories])
            raise InputError(f"Cannot load {self.name!r} from {locations}: {error}") from None
        return factory(*arguments, **settings)


def resolve_model_factory(model: str | ModelFactory | None, config: Path | None = None) -> ModelFactory | None:
    """Return `model` as a factory.

    Args:
        model: "module:function", a factory, or None. The last two are returned unchanged.
        config: A config file whose directory is searched before the working directory.
    """
    if not isinstance(model, str):
        return model
    directories = [config.parent, Path()] if config else [Path()]
    return NamedModelFactory(model, tuple(dict.fromkeys(str(directory.resolve()) for directory in directories)))


def get_model_factory_name(model_factory: ModelFactory) -> str:
    """Return the "module:function" name of `model_factory`."""
    if isinstance(model_factory, NamedModelFactory):
        return model_factory.name
    return f"{model_factory.__module__}:{getattr(model_factory, '__name__', type(model_factory).__name__)}"


class _ContiguousViewFallback(TorchFunctionMode):
    """Retries `view` on a contiguous copy: code written for the default layout fails on channels-last tensors."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        try:
            return function(*arguments, **keywords or {})
        except RuntimeError:
            if function is not Tensor.view:
                raise
            return arguments[0].contiguous().view(*arguments[1:], **keywords or {})


class CustomNetwork(Network):
    """Adapts `module` to `Network`, and checks the shape of its output."""

    capturable = False  # a CUDA graph would silently freeze its Python control flow

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.stride = 32  # the largest stride of common encoders
        self.reach = getattr(module, "reach", None)

    def logits(self, images: Tensor) -> Tensor:
        with _ContiguousViewFallback():
            logits = self.module(images)
        if not isinstance(logits, Tensor) or logits.shape != (len(images), 1, *images.shape[2:]):
            actual = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(
                f"The network must return logits (N, 1, H, W), not {actual} for input {tuple(images.shape)}."
            )
        return logits


def create_custom_model(
    model_factory: ModelFactory, in_channels: int, *, quantum: bool = False, **settings: Any
) -> Network:
    """Create a custom model as a `Network`.

    Args:
        model_factory: Returns a `torch.nn.Module` for `in_channels` and `settings`.
        in_channels: The number of input bands.
        quantum: Whether to add a quanvolution stem, which then takes the circuit settings.
        **settings: The keyword arguments of `model_factory`.
    """

    def create_network(in_channels: int, /, **settings: Any) -> Network:
        module = model_factory(in_channels, **settings)
        if not isinstance(module, nn.Module):
            name = get_model_factory_name(model_factory)
            raise InputError(f"{name} must return a torch.nn.Module, not {type(module).__name__}.")
        return CustomNetwork(module)

    if quantum:
        return create_wrapped_network(create_network, in_channels, **settings)
    return create_network(in_channels, **settings)
