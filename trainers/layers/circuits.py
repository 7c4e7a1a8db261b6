"""Seeded quantum circuits, and their exact compilation to polynomial coefficients.

Qubit q is encoded as RY(pi x_q), so the state is a product of the density matrices (I + cos Z + sin X) / 2. Whatever
unitary follows, the expectation of each Z is therefore linear in the 3^n products of (1, cos pi x_q, sin pi x_q).

A complex matrix A + iB is stored as the real matrix [[A, -B], [B, A]]: every device and ONNX can multiply those.
"""

import math
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from aoa.names import format_unknown_name
from aoa.trainers.errors import InputError
from aoa.trainers.layers.gates import AXES, GATE_SETS, PAULI, Gate, get_ring_pairs, iterate_gates
from aoa.trainers.layers.kernels import is_traced, supports_numba

_IDENTITY = np.eye(2)
_PROJECT_ZERO, _PROJECT_ONE = np.diag([1, 0]), np.diag([0, 1])


def _expand_operator(qubits: int, factors: dict[int, np.ndarray]) -> np.ndarray:
    """Return the operator on all `qubits` that applies `factors` by wire, and the identity elsewhere."""
    return reduce(np.kron, [factors.get(wire, _IDENTITY) for wire in range(qubits)])


def _convert_to_real(matrices: Iterable) -> Tensor:
    array = np.array(matrices, dtype=complex)
    return torch.tensor(np.block([[array.real, -array.imag], [array.imag, array.real]]), dtype=torch.float32)


def _create_entangler_terms(qubits: int, gate_set: str) -> Tensor:
    """Return each ring gate as three matrices: the constant, cos(angle / 2) and sin(angle / 2) terms."""
    terms = []
    for control, target in get_ring_pairs(qubits):
        inactive = _expand_operator(qubits, {control: _PROJECT_ZERO})
        if gate_set == "cnot":
            flip = _expand_operator(qubits, {control: _PROJECT_ONE, target: PAULI["x"]})
            terms.append([inactive + flip, 0 * inactive, 0 * inactive])
        elif gate_set == "qaoa":
            generator = _expand_operator(qubits, {control: PAULI["z"], target: -1j * PAULI["z"]})
            terms.append([0 * inactive, np.eye(2**qubits), generator])
        else:
            generator = _expand_operator(qubits, {control: _PROJECT_ONE, target: -1j * PAULI[gate_set[-1]]})
            terms.append([inactive, _expand_operator(qubits, {control: _PROJECT_ONE}), generator])
    return _convert_to_real(terms).transpose(0, 1).contiguous()


def _create_encoding_basis(qubits: int, hadamard: bool) -> Tensor:
    """Return the encoded state's matrix for each of the 3^n products, flattened into a column."""
    # After a Hadamard gate, the rotation starts from X and moves toward -Z.
    qubit_basis = [_IDENTITY, PAULI["x"], -PAULI["z"]] if hadamard else [_IDENTITY, PAULI["z"], PAULI["x"]]
    factors: list[np.ndarray] = [np.array(qubit_basis, dtype=np.float32) / 2] * qubits
    states = reduce(np.kron, factors)
    return torch.tensor(states.reshape(3**qubits, -1).T)


def _multiply_in_order(gates: Tensor) -> Tensor:
    """Multiply `gates` (circuits, gates, size, size), first gate rightmost, in a logarithmic number of calls."""
    while gates.shape[1] > 1:
        paired_count = gates.shape[1] // 2 * 2
        products = gates[:, 1:paired_count:2] @ gates[:, 0:paired_count:2]
        gates = products if paired_count == gates.shape[1] else torch.cat([products, gates[:, paired_count:]], dim=1)
    return gates[:, 0]


class _CachedCoefficients(NamedTuple):
    angles: Tensor
    axes: Tensor
    coefficients: Tensor

    def is_valid_for(self, angles: Tensor, axes: Tensor) -> bool:
        """Compare values, because version counters miss writes through `.data`, NumPy or a CUDA graph."""
        is_same_type = (angles.device, angles.dtype) == (self.angles.device, self.angles.dtype)
        return is_same_type and torch.equal(angles, self.angles) and torch.equal(axes, self.axes)


