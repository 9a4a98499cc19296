"""The positive functions that contracts and theorems speak of, with their ranges and slopes.

proofs/stage-contracts.md proves the monotonicity and the slope bounds.
"""

import functools
from typing import Any

from flint import arb

from certified_logei.certify.algebra import Positive
from certified_logei.certify.interval import ONE, ZERO, Interval, power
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


def _not_negative(x: Interval) -> Interval:
    """An enclosure of arguments that are known not to be negative may still reach below 0."""
    return Interval(max(x.lower, ZERO), max(x.upper, ZERO))


def mills_ratio(a: Interval) -> Interval:
    return (a + moment_ratio(1, a)) ** -1


class MillsSlope(Positive):
    """T(x, y), the mean of the first moment between x and y. It falls in both."""

    slope = arb(-0.63, 0.63)

    def _at(self, x: arb, y: arb) -> Interval:
        between = Interval(min(x, y), max(x, y))
        first_moment = mills_ratio(between) * moment_ratio(1, between)
        if not between.upper - between.lower > (1 + between.lower) * power(-40):
            return first_moment
        drop = mills_ratio(Interval(x, x)).ball - mills_ratio(Interval(y, y)).ball
        return Interval.of(drop / (y - x)) & first_moment

    def range(self, *arguments: Interval) -> Interval:
        x, y = arguments
        return Interval(self._at(x.upper, y.upper).lower, self._at(x.lower, y.lower).upper)

    def times_last(self, *arguments: Interval) -> Interval | None:
        x, y = arguments
        if not y.lower > 4 * (1 + x.upper):
            return None
        return (mills_ratio(x) + -mills_ratio(y)) * (Interval(ONE, ONE) + -(x * y**-1)) ** -1

    def elasticities(self, *arguments: Interval) -> list[arb]:
        # Neither is positive, and their sum is a mean of -a v(a), where a v(a) rises.
        top = Interval.of(max(ZERO, *(a.upper for a in arguments)))
        return [arb(0).union(-(top * moment_ratio(2, top)).upper)] * 2


class TailExcess(Positive):
    """v(a), the second moment over the first."""

    slope = arb(-0.5, 0.5)

    def range(self, *arguments: Interval) -> Interval:
        return moment_ratio(2, arguments[0])

    def elasticities(self, *arguments: Interval) -> list[arb]:
        a = _not_negative(arguments[0])  # v' / v = m2 / m1 - m3 / m2
        return [((a * (moment_ratio(2, a) + -moment_ratio(3, a))) & Interval.of(-1, 0)).ball]


class Expm1Ratio(Positive):
    """(exp(x) - 1) / x, the mean of exp(x t) for t in [0, 1]. It rises."""

    slope = arb(0.5, 0.5)

    def range(self, *arguments: Interval) -> Interval:
        return Interval.of(*(x.expm1() / x if x != 0 else ONE for x in arguments[0]))

    def elasticities(self, *arguments: Interval) -> list[arb]:
        (x,) = arguments  # the elasticity is x / (1 - exp(-x)) - 1, which is above -1
        return [((x * Interval.of(0, 1)) & Interval.of(-1, x.greatest)).ball]


class Log1pRatio(Positive):
    """log(1 + x) / x, the mean of 1 / (1 + x t) for t in [0, 1]. It falls. x >= -3/4."""

    slope = arb(-2, 2)

    def range(self, *arguments: Interval) -> Interval:
        require(arguments[0].lower >= -0.75, "log1p's argument is out of range")
        return Interval.of(*(x.log1p() / x if x != 0 else ONE for x in reversed(arguments[0])))

    def elasticities(self, *arguments: Interval) -> list[arb]:
        (x,) = arguments
        require(x.lower > -1, "a logarithm's argument may not be positive")
        return [(-x * Interval.of(0, 1) * (x + Interval(ONE, ONE)) ** -1).ball]


TAIL_EXCESS, MILLS_SLOPE = TailExcess(), MillsSlope()
EXPM1_RATIO, LOG1P_RATIO = Expm1Ratio(), Log1pRatio()
