"""EI under a model of log y, and its log. proofs/lognormal-kernel.md derives the formulas.

Both directions need L = phi(x) (M(x) - M(y)) with y = x + std, for the Mills ratio M. Minimising,
x = -z and EI = y* L. Maximising, y = -z and EI = exp(mean + std**2 / 2) L.
"""

import math
from typing import NamedTuple

from certified_logei_kernels.density import density_parts
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Condition, Real
from certified_logei_kernels.log import log_plus
from certified_logei_kernels.mills import loss, mills_slope_from_zero
from certified_logei_kernels.primitives import (
    ONE,
    ZERO,
    Pair,
    fma,
    is_finite,
    minimum,
    nan_unless,
    power_of_two,
    select,
)
from certified_logei_kernels.scaled import Scaled
from certified_logei_kernels.standardise import Standard, are_valid, distance_pair, standardise
from certified_logei_kernels.tail import TAIL_CAP, mills_slope
from certified_logei_kernels.wide import exponential

# Below SMALL_STD, L is carried times 2**LIFT, so that a subnormal std or gap loses nothing.
SMALL_STD = 2.0**-40
LIFT = 400
GAP_CAP = 2.0**200
LINEAR_DECAY = 2.0**-100  # below this, 1 - exp(-d) is d
DENSITY_CAP = 16.0  # the density there is negligible, and its products are still normal numbers
# From this |z| on, log_best - z**2 / 2 is beyond the range of float64.
LOG_OVERFLOWS = 1.25 * 2.0**513
# The log's error grows with log_best. Past this, its exponential could be anything.
LOG_BEST_LIMIT = 2.0**14


class Parts(NamedTuple):
    """The regime, and what the value and the gradient both need."""

    x: Standard
    size_z: Pair
    valid: Condition
    in_tail: Condition  # 0 <= x
    in_bulk: Condition  # y <= 0
    near: Real  # outside the middle regime, the smaller of |x| and |y|, capped
    far: Real  # and near + std, capped
    slope: Real
    rest: Scaled  # L, without its factor phi(x) in the tail


def parts(fmt: Format, mean: Real, std: Real, log_best: Real, maximize: bool) -> Parts:
    x = standardise(fmt, mean, std, log_best, maximize)
    z = distance_pair(fmt, mean, std, log_best)
    other = (std - z.high) - z.low  # where z opposes std: -x when maximising, y when minimising
    in_middle = (~x.improves if maximize else x.improves) & (other > 0.0)
    in_tail = ~x.improves & ~(other > 0.0) if maximize else ~x.improves
    in_bulk = x.improves if maximize else x.improves & ~in_middle
    sizes = minimum(z.high, TAIL_CAP), minimum(abs(other), TAIL_CAP)
    size_x, size_y = reversed(sizes) if maximize else sizes

    width = minimum(std, TAIL_CAP)
    near = select(in_bulk, size_y, size_x)
    far = select(in_middle, size_y, near + width)
    if maximize:
        size_x = select(in_bulk, far, size_x)
    slope = mills_slope(fmt, near, far)
    lifts = std < SMALL_STD
    lift = select(lifts, 2.0**LIFT, 1.0)
    lifted_width, lifted_near = width * lift, near * lift
    both_sides = fma(
        lifted_near,
        mills_slope_from_zero(fmt, near),
        far * lift * mills_slope_from_zero(fmt, far),
    )
    difference = select(in_middle, both_sides, lifted_width * slope)

    # Outside the tail L = 1 - exp(-d) + phi(x) * difference.
    gap = minimum(abs(mean - log_best), GAP_CAP) * lift
    in_logs = fma(lifted_width * (0.5 if maximize else -0.5), width, gap)
    d = select(in_middle, 0.5 * lifted_near * near, in_logs)
    lost = loss(fmt, d * select(lifts, 2.0**-LIFT, 1.0)) * lift
    lost = select(lifts & (d < LINEAR_DECAY * 2.0**LIFT), d, lost)
    excess, k = density_parts(fmt, Pair(minimum(size_x, DENSITY_CAP)))
    power = power_of_two(k)
    lifted = select(in_tail, difference, fma(fma(power, excess, power), difference, lost))
    rest = Scaled(lifted, select(lifts, -LIFT, 0.0))
    valid = are_valid(mean, std) & is_finite(log_best)
    return Parts(x, z, valid, in_tail, in_bulk, near, far, slope, rest)


def log_value(fmt: Format, p: Parts, mean: Real, std: Real, log_best: Real, maximize: bool) -> Real:
    # The large terms are halved and meet in one fma: they may cancel, or overflow on their own.
    z = p.size_z
    lead = fma(0.25 * std, std, 0.5 * mean) if maximize else 0.5 * log_best
    large = select(p.in_tail, fma(-0.25 * z.high, z.high, 0.5 * log_best), lead)
    constant = -sum(fmt.log_root_two_pi)
    small = select(p.in_tail, fma(-z.high, z.low, constant), 0.0)
    rest = log_plus(fmt, p.rest.mantissa, ONE, p.rest.exponent, term=Pair(ZERO, small))
    in_range = ~p.in_tail | (z.high < LOG_OVERFLOWS)
    return select(in_range, fma(2.0, large, rest), -math.inf)


def log_ei_lognormal(
    fmt: Format, mean: Real, std: Real, log_best: Real, *, maximize: bool
) -> tuple[Real, ...]:
    p = parts(fmt, mean, std, log_best, maximize)
    return nan_unless(p.valid, log_value(fmt, p, mean, std, log_best, maximize))


def ei_lognormal(
    fmt: Format, mean: Real, std: Real, log_best: Real, *, maximize: bool
) -> tuple[Real, ...]:
    p = parts(fmt, mean, std, log_best, maximize)
    value = log_value(fmt, p, mean, std, log_best, maximize)
    valid = p.valid & (log_best <= LOG_BEST_LIMIT)
    return nan_unless(valid, exponential(fmt, Pair(value)).rounded(fmt))
