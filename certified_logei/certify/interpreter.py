"""Runs a program on Python floats and integers, with no compiler: the bits that were proved."""

import math
import operator
import struct
from collections.abc import Iterable

import numpy as np

from certified_logei_kernels.graph import Program, run


def _to_bits(x: float) -> int:
    bits: int = struct.unpack("<Q", struct.pack("<d", x))[0]
    return bits


def _from_bits(bits: int) -> float:
    value: float = struct.unpack("<d", struct.pack("<Q", bits % 2**64))[0]
    return value


class Interpreter:
    """IEEE binary64, one operation at a time. It assumes the default floating-point mode."""

    constant = float
    add, mul, neg, abs = operator.add, operator.mul, operator.neg, operator.abs
    less, less_equal = operator.lt, operator.le
    and_, or_, not_ = operator.and_, operator.or_, operator.not_

    def select(self, condition: bool, if_true: float, if_false: float) -> float:
        return if_true if condition else if_false

    def div(self, a: float, b: float) -> float:
        return a / b if b else a * math.copysign(math.inf, b)

    def fma(self, a: float, b: float, c: float) -> float:
        if not (math.isfinite(a) and math.isfinite(b) and a and b):
            return a * b + c
        if not math.isfinite(c):
            return c
        (an, ad), (bn, bd), (cn, cd) = (x.as_integer_ratio() for x in (a, b, c))
        numerator = an * bn * cd + cn * ad * bd
        try:
            return numerator / (ad * bd * cd)  # Python rounds this quotient correctly
        except OverflowError:
            return math.inf if numerator > 0 else -math.inf

    def narrow(self, x: float) -> float:
        with np.errstate(all="ignore"):
            return float(np.float32(x))

    def power_of_two(self, k: float) -> float:
        return _from_bits(_to_bits(k + (2.0**52 + 1023)) << 52)

    def align(self, x: float, target: float) -> tuple[float, float]:
        k = (((_to_bits(x) - _to_bits(target) + 2**51) >> 52) + 2048) % 4096 - 2048
        return _from_bits(_to_bits(x) - (k << 52)), float(k)


def interpret(program: Program, inputs: Iterable[float]) -> tuple[float, ...]:
    """The program's results at one input."""
    return tuple(run(program, Interpreter(), map(float, inputs)))
