"""The quanvolution on CUDA: Triton kernels that form the products in registers, inside the matrix product.

A channel block is up to `_BLOCK_CHANNELS` output channels of one group.

Shared arguments:
    planes: (2, padded pixels), the cosines and sines of the padded images.
    blocks: (channel blocks, 2 + 3 qubits), each block's first channel and end, and each qubit's band, row and column.
    sizes: The batch size, the band count, the padded height and width, and the output's height and width.
"""

from functools import cache
from itertools import pairwise
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from aoa.trainers.layers.window_layout import WindowLayout

_BLOCK_PIXELS, _BLOCK_TERMS, _BLOCK_CHANNELS = tl.constexpr(64), tl.constexpr(32), tl.constexpr(16)
_CHUNK_BLOCKS = tl.constexpr(32)  # pixel blocks per partial sum; atomic additions would not be reproducible


@triton.jit
def _locate_pixels(pixel_block, sizes):
    """Return a block's flat output pixels, their offsets in a plane, and which of them exist."""
    batch_size, band_count, padded_height, padded_width, height, width = sizes
    pixels = pixel_block.to(tl.int64) * _BLOCK_PIXELS + tl.arange(0, _BLOCK_PIXELS)
    rows = pixels // width
    images = rows // height
    offsets = (images * band_count * padded_height + rows % height) * padded_width + pixels % width
    return pixels, offsets, images < batch_size


@triton.jit
def _locate_channels(blocks, block_index, qubit_count: tl.constexpr):
    """Return a block's row of `blocks`, its channels, and which of them exist."""
    block = blocks + block_index * (2 + 3 * qubit_count)
    channels = tl.load(block) + tl.arange(0, _BLOCK_CHANNELS)
    return block, channels, channels < tl.load(block + 1)


@triton.jit
def _locate_qubit(block, qubit, sizes):
    window = block + 2 + 3 * qubit
    return (tl.load(window) * sizes[2] + tl.load(window + 1)) * sizes[3] + tl.load(window + 2)


