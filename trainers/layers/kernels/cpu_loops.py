"""The quanvolution's loops over pixels, for Numba.

Each product of the qubits' terms is an outer product, of all qubits but the last two, times one of the nine inner
products of those two. Every innermost loop therefore has nine accumulators whatever the qubit count, and the full
products never exist in memory. A segment is up to `LANE_COUNT` adjacent pixels of one image row, one per lane.

Shared arguments:
    planes: (2, padded pixels and a margin of `LANE_COUNT`), the cosines and sines of the padded images.
    windows: (groups, qubits), each qubit's index in a plane for the first output pixel.
    channels: (groups + 1), each group's first output channel.
    segments: (segments, 3), each segment's offset in a plane, first output pixel and pixel count.
    coefficients: (output channels, outer products, 9).
    scratch: Uninitialized memory of `get_scratch_size` elements.
"""

from numpy import ndarray

from aoa.trainers.layers.kernels.simd import (
    LANE_COUNT,
    compile_helper,
    compile_kernel,
    fill,
    gather,
    load,
    load_broadcast,
    scatter,
    store,
    sum_rows,
)

INNER_COUNT = 9
_INNER_SIZE = INNER_COUNT * LANE_COUNT
# A tile's products fit the L1 cache. With a power of two, its channels would map to the same cache sets.
_TILE_SEGMENTS = 240 // LANE_COUNT


def get_scratch_size(channel_count: int, outer_count: int) -> int:
    """Return the number of elements of `scratch` that suffices for every kernel."""
    return _TILE_SEGMENTS * (INNER_COUNT + outer_count + channel_count) * LANE_COUNT


