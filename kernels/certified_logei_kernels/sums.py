"""The elementwise steps of log_constrained_ei and log_nei, in float64 (proofs/composites.md)."""

import math

from certified_logei_kernels.density import VANISHED, density
from certified_logei_kernels.ei import parts
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Fork, Real, real
from certified_logei_kernels.log import log_plus
from certified_logei_kernels.log_ei import log_ei_grad
from certified_logei_kernels.mills import PEAK_DENSITY
from certified_logei_kernels.primitives import (
    ONE,
    Pair,
    is_finite,
    nan_unless,
    pair_sum,
    select,
)
from certified_logei_kernels.scaled import Scaled, select_scaled
from certified_logei_kernels.standardise import standardise, toward_mean
from certified_logei_kernels.tail import tail
from certified_logei_kernels.wide import exp_with_square, exponential, widen

# A sum of EIs within this factor of 1 lost nothing to underflow or overflow.
DIRECT_RANGE = 2.0**900
# Times this, Phi and phi are normal numbers wherever their quotient by such a sum is not 0.
LIFT_EXPONENT = 960
LIFT = 2.0**LIFT_EXPONENT
# Past this, the rounding error of a shift is no longer a small relative error of its exponential.
LARGE_SHIFT = 2.0**30


def add_term(fmt: Format, low: Real, high: Real, term: Real) -> tuple[Real, Real]:
    """(high, low) of high + low + term, with high the rounded sum. Infinities pass through."""
    rough = pair_sum(fmt, high, term)
    fine = pair_sum(fmt, rough.high, rough.low + low)
    finite = is_finite(fine.low)
    return select(finite, fine.high, rough.high), select(finite, fine.low, 0.0)


def shifted_exp(fmt: Format, term: Real, shift: Real) -> Real:
    """exp(term - shift), and 0 if both are -inf."""
    return exponential(fmt, Pair(term - shift)).rounded(fmt)


def log_mean(fmt: Format, total: Real, count: Real, shift: Real) -> tuple[Real, ...]:
    """log(total * exp(shift) / count)."""
    value = select(total > 0.0, shift + log_plus(fmt, total, count), -math.inf)
    return nan_unless(total >= 0.0, value)


def lifted_ei_grad(
    fmt: Format, mean: Real, std: Real, best: Real, *, maximize: bool
) -> tuple[Real, ...]:
    """(EI, LIFT * Phi(z), LIFT * phi(z)), where a tie at std = 0 has no slope."""
    p = parts(fmt, mean, std, best, maximize)
    lift = Scaled(ONE, select(std > 0.0, LIFT_EXPONENT, VANISHED.exponent))
    smaller_side = (p.smaller_side * lift).rounded(fmt)
    cdf = select(p.x.improves, LIFT - smaller_side, smaller_side)
    slopes = toward_mean(cdf, maximize), (p.density * lift).rounded(fmt)
    return nan_unless(p.x.valid, p.value) + slopes


def term_slopes(
    fmt: Format, mean: Real, std: Real, best: Real, total: Real, shift: Real, *, maximize: bool
) -> tuple[Real, ...]:
    """One term's (Phi(z), phi(z)), over the sum of every term's EI: total * exp(shift)."""
    x = standardise(fmt, mean, std, best, maximize)
    _, g1, g2 = tail(fmt, abs(x.z.high))
    mills, divisor = Scaled(g1 / g2), widen(fmt, total)
    phi = exp_with_square(fmt, Pair(-shift), -1.0, x.z) * Scaled(real(PEAK_DENSITY))
    likely = Scaled(1.0 - (density(fmt, x.z) * mills).rounded(fmt))
    cdf = select_scaled(x.improves, exponential(fmt, Pair(-shift)) * likely, phi * mills)
    direct = toward_mean((cdf / divisor).rounded(fmt), maximize), (phi / divisor).rounded(fmt)
    return nan_unless(total >= 0.0, *direct)


def none_improves(
    fmt: Format, mean: Real, std: Real, best: Real, total: Real, shift: Real, maximize: bool
) -> Fork:
    """`term_slopes` is mostly for sums that underflow, where no term improves."""
    return Fork(~standardise(fmt, mean, std, best, maximize).improves, is_lopsided=True)


def remote_slopes(
    fmt: Format,
    mean: Real,
    std: Real,
    best: Real,
    total: Real,
    shift: Real,
    d_mean: Real,
    d_std: Real,
    *,
    maximize: bool,
) -> tuple[Real, ...]:
    """The results of `term_slopes`, replaced where the shift is large.

    There it weighs log EI's own gradient: the weights sum to 1 whatever their errors.
    """
    direct = d_mean, d_std
    term, *slopes = log_ei_grad(fmt, mean, std, best, maximize=maximize)
    weight = shifted_exp(fmt, term, shift) / total
    weighted = [
        select(total > 0.0, select(weight > 0.0, weight * slope, 0.0), slope) for slope in slopes
    ]
    chosen = (
        select(abs(shift) < LARGE_SHIFT, *each) for each in zip(direct, weighted, strict=True)
    )
    return nan_unless(total >= 0.0, *chosen)
