"""The quanvolution on a CPU: the Numba loops as an autograd function, on torch's number of threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aoa.trainers.layers.kernels import cpu_loops
from aoa.trainers.layers.kernels.simd import LANE_COUNT
from aoa.trainers.layers.window_layout import WindowLayout

# Chunks are the unit of threading and of partial sums. Their size is fixed, so results do not depend on the threads.
_CHUNK_SEGMENTS = 8192 // LANE_COUNT


@lru_cache(maxsize=8)
def _plan_chunks(layout: WindowLayout, shape: torch.Size) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Return the arguments `windows`, `channels` and `segments` of each chunk, for padded images of `shape`."""
    batch_size, band_count, padded_height, padded_width = shape
    height, width = layout.get_output_size(shape)
    image, row, column = np.ix_(range(batch_size), range(height), range(0, width, LANE_COUNT))
    offsets = (image * band_count * padded_height + row) * padded_width + column
    pixels = (image * height + row) * width + column
    pixel_counts = np.minimum(width - column, LANE_COUNT)
    segments = np.stack(np.broadcast_arrays(offsets, pixels, pixel_counts), axis=-1).reshape(-1, 3)
    windows, channels = np.array(layout.get_window_indices(shape)), np.array(layout.first_channels)
    starts = range(0, len(segments), _CHUNK_SEGMENTS)
    return [(windows, channels, segments[start : start + _CHUNK_SEGMENTS]) for start in starts]


def _map_chunks(function: Callable[[tuple], Any], chunks: list) -> Iterator:
    thread_count = min(torch.get_num_threads(), len(chunks))
    if thread_count <= 1:
        yield from map(function, chunks)
    else:
        with ThreadPoolExecutor(thread_count) as executor:  # a persistent pool would hang after a fork
            yield from executor.map(function, chunks)


def _allocate_scratch(coefficients: np.ndarray) -> np.ndarray:
    size = cpu_loops.get_scratch_size(*coefficients.shape[:2])
    scratch = np.empty(size + LANE_COUNT, np.float32)
    return scratch[-scratch.ctypes.data // scratch.itemsize % LANE_COUNT :]  # no row may straddle two cache lines


class FusedExpectations(torch.autograd.Function):
    """`compute_expectations` for float32 tensors on a CPU."""

    @staticmethod
    def forward(context: Any, angles: Tensor, coefficients: Tensor, layout: WindowLayout) -> Tensor:
        angles = angles.contiguous()
        planes = np.empty((2, angles.numel() + LANE_COUNT), np.float32)
        planes[:, -LANE_COUNT:] = 0
        for function, plane in zip((torch.cos, torch.sin), planes, strict=True):
            function(angles, out=torch.from_numpy(plane[:-LANE_COUNT].reshape(angles.shape)))
        factors = coefficients.numpy().reshape(len(coefficients), -1, cpu_loops.INNER_COUNT).copy()
        context.arrays, context.shape, context.layout = (planes, factors), angles.shape, layout
        output = angles.new_empty(len(angles), *layout.get_output_size(angles.shape), len(factors))
        output_array = output.numpy()

        def write_chunk(chunk: tuple) -> None:
            cpu_loops.write_expectations(planes, *chunk, factors, _allocate_scratch(factors), output_array)

        list(_map_chunks(write_chunk, _plan_chunks(layout, angles.shape)))
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        planes, factors = context.arrays
        chunks = _plan_chunks(context.layout, context.shape)
        gradient_array = gradient.contiguous().numpy()
        angle_gradient = coefficient_gradient = None

        def add_input_gradient(chunk: tuple) -> None:
            scratch = _allocate_scratch(factors)
            cpu_loops.add_input_gradient(planes, *chunk, factors, gradient_array, scratch, qubit_gradients)

        def compute_coefficient_gradient(chunk: tuple) -> np.ndarray:
            lane_sums = np.zeros((*factors.shape, LANE_COUNT), np.float32)
            scratch = _allocate_scratch(factors)
            cpu_loops.add_coefficient_gradient(planes, *chunk, gradient_array, scratch, lane_sums)
            return np.einsum("...l->...", lane_sums)  # several times faster than `sum` on a short axis

        if context.needs_input_grad[0]:
            qubit_gradients = np.zeros((len(context.layout.offsets), context.shape.numel()), np.float32)
            list(_map_chunks(add_input_gradient, chunks))
            angle_gradient = torch.from_numpy(qubit_gradients.sum(axis=0).reshape(context.shape))
        if context.needs_input_grad[1]:
            total = sum(_map_chunks(compute_coefficient_gradient, chunks), np.zeros(factors.shape, np.float32))
            coefficient_gradient = torch.from_numpy(total.reshape(len(factors), -1))
        return angle_gradient, coefficient_gradient, None