class RandomCircuits(nn.Module):
    """Circuits whose layers rotate each qubit about a random axis and then entangle the qubits in a ring.

    A QAOA layer instead applies a ring of ZZ rotations by one angle, and then rotates each qubit about X by another.

    Args:
        count: The number of circuits.
        qubits: Qubits per circuit, from 2 to 6.
        depth: Layers per circuit.
        gate_set: The entangling gate, one of `GATE_SETS`.
        hadamard: Whether a Hadamard gate precedes the encoding.
        trainable: Whether the angles are parameters.
        seed: Determines the axes and the initial angles.
    """

    axes: Tensor
    angles: Tensor
    generators: Tensor
    entanglers: Tensor
    signs: Tensor
    basis: Tensor

    def __init__(
        self, count: int, *, qubits: int, depth: int, gate_set: str, hadamard: bool, trainable: bool, seed: int
    ) -> None:
        super().__init__()
        if not 2 <= qubits <= 6:
            raise InputError(f"qubits must be from 2 to 6, not {qubits}.")
        if depth < 1:
            raise InputError(f"The circuit depth must be at least 1, not {depth}.")
        if gate_set not in GATE_SETS:
            raise InputError(format_unknown_name("gate set", gate_set, GATE_SETS))
        self.qubits, self.gate_set, self.hadamard = qubits, gate_set, hadamard
        self._cache: _CachedCoefficients | None = None

        rng = np.random.default_rng(seed)
        # The axes are saved with the angles, so a checkpoint does not depend on the random number generator.
        axis_count = 1 if gate_set == "qaoa" else len(AXES)
        self.register_buffer("axes", torch.from_numpy(rng.integers(axis_count, size=(count, depth, qubits))))
        angles_per_layer = {"cnot": qubits, "qaoa": 2}.get(gate_set, 2 * qubits)
        angles = torch.tensor(rng.uniform(0, 2 * math.pi, (count, depth, angles_per_layer)), dtype=torch.float32)
        if trainable:
            self.angles = nn.Parameter(angles)
        else:
            self.register_buffer("angles", angles)

        generators = [_expand_operator(qubits, {wire: -1j * PAULI[axis]}) for wire in range(qubits) for axis in AXES]
        signs = [np.tile(_expand_operator(qubits, {wire: PAULI["z"]}).diagonal(), 2) for wire in range(qubits)]
        self.register_buffer("generators", _convert_to_real(generators), persistent=False)
        self.register_buffer("entanglers", _create_entangler_terms(qubits, gate_set), persistent=False)
        self.register_buffer("signs", torch.tensor(np.array(signs), dtype=torch.float32), persistent=False)
        self.register_buffer("basis", _create_encoding_basis(qubits, hadamard), persistent=False)

    def get_coefficients(self) -> Tensor:
        """Return `compute_coefficients()`, from a cache unless it needs a gradient. Do not modify the result."""
        angles = self.angles
        if is_traced() or (angles.requires_grad and torch.is_grad_enabled()) or angles.is_meta:
            return self.compute_coefficients()
        if angles.is_cuda and torch.cuda.is_current_stream_capturing():  # a graph must follow later changes too
            return self.compute_coefficients()
        if self._cache is None or not self._cache.is_valid_for(angles, self.axes):
            with torch.inference_mode(False), torch.no_grad():  # a later training step may save them for backward
                self._cache = _CachedCoefficients(angles.clone(), self.axes.clone(), self.compute_coefficients())
        return self._cache.coefficients

    def compute_coefficients(self, angles: Tensor | None = None) -> Tensor:
        """Return each Z expectation's coefficients of the products, (circuits * qubits, 3^qubits). Differentiable.

        Args:
            angles: Replaces the circuits' own angles, and has their shape.
        """
        angles = self.angles if angles is None else angles
        if angles.shape != self.angles.shape:  # the kernel does not check bounds
            raise InputError(f"angles must have the shape {tuple(self.angles.shape)}, not {tuple(angles.shape)}.")
        if supports_numba(angles):
            from aoa.trainers.layers.kernels.cpu_coefficients import FusedCoefficients

            return FusedCoefficients.apply(angles, self.axes, self.gate_set, self.hadamard)
        with torch.autocast(self.angles.device.type, enabled=False):
            gates = self._compute_gates(angles)
            # Encoded states are real, so only the left half of the real form acts on them.
            unitary = _multiply_in_order(gates)[:, None, :, : 2**self.qubits]
            observables = (unitary * self.signs[:, :, None]).mT @ unitary
            return observables.flatten(0, 1).flatten(1) @ self.basis

    def _compute_gates(self, angles: Tensor) -> Tensor:
        qubits, device, is_qaoa = self.qubits, angles.device, self.gate_set == "qaoa"
        half_angles = angles[..., None, None] / 2
        cos, sin = half_angles.cos(), half_angles.sin()
        # A QAOA layer has one angle for its ring and one for its rotations, which are broadcast.
        ring_slice, rotation_slice = (slice(1), slice(1, 2)) if is_qaoa else (slice(qubits, None), slice(qubits))
        identity = torch.eye(2 ** (qubits + 1), dtype=half_angles.dtype, device=device)
        generators = self.generators[3 * torch.arange(qubits, device=device) + self.axes]
        rotations = cos[:, :, rotation_slice] * identity + sin[:, :, rotation_slice] * generators
        constant, cos_term, sin_term = self.entanglers
        if self.gate_set == "cnot":
            ring = _multiply_in_order(constant[None]).expand(*self.axes.shape[:2], 1, -1, -1)
        else:
            ring = constant + cos[:, :, ring_slice] * cos_term + sin[:, :, ring_slice] * sin_term
        return torch.cat([ring, rotations] if is_qaoa else [rotations, ring], dim=2).flatten(1, 2)

    def list_gates(self, circuit_index: int) -> list[Gate]:
        """Return the gates after the encoding, for the circuit at `circuit_index`."""
        axes, angles = self.axes[circuit_index].tolist(), self.angles[circuit_index].tolist()
        return list(iterate_gates(self.gate_set, axes, angles))
