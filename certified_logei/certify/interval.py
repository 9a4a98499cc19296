"""Intervals with exact Arb endpoints. A ball cannot tell [2**-1000, 2**1000] from one around 0."""

from __future__ import annotations

import decimal
import math
from typing import Any, NamedTuple

from flint import arb

PRECISION = 160
ZERO, ONE = arb(0), arb(1)


class Undecided(Exception):
    """Nothing is proved about this cell; a smaller one may do."""


class Infeasible(Exception):
    """No input of the cell takes this path."""


def power(exponent: int) -> arb:
    return arb((1, exponent))


def binade(x: arb) -> int:
    """floor(log2 |x|) of a ball's midpoint, which must not be 0."""
    mantissa, exponent = x.mid().man_exp()
    return int(exponent) + int(mantissa.bit_length()) - 1


def float_above(x: arb) -> float:
    """A float that is no less than any point of the ball."""
    nearest = float(x.upper())
    if math.isnan(nearest):
        return math.inf
    return nearest if arb(nearest) >= x else math.nextafter(nearest, math.inf)


def within(radius: arb) -> arb:
    """The ball of all numbers no larger in magnitude than any point of `radius`."""
    return arb(0, radius.abs_upper())


class Interval(NamedTuple):
    """Every operation rounds outwards. Endpoints are exact and finite, so `min` is sound."""

    lower: arb
    upper: arb

    @staticmethod
    def of(lower: Any, upper: Any = None) -> Interval:
        """The hull of one ball or number, or from the bottom of one to the top of another."""
        low, high = arb(lower), arb(lower if upper is None else upper)
        if not (low.is_finite() and high.is_finite()):
            raise Undecided("an enclosure is not finite")
        if low.lower() > high.upper():
            raise Undecided("an enclosure is upside down")
        return Interval(low.lower(), high.upper())

    def __add__(self, other: Interval) -> Interval:  # type: ignore[override]
        return Interval((self[0] + other[0]).lower(), (self[1] + other[1]).upper())

    def __neg__(self) -> Interval:
        return Interval((-self[1]).lower(), (-self[0]).upper())

    def __mul__(self, other: Interval) -> Interval:  # type: ignore[override]
        (a, b), (c, d) = self, other
        if c >= ZERO:
            low, high = a * (c if a >= ZERO else d), b * (d if b >= ZERO else c)
            return Interval(low.lower(), high.upper())
        if d <= ZERO:
            low, high = b * (c if b >= ZERO else d), a * (d if a >= ZERO else c)
            return Interval(low.lower(), high.upper())
        return Interval(
            min((a * d).lower(), (b * c).lower()), max((a * c).upper(), (b * d).upper())
        )

    def __pow__(self, n: int) -> Interval:
        if n < 0:
            if not self.sign:
                raise Undecided("a divisor may be 0")
            return Interval((ONE / self[1]).lower(), (ONE / self[0]).upper()) ** -n
        if n == 1:
            return self
        low, high = self if n % 2 else abs(self)
        return Interval((low**n).lower(), (high**n).upper())

    def __abs__(self) -> Interval:
        return Interval(self.least, self.greatest)

    def __and__(self, other: Interval) -> Interval:
        both = Interval(max(self[0], other[0]), min(self[1], other[1]))
        if both[0] > both[1]:
            raise Infeasible
        return both

    def __or__(self, other: Interval) -> Interval:
        return Interval(min(self[0], other[0]), max(self[1], other[1]))

    @property
    def sign(self) -> int:
        """1 or -1 if 0 is outside, else 0."""
        return 1 if self[0] > ZERO else -1 if self[1] < ZERO else 0

    @property
    def least(self) -> arb:
        """The least magnitude."""
        return self[0] if self[0] > ZERO else self[1].abs_lower() if self[1] < ZERO else ZERO

    @property
    def greatest(self) -> arb:
        """The greatest magnitude."""
        return max(self[0].abs_upper(), self[1].abs_upper())

    @property
    def ball(self) -> arb:
        return self[0].union(self[1])

    def inside(self, lower: Any, upper: Any) -> bool:
        return bool(self[0] >= lower and self[1] <= upper)


def rounded_up(x: float) -> float:
    """A figure to print: at least x, in two or three digits."""
    x = max(x, 1e-30) if x > 0 else x  # a subnormal float has too few digits
    with decimal.localcontext(prec=3 if x >= 1 else 2, rounding=decimal.ROUND_CEILING):
        return float(+decimal.Decimal(repr(x)))
