"""A quanvolution stem for any network."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from aoa.trainers.layers.quantum_stem import QuantumStem
from aoa.trainers.models.network import Network

PER_BAND = "per_band"
# The prefix of `circuit_dilation` separates it from an inner network's own `dilation`.
CIRCUIT_DEFAULTS: dict[str, Any] = {
    "circuit_count": PER_BAND,
    "qubits": 4,
    "circuit_dilation": 2,
    "circuit_depth": 2,
    "gate_set": "cnot",
    "hadamard": False,
    "mix_bands": False,
    "trainable_angles": None,
    "angle_optimizer": None,
}


class QuantumWrapper(Network):
    """Adds the output of quantum circuits to the image, through a 1x1 convolution, and runs a network on the sum.

    The sum stays close to the image, so pretrained filters and edge detectors remain useful.

    Args:
        network: The inner network.
        in_channels: The number of input bands.
        **circuit_settings: Overrides of `CIRCUIT_DEFAULTS`.
    """

    def __init__(self, network: Network, in_channels: int, **circuit_settings: Any) -> None:
        super().__init__()
        settings = CIRCUIT_DEFAULTS | circuit_settings
        circuit_count, dilation = settings.pop("circuit_count"), settings.pop("circuit_dilation")
        circuit_count = in_channels if circuit_count == PER_BAND else circuit_count
        self.stem = QuantumStem(in_channels, circuit_count, dilation=dilation, **settings)
        channels = self.stem.out_channels
        self.mix = nn.Conv2d(channels, in_channels, 1, bias=False)
        nn.init.normal_(self.mix.weight, std=0.25 / channels**0.5)  # a quarter of the image's standard deviation
        self.network = network
        self.stride, self.capturable = network.stride, network.capturable
        self.reach = None if network.reach is None else network.reach + dilation

    def apply_stem(self, images: Tensor) -> Tensor:
        """Return `images` plus the projected circuit outputs."""
        return images + self.mix(self.stem(images))

    def logits(self, images: Tensor) -> Tensor:
        return self.network.logits(self.apply_stem(images))

    def training_outputs(self, images: Tensor, road: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        height, width = images.shape[-2:]
        logits, loss = self.network.training_outputs(self.apply_stem(self.pad(images)), self.pad(road), self.pad(valid))
        return logits[..., :height, :width], loss


def create_wrapped_network(factory: Callable[..., Network], in_channels: int, /, **settings: Any) -> QuantumWrapper:
    """Create a network with a quanvolution stem.

    Args:
        factory: Creates the inner network.
        in_channels: The number of input bands.
        **settings: Those named in `CIRCUIT_DEFAULTS` configure the stem, and the others are passed to `factory`.
    """
    circuit_settings = {name: settings.pop(name) for name in CIRCUIT_DEFAULTS if name in settings}
    return QuantumWrapper(factory(in_channels, **settings), in_channels, **circuit_settings)
