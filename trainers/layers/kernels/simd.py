"""Explicit SIMD for Numba, whose loop vectorizer cannot keep several accumulators in registers.

A block is a few rows of `LANE_COUNT` float32 values, one register per row. `+`, `-` and `*` are elementwise, and a
block of one row broadcasts. Arrays must be C-contiguous float32; indices are flat, and their bounds are not checked.

Numba's cache tracks only a kernel's own file: after editing this one, delete `CACHE_DIRECTORY`.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable
from platformdirs import user_cache_path

CACHE_DIRECTORY = user_cache_path("aoa-tune") / "kernels"
# The CPU features in the key of Numba's cache, so that cached code always has the same lane count as its caller.
LANE_COUNT = 16 if "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2] else 8
_ROW = ir.VectorType(ir.FloatType(), LANE_COUNT)
_LANE_INDEX = ir.IntType(32)

_intrinsic: Any = numba.extending.intrinsic  # its type stubs count the typing context as an argument of each call
#: Compiles a function that only kernels call.
compile_helper = numba.njit(inline="always")


def compile_kernel(function: Callable) -> Callable:
    """Return `function` compiled on its first call, cached on disk, and running without the GIL."""
    options: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    # Numba would write into the package. Those files survive `pip uninstall`, and then shadow an editable install.
    config: Any = numba.config
    configured_directory = config.CACHE_DIR
    config.CACHE_DIR = configured_directory or str(CACHE_DIRECTORY)
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # no cache directory is writable
        return numba.njit(function, **options)
    finally:
        config.CACHE_DIR = configured_directory


class _Block(types.Type):
    def __init__(self, row_count: int) -> None:
        self.row_count = row_count
        super().__init__(f"Block({row_count})")


@register_model(_Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: _Block) -> None:
        super().__init__(manager, block, ir.ArrayType(_ROW, block.row_count))


def _pack_rows(builder: Any, rows: list) -> Any:
    block = ir.ArrayType(_ROW, len(rows))(ir.Undefined)
    for index, row in enumerate(rows):
        block = builder.insert_value(block, row, index)
    return block


def _unpack_rows(builder: Any, block: Any) -> list:
    return [builder.extract_value(block, index) for index in range(block.type.count)]


def _broadcast_scalar(builder: Any, value: Any) -> Any:
    row = builder.insert_element(_ROW(ir.Undefined), value, _LANE_INDEX(0))
    return builder.shuffle_vector(row, row, ir.VectorType(_LANE_INDEX, LANE_COUNT)(None))


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any, offset: Any = 0) -> Any:
    """Return the address of `array[index + offset]`, where `array` and `index` are the first two `arguments`."""
    array, index = arguments[:2]
    data = context.make_array(signature.args[0])(context, builder, array).data
    return builder.gep(builder.gep(data, [index]), [index.type(offset) if isinstance(offset, int) else offset])


def _get_row_pointer(context: Any, builder: Any, signature: Any, arguments: Any, row: int) -> Any:
    return builder.bitcast(_get_pointer(context, builder, signature, arguments, row * LANE_COUNT), _ROW.as_pointer())


def _get_lane_pointer(context: Any, builder: Any, signature: Any, arguments: Any, lane: int) -> Any:
    """Return the address of a strided `lane`. A lane beyond the count gets the address of lane 0."""
    stride, count = arguments[2:4]
    is_used = builder.icmp_signed("<", count.type(lane), count)
    offset = builder.select(is_used, builder.mul(stride, stride.type(lane)), stride.type(0))
    return _get_pointer(context, builder, signature, arguments, offset)


@_intrinsic(prefer_literal=True)
def fill(_: Any, value: Any, row_count: Any) -> Any:
    """Return a block of `row_count` rows, a constant, whose elements all equal `value`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _pack_rows(builder, [_broadcast_scalar(builder, arguments[0])] * row_count.literal_value)

    return _Block(row_count.literal_value)(types.float32, row_count), generate_code


