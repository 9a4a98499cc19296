"""The gradients of the lognormal forms. proofs/lognormal-kernel.md derives the formulas.

With F = exp(mean + std**2 / 2) and w = z +- std, EI's derivatives are +-F Phi(w) and
F (phi(w) +- std Phi(w)). They are taken as multiples of F if w > 0, else of F phi(w) = y* phi(z).
"""

import math
from typing import NamedTuple

from certified_logei_kernels.density import density
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Condition, Real, real
from certified_logei_kernels.lognormal import (
    LIFT,
    LOG_BEST_LIMIT,
    Parts,
    ei_lognormal,
    log_value,
    parts,
)
from certified_logei_kernels.mills import PEAK_DENSITY
from certified_logei_kernels.primitives import ONE, Pair, nan_unless, pair_sum, select
from certified_logei_kernels.scaled import Scaled, select_scaled
from certified_logei_kernels.standardise import toward_mean
from certified_logei_kernels.tail import TAIL_CAP, tail
from certified_logei_kernels.wide import add, distance, exp_with_square, widen

UNIT = Scaled(ONE)
DWARFS_STD = 2.0**900  # a larger |z| needs std < 2**125, so that |w| = |z|


class _Shape(NamedTuple):
    """The derivatives in the improvement and in std, up to the common factor."""

    w_positive: Condition
    z: Pair
    size_z: Scaled
    size_w: Scaled
    d_gap: Scaled
    d_std: Scaled


def _beyond(size: Scaled, capped: Real, is_capped: Condition) -> Scaled:
    """The factor that a cap took off."""
    return select_scaled(is_capped, size / Scaled(capped), UNIT)


def _shape(fmt: Format, p: Parts, std: Real, maximize: bool) -> _Shape:
    # With std = 0 a tie is 0 / 0, and its limit is z = 0.
    differs = abs(p.x.gap.high) > 0.0
    z = Pair(select(differs, p.x.z.high, 0.0), select(differs, p.x.z.low, 0.0))
    rough = pair_sum(fmt, z.high, std if maximize else -std)
    w = pair_sum(fmt, rough.high, rough.low + z.low)
    wide_std = widen(std)
    size_z = select_scaled(differs, distance(p.x, wide_std), widen(abs(z.high)))
    size_w = select_scaled(abs(z.high) < DWARFS_STD, widen(abs(w.high)), size_z)

    _, g1, g2 = tail(fmt, abs(w.high))
    stretch = _beyond(size_w, real(TAIL_CAP), ~(abs(w.high) < TAIL_CAP))
    mills = Scaled(g1 / g2) / stretch
    phi = density(fmt, w)
    cdf = Scaled(1.0 - (phi * mills).rounded(fmt))
    in_bulk = add(fmt, phi, wide_std * Scaled(toward_mean(cdf.mantissa, maximize)))
    if maximize:
        in_tail = add(fmt, UNIT, wide_std * mills)
    else:  # 1 - std M(|w|) = 1 / g2 - z M(|w|), which cancels only where it changes sign
        minus_z = size_z * Scaled(select(p.x.improves, -1.0, 1.0))
        in_tail = add(fmt, Scaled(1.0 / g2) / (stretch * stretch), minus_z * mills)
    positive = ~p.in_tail if maximize else p.in_bulk
    d_gap, d_std = select_scaled(positive, cdf, mills), select_scaled(positive, in_bulk, in_tail)
    return _Shape(positive, z, size_z, size_w, d_gap, d_std)


def log_ei_lognormal_grad(
    fmt: Format, mean: Real, std: Real, log_best: Real, *, maximize: bool
) -> tuple[Real, ...]:
    p = parts(fmt, mean, std, log_best, maximize)
    shape = _shape(fmt, p, std, maximize)
    # Past the caps, the slope falls in proportion to each of its two points.
    x, y = (shape.size_w, shape.size_z) if maximize else (shape.size_z, shape.size_w)
    x_capped = ~(p.near < TAIL_CAP)
    stretch = _beyond(x, p.near, x_capped) * _beyond(y, p.far, x_capped | ~(std < TAIL_CAP))
    in_tail = stretch / (widen(std) * Scaled(p.slope))
    elsewhere = Scaled(ONE, real(LIFT)) / widen(p.lifted)
    if not maximize:
        gap = pair_sum(fmt, mean, -log_best)
        lead = exp_with_square(fmt, gap, 1.0, Pair(std))
        elsewhere *= select_scaled(p.in_bulk, lead, density(fmt, shape.z))
    factor = select_scaled(p.in_tail, in_tail, elsewhere)
    d_gap, d_std = (
        select(p.x.improves | (std > 0.0), (factor * each).rounded(fmt), math.inf)
        for each in (shape.d_gap, shape.d_std)
    )
    value = log_value(fmt, p, mean, std, log_best, maximize)
    return nan_unless(p.valid, value, toward_mean(d_gap, maximize), d_std)


def ei_lognormal_grad(
    fmt: Format, mean: Real, std: Real, log_best: Real, *, maximize: bool
) -> tuple[Real, ...]:
    p = parts(fmt, mean, std, log_best, maximize)
    shape = _shape(fmt, p, std, maximize)
    factor = select_scaled(
        shape.w_positive,
        exp_with_square(fmt, Pair(mean), 1.0, Pair(std)),
        exp_with_square(fmt, Pair(log_best), -1.0, shape.z) * Scaled(real(PEAK_DENSITY)),
    )
    d_gap, d_std = ((factor * each).rounded(fmt) for each in (shape.d_gap, shape.d_std))
    value = ei_lognormal(fmt, mean, std, log_best, maximize=maximize)
    valid = p.valid & (log_best <= LOG_BEST_LIMIT)
    return value + nan_unless(valid, toward_mean(d_gap, maximize), d_std)
