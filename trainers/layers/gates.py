"""The gates of a stored circuit, as a list and as OpenQASM. It does not import torch, so that a report stays fast."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

GATE_SETS = ("cnot", "crx", "cry", "crz", "qaoa")
AXES = "xyz"
PAULI = {"x": np.array([[0, 1], [1, 0]]), "y": np.array([[0, -1j], [1j, 0]]), "z": np.diag([1, -1])}


class Gate(NamedTuple):
    """A gate's OpenQASM `name`, its `wires` with the control first, and its `angle` in radians if it has one."""

    name: str
    wires: tuple[int, ...]
    angle: float | None = None


def get_ring_pairs(qubits: int) -> list[tuple[int, int]]:
    """Return each of the `qubits` wires with its successor in a ring."""
    return [(wire, (wire + 1) % qubits) for wire in range(qubits)]


def iterate_gates(gate_set: str, axes: Sequence[Sequence[int]], angles: Sequence[Sequence[float]]) -> Iterator[Gate]:
    """Yield the gates after the encoding, for one circuit of `gate_set` with the `axes` and `angles` of each layer."""
    for layer_axes, layer_angles in zip(axes, angles, strict=True):
        qubits = len(layer_axes)
        if gate_set == "qaoa":
            cost_angle, mixer_angle = layer_angles
            yield from (Gate("rzz", wires, cost_angle) for wires in get_ring_pairs(qubits))
            yield from (Gate("rx", (wire,), mixer_angle) for wire in range(qubits))
            continue
        yield from (Gate(f"r{AXES[axis]}", (wire,), layer_angles[wire]) for wire, axis in enumerate(layer_axes))
        for index, wires in enumerate(get_ring_pairs(qubits), start=qubits):
            yield Gate("cx", wires) if gate_set == "cnot" else Gate(gate_set, wires, layer_angles[index])


def _format_gate(gate: Gate) -> list[str]:
    if gate.name == "rzz":  # stdgates.inc does not define it
        cnot = _format_gate(Gate("cx", gate.wires))
        return [*cnot, *_format_gate(Gate("rz", gate.wires[1:], gate.angle)), *cnot]
    name = gate.name if gate.angle is None else f"{gate.name}({gate.angle!r})"
    return [f"{name} {', '.join(f'q[{wire}]' for wire in gate.wires)};"]


def format_qasm(gates: Sequence[Gate], input_descriptions: Sequence[str], *, hadamard: bool) -> str:
    """Return a circuit as an OpenQASM 3 program.

    Args:
        gates: The gates after the encoding.
        input_descriptions: A comment on the input of each qubit.
        hadamard: Whether a Hadamard gate precedes the encoding.
    """
    wires = range(qubits := len(input_descriptions))
    lines = ["OPENQASM 3.0;", 'include "stdgates.inc";']
    lines += [f"// x{wire}: {description}" for wire, description in enumerate(input_descriptions)]
    lines += [*(f"input float x{wire};" for wire in wires), f"qubit[{qubits}] q;", f"bit[{qubits}] c;"]
    lines += [f"h q[{wire}];" for wire in wires if hadamard]
    lines += [f"ry(pi * x{wire}) q[{wire}];" for wire in wires]
    lines += [line for gate in gates for line in _format_gate(gate)]
    return "\n".join([*lines, "c = measure q;", ""])
