"""The one approximation of the normal tail: v(a) = Phi(-a) / h(-a) - a, for a >= 0."""

from collections.abc import Sequence
from typing import NamedTuple

from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Real, real, stage
from certified_logei_kernels.primitives import ZERO, fma, minimum, polynomial

TAIL_RANGE = 2.0**80
# Past this, v(a) is below 2**-138 a, and log(a) is below 2**-134 a**2.
TAIL_CAP = 2.0**70


class Tail(NamedTuple):
    """v(a), g1 = Phi(-a) / h(-a) and g2 = phi(a) / h(-a). The Mills ratio is g1 / g2."""

    excess: Real
    g1: Real
    g2: Real


@stage
def tail_excess(fmt: Format, a: Real) -> Real:
    """v(a) for a in [0, TAIL_RANGE]. Every coefficient is positive, so nothing cancels."""
    return polynomial(fmt.tail_numerator, a) / polynomial(fmt.tail_denominator, a)


def tail(fmt: Format, a: Real, cap: float = TAIL_CAP) -> Tail:
    """The tail ratios at min(a, cap)."""
    a = minimum(a, cap)
    excess = tail_excess(fmt, a)
    g1 = a + excess
    return Tail(excess, g1, fma(a, g1, 1.0))


def _divided_difference(coefficients: Sequence[float], x: Real, y: Real) -> Real:
    """(p(y) - p(x)) / (y - x), with no subtraction."""
    value, slope = real(coefficients[-1]), ZERO
    for coefficient in reversed(coefficients[:-1]):
        slope = fma(slope, y, value)
        value = fma(value, x, coefficient)
    return slope


@stage
def mills_slope(fmt: Format, x: Real, y: Real) -> Real:
    """(M(x) - M(y)) / (y - x) for the Mills ratio M, with 0 <= x <= y <= TAIL_RANGE.

    It is positive, and 1 / g2(x) at y = x.
    """
    near, far = tail(fmt, x, TAIL_RANGE), tail(fmt, y, TAIL_RANGE)
    excess_slope = fma(
        -near.excess,
        _divided_difference(fmt.tail_denominator, x, y),
        _divided_difference(fmt.tail_numerator, x, y),
    ) / polynomial(fmt.tail_denominator, y)
    return (fma(near.g1, far.g1, -1.0) - excess_slope) / (near.g2 * far.g2)
