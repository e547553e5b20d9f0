"""128-bit blocks as a numba type that lives in one vector register."""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from psi._kernels.jit import intrinsic
from psi._kernels.vector import I8, I32, I64, Builder, Value, Vec, address, gather, read, write

Block = Any  # Inside a kernel: two 64-bit words with `^`, `&` and `|`.
VECTOR = ir.VectorType(I64, 2)


class _BlockType(types.Type):  # type: ignore[misc]
    pass


block_type = _BlockType("Block")
register_model(_BlockType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def _define(symbol: Any, instruction: str) -> None:
    type_callable(symbol)(lambda _: lambda x, y: block_type if x == y == block_type else None)
    lower_builtin(symbol, block_type, block_type)(lambda _, b, s, v: getattr(b, instruction)(*v))


_define(operator.xor, "xor")
_define(operator.and_, "and_")
_define(operator.or_, "or_")


@intrinsic
def from_words(typing: Any, low: Any, high: Any) -> Any:
    def emit(context: Any, builder: Builder, signature: Any, values: list[Value]) -> Value:
        return gather([Vec(builder, value) for value in values]).value

    return block_type(types.uint64, types.uint64), emit


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    """The 16 bytes at a byte offset into a contiguous array, aligned or not."""

    def emit(context: Any, builder: Builder, signature: Any, values: list[Value]) -> Value:
        return read(builder, address(context, builder, array, *values, size=16), VECTOR)

    return block_type(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, block: Any) -> Any:
    def emit(context: Any, builder: Builder, signature: Any, values: list[Value]) -> None:
        write(builder, address(context, builder, array, *values[:2], size=16), values[2])

    return types.none(array, types.intp, block_type), emit


@intrinsic
def load_word(typing: Any, array: Any, offset: Any) -> Any:
    """The 8 bytes at a byte offset, as a signed integer."""

    def emit(context: Any, builder: Builder, signature: Any, values: list[Value]) -> Value:
        return read(builder, address(context, builder, array, *values, size=8), I64)

    return types.int64(array, types.intp), emit


@intrinsic
def equal(typing: Any, x: Any, y: Any) -> Any:
    def emit(context: Any, builder: Builder, signature: Any, values: list[Value]) -> Value:
        return builder.icmp_unsigned("==", *(builder.bitcast(v, ir.IntType(128)) for v in values))

    return types.boolean(block_type, block_type), emit


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start fetching the cache line at a byte offset. Never faults."""

    def emit(context: Any, builder: Builder, signature: Any, values: list[Value]) -> None:
        kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function, [address(context, builder, array, *values, size=0), I32(0), I32(3), I32(1)]
        )

    return types.none(array, types.intp), emit


@intrinsic
def big_endian(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, values: builder.bswap(values[0])
