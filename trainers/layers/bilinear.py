"""Evaluation of compiled circuits: a coefficient matrix times the products of the qubits' terms.

This is the reference implementation, in torch operations, and the choice between it and a kernel.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from aoa.trainers.errors import InputError
from aoa.trainers.layers.kernels import supports_numba, supports_triton
from aoa.trainers.layers.window_layout import WindowLayout

_TILE_TERMS = 81 * 2**20  # bounds the memory of the products


def _multiply_terms(terms: Sequence[Tensor]) -> Tensor:
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return (_multiply_terms(terms[:half]).unsqueeze(-2) * _multiply_terms(terms[half:]).unsqueeze(-3)).flatten(-3, -2)


def _compute_products(values: Tensor) -> Tensor:
    """Map (3 qubits, pixels) to (3^qubits, pixels): every product of one of three terms per qubit."""
    return _multiply_terms(values.contiguous().split(3, dim=-2))


def _iterate_tiles(windows: Tensor, channels: Sequence[slice]) -> Iterator[tuple[int, slice, slice]]:
    """Yield the group, the pixels and the output channels of each tile."""
    tile_size = _TILE_TERMS // 3 ** (windows.shape[1] // 3)
    for start in range(0, windows.shape[2], tile_size):
        for group, rows in enumerate(channels):
            yield group, slice(start, start + tile_size), rows


class _TiledExpectations(torch.autograd.Function):
    """Recomputes the products in the backward pass, because they are many times larger than the input."""

    @staticmethod
    def forward(context: Any, windows: Tensor, coefficients: Tensor, channels: Sequence[slice]) -> Tensor:
        context.save_for_backward(windows, coefficients)
        context.channels = channels
        result = coefficients.new_empty(windows.shape[2], len(coefficients))
        for group, pixels, rows in _iterate_tiles(windows, channels):
            # Multiplying in this order and transposing afterwards is several times faster for a few rows.
            result[pixels, rows] = (coefficients[rows] @ _compute_products(windows[group, :, pixels])).T
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        windows, coefficients = context.saved_tensors
        windows_gradient = torch.empty_like(windows) if context.needs_input_grad[0] else None
        # A 16-bit sum would round off the later tiles.
        accumulator_dtype = torch.promote_types(coefficients.dtype, torch.float32)
        coefficients_gradient = (
            torch.zeros_like(coefficients, dtype=accumulator_dtype) if context.needs_input_grad[1] else None
        )
        for group, pixels, rows in _iterate_tiles(windows, context.channels):
            values = windows[group, :, pixels].detach().requires_grad_(windows_gradient is not None)
            with torch.enable_grad():
                products = _compute_products(values)
            tile_gradient = gradient[pixels, rows].contiguous().T
            if coefficients_gradient is not None:
                coefficients_gradient[rows] += tile_gradient @ products.T
            if windows_gradient is not None:
                products_gradient = coefficients[rows].T @ tile_gradient
                windows_gradient[group, :, pixels] = torch.autograd.grad(products, values, products_gradient)[0]
        return windows_gradient, coefficients_gradient, None


def compute_reference_expectations(
    angles: Tensor, coefficients: Tensor, layout: WindowLayout, dtype: torch.dtype
) -> Tensor:
    """`compute_expectations` in torch operations, which run on every device and can be traced."""
    height, width = layout.get_output_size(angles.shape)
    band_angles, coefficients = angles.transpose(0, 1).contiguous(), coefficients.to(dtype)
    cos, sin = band_angles.cos().to(dtype), band_angles.sin().to(dtype)
    planes = torch.stack([torch.ones_like(cos), cos, sin], dim=1).unbind()
    shifted_planes = [
        planes[band][:, :, row : row + height, column : column + width]
        for bands in layout.bands
        for band, (row, column) in zip(bands, layout.offsets, strict=True)
    ]
    windows = torch.stack(shifted_planes).reshape(len(layout.bands), 3 * len(layout.offsets), -1)
    channels = [slice(*bounds) for bounds in pairwise(layout.first_channels)]
    if torch.compiler.is_compiling():  # a traced graph cannot loop over a size that varies
        groups = zip(windows.unbind(), channels, strict=True)
        result = torch.cat([_compute_products(values).T @ coefficients[rows].T for values, rows in groups], dim=1)
    else:
        result = _TiledExpectations.apply(windows, coefficients, channels)
    return result.view(angles.shape[0], height, width, layout.first_channels[-1])


def compute_expectations(angles: Tensor, coefficients: Tensor, layout: WindowLayout, dtype: torch.dtype) -> Tensor:
    """Return the expectation values, (N, H, W, output channels).

    Args:
        angles: The encoding angle of each pixel of the padded images, (N, bands, padded H, padded W).
        coefficients: (output channels, 3^qubits).
        layout: The pixels that the circuits read.
        dtype: The dtype of the result.
    """
    expected_shape = (layout.first_channels[-1], 3 ** len(layout.offsets))
    if coefficients.shape != expected_shape:  # the kernels do not check bounds
        raise InputError(f"coefficients must have the shape {expected_shape}, not {tuple(coefficients.shape)}.")
    if supports_numba(angles, coefficients):
        from aoa.trainers.layers.kernels.cpu_expectations import FusedExpectations

        return FusedExpectations.apply(angles, coefficients, layout).to(dtype)
    if supports_triton(angles, coefficients):
        from aoa.trainers.layers.kernels.triton_expectations import TritonExpectations

        return TritonExpectations.apply(angles, coefficients, layout, dtype)
    return compute_reference_expectations(angles, coefficients, layout, dtype)