@_intrinsic(prefer_literal=True)
def load(_: Any, array: Any, index: Any, row_count: Any) -> Any:
    """Return `row_count` consecutive rows of `array`, from `index`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = range(row_count.literal_value)
        pointers = [_get_row_pointer(context, builder, signature, arguments, row) for row in rows]
        return _pack_rows(builder, [builder.load(pointer, align=4) for pointer in pointers])

    return _Block(row_count.literal_value)(array, types.intp, row_count), generate_code


@_intrinsic(prefer_literal=True)
def load_broadcast(_: Any, array: Any, index: Any, row_count: Any) -> Any:
    """Return a block of `row_count` rows, each filled with one of the elements of `array` from `index`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [_get_pointer(context, builder, signature, arguments, row) for row in range(row_count.literal_value)]
        return _pack_rows(builder, [_broadcast_scalar(builder, builder.load(pointer)) for pointer in pointers])

    return _Block(row_count.literal_value)(array, types.intp, row_count), generate_code


@_intrinsic
def store(_: Any, array: Any, index: Any, block: Any) -> Any:
    """Write the rows of `block` to `array`, from `index`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for row, values in enumerate(_unpack_rows(builder, arguments[2])):
            builder.store(values, _get_row_pointer(context, builder, signature, arguments, row), align=4)

    return types.void(array, types.intp, block), generate_code


@_intrinsic
def gather(_: Any, array: Any, index: Any, stride: Any, count: Any) -> Any:
    """Return one row: `count` elements of `array`, at least one, `stride` apart from `index`, and then zeros."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = _ROW(None)
        for lane in range(LANE_COUNT):
            pointer = _get_lane_pointer(context, builder, signature, arguments, lane)
            row = builder.insert_element(row, builder.load(pointer), _LANE_INDEX(lane))
        count = _broadcast_scalar(builder, builder.sitofp(arguments[3], _ROW.element))
        is_used = builder.fcmp_ordered("<", _ROW([float(lane) for lane in range(LANE_COUNT)]), count)
        return _pack_rows(builder, [builder.select(is_used, row, _ROW(None))])

    return _Block(1)(array, types.intp, types.intp, types.intp), generate_code


@_intrinsic
def scatter(_: Any, array: Any, index: Any, stride: Any, count: Any, block: Any) -> Any:
    """Write `count` lanes, at least one, of the one-row `block` to `array`, `stride` apart from `index`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        (row,) = _unpack_rows(builder, arguments[4])
        for lane in reversed(range(LANE_COUNT)):  # lane 0 comes last, and overwrites the unused lanes
            pointer = _get_lane_pointer(context, builder, signature, arguments, lane)
            builder.store(builder.extract_element(row, _LANE_INDEX(lane)), pointer)

    return types.void(array, types.intp, types.intp, types.intp, block), generate_code


@_intrinsic
def sum_rows(_: Any, block: Any) -> Any:
    """Return the sum of the rows of `block`, as a block of one row."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = _unpack_rows(builder, arguments[0])
        sums = [reduce(lambda *pair: builder.fadd(*pair, flags=["contract"]), rows[start::3]) for start in range(3)]
        return _pack_rows(builder, [reduce(builder.fadd, sums)])

    return _Block(1)(block), generate_code


def _define_operator(instruction: str, *functions: Callable) -> None:
    def infer_type(context: Any) -> Callable:
        def get_result_type(left: Any, right: Any) -> _Block | None:
            are_blocks = isinstance(left, _Block) and isinstance(right, _Block)
            return _Block(max(left.row_count, right.row_count)) if are_blocks else None

        return get_result_type

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row_count = signature.return_type.row_count
        left, right = (_unpack_rows(builder, block) * (row_count // block.type.count) for block in arguments)
        emit = getattr(builder, instruction)  # "contract" allows fused multiply-adds, but no reordering
        return _pack_rows(builder, [emit(*pair, flags=["contract"]) for pair in zip(left, right, strict=True)])

    for function in functions:
        type_callable(function)(infer_type)
        lower_builtin(function, _Block, _Block)(generate_code)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub)
_define_operator("fmul", operator.mul)
