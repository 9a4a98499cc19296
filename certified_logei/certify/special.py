"""The positive functions that contracts and theorems speak of, with their ranges and slopes.

proofs/stage-contracts.md proves the monotonicity and the slope bounds.
"""

import functools
from typing import Any

from flint import arb

from certified_logei.certify.interval import ONE, Interval, power
from certified_logei.certify.values import require


def moment(k: int, a: arb) -> arb:
    """The integral of t**k exp(-a t - t**2 / 2) over t > 0, for an exact a >= 0."""
    order = arb(k + 1) / 2
    if a.is_zero():
        return 2 ** (order - 1) * order.gamma()
    return arb.fac_ui(k) * 2**-order * (a * a / 2).hypgeom_u(order, 0.5)


@functools.lru_cache(maxsize=1 << 14)
def _moment_ratio(k: int, mantissa: Any, exponent: Any) -> arb:
    a = arb((mantissa, exponent))
    if a > power(70):  # from the recurrence, m(k) / m(k - 1) = k / (a + m(k + 1) / m(k))
        return k / (a + arb(0).union((k + 1) / a))
    with_guard = moment(k, a) / moment(k - 1, a)
    require(with_guard.is_finite(), "Arb could not enclose a moment")
    return with_guard


def moment_ratio(k: int, a: Interval) -> Interval:
    """moment(k, a) / moment(k - 1, a), which falls as a rises."""
    require(a.lower >= 0, "a tail argument may be negative")
    return Interval.of(*(_moment_ratio(k, *end.man_exp()) for end in reversed(a)))


class TailExcess:
    """v(a), the second moment over the first."""

    def range(self, *arguments: Interval) -> Interval:
        return moment_ratio(2, arguments[0])

    def elasticities(self, *arguments: Interval) -> list[arb]:
        (a,) = arguments  # v' / v = m2 / m1 - m3 / m2
        return [((a * (moment_ratio(2, a) + -moment_ratio(3, a))) & Interval.of(-1, 0)).ball]


class Expm1Ratio:
    """(exp(x) - 1) / x, the mean of exp(x t) for t in [0, 1]. It rises."""

    def range(self, *arguments: Interval) -> Interval:
        return Interval.of(*(x.expm1() / x if x != 0 else ONE for x in arguments[0]))

    def elasticities(self, *arguments: Interval) -> list[arb]:
        return [(arguments[0] * Interval.of(0, 1)).ball]


class Log1pRatio:
    """log(1 + x) / x, the mean of 1 / (1 + x t) for t in [0, 1]. It falls."""

    def range(self, *arguments: Interval) -> Interval:
        return Interval.of(*(x.log1p() / x if x != 0 else ONE for x in reversed(arguments[0])))

    def elasticities(self, *arguments: Interval) -> list[arb]:
        (x,) = arguments
        require(x.lower > -1, "a logarithm's argument may not be positive")
        return [(-x * Interval.of(0, 1) * (x + Interval(ONE, ONE)) ** -1).ball]


TAIL_EXCESS, EXPM1_RATIO, LOG1P_RATIO = TailExcess(), Expm1Ratio(), Log1pRatio()
