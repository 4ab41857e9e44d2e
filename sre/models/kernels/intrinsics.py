"""SIMD vector types for the kernels, which LLVM maps to any CPU's registers.

A vector is `LANES` floats, or `FLOAT64_LANES` if it is loaded from a float64 array. Both support
+, −, × and /. `index` is an offset in the flattened array, with no bounds check.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import binding, ir
from numba import config, extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # callers omit the first parameter
Vector = Any

_CPU_FEATURES = config.CPU_FEATURES or binding.get_host_cpu_features().flatten()  # type: ignore[attr-defined]
LANES = 32 if "+avx512f" in _CPU_FEATURES else 16  # two registers; with more, AVX2's would spill
FLOAT64_LANES = LANES // 4  # one register
TILE_ROWS = 6  # of a tile. With two registers a row, it leaves 4 of AVX2's 16 for the operands.


class _VectorType(types.Type):
    def __init__(self, lanes: Any) -> None:
        super().__init__(str(lanes))
        self.ir_type = lanes


_FLOAT32_IR_TYPE = ir.VectorType(ir.FloatType(), LANES)
_FLOAT32_VECTOR = _VectorType(_FLOAT32_IR_TYPE)
_FLOAT64_VECTOR = _VectorType(ir.VectorType(ir.DoubleType(), FLOAT64_LANES))
_VECTOR_TYPE_BY_DTYPE = {types.float32: _FLOAT32_VECTOR, types.float64: _FLOAT64_VECTOR}


@extending.register_model(_VectorType)
class _VectorDataModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: _VectorType) -> None:
        super().__init__(manager, value_type, value_type.ir_type)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    value_type = _VECTOR_TYPE_BY_DTYPE[array.dtype]
    return _build_intrinsic(
        value_type(array, types.intp), partial(_emit_load, value_type=value_type.ir_type)
    )


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    return _build_intrinsic(
        types.void(array, types.intp, _VECTOR_TYPE_BY_DTYPE[array.dtype]), _emit_store
    )


@intrinsic
def broadcast_scalar(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    return _build_intrinsic(_FLOAT32_VECTOR(types.float32), _emit_broadcast)


@intrinsic
def select_greater_equal(_: Any, vector: Any, threshold: Any, if_true: Any, if_false: Any) -> Any:
    """Return np.where(vector >= threshold, if_true, if_false)."""

    def emit(builder: Any, vector: Any, threshold: Any, if_true: Any, if_false: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">=", vector, threshold), if_true, if_false)

    return _build_intrinsic(_FLOAT32_VECTOR(*[_FLOAT32_VECTOR] * 4), emit)


@intrinsic
def select_maximum(_: Any, first: Any, second: Any) -> Any:
    def emit(builder: Any, first: Any, second: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", first, second), first, second)

    return _build_intrinsic(_FLOAT32_VECTOR(_FLOAT32_VECTOR, _FLOAT32_VECTOR), emit)


@intrinsic
def mask_greater_equal(_: Any, vector: Any, threshold: Any) -> Any:
    """Return the integer whose bit i is vector[i] >= threshold[i]."""

    def emit(builder: Any, vector: Any, threshold: Any) -> Any:
        mask = builder.fcmp_ordered(">=", vector, threshold)
        return builder.zext(builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(64))

    return _build_intrinsic(types.int64(_FLOAT32_VECTOR, _FLOAT32_VECTOR), emit)


@intrinsic
def count_bits(_: Any, mask: Any) -> Any:
    return _build_intrinsic(types.int64(types.int64), ir.IRBuilder.ctpop)


@intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    return _build_intrinsic(
        types.float32(_FLOAT32_VECTOR),
        partial(_emit_llvm_call, "vector.reduce.fmax", ir.FloatType()),
    )


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        return _emit_llvm_call(
            "vector.reduce.fadd", ir.FloatType(), builder, ir.FloatType()(0), vector
        )

    return _build_intrinsic(types.float32(_FLOAT32_VECTOR), emit)


@intrinsic
def round_to_nearest(_: Any, vector: Any) -> Any:
    return _build_intrinsic(
        _FLOAT32_VECTOR(_FLOAT32_VECTOR), partial(_emit_llvm_call, "rint", _FLOAT32_IR_TYPE)
    )


@intrinsic
def compute_exp2(_: Any, powers: Any) -> Any:
    """Return 2 ** powers for integers from −126 to 127, by writing the exponent bits."""

    def emit(builder: Any, powers: Any) -> Any:
        integers = ir.VectorType(ir.IntType(32), LANES)
        biased = builder.add(builder.fptosi(powers, integers), integers([127] * LANES))
        return builder.bitcast(builder.shl(biased, integers([23] * LANES)), _FLOAT32_IR_TYPE)

    return _build_intrinsic(_FLOAT32_VECTOR(_FLOAT32_VECTOR), emit)


@intrinsic
def multiply_tile(_: Any, out: Any, corner: Any, left: Any, rows: Any, panels: Any, p: Any) -> Any:
    """out[i : i + TILE_ROWS, j : j + LANES] = left[rows[i : i + TILE_ROWS]] @ panels[p]

    `corner` is (i, j). The sums stay in registers, and unlike BLAS it copies neither operand.
    """

    def emit(
        builder: Any, out: Any, corner: Any, left: Any, rows: Any, panels: Any, p: Any
    ) -> None:
        index_type = p.type
        i, j = cgutils.unpack_tuple(builder, corner)
        depth, width = (builder.extract_value(array.shape, 1) for array in (left, out))
        tile_rows = [builder.add(i, index_type(row)) for row in range(TILE_ROWS)]
        starts = [
            builder.mul(_emit_load(builder, rows, row, index_type), depth) for row in tile_rows
        ]
        sums = [cgutils.alloca_once_value(builder, _FLOAT32_IR_TYPE(None)) for _ in tile_rows]
        with cgutils.for_range(builder, depth) as loop:
            index = builder.mul(builder.add(builder.mul(p, depth), loop.index), index_type(LANES))
            right = _emit_load(builder, panels, index, _FLOAT32_IR_TYPE)
            for start, accumulator in zip(starts, sums, strict=True):
                factor = _emit_load(builder, left, builder.add(start, loop.index), ir.FloatType())
                product = builder.fmul(_emit_broadcast(builder, factor), right)
                builder.store(builder.fadd(builder.load(accumulator), product), accumulator)
        for row, accumulator in zip(tile_rows, sums, strict=True):
            index = builder.add(builder.mul(row, width), j)
            _emit_store(builder, out, index, builder.load(accumulator))

    pair = types.UniTuple(types.intp, 2)
    return _build_intrinsic(types.void(out, pair, left, rows, panels, types.intp), emit)


def _build_intrinsic(signature: Any, emit: Callable[..., Any]) -> Any:
    """Return Numba's (signature, codegen) pair. `emit` takes the builder, then the arguments."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        arguments = (
            context.make_array(value_type)(context, builder, value)
            if isinstance(value_type, types.Array)
            else value
            for value_type, value in zip(signature.args, values, strict=True)
        )
        return emit(builder, *arguments)

    return signature, generate


