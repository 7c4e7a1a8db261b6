"""A quanvolution's circuits run by PennyLane: the reference of the tests and the baseline of the benchmarks."""

from contextlib import nullcontext

import pennylane as qml
import torch
from torch.nn import functional

from aoa.trainers import Quanvolution

ROTATIONS = (qml.RX, qml.RY, qml.RZ)
CONTROLLED_ROTATIONS = {"crx": qml.CRX, "cry": qml.CRY, "crz": qml.CRZ}


def apply_qaoa_layer(angles: torch.Tensor, wires: range) -> None:
    """Apply PennyLane's own QAOA layers, whose angles are half those of the rotation gates."""
    couplings = [qml.PauliZ(wire) @ qml.PauliZ((wire + 1) % len(wires)) for wire in wires]
    qml.qaoa.cost_layer(angles[0] / 2, qml.Hamiltonian([1.0] * len(wires), couplings))
    qml.qaoa.mixer_layer(angles[1] / 2, qml.qaoa.x_mixer(wires))


def run_with_pennylane(layer: Quanvolution, images: torch.Tensor) -> torch.Tensor:
    """Compute `layer(images)` on `default.qubit` with backpropagation, broadcast over all pixels."""
    circuits = layer.circuits
    wires = range(circuits.qubits)

    @qml.qnode(qml.device("default.qubit", wires=circuits.qubits), interface="torch", diff_method="backprop")
    def run_circuit(pixels: list[torch.Tensor], axes: list[list[int]], angles: torch.Tensor) -> list:
        for wire in wires:
            if circuits.hadamard:
                qml.Hadamard(wire)
            qml.RY(torch.pi * pixels[wire], wire)
        for layer_axes, layer_angles in zip(axes, angles, strict=True):
            if circuits.gate_set == "qaoa":
                apply_qaoa_layer(layer_angles, wires)
                continue
            for wire in wires:
                ROTATIONS[layer_axes[wire]](layer_angles[wire], wire)
            for wire in wires:
                pair = [wire, (wire + 1) % len(wires)]
                if circuits.gate_set == "cnot":
                    qml.CNOT(pair)
                else:
                    CONTROLLED_ROTATIONS[circuits.gate_set](layer_angles[len(wires) + wire], pair)
        return [qml.expval(qml.PauliZ(wire)) for wire in wires]

    batch_size, _, height, width = images.shape
    padded = functional.pad(images, layer.padding, mode="replicate")
    channels = []
    for bands, axes, angles in zip(layer.bands, circuits.axes.tolist(), circuits.angles, strict=True):
        pixels = [
            padded[:, band, row : row + height, column : column + width].flatten()
            for band, (row, column) in zip(bands, layer.offsets, strict=True)
        ]
        with nullcontext() if images.is_cpu else images.device:  # or PennyLane creates its initial state on the CPU
            channels += run_circuit(pixels, axes, angles)
    return torch.stack(channels).view(-1, batch_size, height, width).transpose(0, 1)
