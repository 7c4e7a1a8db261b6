"""Circuits as plane rotations of an observable's coefficients in the basis of the 4^n Pauli strings.

Conjugating an observable by exp(-i angle P / 2) rotates pairs of its coefficients by the angle. A CNOT only permutes
and negates them, which the indices of the other rotations absorb. The coefficients of the strings without a Y are
those of the products of (1, cos, sin), so no matrix is ever formed.
"""

from functools import cache, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from aoa.trainers.layers.gates import AXES, PAULI, Gate, iterate_gates

_LETTERS = "i" + AXES


class PauliProgram(NamedTuple):
    """The rotations of each circuit, from its last gate to its first.

    Attributes:
        pairs: (circuits, rotations, 4^n / 4, 2), the indices of the coefficients that each rotation mixes.
        angle_indices: (rotations,), the flat index of each rotation's angle within its circuit.
        angle_factors: (rotations,), the factor of that angle.
        observables: (qubits,), the index of each qubit's Z before the first rotation.
        term_indices: (circuits, 3^n), the index of each product's coefficient after the last rotation.
        term_signs: (circuits, 3^n), the sign of that coefficient.
    """

    pairs: ndarray
    angle_indices: ndarray
    angle_factors: ndarray
    observables: ndarray
    term_indices: ndarray
    term_signs: ndarray


def _create_matrix(letters: str | tuple[str, ...]) -> ndarray:
    return reduce(np.kron, [PAULI.get(letter, np.eye(2)) for letter in letters])


@cache
def _compute_transfer_matrix(generator: str | None) -> ndarray:
    """Return, in the Pauli basis, the map Q -> Re(i P Q) for the string P = `generator`, or conjugation by a CNOT."""
    strings = np.array([_create_matrix(letters) for letters in product(_LETTERS, repeat=len(generator or "cx"))])
    cnot = np.eye(4)[[0, 1, 3, 2]]
    images = 1j * _create_matrix(generator) @ strings if generator else cnot @ strings @ cnot
    return (np.einsum("aij,bji->ab", strings, images).real / strings.shape[1]).round().astype(np.int32)


def _decompose_rotation(gate: Gate) -> list[tuple[str, float]]:
    """Return the commuting Pauli rotations that make up `gate`: each one's string, and its share of the angle."""
    if gate.name.startswith("cr"):
        return [(f"i{gate.name[2]}", 0.5), (f"z{gate.name[2]}", -0.5)]
    return [(gate.name.removeprefix("r"), 1.0)]


def _compile_circuit(gates: list[Gate], qubits: int) -> tuple[list[ndarray], list[tuple[float, float]], ndarray]:
    """Return each rotation's pairs, its angle and factor, and the final label of each string."""
    # A label is the 1-based index at which a string's coefficient is stored, with the sign that it is stored with.
    labels = np.arange(1, 4**qubits + 1, dtype=np.int32).reshape((4,) * qubits)
    pairs, angles = [], []
    for gate in reversed(gates):
        view = np.moveaxis(labels, gate.wires, range(len(gate.wires)))
        rows = view.reshape(4 ** len(gate.wires), -1)
        if gate.angle is None:
            view[...] = (_compute_transfer_matrix(None) @ rows).reshape(view.shape)
            continue
        for generator, factor in _decompose_rotation(gate):
            pair = rows[np.array(np.nonzero(_compute_transfer_matrix(generator) == 1))].reshape(2, -1)
            pairs.append(abs(np.where(pair[0] * pair[1] > 0, pair, pair[::-1])).T - 1)
            angles.append((gate.angle, factor))
    return pairs, angles, labels


def compile_program(gate_set: str, hadamard: bool, axes: ndarray, angles_per_layer: int) -> PauliProgram:
    """Return the program of circuits with the given `axes` (circuits, depth, qubits), as in `RandomCircuits`."""
    _, depth, qubits = axes.shape
    angle_indices = np.arange(depth * angles_per_layer).reshape(depth, -1).tolist()  # in place of the angles
    circuits = [_compile_circuit(list(iterate_gates(gate_set, row, angle_indices)), qubits) for row in axes.tolist()]
    pairs, angles, labels = map(np.stack, zip(*circuits, strict=True))
    letters, signs = ("ixz", [1, 1, -1]) if hadamard else ("izx", [1, 1, 1])
    term_strings = np.ix_(range(len(axes)), *[list(map(_LETTERS.index, letters))] * qubits)
    term_signs: ndarray = reduce(np.kron, [np.array(signs)] * qubits)
    terms = labels[term_strings].reshape(len(axes), -1) * term_signs
    return PauliProgram(
        pairs=np.array(pairs, np.uint16, order="C"),
        angle_indices=angles[0, :, 0].astype(np.intp),
        angle_factors=angles[0, :, 1].copy(),
        observables=_LETTERS.index("z") * 4 ** np.arange(qubits - 1, -1, -1),
        term_indices=np.array(abs(terms) - 1, np.uint16, order="C"),
        term_signs=np.array(np.sign(terms), np.float32, order="C"),
    )
