"""A quanvolution inside a network."""

from numbers import Integral
from typing import cast

from torch import nn

from aoa.names import format_unknown_name
from aoa.trainers.errors import InputError
from aoa.trainers.layers.convolution import check_stem_stride
from aoa.trainers.layers.quanvolution import Quanvolution

ANGLE_OPTIMIZERS = ("gradient", "aoa")
MAX_CIRCUIT_COUNT = 1024


class QuantumStem(nn.Sequential):
    """A sigmoid that maps normalized input to the encoding's range [0, 1], a quanvolution, and batch norm.

    Args:
        in_channels: The number of input channels.
        circuit_count: The number of circuits, which is raised to one qubit per input channel if necessary.
        qubits: Qubits per circuit.
        dilation: The distance between the pixels of a circuit's window.
        circuit_depth: Layers per circuit.
        gate_set: One of `GATE_SETS`.
        hadamard: Whether a Hadamard gate precedes the encoding.
        mix_bands: Whether the qubits of a circuit read different channels.
        trainable_angles: Whether the angles are trained. By default they are if `angle_optimizer` is given.
        angle_optimizer: How trained angles are updated: "gradient", the default, or "aoa".
        stride: 2 to average the expectations over 2x2 pixels before the batch norm, or 1.
        seed: Determines the axes and the initial angles.

    Attributes:
        out_channels: One for each qubit of each circuit.
        radius: The largest distance from a pixel to an input of its circuits.
        searches_angles: Whether the angles get no gradient, because the trainer's `AngleSearch` moves them.
    """

    out_channels: int
    radius: int
    searches_angles: bool

    def __init__(
        self,
        in_channels: int,
        circuit_count: int,
        *,
        qubits: int = 4,
        dilation: int = 2,
        circuit_depth: int = 2,
        gate_set: str = "cnot",
        hadamard: bool = False,
        mix_bands: bool = False,
        trainable_angles: bool | None = None,
        angle_optimizer: str | None = None,
        stride: int = 1,
        seed: int = 0,
    ) -> None:
        check_stem_stride(stride)
        if not isinstance(circuit_count, Integral) or not 1 <= circuit_count <= MAX_CIRCUIT_COUNT:
            raise InputError(f"circuit_count must be an integer from 1 to {MAX_CIRCUIT_COUNT}, not {circuit_count!r}.")
        if trainable_angles not in (None, False, True):
            raise InputError(f"trainable_angles must be true or false, not {trainable_angles!r}.")
        if angle_optimizer not in (None, *ANGLE_OPTIMIZERS):
            raise InputError(format_unknown_name("angle optimizer", str(angle_optimizer), ANGLE_OPTIMIZERS))
        is_trainable = angle_optimizer is not None if trainable_angles is None else trainable_angles
        out_channels = qubits * max(circuit_count, -(-in_channels // max(qubits, 1)))
        layer = Quanvolution(
            in_channels,
            out_channels,
            depth=circuit_depth,
            dilation=dilation,
            qubits=qubits,
            gate_set=gate_set,
            hadamard=hadamard,
            mix_bands=mix_bands,
            trainable=is_trainable,
            seed=seed,
        )
        pooling = [nn.AvgPool2d(stride)] if stride > 1 else []
        super().__init__(nn.Sigmoid(), layer, *pooling, nn.BatchNorm2d(out_channels))
        self.out_channels, self.radius = out_channels, max(layer.padding)
        self.searches_angles = is_trainable and angle_optimizer == "aoa"
        if self.searches_angles:
            layer.circuits.angles.requires_grad_(False)

    @property
    def quanvolution(self) -> Quanvolution:
        """The layer of circuits."""
        return cast(Quanvolution, self[1])
