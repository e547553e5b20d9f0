"""LLVM vector values with Python operators, so that emitted code reads like arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import cgutils

Builder = Any
Value = Any
I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def _operator(instruction: str) -> Callable[[Vec, Vec | int], Vec]:
    def apply(self: Vec, other: Vec | int) -> Vec:
        right = self.splat(other) if isinstance(other, int) else other
        return Vec(self.builder, getattr(self.builder, instruction)(self.value, right.value))

    return apply


@dataclass(frozen=True)
class Vec:
    """Unsigned lanes, or one unsigned integer. Arithmetic wraps; an int fills every lane."""

    builder: Builder
    value: Value

    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = _operator("mul")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")

    def splat(self, number: int) -> Vec:
        kind = self.value.type
        lanes = [number] * kind.count if isinstance(kind, ir.VectorType) else number
        return Vec(self.builder, ir.Constant(kind, lanes))

    def resize(self, bits: int) -> Vec:
        """Each lane zero-extended or cut to `bits`."""
        kind = self.value.type
        convert = self.builder.zext if bits > kind.element.width else self.builder.trunc
        return Vec(self.builder, convert(self.value, ir.VectorType(ir.IntType(bits), kind.count)))

    def view(self, bits: int) -> Vec:
        """The same bits as lanes of another width."""
        kind = self.value.type
        lanes = ir.VectorType(ir.IntType(bits), kind.count * kind.element.width // bits)
        return Vec(self.builder, self.builder.bitcast(self.value, lanes))

    def shuffle(self, order: Sequence[int], other: Vec | None = None) -> Vec:
        """Lanes picked from this vector followed by `other`."""
        picks = ir.Constant(ir.VectorType(I32, len(order)), list(order))
        right = (other or self).value
        return Vec(self.builder, self.builder.shuffle_vector(self.value, right, picks))

    def lanes(self) -> list[Vec]:
        builder, count = self.builder, self.value.type.count
        return [Vec(builder, builder.extract_element(self.value, I32(i))) for i in range(count)]

    def opaque(self) -> Vec:
        """The same 64-bit lanes, about which LLVM may assume nothing. Emits no instruction."""
        count = self.value.type.count
        floats = self.builder.bitcast(self.value, ir.VectorType(ir.DoubleType(), count))
        fenced = Vec(self.builder, floats).call(f"llvm.arithmetic.fence.v{count}f64")
        return Vec(self.builder, self.builder.bitcast(fenced.value, self.value.type))

    def call(self, name: str, *others: Vec) -> Vec:
        """An LLVM intrinsic whose first argument is this value, and whose result is like it."""
        values = [self.value, *(other.value for other in others)]
        signature = ir.FunctionType(self.value.type, [value.type for value in values])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return Vec(self.builder, self.builder.call(function, values))


def gather(lanes: Sequence[Vec]) -> Vec:
    """One vector from its lanes."""
    builder = lanes[0].builder
    value = ir.Constant(ir.VectorType(lanes[0].value.type, len(lanes)), None)
    for i, lane in enumerate(lanes):
        value = builder.insert_element(value, lane.value, I32(i))
    return Vec(builder, value)


def unpack(builder: Builder, aggregate: Value) -> list[Vec]:
    return [Vec(builder, value) for value in cgutils.unpack_tuple(builder, aggregate)]


def pack(vectors: Sequence[Vec]) -> Value:
    return cgutils.pack_array(vectors[0].builder, [vector.value for vector in vectors])


def out_of_line(name: str, emit: Callable[..., list[Vec]], *operands: list[Vec]) -> list[Vec]:
    """`emit(*operands)` as a call to one shared function. All are lists of the same shape."""
    caller = operands[0][0].builder
    kind = ir.ArrayType(operands[0][0].value.type, len(operands[0]))
    signature = ir.FunctionType(kind, [kind] * len(operands))
    function = cgutils.get_or_insert_function(caller.module, signature, name)
    if function.is_declaration:
        function.linkage = "linkonce_odr"
        function.calling_convention = "fastcc"
        function.attributes.add("noinline")
        body = ir.IRBuilder(function.append_basic_block())
        body.ret(pack(emit(*(unpack(body, p) for p in function.args))))
    return unpack(caller, caller.call(function, [pack(v) for v in operands]))


def address(
    context: Any, builder: Builder, kind: Any, array: Value, offset: Value, *, size: int
) -> Value:
    """A pointer `offset` bytes into a contiguous numba array of type `kind`.

    Under NUMBA_BOUNDSCHECK, the `size` bytes from there must lie in the array.
    """
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck and size:
        starts = builder.sub(builder.mul(fields.nitems, fields.itemsize), I64(size - 1))
        cgutils.do_boundscheck(context, builder, offset, starts)
    return builder.gep(builder.bitcast(fields.data, I8.as_pointer()), [offset])


def read(builder: Builder, pointer: Value, kind: Any) -> Value:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=1)


def write(builder: Builder, pointer: Value, value: Value) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)
