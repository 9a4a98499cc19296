"""The gradients of the lognormal forms. proofs/lognormal-kernel.md derives the formulas.

With F = exp(mean + std**2 / 2) and w = z +- std, EI's derivatives are +-F Phi(w) and
F (phi(w) +- std Phi(w)). They are taken as multiples of F if w > 0, else of F phi(w) = y* phi(z).
"""

import math
from typing import NamedTuple

from certified_logei_kernels.density import bare_density
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Condition, Real
from certified_logei_kernels.lognormal import (
    LOG_BEST_LIMIT,
    Parts,
    ei_lognormal,
    log_value,
    parts,
)
from certified_logei_kernels.mills import PEAK_DENSITY
from certified_logei_kernels.primitives import (
    ONE,
    ZERO,
    Pair,
    nan_unless,
    pair_sum,
    select,
    select_pair,
)
from certified_logei_kernels.scaled import Scaled, select_scaled
from certified_logei_kernels.standardise import toward_mean
from certified_logei_kernels.tail import TAIL_CAP, TAIL_RANGE, tail
from certified_logei_kernels.wide import add, distance, exp_with_square, share, widen, widen_std

UNIT = Scaled(ONE)
DWARFS_STD = 2.0**900  # a larger |z| needs std < 2**125, so that |w| = |z|


class _Shape(NamedTuple):
    """The derivatives in the improvement and in std, up to the common factor."""

    is_tie: Condition
    w_positive: Condition
    z: Pair
    std: Scaled
    size_z: Scaled
    size_w: Scaled
    d_gap: Scaled
    d_std: Scaled


def _beyond(p: Parts, std: Real, size: Scaled, capped: Real) -> Scaled:
    """The factor that a cap took off."""
    return select_scaled(_is_whole(p, std, capped), UNIT, size / Scaled(capped))


def _is_whole(p: Parts, std: Real, capped: Real) -> Condition:
    # The first test implies the second. It is the one that `simplify` can settle.
    return (p.size_z.high + std < TAIL_CAP / 2) | (capped < TAIL_CAP)


def _shape(fmt: Format, p: Parts, std: Real, maximize: bool) -> _Shape:
    # With std = 0 a tie is 0 / 0, and its limit is z = 0.
    is_tie = ~(std > 0.0) & ~(abs(p.x.gap.high) > 0.0)
    z = select_pair(is_tie, Pair(ZERO), p.x.z)
    rough = pair_sum(fmt, z.high, std if maximize else -std)
    w = pair_sum(fmt, rough.high, rough.low + z.low)
    wide_std = widen_std(fmt, std)
    size_z = distance(fmt, p.x.gap.high, p.x.exponent, wide_std)
    size_w = select_scaled(abs(z.high) < DWARFS_STD, widen(fmt, abs(w.high)), size_z)

    # The value has the tail at both of its points, and one of them is |w|.
    is_far = p.in_bulk if maximize else ~p.in_bulk
    near, far = (tail(fmt, point, TAIL_RANGE) for point in (p.near, p.far))
    capped = select(is_tie, 0.0, select(is_far, p.far, p.near))
    g1, g2 = (
        select(is_tie, tie, select(is_far, *both))
        for tie, *both in zip(tail(fmt, ZERO)[1:], far[1:], near[1:], strict=True)
    )
    stretch = _beyond(p, std, size_w, capped)
    mills = Scaled(g1 / g2) / stretch
    phi = bare_density(fmt, w)
    cdf = 1.0 - share(phi * Scaled(g1 / g2))  # past the cap, phi has vanished

    # Both sums are first + second. Minimising, 1 - std M(|w|) = 1 / g2 - z M(|w|), which cancels
    # only where it changes sign.
    positive = ~p.in_tail if maximize else p.in_bulk
    d_gap = select_scaled(positive, Scaled(cdf), mills)
    if maximize:
        first, factor = select_scaled(positive, phi, UNIT), wide_std
    else:
        first = select_scaled(positive, phi, Scaled(1.0 / g2) / (stretch * stretch))
        size = select_scaled(_is_whole(p, std, capped), Scaled(abs(z.high)), size_z)
        sign = Scaled(select(p.x.improves, -1.0, 1.0))
        factor = select_scaled(positive, wide_std, size) * sign
    return _Shape(is_tie, positive, z, wide_std, size_z, size_w, d_gap, add(first, factor * d_gap))


def log_ei_lognormal_grad(
    fmt: Format, mean: Real, std: Real, log_best: Real, *, maximize: bool
) -> tuple[Real, ...]:
    p = parts(fmt, mean, std, log_best, maximize)
    shape = _shape(fmt, p, std, maximize)
    # Past the caps, the slope falls in proportion to each of its two points.
    x, y = (shape.size_w, shape.size_z) if maximize else (shape.size_z, shape.size_w)
    in_tail = shape.std * Scaled(p.slope) / (_beyond(p, std, x, p.near) * _beyond(p, std, y, p.far))
    divisor = select_scaled(p.in_tail, in_tail, widen(fmt, p.rest.mantissa, p.rest.exponent))
    lead = UNIT
    if not maximize:
        gap = pair_sum(fmt, mean, -log_best)
        lead = select_scaled(p.in_tail, UNIT, _common_factor(fmt, shape, std, gap, Pair(ZERO)))
    d_gap, d_std = ((lead / divisor * each).rounded(fmt) for each in (shape.d_gap, shape.d_std))
    d_gap = select(p.x.improves | (std > 0.0), d_gap, math.inf)
    d_std = select(std > 0.0, d_std, select(p.x.improves, 0.0, math.inf))
    value = log_value(fmt, p, mean, std, log_best, maximize)
    return nan_unless(p.valid, value, toward_mean(d_gap, maximize), d_std)


def _common_factor(fmt: Format, shape: _Shape, std: Real, mean: Pair, log_best: Pair) -> Scaled:
    """F if w > 0, and else y* phi(z)."""
    positive = shape.w_positive
    base, x = select_pair(positive, mean, log_best), select_pair(positive, Pair(std), shape.z)
    power = exp_with_square(fmt, base, select(positive, 1.0, -1.0), x)
    return power * Scaled(select(positive, 1.0, PEAK_DENSITY))


def ei_lognormal_grad(
    fmt: Format, mean: Real, std: Real, log_best: Real, *, maximize: bool
) -> tuple[Real, ...]:
    p = parts(fmt, mean, std, log_best, maximize)
    shape = _shape(fmt, p, std, maximize)
    factor = _common_factor(fmt, shape, std, Pair(mean), Pair(log_best))
    d_gap, d_std = ((factor * each).rounded(fmt) for each in (shape.d_gap, shape.d_std))
    d_std = select((std > 0.0) | shape.is_tie, d_std, 0.0)
    value = ei_lognormal(fmt, mean, std, log_best, maximize=maximize)
    valid = p.valid & (log_best <= LOG_BEST_LIMIT)
    return value + nan_unless(valid, toward_mean(d_gap, maximize), d_std)
