"""From (mean, std, best) to z, without overflow, underflow or a lost rounding error."""

from typing import NamedTuple

from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Condition, Real, stage
from certified_logei_kernels.primitives import (
    ONE,
    ZERO,
    Pair,
    is_finite,
    maximum,
    minimum,
    pair_quotient,
    pair_sum,
    select,
)
from certified_logei_kernels.scaled import Scaled, split

HUGE = 2.0**500
TINY = 2.0**-400
DEVIATIONS_CAP = 2.0**1000
SHRINK, GROW = 64, 200


class Standard(NamedTuple):
    """The improvement is gap * 2**exponent and the deviation std * 2**exponent.

    In float64 both stay below 2**962. If they have grown, each is zero or above 2**-875; if not,
    the larger is above 2**-401. In float32 nothing is scaled: mean and std are within
    float32's range, but the gap may be any float64. With std = 0, z is infinite or NaN.
    """

    gap: Pair
    std: Real
    exponent: Real
    z: Pair
    improves: Condition
    valid: Condition


def standardise(
    fmt: Format, mean: Real, std: Real, best: Real, maximize: bool, grow_below: float = HUGE
) -> Standard:
    """A kernel that needs no relative accuracy in a tiny z saves work with `grow_below=TINY`."""
    if not maximize:
        mean, best = best, mean
    if not fmt.compensated:  # abs() turns a std of -0 into +0
        return _from_gap(fmt, Pair(mean - best), abs(std), ZERO, mean > best, std)
    # Large inputs shrink before the subtraction, which could overflow. Small results
    # grow after it: mean and best may be huge and equal.
    size = maximum(abs(mean - best), std)
    moderate, small = size < HUGE, size < grow_below
    before = select(moderate, 1.0, 2.0**-SHRINK)
    after = select(small, 2.0**GROW, 1.0)
    difference = pair_sum(fmt, mean * before, -(best * before))
    gap = Pair(difference.high * after, difference.low * after)
    exponent = select(small, -GROW, select(moderate, 0.0, SHRINK))
    return _from_gap(fmt, gap, abs(std) * after * before, exponent, mean > best, std)


def _from_gap(
    fmt: Format, gap: Pair, std: Real, exponent: Real, improves: Condition, given_std: Real
) -> Standard:
    valid = is_finite(gap.high + std) & (given_std >= 0.0)
    return Standard(gap, std, exponent, pair_quotient(fmt, gap, std), improves, valid)


def size_of_z(fmt: Format, x: Standard, std: Scaled) -> Scaled:
    """|z|, also where it overflows. In float32 it stops at 2**300, where every result has."""
    if fmt.compensated:
        return split(fmt, abs(x.gap.high)) / std
    return Scaled(minimum(abs(x.z.high), 2.0**300))


@stage
def deviations(fmt: Format, a: Real, std: Real, b: Real) -> tuple[Real, Real]:
    """|a - b| / std in two words, capped at DEVIATIONS_CAP. NaN counts as infinite."""
    x = standardise(fmt, a, std, b, True)
    size = abs(x.z.high)
    low = select(size < DEVIATIONS_CAP, select(x.improves, x.z.low, -x.z.low), 0.0)
    return minimum(size, DEVIATIONS_CAP), low


def distance_pair(fmt: Format, a: Real, std: Real, b: Real) -> Pair:
    high, low = deviations(fmt, a, std, b)
    return Pair(high, low if fmt.compensated else ZERO)


def are_valid(mean: Real, std: Real) -> Condition:
    return is_finite(mean) & is_finite(std) & (std >= 0.0)


def already_standard(z: Real) -> Standard:
    return Standard(Pair(z), ONE, ZERO, Pair(z), improves=z > 0.0, valid=is_finite(z))


def toward_mean(derivative: Real, maximize: bool) -> Real:
    """From a derivative in the improvement to one in the mean."""
    return derivative if maximize else -derivative
