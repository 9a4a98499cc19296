"""The log probability of an interval. See proofs/interval-kernel.md."""

import math
from typing import NamedTuple

from certified_logei_kernels.density import log_with_density
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Condition, Real
from certified_logei_kernels.log import log1p_small
from certified_logei_kernels.mills import PEAK_DENSITY, Decay, decay, mills_slope_from_zero
from certified_logei_kernels.primitives import (
    Pair,
    fma,
    minimum,
    nan_unless,
    pair_product,
    select,
)
from certified_logei_kernels.standardise import Standard, are_valid, distance_pair, standardise
from certified_logei_kernels.tail import TAIL_CAP, TAIL_RANGE, mills_slope, tail

NARROW = 70  # an interval under 2**-NARROW deviations has width times density as its probability
LIKELY = 0.32  # a smaller chance to miss is within the range of log1p_small
PROBABLE = 0.7  # below this chance to miss, its complement is the more accurate
GROW, SHRINK = 60, 8  # keep a narrow interval's width, and std, well inside the normal numbers


class Parts(NamedTuple):
    """`first` runs from an end to the mean. `second` runs to the upper end, from the mean if that
    is inside and else from the lower end.
    """

    inside: Condition
    narrow: Condition
    first: Standard
    second: Standard
    near: Real  # |first.z|, capped
    step: Real  # second.z, capped
    back: Decay  # of the density along `first`, from the mean
    across: Decay  # and along `second`, away from the mean
    # Their quotient is the probability inside, and that over phi(first.z) outside.
    numerator: Real
    denominator: Real
    value: Real
    valid: Condition


def _half_product(fmt: Format, a: Real, b: Real, low: Real) -> Pair:
    """a * b / 2, where `low` is the low word of both if they are equal, and else 0."""
    product = pair_product(fmt, 0.5 * a, b)
    return Pair(product.high, fma(a, low, product.low))


def parts(fmt: Format, mean: Real, std: Real, lower: Real, upper: Real) -> Parts:
    inside = (lower <= mean) & (mean <= upper)
    stretches = (
        (mean, std, select(mean > upper, upper, lower)),
        (upper, std, select(inside, mean, lower)),
    )
    first, second = (standardise(fmt, *stretch, True) for stretch in stretches)
    to_mean, to_upper = (distance_pair(fmt, *stretch) for stretch in stretches)
    near, step = minimum(to_mean.high, TAIL_CAP), minimum(to_upper.high, TAIL_CAP)
    start = select(inside, 0.0, near)
    far = start + step
    across = decay(fmt, _half_product(fmt, step, start + far, select(inside, to_upper.low, 0.0)))
    back = decay(fmt, _half_product(fmt, near, near, to_mean.low))
    at_near, at_far = tail(fmt, near, TAIL_RANGE), tail(fmt, far, TAIL_RANGE)

    difference = step * mills_slope(fmt, near, far)
    one_side = fma(at_near.g1, across.lost, across.left * (difference * at_near.g2))
    halves = fma(
        back.left,
        near * mills_slope_from_zero(fmt, near),
        across.left * (far * mills_slope_from_zero(fmt, far)),
    )
    both_sides = fma(PEAK_DENSITY, halves, 0.5 * (back.lost + across.lost))
    tails = fma(back.left * at_near.g1, at_far.g2, across.left * at_far.g1 * at_near.g2)
    miss = PEAK_DENSITY * tails / (at_near.g2 * at_far.g2)
    both_sides = select(miss < PROBABLE, 1.0 - miss, both_sides)
    numerator, denominator = select(inside, both_sides, one_side), select(inside, 1.0, at_near.g2)

    width = upper - lower
    narrow = width * 2.0**NARROW < std
    general = log_with_density(
        fmt,
        select(narrow, width * 2.0**GROW, numerator),
        select(narrow, std * 2.0**-SHRINK, denominator),
        select(narrow, -(GROW + SHRINK), 0.0),
        to_mean,
        inside & ~narrow,
    )
    value = select(inside & (miss < LIKELY), log1p_small(fmt, -miss), general)
    # A single point has no mass, unless all the mass is there.
    value = select((lower < upper) | (inside & (std <= 0.0)), value, -math.inf)
    valid = are_valid(mean, std) & (lower <= upper)
    return Parts(
        inside,
        narrow,
        first,
        second,
        near,
        step,
        back,
        across,
        numerator,
        denominator,
        value,
        valid,
    )


def log_prob_between(
    fmt: Format, mean: Real, std: Real, lower: Real, upper: Real
) -> tuple[Real, ...]:
    p = parts(fmt, mean, std, lower, upper)
    return nan_unless(p.valid, p.value)
