"""A cheap test, in LLVM IR, that every number of a block lies strictly within its range."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir
from numba.core import cgutils

from certified_logei_kernels.llvm import DOUBLE, INT32, INT64, Emitter, Value
from certified_logei_kernels.ranges import Range


class _Extreme(NamedTuple):
    data: Value
    kind: str  # LLVM's name for the operation that keeps it
    limit: float
    so_far: Value

    @property
    def is_wide(self) -> bool:
        return bool(self.data.type.pointee == DOUBLE)

    @property
    def top_word(self) -> int:
        mantissa, exponent = math.frexp(self.limit)
        assert abs(mantissa) == 0.5 and abs(exponent) < 126
        size = (exponent + 1022) << 20 if self.is_wide else (exponent + 126) << 23
        return size | (self.limit < 0) << 31


class Watch:
    """Keeps the extremes of the numbers' bit patterns, in which NaN lies beyond infinity.

    The limits are powers of two, so the top 32 bits of a number decide.
    """

    def __init__(
        self, machine: Emitter, arrays: Sequence[tuple[Value, Range]], give_up: ir.Block
    ) -> None:
        self.builder, self.give_up = machine.builder, give_up
        self.words = ir.VectorType(INT32, 2 * machine.target.doubles)
        self.extremes = []
        for data, (lower, upper, _) in arrays:
            # As unsigned integers the negative numbers come last, and as signed ones first.
            kinds = ("umin", "umax") if lower > 0 else ("umax", "smax")
            for kind, limit in zip(kinds, (lower, upper), strict=True):
                so_far = cgutils.alloca_once_value(self.builder, self._each(-(kind == "umin")))
                self.extremes.append(_Extreme(data, kind, limit, so_far))

    def _each(self, word: int) -> Value:
        return ir.Constant(self.words, [word] * self.words.count)

    def see(self, start: Value, length: int) -> None:
        b, count = self.builder, self.words.count
        signature = ir.FunctionType(self.words, [self.words] * 2)
        for each in self.extremes:
            name = f"llvm.{each.kind}.v{count}i32"
            function = cgutils.get_or_insert_function(b.module, signature, name)
            for offset in range(0, length, count // (1 + each.is_wide)):
                place = b.gep(each.data, [b.add(start, INT64(offset))])
                words = b.load(b.bitcast(place, self.words.as_pointer()), align=1)
                b.store(b.call(function, [b.load(each.so_far), words]), each.so_far)

    def _is_outside(self, each: _Extreme) -> Value:
        b, count = self.builder, self.words.count
        compare = b.icmp_signed if each.kind == "smax" else b.icmp_unsigned
        order = "<=" if each.kind == "umin" else ">="
        beyond = compare(order, b.load(each.so_far), self._each(each.top_word))
        tops = ir.IntType(count)(sum(1 << i for i in range(count) if i % 2 or not each.is_wide))
        return b.and_(b.bitcast(beyond, tops.type), tops)

    def leave_if_outside(self) -> None:
        b = self.builder
        flags = functools.reduce(b.or_, map(self._is_outside, self.extremes))
        with b.if_then(b.icmp_unsigned("!=", flags, flags.type(0))):
            b.branch(self.give_up)
