"""The circuits' coefficients on a CPU: a `PauliProgram` run by Numba, with one observable in each SIMD lane."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from aoa.trainers.layers.kernels.pauli_program import PauliProgram, compile_program
from aoa.trainers.layers.kernels.simd import LANE_COUNT, compile_kernel, fill, gather, load, scatter, store


@compile_kernel
def _write_coefficients(program: PauliProgram, angles: ndarray, states: ndarray, coefficients: ndarray) -> None:
    """Evolve the zeroed `states` (circuits, 4^n, lanes), and write `coefficients` (circuits * qubits, 3^n)."""
    pairs, qubit_count, term_count = program.pairs, len(program.observables), coefficients.shape[1]
    for circuit in range(len(states)):
        start = circuit * states.shape[1] * LANE_COUNT
        for qubit in range(qubit_count):
            states[circuit, program.observables[qubit], qubit] = 1
        for rotation in range(pairs.shape[1]):
            angle = program.angle_factors[rotation] * angles[circuit, program.angle_indices[rotation]]
            cos, sin = fill(math.cos(angle), 1), fill(math.sin(angle), 1)
            for pair in range(pairs.shape[2]):
                first = start + pairs[circuit, rotation, pair, 0] * LANE_COUNT
                second = start + pairs[circuit, rotation, pair, 1] * LANE_COUNT
                x, y = load(states, first, 1), load(states, second, 1)
                store(states, first, cos * x + sin * y)
                store(states, second, cos * y - sin * x)
        for term in range(term_count):
            values = load(states, start + program.term_indices[circuit, term] * LANE_COUNT, 1)
            values = values * fill(program.term_signs[circuit, term], 1)
            scatter(coefficients, circuit * qubit_count * term_count + term, term_count, qubit_count, values)


@compile_kernel
def _add_angle_gradient(
    program: PauliProgram, angles: ndarray, states: ndarray, gradient: ndarray, adjoints: ndarray, lane_sums: ndarray
) -> None:
    """Undo the rotations of `states` and of the zeroed `adjoints`, adding to `lane_sums` (circuits, angles, lanes)."""
    pairs, qubit_count, term_count = program.pairs, len(program.observables), gradient.shape[1]
    for circuit in range(len(states)):
        start = circuit * states.shape[1] * LANE_COUNT
        for term in range(term_count):
            values = gather(gradient, circuit * qubit_count * term_count + term, term_count, qubit_count)
            values = values * fill(program.term_signs[circuit, term], 1)
            store(adjoints, start + program.term_indices[circuit, term] * LANE_COUNT, values)
        for rotation in range(pairs.shape[1] - 1, -1, -1):
            factor, angle_index = program.angle_factors[rotation], program.angle_indices[rotation]
            angle = factor * angles[circuit, angle_index]
            cos, sin, total = fill(math.cos(angle), 1), fill(math.sin(angle), 1), fill(0, 1)
            for pair in range(pairs.shape[2]):
                first = start + pairs[circuit, rotation, pair, 0] * LANE_COUNT
                second = start + pairs[circuit, rotation, pair, 1] * LANE_COUNT
                x, y = load(states, first, 1), load(states, second, 1)
                x_gradient, y_gradient = load(adjoints, first, 1), load(adjoints, second, 1)
                total += x_gradient * y - y_gradient * x
                store(states, first, cos * x - sin * y)
                store(states, second, cos * y + sin * x)
                store(adjoints, first, cos * x_gradient - sin * y_gradient)
                store(adjoints, second, cos * y_gradient + sin * x_gradient)
            index = (circuit * angles.shape[1] + angle_index) * LANE_COUNT
            store(lane_sums, index, load(lane_sums, index, 1) + total * fill(factor, 1))


@lru_cache(maxsize=16)
def _get_program(gate_set: str, hadamard: bool, axes: bytes, shape: tuple, angles_per_layer: int) -> PauliProgram:
    return compile_program(gate_set, hadamard, np.frombuffer(axes, np.int64).reshape(shape), angles_per_layer)


class FusedCoefficients(torch.autograd.Function):
    """`RandomCircuits.compute_coefficients` for float32 angles on a CPU."""

    @staticmethod
    def forward(context: Any, angles: Tensor, axes: Tensor, gate_set: str, hadamard: bool) -> Tensor:
        circuit_count, _, qubits = axes.shape
        program = _get_program(gate_set, hadamard, axes.numpy().tobytes(), axes.shape, angles.shape[2])
        angle_array = angles.numpy().reshape(circuit_count, -1).copy()
        states = np.zeros((circuit_count, 4**qubits, LANE_COUNT), np.float32)
        coefficients = np.empty((circuit_count * qubits, 3**qubits), np.float32)
        _write_coefficients(program, angle_array, states, coefficients)
        context.arrays, context.shape = (program, angle_array, states), angles.shape
        return torch.from_numpy(coefficients)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        program, angles, states = context.arrays
        adjoints, lane_sums = np.zeros(states.shape, np.float32), np.zeros((*angles.shape, LANE_COUNT), np.float32)
        _add_angle_gradient(program, angles, states.copy(), gradient.contiguous().numpy(), adjoints, lane_sums)
        return torch.from_numpy(lane_sums.sum(axis=-1).reshape(context.shape)), None, None, None
