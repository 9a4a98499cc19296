"""What the lognormal and interval kernels share: differences of Mills ratios and of densities."""

import math
from typing import NamedTuple

from certified_logei_kernels.density import DENSITY_VANISHES, VANISHED
from certified_logei_kernels.exp import exp_pair, expm1_pair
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
from certified_logei_kernels.scaled import Scaled, select_scaled
from certified_logei_kernels.tail import TAIL_RANGE, tail

PEAK_DENSITY = 1 / math.sqrt(math.tau)
SMALL_DECAY = 0.3125  # within the range of expm1_pair
FULL_DECAY = 700.0
LONGEST_DECAY = DENSITY_VANISHES[64] ** 2 / 2


class Decay(NamedTuple):
    """exp(-d), taken as 0 from FULL_DECAY on, and 1 - exp(-d). Both have small relative errors."""

    left: Real
    lost: Real
    wide: Scaled  # `left`, for as long as a derivative can bring it back into range


def decay(fmt: Format, d: Pair, longest: float = LONGEST_DECAY) -> Decay:
    """For d >= 0."""
    x = Pair(-minimum(d.high, longest), -d.low)
    excess, k = exp_pair(fmt, x)
    power = power_of_two(k)
    left = fma(power, excess, power)
    if longest > FULL_DECAY:
        left = select(d.high < FULL_DECAY, left, 0.0)
    lost = select(d.high < SMALL_DECAY, -expm1_pair(fmt, x), 1.0 - left)
    wide = select_scaled(d.high < longest, Scaled(1.0 + excess, k), VANISHED)
    return Decay(left, lost, wide if fmt.compensated else Scaled(left))


def loss(fmt: Format, d: Real) -> Real:
    """1 - exp(-d) alone, for d >= 0."""
    return decay(fmt, Pair(d), FULL_DECAY).lost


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
