"""The operations that kernels are made of, besides + - * / and comparisons.

The stages in this file are the prover's trusted rules; proofs/rounding-model.md argues each.
"""

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Condition, Node, Real, real, stage

ZERO = real(0.0)
ONE = real(1.0)
ROUNDING_SHIFT = 1.5 * 2.0**52


class Pair(NamedTuple):
    """The number high + low, unevaluated."""

    high: Real
    low: Real = ZERO


def fma(a: Real | float, b: Real | float, c: Real | float) -> Real:
    """a * b + c, rounded once."""
    a, b, c = real(a), real(b), real(c)
    if c.is_literal(0) or any(x.is_literal(0) or x.is_literal(1) for x in (a, b)):
        return a * b + c
    return Real("fma", a, b, c)


def select(condition: Condition, if_true: Real | float, if_false: Real | float) -> Real:
    """Both sides are computed; the side not taken may be anything, NaN included."""
    if_true, if_false = real(if_true), real(if_false)
    if if_false.op == "constant" and if_true.is_literal(if_false.detail):
        return if_true
    return Real("select", condition, if_true, if_false)


def select_pair(condition: Condition, if_true: Pair, if_false: Pair) -> Pair:
    return Pair(*(select(condition, *words) for words in zip(if_true, if_false, strict=True)))


def minimum(x: Real, limit: Real | float) -> Real:
    """The smaller; `limit` if x is NaN."""
    return select(x < limit, x, limit)


def maximum(x: Real, limit: Real | float) -> Real:
    """The larger; `limit` if x is NaN."""
    return select(x > limit, x, limit)


def is_finite(x: Real) -> Condition:
    return abs(x) <= sys.float_info.max


def nan_unless(valid: Condition, *results: Real) -> tuple[Real, ...]:
    return tuple(select(valid, result, math.nan) for result in results)


def polynomial(coefficients: Sequence[float], x: Real) -> Real:
    """Horner's rule."""
    total = ZERO
    for coefficient in reversed(coefficients):
        total = fma(total, x, coefficient)
    return total


def power_of_two(k: Real) -> Real:
    """2**k for an integer k in [-1022, 1023]."""
    return Real("power_of_two", k)


def align(x: Real, target: Real | float) -> tuple[Real, Real]:
    """(x / 2**k, k), the first within a factor 3/2 of `target`. Both are positive and normal."""
    node = Node("align", x, real(target))
    return Real("item", node, detail=0), Real("item", node, detail=1)


@stage
def nearest_integer(fmt: Format, a: Real, b: Real) -> Real:
    """The integer nearest to a * b, for |a * b| <= 2**50."""
    return fma(a, b, ROUNDING_SHIFT) - ROUNDING_SHIFT


@stage
def scale(fmt: Format, x: Real, k: Real) -> Real:
    """x * 2**k for any integer k, overflowing or underflowing as the product does."""
    k = maximum(minimum(k, 2046.0), -2044.0)
    half = nearest_integer(fmt, k, real(0.5))
    return x * power_of_two(half) * power_of_two(k - half)


@stage
def two_sum(fmt: Format, a: Real, b: Real) -> tuple[Real, Real]:
    """a + b and its rounding error (Knuth)."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@stage
def fast_two_sum(fmt: Format, a: Real, b: Real) -> tuple[Real, Real]:
    """a + b and its rounding error, if a is a multiple of b's ulp (Dekker)."""
    total = a + b
    return total, b - (total - a)


def pair_sum(fmt: Format, a: Real, b: Real, *, ordered: bool = False) -> Pair:
    """a + b, with its rounding error where the format needs it."""
    if not fmt.compensated or a.is_literal(0) or b.is_literal(0):
        return Pair(a + b)
    return Pair(*(fast_two_sum if ordered else two_sum)(fmt, a, b))


def pair_product(fmt: Format, a: Real, b: Real) -> Pair:
    """a * b, with its rounding error where the format needs it."""
    high = a * b
    return Pair(high, fma(a, b, -high) if fmt.compensated else ZERO)


def pair_quotient(fmt: Format, a: Pair, b: Real) -> Pair:
    """a / b, with its rounding error where the format needs it."""
    high = a.high / b
    return Pair(high, (fma(-high, b, a.high) + a.low) / b if fmt.compensated else ZERO)
