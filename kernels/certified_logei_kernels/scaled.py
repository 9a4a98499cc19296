"""Numbers with their exponent kept apart, so that only the last step can overflow."""

from __future__ import annotations

from dataclasses import dataclass

from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Condition, Real
from certified_logei_kernels.primitives import ZERO, align, maximum, scale, select

# Kernels split only what is either above this or so small that the result is settled.
SPLIT_FLOOR = {64: 2.0**-1000, 32: 2.0**-300}


@dataclass(frozen=True)
class Scaled:
    """The number mantissa * 2**exponent."""

    mantissa: Real
    exponent: Real = ZERO

    def __mul__(self, other: Scaled) -> Scaled:
        return Scaled(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __truediv__(self, other: Scaled) -> Scaled:
        return Scaled(self.mantissa / other.mantissa, self.exponent - other.exponent)

    def rounded(self, fmt: Format) -> Real:
        if self.exponent.is_literal(0):
            return self.mantissa
        return scale(fmt, self.mantissa, self.exponent)


def split(fmt: Format, x: Real) -> Scaled:
    """max(x, SPLIT_FLOOR). For float32 results, binary64's own exponent has range enough."""
    x = maximum(x, SPLIT_FLOOR[fmt.bits])
    return Scaled(*align(x, 1.0)) if fmt.compensated else Scaled(x)


def select_scaled(condition: Condition, if_true: Scaled, if_false: Scaled) -> Scaled:
    return Scaled(
        select(condition, if_true.mantissa, if_false.mantissa),
        select(condition, if_true.exponent, if_false.exponent),
    )
