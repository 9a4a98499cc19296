"""log EI, log h and their gradients. proofs/expected-improvement.md derives the formulas."""

from typing import NamedTuple

from certified_logei_kernels.density import bare_density, density_parts, log_with_density
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Condition, Real
from certified_logei_kernels.primitives import fma, nan_unless, power_of_two, select
from certified_logei_kernels.scaled import Scaled, select_scaled, split
from certified_logei_kernels.standardise import (
    HUGE,
    TINY,
    Standard,
    already_standard,
    size_of_z,
    standardise,
    toward_mean,
)
from certified_logei_kernels.tail import TAIL_CAP, Tail, tail

# Past this z, EI exceeds mean - best by less than 2**-69 of it.
CERTAIN = 9.0


class _Quotient(NamedTuple):
    """EI * 2**-exponent = numerator / denominator, times phi(z) if z <= 0."""

    numerator: Real
    denominator: Real
    tail: Tail
    density: Real
    certain: Condition


def _quotient(fmt: Format, x: Standard) -> _Quotient:
    ratios = tail(fmt, abs(x.z.high))
    excess, k = density_parts(fmt, x.z)
    power = power_of_two(k)
    std_power = x.std * power
    if fmt.compensated:  # the small terms go first, so that only one rounding counts in full
        small = fma(std_power, excess, x.gap.low * ratios.g2)
        both = std_power + fma(x.gap.high, ratios.g2, small)
    else:
        both = fma(x.gap.high, ratios.g2, fma(std_power, excess, std_power))
    # In float32 the gap is not scaled. There g2 lifts a subnormal one, and must spare a huge one.
    certain = x.z.high >= CERTAIN if fmt.compensated else x.gap.high >= HUGE
    gain = select(certain, x.gap.high, both)
    numerator = select(x.improves, gain, x.std)
    denominator = select(certain, 1.0, ratios.g2)
    return _Quotient(numerator, denominator, ratios, fma(power, excess, power), certain)


def _value(fmt: Format, x: Standard, q: _Quotient) -> Real:
    slope = q.tail.excess  # log h has the slope a + v, and the density takes the share of a
    return log_with_density(fmt, q.numerator, q.denominator, x.exponent, x.z, x.improves, slope)


def _with_gradient(fmt: Format, x: Standard) -> tuple[Real, Real, Real]:
    """(log EI, Phi(z) / EI, phi(z) / EI)."""
    q = _quotient(fmt, x)
    g1, g2 = q.tail.g1, q.tail.g2
    phi = bare_density(fmt, x.z)
    cdf = select(q.certain, 1.0, fma(-q.density, g1, g2))
    for_mean = Scaled(select(x.improves, cdf, g1))
    for_std = select_scaled(x.improves, phi * Scaled(q.denominator), Scaled(g2))

    # Far down the tail g1 = a and g2 = a**2, which may overflow where the derivatives do not.
    divisor = split(fmt, q.numerator)
    a = size_of_z(fmt, x, divisor)
    far = ~x.improves & ~(abs(x.z.high) < TAIL_CAP)
    inverse = Scaled(1.0 / divisor.mantissa, -(divisor.exponent + x.exponent))
    return (
        _value(fmt, x, q),
        (select_scaled(far, a, for_mean) * inverse).rounded(fmt),
        (select_scaled(far, a * a, for_std) * inverse).rounded(fmt),
    )


def log_ei(fmt: Format, mean: Real, std: Real, best: Real, *, maximize: bool) -> tuple[Real, ...]:
    x = standardise(fmt, mean, std, best, maximize, TINY)
    return nan_unless(x.valid, _value(fmt, x, _quotient(fmt, x)))


def log_ei_grad(
    fmt: Format, mean: Real, std: Real, best: Real, *, maximize: bool
) -> tuple[Real, ...]:
    x = standardise(fmt, mean, std, best, maximize, TINY)
    value, d_gap, d_std = _with_gradient(fmt, x)
    return nan_unless(x.valid, value, toward_mean(d_gap, maximize), d_std)


def log_h(fmt: Format, z: Real) -> tuple[Real, ...]:
    x = already_standard(z)
    return nan_unless(x.valid, _value(fmt, x, _quotient(fmt, x)))


def log_h_grad(fmt: Format, z: Real) -> tuple[Real, ...]:
    x = already_standard(z)
    return nan_unless(x.valid, *_with_gradient(fmt, x)[:2])
