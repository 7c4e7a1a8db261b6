"""The diagram of a model's first circuit. It is read from the model file without torch or a custom model's code."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import safetensors
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from aoa.trainers.checkpoints.metadata import read_metadata
from aoa.trainers.layers.gates import Gate, iterate_gates

# The checkpoint keys of the circuits of the `--quantum` stem and of `qdcnn`, at any `downscale` and `stem_stride`.
_STEM_ANGLES_KEY = re.compile(r"(network\.)*(stem|(full|half)_size\.0(\.0)?)\.1\.circuits\.angles")
_MAX_DRAWN_DEPTH = 12
_COLUMNS_PER_ROW = 18
_ENCODING_COLOR, _ROTATION_COLOR, _ENTANGLER_COLOR = "#e6e9ec", "#d3e6f5", "#ffe3c2"


def plot_first_circuit(model: bytes) -> Figure | None:
    """Draw the first circuit of the stem in the model file content `model`, or return None if it has no such stem."""
    tensors = dict(safetensors.deserialize(model))
    if (key := next(filter(_STEM_ANGLES_KEY.fullmatch, tensors), None)) is None:
        return None
    angles, axes = (
        np.frombuffer(tensors[name]["data"], dtype).reshape(tensors[name]["shape"])
        for name, dtype in [(key, "<f4"), (key.removesuffix("angles") + "axes", "<i8")]
    )
    parameters, (circuit_count, depth, qubits) = read_metadata(model).parameters, axes.shape
    gate_set, drawn = str(parameters.get("gate_set", "cnot")), (0, slice(_MAX_DRAWN_DEPTH))
    gates = [Gate("h", (wire,)) for wire in range(qubits) if parameters.get("hadamard")]
    gates += [Gate("encoding", (wire,)) for wire in range(qubits)]
    gates += iterate_gates(gate_set, axes[drawn].tolist(), angles[drawn].tolist())
    gates += [Gate("measurement", (wire,)) for wire in range(qubits)]
    title = f"The first of {circuit_count} circuits: {qubits} qubits, gate set {gate_set}, depth {depth}"
    return _plot_gates(gates, qubits, title + f" (first {_MAX_DRAWN_DEPTH} layers)" * (depth > _MAX_DRAWN_DEPTH))


def _assign_columns(gates: Sequence[Gate]) -> list[int]:
    """Return the column of each gate. Consecutive one-qubit gates on increasing wires share one."""
    columns = [0]
    for previous, gate in pairwise(gates):
        shares_column = len(previous.wires) == len(gate.wires) == 1 and previous.wires < gate.wires
        columns.append(columns[-1] + (not shares_column))
    return columns


def _plot_gates(gates: Sequence[Gate], qubits: int, title: str) -> Figure:
    columns = _assign_columns(gates)
    row_count, row_height = columns[-1] // _COLUMNS_PER_ROW + 1, qubits + 0.6
    height = 0.4 + 0.5 * row_count * row_height
    figure = Figure(figsize=(10, height))
    axes = figure.add_axes((0, 0, 1, 1 - 0.4 / height))
    axes.set(xlim=(-1.3, _COLUMNS_PER_ROW - 0.3), ylim=(row_count * row_height - 0.7, -0.7))
    axes.set_axis_off()
    axes.set_title(title, loc="left")
    for row in range(row_count):
        column_count = min(columns[-1] - row * _COLUMNS_PER_ROW, _COLUMNS_PER_ROW - 0.5)
        wire_positions = row * row_height + np.arange(qubits)
        axes.hlines(wire_positions, -0.6, column_count, color="0.3", linewidth=1, zorder=0)
        for wire, y in enumerate(wire_positions):
            axes.text(-0.7, y, f"q{wire}", ha="right", va="center")
    for gate, column in zip(gates, columns, strict=True):
        row, x = divmod(column, _COLUMNS_PER_ROW)
        _draw_gate(axes, gate, x, [row * row_height + wire for wire in gate.wires])
    return figure


def _draw_gate(axes: Axes, gate: Gate, x: int, wire_positions: list[float]) -> None:
    """Draw `gate` in column `x`: a dot on its control, and a box or the CNOT symbol on each other wire."""
    *controls, target = wire_positions
    if controls:
        axes.plot([x, x], wire_positions, color="0.15", linewidth=1.2, marker="o", markersize=6, markevery=[0])
    if gate.name == "cx":
        axes.plot(x, target, marker="o", markersize=14, color="0.15", markerfacecolor="white")
        axes.plot(x, target, marker="+", markersize=14, color="0.15")
        return
    if gate.angle is None:
        label = {"h": "H", "encoding": f"RY\nπx{gate.wires[0]}", "measurement": "⟨Z⟩"}[gate.name]
        color = _ENCODING_COLOR
    else:
        label = f"{gate.name.removeprefix('c').upper()}\n{gate.angle:.2f}"
        color = _ENTANGLER_COLOR if controls else _ROTATION_COLOR
    box = {"boxstyle": "square,pad=0.3", "facecolor": color, "edgecolor": "0.3"}
    for y in wire_positions if gate.name == "rzz" else [target]:
        axes.text(x, y, label, ha="center", va="center", fontsize=8, bbox=box)