@compile_helper
def _write_products(planes: ndarray, windows: ndarray, group: int, offset: int, scratch: ndarray, start: int) -> None:
    """Write a segment's inner products to `scratch` from `start`, and then its outer products."""
    qubit_count, size = windows.shape[1], LANE_COUNT
    store(scratch, start, fill(1, 1))
    for step in range(qubit_count):
        index = windows[group, qubit_count - 1 - step] + offset
        cos, sin = load(planes, index, 1), load(planes, index + planes.shape[1], 1)
        for row in range(size // LANE_COUNT):
            index = start + row * LANE_COUNT
            product = load(scratch, index, 1)
            store(scratch, index + size, product * cos)
            store(scratch, index + 2 * size, product * sin)
        size *= 3
        if step == 1:
            start, size = start + _INNER_SIZE, LANE_COUNT
            store(scratch, start, fill(1, 1))


@compile_kernel
def write_expectations(
    planes: ndarray,
    windows: ndarray,
    channels: ndarray,
    segments: ndarray,
    coefficients: ndarray,
    scratch: ndarray,
    output: ndarray,
) -> None:
    """Write the expectations of `segments` to `output` (pixels, output channels)."""
    channel_count, outer_count, _ = coefficients.shape
    for segment in range(len(segments)):
        offset, pixel, pixel_count = segments[segment, 0], segments[segment, 1], segments[segment, 2]
        for group in range(len(windows)):
            _write_products(planes, windows, group, offset, scratch, 0)
            for channel in range(channels[group], channels[group + 1]):
                sums = fill(0, INNER_COUNT)
                for outer in range(outer_count):
                    factors = load_broadcast(coefficients, (channel * outer_count + outer) * INNER_COUNT, INNER_COUNT)
                    sums += factors * load(scratch, _INNER_SIZE + outer * LANE_COUNT, 1)
                expectations = sum_rows(sums * load(scratch, 0, INNER_COUNT))
                scatter(output, pixel * channel_count + channel, channel_count, pixel_count, expectations)


@compile_kernel
def add_coefficient_gradient(
    planes: ndarray,
    windows: ndarray,
    channels: ndarray,
    segments: ndarray,
    gradient: ndarray,
    scratch: ndarray,
    lane_sums: ndarray,
) -> None:
    """Add to `lane_sums` (output channels, outer products, 9, lanes), given the output's `gradient`."""
    channel_count, outer_count, _, _ = lane_sums.shape
    segment_size = _INNER_SIZE + outer_count * LANE_COUNT
    gradient_start = _TILE_SEGMENTS * segment_size
    for first in range(0, len(segments), _TILE_SEGMENTS):
        segment_count = min(_TILE_SEGMENTS, len(segments) - first)
        for segment in range(segment_count):
            pixel, pixel_count = segments[first + segment, 1], segments[first + segment, 2]
            for channel in range(channel_count):
                values = gather(gradient, pixel * channel_count + channel, channel_count, pixel_count)
                store(scratch, gradient_start + (channel * _TILE_SEGMENTS + segment) * LANE_COUNT, values)
        for group in range(len(windows)):
            for segment in range(segment_count):
                _write_products(planes, windows, group, segments[first + segment, 0], scratch, segment * segment_size)
            for channel in range(channels[group], channels[group + 1]):
                for outer in range(outer_count):
                    index = (channel * outer_count + outer) * _INNER_SIZE
                    sums = load(lane_sums, index, INNER_COUNT)
                    for segment in range(segment_count):
                        start = segment * segment_size
                        values = load(scratch, gradient_start + (channel * _TILE_SEGMENTS + segment) * LANE_COUNT, 1)
                        weights = values * load(scratch, start + _INNER_SIZE + outer * LANE_COUNT, 1)
                        sums += weights * load(scratch, start, INNER_COUNT)
                    store(lane_sums, index, sums)


@compile_kernel
def add_input_gradient(
    planes: ndarray,
    windows: ndarray,
    channels: ndarray,
    segments: ndarray,
    coefficients: ndarray,
    gradient: ndarray,
    scratch: ndarray,
    qubit_gradients: ndarray,
) -> None:
    """Add the gradient of the encoding angles to `qubit_gradients` (qubits, padded pixels).

    Each qubit has its own plane, so that different segments never write to the same element.
    """
    channel_count, outer_count, _ = coefficients.shape
    qubit_count = windows.shape[1]
    # `scratch` holds the products, then their gradients, and then the output's gradient.
    segment_size = _INNER_SIZE + outer_count * LANE_COUNT
    for segment in range(len(segments)):
        offset, pixel, pixel_count = segments[segment, 0], segments[segment, 1], segments[segment, 2]
        for channel in range(channel_count):
            values = gather(gradient, pixel * channel_count + channel, channel_count, pixel_count)
            store(scratch, 2 * segment_size + channel * LANE_COUNT, values)
        for group in range(len(windows)):
            _write_products(planes, windows, group, offset, scratch, 0)
            store(scratch, segment_size, fill(0, INNER_COUNT))
            for outer in range(outer_count):
                sums = fill(0, INNER_COUNT)
                for channel in range(channels[group], channels[group + 1]):
                    factors = load_broadcast(coefficients, (channel * outer_count + outer) * INNER_COUNT, INNER_COUNT)
                    sums += factors * load(scratch, 2 * segment_size + channel * LANE_COUNT, 1)
                index = _INNER_SIZE + outer * LANE_COUNT
                store(scratch, segment_size + index, sum_rows(sums * load(scratch, 0, INNER_COUNT)))
                store(scratch, segment_size, load(scratch, segment_size, INNER_COUNT) + sums * load(scratch, index, 1))

            # The derivative of a product with a qubit's sine is the product with its cosine, and vice versa, negated.
            start, stop, size = 0, _INNER_SIZE, LANE_COUNT
            for step in range(qubit_count):
                qubit = qubit_count - 1 - step
                index = qubit * qubit_gradients.shape[1] + windows[group, qubit] + offset
                total = gather(qubit_gradients, index, 1, pixel_count)
                first_cos = start + size
                while first_cos < stop:
                    for row in range(size // LANE_COUNT):
                        cos = first_cos + row * LANE_COUNT
                        total += load(scratch, segment_size + cos + size, 1) * load(scratch, cos, 1)
                        total = total - load(scratch, segment_size + cos, 1) * load(scratch, cos + size, 1)
                    first_cos += 3 * size
                scatter(qubit_gradients, index, 1, pixel_count, total)
                size *= 3
                if step == 1:
                    start, stop, size = _INNER_SIZE, segment_size, LANE_COUNT
