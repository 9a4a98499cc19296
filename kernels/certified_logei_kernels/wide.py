"""More arithmetic on `Scaled` numbers, for results whose factors leave float64's range."""

from certified_logei_kernels.density import VANISHED
from certified_logei_kernels.exp import exp_pair
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Real, real
from certified_logei_kernels.primitives import (
    Pair,
    align,
    fma,
    is_finite,
    maximum,
    minimum,
    pair_product,
    pair_sum,
    power_of_two,
    select,
)
from certified_logei_kernels.scaled import Scaled, select_scaled

# No factor that the kernels apply brings exp of this back into the format's range.
EXP_RANGE = {64: 4000.0, 32: 400.0}
NARROW_RANGE = 2.0**300
PLAIN = 2.0**36
NEGLIGIBLE = 600.0  # mantissas stay within 2**250 of 1, so a term this many binades down is lost


def widen(fmt: Format, x: Real, exponent: Real | float = 0.0) -> Scaled:
    """x * 2**exponent for any finite x >= 0. 0 becomes a number that has vanished.

    In float32 it is only held within NARROW_RANGE, beyond which every result is settled.
    """
    if not fmt.compensated:
        x = Scaled(x, real(exponent)).rounded(fmt)
        return Scaled(minimum(maximum(x, 1 / NARROW_RANGE), NARROW_RANGE))
    small = x < 1.0
    mantissa, k = align(x * select(small, 2.0**64, 2.0**-64), 1.0)
    k = k + select(small, -64.0, 64.0) + exponent
    return select_scaled(x > 0.0, Scaled(mantissa, k), VANISHED)


def widen_std(fmt: Format, std: Real) -> Scaled:
    """As `widen`, but a usual std stays as it is, so that its exponent folds away."""
    if not fmt.compensated:
        return widen(fmt, std)
    return select_scaled((std > 1 / PLAIN) & (std < PLAIN), Scaled(std), widen(fmt, std))


def distance(fmt: Format, gap: Real, exponent: Real, std: Scaled) -> Scaled:
    """|gap| * 2**exponent / std, also where it overflows or underflows."""
    if not fmt.compensated:
        return widen(fmt, abs(gap) / std.mantissa)
    return widen(fmt, abs(gap), exponent) / std


def share(x: Scaled) -> Real:
    """x, for an exponent of at most 0, as a term of a sum that is not itself tiny."""
    if x.exponent.is_literal(0):
        return x.mantissa
    return x.mantissa * power_of_two(maximum(x.exponent, -NEGLIGIBLE))


def add(a: Scaled, b: Scaled) -> Scaled:
    if a.exponent.is_literal(0) and b.exponent.is_literal(0):
        return Scaled(a.mantissa + b.mantissa)
    top = maximum(a.exponent, b.exponent)
    first, second = (share(Scaled(x.mantissa, x.exponent - top)) for x in (a, b))
    return Scaled(first + second, top)


def exponential(fmt: Format, x: Pair) -> Scaled:
    """exp(x), with x held within EXP_RANGE and NaN counting as its lower end."""
    limit = EXP_RANGE[fmt.bits]
    held = minimum(maximum(x.high, -limit), limit)
    excess, k = exp_pair(fmt, Pair(held, select(abs(x.high) < limit, x.low, 0.0)))
    if fmt.compensated:
        return Scaled(select(x.high > -limit, 1.0 + excess, 0.0), k)  # an underflow would be slow
    return Scaled(fma(power_of_two(k), excess, power_of_two(k)))


def exp_with_square(fmt: Format, base: Pair, sign: Real | float, x: Pair) -> Scaled:
    """exp(base + sign * x**2 / 2), where the two may cancel."""
    half = x.high * (sign * 0.5)
    rough = fma(half, x.high, base.high)
    if not fmt.compensated:
        return exponential(fmt, Pair(rough))
    square = pair_product(fmt, half, x.high)
    total = pair_sum(fmt, base.high, square.high)
    low = fma(x.high * sign, x.low, square.low) + base.low + total.low
    fine = pair_sum(fmt, total.high, low)
    return exponential(fmt, Pair(select(is_finite(fine.high), fine.high, rough), fine.low))
