"""More arithmetic on `Scaled` numbers, for results whose factors leave float64's range."""

from certified_logei_kernels.density import VANISHED
from certified_logei_kernels.exp import exp_pair
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Real
from certified_logei_kernels.primitives import (
    Pair,
    align,
    fma,
    is_finite,
    maximum,
    minimum,
    pair_product,
    pair_sum,
    scale,
    select,
)
from certified_logei_kernels.scaled import Scaled, select_scaled
from certified_logei_kernels.standardise import Standard

EXP_RANGE = 4000.0  # no factor that the kernels apply brings exp of this back into range


def widen(x: Real) -> Scaled:
    """Any finite x >= 0, with a mantissa in [2/3, 3/2]. 0 becomes a number that has vanished."""
    small = x < 1.0
    mantissa, k = align(x * select(small, 2.0**64, 2.0**-64), 1.0)
    return select_scaled(x > 0.0, Scaled(mantissa, k + select(small, -64.0, 64.0)), VANISHED)


def distance(x: Standard, std: Scaled) -> Scaled:
    """|z|, also where it overflows or underflows."""
    gap = widen(abs(x.gap.high))
    return Scaled(gap.mantissa, gap.exponent + x.exponent) / std


def add(fmt: Format, a: Scaled, b: Scaled) -> Scaled:
    top = maximum(a.exponent, b.exponent)
    parts = [scale(fmt, x.mantissa, x.exponent - top) for x in (a, b)]
    return Scaled(parts[0] + parts[1], top)


def exponential(fmt: Format, x: Pair) -> Scaled:
    """exp(x), with x held within EXP_RANGE and NaN counting as its lower end."""
    held = minimum(maximum(x.high, -EXP_RANGE), EXP_RANGE)
    excess, k = exp_pair(fmt, Pair(held, select(abs(x.high) < EXP_RANGE, x.low, 0.0)))
    return Scaled(1.0 + excess, k)


def exp_with_square(fmt: Format, base: Pair, sign: float, x: Pair) -> Scaled:
    """exp(base + sign * x**2 / 2), where the two may cancel."""
    rough = fma(sign / 2 * x.high, x.high, base.high)
    if not fmt.compensated:
        return exponential(fmt, Pair(rough))
    square = pair_product(fmt, sign / 2 * x.high, x.high)
    total = pair_sum(fmt, base.high, square.high)
    low = fma(sign * x.high, x.low, square.low) + base.low + total.low
    fine = pair_sum(fmt, total.high, low)
    return exponential(fmt, Pair(select(is_finite(fine.high), fine.high, rough), fine.low))
