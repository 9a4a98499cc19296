"""The normal density, on its own and as a term of a logarithm."""

import math

from certified_logei_kernels.exp import exp_pair
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Condition, Real, real
from certified_logei_kernels.log import log_plus
from certified_logei_kernels.primitives import (
    ONE,
    ZERO,
    Pair,
    fma,
    maximum,
    minimum,
    pair_product,
    power_of_two,
    select,
)
from certified_logei_kernels.scaled import Scaled, select_scaled
from certified_logei_kernels.tail import TAIL_CAP

# Past this |z|, no factor that the kernels apply brings the density back into the format's range.
DENSITY_VANISHES = {64: 56.0, 32: 32.0}
# Past this, -z**2 / 2 is beyond the range of float64; below it, z**2 / 4 is within.
LOG_OVERFLOWS = 1.5 * 2.0**512
VANISHED = Scaled(ONE, real(-8192))


def log_density_term(fmt: Format, z: Pair) -> Pair:
    """log(phi(z)) + fmt.log_root_two_pi[0], for |z| <= TAIL_CAP.

    In float32 it stops at that cap, where it is already beyond the format's range.
    """
    if not fmt.compensated:
        a = minimum(abs(z.high), TAIL_CAP)
        return Pair(fma(-0.5 * a, a, -fmt.log_root_two_pi[1]))
    square = pair_product(fmt, -0.5 * z.high, z.high)
    return Pair(square.high, fma(-z.high, z.low, square.low - fmt.log_root_two_pi[1]))


def density_parts(fmt: Format, z: Pair) -> tuple[Real, Real]:
    """(e, k) with phi(z) = (1 + e) * 2**k, until the density vanishes.

    Beyond that, float32 gives a number that has vanished too; float64 may give anything.
    """
    high, low = log_density_term(fmt, z)
    if not fmt.compensated:
        high = maximum(high, -((DENSITY_VANISHES[fmt.bits] + 1) ** 2) / 2)
    return exp_pair(fmt, Pair(high, low), -fmt.log_root_two_pi[0])


def density(fmt: Format, z: Pair) -> Scaled:
    """phi(z) for any z, NaN counting as infinite."""
    excess, k = density_parts(fmt, z)
    # A mantissa of 0 spares the processor a slow underflow.
    nothing = Scaled(ZERO, VANISHED.exponent)
    return select_scaled(abs(z.high) < DENSITY_VANISHES[fmt.bits], Scaled(1.0 + excess, k), nothing)


def bare_density(fmt: Format, z: Pair) -> Scaled:
    """As `density`, but in float32 with no exponent of its own: it vanishes as 2**-787."""
    if fmt.compensated:
        return density(fmt, z)
    excess, k = density_parts(fmt, z)
    return Scaled(fma(power_of_two(k), excess, power_of_two(k)))


def log_with_density(
    fmt: Format,
    numerator: Real,
    denominator: Real,
    exponent: Real,
    z: Pair,
    without: Condition,
    slope: Real = ZERO,
) -> Real:
    """log(numerator / denominator * 2**exponent), plus log(phi(z)) unless `without` holds.

    `slope` is the derivative of the quotient's log in z, through which z's low word reaches it.
    """
    high, low = log_density_term(fmt, z)
    total = log_plus(
        fmt,
        numerator,
        denominator,
        exponent,
        select(without, 0.0, -fmt.log_root_two_pi[0]),
        Pair(select(without, 0.0, high), select(without, 0.0, fma(slope, z.low, low))),
    )
    if not fmt.compensated:
        return total
    # Far out only the square counts. It is halved, so that only the last step overflows.
    square = 2.0 * fma(-0.25 * z.high, z.high, -0.5 * z.high * z.low)
    remote = select(abs(z.high) < LOG_OVERFLOWS, square, -math.inf)
    return select(without | (abs(z.high) < TAIL_CAP), total, remote)
