"""A program's operations as LLVM IR."""

from enum import Enum
from typing import Any

from llvmlite import ir
from numba.core import cgutils

Value = Any  # llvmlite has no type annotations
DOUBLE, INT64, INT32, BIT = ir.DoubleType(), ir.IntType(64), ir.IntType(32), ir.IntType(1)
BYTES = ir.IntType(8).as_pointer()
FLOATS = {32: ir.FloatType(), 64: DOUBLE}
TWO_52_BITS = 0x4330000000000000


class Target(Enum):
    """The processor's vector instructions, by the doubles in a register."""

    BASIC, AVX2, AVX512 = 2, 4, 8

    @property
    def doubles(self) -> int:
        return self.value


class Emitter:
    """The machine that writes a program's operations as IR, on one lane or on a vector."""

    def __init__(
        self, builder: ir.IRBuilder, lanes: int | None = None, target: Target = Target.BASIC
    ) -> None:
        self.builder, self.lanes, self.target = builder, lanes, target
        self.add, self.mul, self.div = builder.fadd, builder.fmul, builder.fdiv
        self.neg, self.select = builder.fneg, builder.select
        self.and_, self.or_ = builder.and_, builder.or_
        # A condition in memory. Without mask registers it is best left as wide as its operands.
        self.flag = BIT if target is Target.AVX512 else INT64

    def wide(self, element: ir.Type) -> ir.Type:
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def literal(self, element: ir.Type, value: float) -> Value:
        scalar = ir.Constant(element, value)
        return ir.Constant(self.wide(element), [scalar] * self.lanes) if self.lanes else scalar

    def _intrinsic(self, name: str, *args: Value) -> Value:
        signature = ir.FunctionType(args[0].type, [arg.type for arg in args])
        name = f"llvm.{name}.v{self.lanes}f64" if self.lanes else f"llvm.{name}.f64"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, args)

    def _bits(self, x: Value) -> Value:
        return self.builder.bitcast(x, self.wide(INT64))

    def _from_bits(self, bits: Value) -> Value:
        return self.builder.bitcast(bits, self.wide(DOUBLE))

    def constant(self, value: float) -> Value:
        return self.literal(DOUBLE, value)

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        return self._intrinsic("fma", a, b, c)

    def abs(self, x: Value) -> Value:
        return self._intrinsic("fabs", x)

    def less(self, a: Value, b: Value) -> Value:
        return self.builder.fcmp_ordered("<", a, b)

    def less_equal(self, a: Value, b: Value) -> Value:
        return self.builder.fcmp_ordered("<=", a, b)

    def not_(self, condition: Value) -> Value:
        return self.builder.xor(condition, self.literal(BIT, 1))

    def narrow(self, x: Value) -> Value:
        return self.builder.fptrunc(x, self.wide(FLOATS[32]))

    def to_memory(self, x: Value, element: ir.Type) -> Value:
        if x.type == self.wide(element):
            return x
        return self.builder.sext(x, self.wide(INT64)) if element == INT64 else self.narrow(x)

    def from_memory(self, x: Value) -> Value:
        """A condition or a binary64 number."""
        if x.type == self.wide(INT64):
            return self.builder.icmp_signed("<", x, self.literal(INT64, 0))
        return self.builder.fpext(x, self.wide(DOUBLE)) if x.type == self.wide(FLOATS[32]) else x

    def power_of_two(self, k: Value) -> Value:
        # Adding 2**52 leaves the biased exponent in the low bits.
        biased = self._bits(self.add(k, self.constant(2.0**52 + 1023)))
        return self._from_bits(self.builder.shl(biased, self.literal(INT64, 52)))

    def align(self, x: Value, target: Value) -> tuple[Value, Value]:
        # The difference of two bit patterns is a piecewise linear log2 of the ratio: round it.
        b, fifty_two = self.builder, self.literal(INT64, 52)
        distance = b.sub(self._bits(x), self._bits(target))
        is_signed = self.target is Target.AVX512
        offset = 2**51 if is_signed else 2**51 - 2**63
        rounded = b.add(distance, self.literal(INT64, offset))
        step = b.and_(rounded, self.literal(INT64, -(2**52)))
        aligned = self._from_bits(b.sub(self._bits(x), step))
        if is_signed:
            return aligned, b.sitofp(b.ashr(rounded, fifty_two), self.wide(DOUBLE))
        # Without signed 64-bit shifts and conversions, k is biased, which also flips a sign.
        k = self._from_bits(b.or_(b.lshr(rounded, fifty_two), self.literal(INT64, TWO_52_BITS)))
        return self.neg(aligned), self.add(k, self.constant(-(2.0**52 + 2048)))