def _emit_load(builder: Any, array: Any, index: Any, value_type: Any) -> Any:
    return builder.load(
        builder.bitcast(builder.gep(array.data, [index]), value_type.as_pointer()), align=4
    )


def _emit_store(builder: Any, array: Any, index: Any, vector: Any) -> None:
    address = builder.bitcast(builder.gep(array.data, [index]), vector.type.as_pointer())
    builder.store(vector, address, align=4)


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(_FLOAT32_IR_TYPE(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _emit_llvm_call(name: str, result: Any, builder: Any, *values: Any) -> Any:
    value_type = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(
        builder.module, value_type, f"llvm.{name}.v{LANES}f32"
    )
    return builder.call(function, values, fastmath=("fast",))


def _register_operator(symbol: Callable[..., Any], instruction: Callable[..., Any]) -> None:
    @extending.type_callable(symbol)
    def _(context: Any) -> Any:
        return lambda first, second: (
            first if first == second in _VECTOR_TYPE_BY_DTYPE.values() else None
        )

    @extending.lower_builtin(symbol, _VectorType, _VectorType)
    def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return instruction(builder, *values)


_register_operator(operator.add, ir.IRBuilder.fadd)
_register_operator(operator.sub, ir.IRBuilder.fsub)
_register_operator(operator.mul, ir.IRBuilder.fmul)
_register_operator(operator.truediv, ir.IRBuilder.fdiv)
