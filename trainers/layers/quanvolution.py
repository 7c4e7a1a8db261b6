"""The quanvolution (Henderson et al., 2020): a convolution whose filters are small quantum circuits."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from aoa.trainers.errors import InputError
from aoa.trainers.layers.bilinear import compute_expectations
from aoa.trainers.layers.circuits import RandomCircuits
from aoa.trainers.layers.gates import format_qasm
from aoa.trainers.layers.window_layout import WindowLayout


class Quanvolution(nn.Module):
    """An exact simulation of `out_channels / qubits` circuits that slide over an image and keep its size.

    Each qubit reads one pixel x of a window of two rows as the rotation RY(pi x), so inputs belong in [0, 1]. Each
    gives one channel, the expectation of Z after the circuit. The image is padded by replication.

    Args:
        in_channels: Bands of the input. They are divided among the circuits, or among the qubits if there are fewer
            circuits than bands.
        out_channels: A multiple of `qubits`, and at least `in_channels`.
        depth: Layers of one rotation per qubit and a ring of entanglers.
        dilation: Distance between the window's pixels.
        qubits: 2 to 6.
        gate_set: The entangler: "cnot", or the controlled rotation "crx", "cry" or "crz". With "qaoa", a layer is a
            ring of ZZ rotations and then an X rotation of each qubit.
        hadamard: Whether a Hadamard gate precedes the encoding.
        mix_bands: Whether the qubits of a circuit read consecutive bands even if there is a circuit for each band.
        trainable: Whether the angles are parameters.
        seed: Determines the axes and the initial angles.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        depth: int = 2,
        dilation: int = 1,
        qubits: int = 4,
        gate_set: str = "cnot",
        hadamard: bool = False,
        mix_bands: bool = False,
        trainable: bool = False,
        seed: int = 0,
    ) -> None:
        super().__init__()
        circuit_count, remainder = divmod(out_channels, max(qubits, 1))
        self.circuits = RandomCircuits(
            circuit_count,
            qubits=qubits,
            depth=depth,
            gate_set=gate_set,
            hadamard=hadamard,
            trainable=trainable,
            seed=seed,
        )
        if remainder or not 1 <= in_channels <= out_channels:
            raise InputError(
                f"out_channels must be a multiple of the {qubits} qubits and at least in_channels ({in_channels}), "
                f"not {out_channels}."
            )
        if dilation < 1:
            raise InputError(f"dilation must be at least 1, not {dilation}.")
        self.in_channels, self.out_channels = in_channels, out_channels

        column_count = (qubits + 1) // 2
        #: The row and column of each qubit's pixel, relative to the window's top-left corner.
        self.offsets = [(wire // column_count * dilation, wire % column_count * dilation) for wire in range(qubits)]
        height, width = dilation, (column_count - 1) * dilation
        self.padding = (width // 2, width - width // 2, height // 2, height - height // 2)
        #: The band that each qubit of each circuit reads.
        self.bands = [
            tuple(
                (circuit * in_channels // circuit_count + (wire if mix_bands else 0)) % in_channels
                if in_channels <= circuit_count
                else (circuit * qubits + wire) % in_channels
                for wire in range(qubits)
            )
            for circuit in range(circuit_count)
        ]

    def forward(self, images: Tensor, coefficients: Tensor | None = None) -> Tensor:
        """Apply the circuits to `images`, or other `coefficients` from `circuits.compute_coefficients`."""
        if images.ndim != 4 or images.shape[1] != self.in_channels:
            raise InputError(f"Expected images of shape (N, {self.in_channels}, H, W), not {tuple(images.shape)}.")
        if coefficients is None:
            coefficients = self.circuits.get_coefficients()
        angles = functional.pad(torch.pi * images.to(coefficients.dtype), self.padding, mode="replicate")
        device_type = images.device.type
        dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else angles.dtype
        layout = WindowLayout.group_circuits(self.offsets, self.bands)
        return compute_expectations(angles, coefficients, layout, dtype).permute(0, 3, 1, 2)

    def to_qasm(self) -> list[str]:
        """Return each circuit as an OpenQASM 3 program, whose inputs x0, x1, ... are the window's pixels."""
        left, _, top, _ = self.padding
        programs = []
        for circuit_index, bands in enumerate(self.bands):
            descriptions = [
                f"input channel {band}, row offset {row - top}, column offset {column - left}"
                for band, (row, column) in zip(bands, self.offsets, strict=True)
            ]
            gates = self.circuits.list_gates(circuit_index)
            programs.append(format_qasm(gates, descriptions, hadamard=self.circuits.hadamard))
        return programs
