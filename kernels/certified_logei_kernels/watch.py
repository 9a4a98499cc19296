"""A cheap test, in LLVM IR, that every number of a block lies strictly within a range."""

import functools
import math

from llvmlite import ir
from numba.core import cgutils

from certified_logei_kernels.llvm import DOUBLE, INT32, Emitter, Value
from certified_logei_kernels.ranges import Range


class Watch:
    """Keeps the extremes of the numbers' bit patterns, in which NaN lies beyond infinity.

    The limits are powers of two, so the top 32 bits of a number decide.
    """

    def __init__(self, machine: Emitter, element: ir.Type, limits: Range) -> None:
        self.builder, self.is_wide = machine.builder, element == DOUBLE
        self.words = ir.VectorType(INT32, 2 * machine.target.doubles)
        # As unsigned integers the negative numbers come last, and as signed ones first.
        if limits.lower > 0:
            ends = {"umin": limits.lower, "umax": limits.upper}
        else:
            ends = {"umax": limits.lower, "smax": limits.upper}
        self.limits = {kind: self._each(self._top_word(end)) for kind, end in ends.items()}
        self.extremes = {
            kind: cgutils.alloca_once_value(self.builder, self._each(-(kind == "umin")))
            for kind in ends
        }

    def _each(self, word: int) -> Value:
        return ir.Constant(self.words, [word] * self.words.count)

    def _top_word(self, limit: float) -> int:
        mantissa, exponent = math.frexp(limit)
        assert abs(mantissa) == 0.5 and abs(exponent) < 126
        size = (exponent + 1022) << 20 if self.is_wide else (exponent + 126) << 23
        return size | (limit < 0) << 31

    def see(self, vector: Value) -> None:
        b, count = self.builder, self.words.count
        bits = b.bitcast(vector, ir.VectorType(INT32, vector.type.count * (1 + self.is_wide)))
        registers = [
            b.shuffle_vector(bits, bits, ir.Constant(self.words, list(range(i, i + count))))
            for i in range(0, bits.type.count, count)
        ]
        for kind, extreme in self.extremes.items():
            signature = ir.FunctionType(self.words, [self.words] * 2)
            function = cgutils.get_or_insert_function(
                b.module, signature, f"llvm.{kind}.v{count}i32"
            )
            found = b.load(extreme)
            for register in registers:
                found = b.call(function, [found, register])
            b.store(found, extreme)

    def saw_outside(self) -> Value:
        b, count = self.builder, self.words.count
        beyond = [
            (b.icmp_signed if kind == "smax" else b.icmp_unsigned)(
                "<=" if kind == "umin" else ">=", b.load(extreme), self.limits[kind]
            )
            for kind, extreme in self.extremes.items()
        ]
        tops = ir.IntType(count)(sum(1 << i for i in range(count) if i % 2 or not self.is_wide))
        flags = b.and_(b.bitcast(functools.reduce(b.or_, beyond), tops.type), tops)
        return b.icmp_unsigned("!=", flags, tops.type(0))
