"""What the lognormal and interval kernels share: differences of Mills ratios and of densities."""

import math
from typing import NamedTuple

from certified_logei_kernels.exp import exp_pair, expm1_small
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Real, stage
from certified_logei_kernels.primitives import (
    Pair,
    fma,
    minimum,
    polynomial,
    power_of_two,
    select,
)
from certified_logei_kernels.tail import TAIL_RANGE, tail

PEAK_DENSITY = 1 / math.sqrt(math.tau)
SMALL_DECAY = 0.3125  # within the range of expm1_small
FULL_DECAY = 700.0


class Decay(NamedTuple):
    """exp(-d), taken as 0 from FULL_DECAY on, and 1 - exp(-d). Both have small relative errors."""

    left: Real
    lost: Real


def decay(fmt: Format, d: Pair) -> Decay:
    """For d >= 0."""
    excess, k = exp_pair(fmt, Pair(-minimum(d.high, FULL_DECAY), -d.low))
    power = power_of_two(k)
    left = select(d.high < FULL_DECAY, fma(power, excess, power), 0.0)
    return Decay(left, select(d.high < SMALL_DECAY, -expm1_small(fmt, -d.high), 1.0 - left))


@stage
def mills_slope_from_zero(fmt: Format, y: Real) -> Real:
    """`mills_slope(0, y)`, bit for bit, without the work that a 0 makes needless."""
    numerator, denominator = fmt.tail_numerator, fmt.tail_denominator
    at_zero = numerator[0] / denominator[0]
    far = tail(fmt, y, TAIL_RANGE)
    excess_slope = fma(
        -at_zero, polynomial(denominator[1:], y), polynomial(numerator[1:], y)
    ) / polynomial(denominator, y)
    return (fma(at_zero, far.g1, -1.0) - excess_slope) / far.g2