@triton.jit
def _compute_products(
    planes, plane_size, block, offsets, is_pixel, terms, sizes, qubit_count: tl.constexpr, derived_qubit: tl.constexpr
):
    """Return the products (pixels, terms), differentiated by the angle of `derived_qubit` unless it is -1."""
    products = tl.full((_BLOCK_PIXELS, _BLOCK_TERMS), 1, tl.float32)
    for qubit in tl.static_range(qubit_count):
        pointers = planes + _locate_qubit(block, qubit, sizes) + offsets
        cos = tl.load(pointers, is_pixel, other=0)[:, None]
        sin = tl.load(pointers + plane_size, is_pixel, other=0)[:, None]
        digits = (terms // 3 ** (qubit_count - 1 - qubit) % 3)[None, :]
        if qubit == derived_qubit:
            products *= tl.where(digits == 0, 0.0, tl.where(digits == 1, -sin, cos))
        else:
            products *= tl.where(digits == 0, 1.0, tl.where(digits == 1, cos, sin))
    return products


@triton.jit
def _write_expectations(
    planes, plane_size, blocks, sizes, coefficients, output, channel_count, qubit_count: tl.constexpr,
    precision: tl.constexpr,
):  # fmt: skip
    pixels, offsets, is_pixel = _locate_pixels(tl.program_id(0), sizes)
    block, channels, is_channel = _locate_channels(blocks, tl.program_id(1), qubit_count)
    sums = tl.zeros((_BLOCK_PIXELS, _BLOCK_CHANNELS), tl.float32)
    for first_term in range(0, 3**qubit_count, _BLOCK_TERMS):
        terms = first_term + tl.arange(0, _BLOCK_TERMS)
        products = _compute_products(planes, plane_size, block, offsets, is_pixel, terms, sizes, qubit_count, -1)
        is_factor = (terms < 3**qubit_count)[:, None] & is_channel[None, :]
        factors = tl.load(coefficients + channels[None, :] * 3**qubit_count + terms[:, None], is_factor, other=0)
        sums = tl.dot(products, factors, sums, input_precision=precision)
    tl.store(
        output + pixels[:, None] * channel_count + channels[None, :], sums, is_pixel[:, None] & is_channel[None, :]
    )


@triton.jit
def _write_coefficient_gradient(
    planes, plane_size, blocks, sizes, gradient, chunk_sums, channel_count, qubit_count: tl.constexpr,
    precision: tl.constexpr,
):  # fmt: skip
    chunk, terms = tl.program_id(0), tl.program_id(2) * _BLOCK_TERMS + tl.arange(0, _BLOCK_TERMS)
    block, channels, is_channel = _locate_channels(blocks, tl.program_id(1), qubit_count)
    sums = tl.zeros((_BLOCK_CHANNELS, _BLOCK_TERMS), tl.float32)
    for step in range(_CHUNK_BLOCKS):
        pixels, offsets, is_pixel = _locate_pixels(chunk * _CHUNK_BLOCKS + step, sizes)
        products = _compute_products(planes, plane_size, block, offsets, is_pixel, terms, sizes, qubit_count, -1)
        is_value = is_channel[:, None] & is_pixel[None, :]
        values = tl.load(gradient + pixels[None, :] * channel_count + channels[:, None], is_value, other=0)
        sums = tl.dot(values.to(tl.float32), products, sums, input_precision=precision)
    rows = chunk.to(tl.int64) * channel_count + channels
    is_sum = is_channel[:, None] & (terms < 3**qubit_count)[None, :]
    tl.store(chunk_sums + rows[:, None] * 3**qubit_count + terms[None, :], sums, is_sum)


@triton.jit
def _add_input_gradient(
    planes, plane_size, blocks, sizes, coefficients, gradient, qubit_gradients, channel_count,
    block_count: tl.constexpr, qubit_count: tl.constexpr, precision: tl.constexpr,
):  # fmt: skip
    """Each qubit has its own plane in `qubit_gradients`, so only one program adds to an element, in a fixed order."""
    pixels, offsets, is_pixel = _locate_pixels(tl.program_id(0), sizes)
    for block_index in range(block_count):
        block, channels, is_channel = _locate_channels(blocks, block_index, qubit_count)
        is_value = is_pixel[:, None] & is_channel[None, :]
        values = tl.load(gradient + pixels[:, None] * channel_count + channels[None, :], is_value, other=0)
        for first_term in range(0, 3**qubit_count, _BLOCK_TERMS):
            terms = first_term + tl.arange(0, _BLOCK_TERMS)
            is_factor = is_channel[:, None] & (terms < 3**qubit_count)[None, :]
            factors = tl.load(coefficients + channels[:, None] * 3**qubit_count + terms[None, :], is_factor, other=0)
            weights = tl.dot(values.to(tl.float32), factors, input_precision=precision)
            for qubit in tl.static_range(qubit_count):
                derivatives = _compute_products(
                    planes, plane_size, block, offsets, is_pixel, terms, sizes, qubit_count, qubit
                )
                plane = qubit_gradients + tl.cast(plane_size, tl.int64) * qubit
                pointers = plane + _locate_qubit(block, qubit, sizes) + offsets
                tl.atomic_add(pointers, tl.sum(weights * derivatives, axis=1), is_pixel, sem="relaxed")


@cache  # never evicted, because CUDA graphs hold the address
def _get_channel_blocks(layout: WindowLayout, device: torch.device) -> Tensor:
    rows = [
        [first, stop, *(value for band, offset in zip(bands, layout.offsets, strict=True) for value in (band, *offset))]
        for bands, (start, stop) in zip(layout.bands, pairwise(layout.first_channels), strict=True)
        for first in range(start, stop, _BLOCK_CHANNELS.value)
    ]
    return torch.tensor(rows, device=device)


class TritonExpectations(torch.autograd.Function):
    """`compute_expectations` for float32 tensors on CUDA, or on a CPU under `TRITON_INTERPRET=1`."""

    @staticmethod
    def forward(context: Any, angles: Tensor, coefficients: Tensor, layout: WindowLayout, dtype: torch.dtype) -> Tensor:
        planes, coefficients = angles.new_empty(2, *angles.shape), coefficients.contiguous()
        torch.cos(angles, out=planes[0])
        torch.sin(angles, out=planes[1])
        output_size = layout.get_output_size(angles.shape)
        output = angles.new_empty(len(angles), *output_size, len(coefficients), dtype=dtype)
        blocks = _get_channel_blocks(layout, angles.device)
        context.save_for_backward(planes, coefficients)
        context.geometry = angles.numel(), blocks, (*angles.shape, *output_size)
        context.pixel_block_count = triton.cdiv(output.shape[:3].numel(), _BLOCK_PIXELS.value)
        context.options = {
            "channel_count": len(coefficients),
            "qubit_count": len(layout.offsets),
            "precision": "ieee" if dtype == torch.float32 else "tf32",  # TF32 is as precise as the 16-bit dtypes
        }
        with torch.cuda.device_of(angles):  # Triton launches on the current device
            grid = context.pixel_block_count, len(blocks)
            _write_expectations[grid](planes, *context.geometry, coefficients, output, **context.options)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        planes, coefficients = context.saved_tensors
        arguments, block_count = (planes, *context.geometry), len(context.geometry[1])
        gradient = gradient.contiguous()
        angle_gradient = coefficient_gradient = None
        if context.needs_input_grad[0]:
            qubit_gradients = planes.new_zeros(context.options["qubit_count"], *planes.shape[1:])
            _add_input_gradient[(context.pixel_block_count,)](
                *arguments, coefficients, gradient, qubit_gradients, block_count=block_count, **context.options
            )
            angle_gradient = qubit_gradients.sum(dim=0)
        if context.needs_input_grad[1]:
            chunk_count = triton.cdiv(context.pixel_block_count, _CHUNK_BLOCKS.value)
            chunk_sums = planes.new_empty(chunk_count, *coefficients.shape)
            grid = chunk_count, block_count, triton.cdiv(coefficients.shape[1], _BLOCK_TERMS.value)
            _write_coefficient_gradient[grid](*arguments, gradient, chunk_sums, **context.options)
            coefficient_gradient = chunk_sums.sum(dim=0)
        return angle_gradient, coefficient_gradient, None, None
