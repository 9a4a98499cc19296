"""log(best) to about 90 bits, rounded once to float64: what `best=` stands for."""

from fractions import Fraction

from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Real, real
from certified_logei_kernels.primitives import (
    Pair,
    fma,
    is_finite,
    nan_unless,
    pair_product,
    pair_sum,
    polynomial,
    select,
)
from certified_logei_kernels.wide import widen

# Terms of atanh(t) / t = sum of t**(2 n) / (2 n + 1), for |t| <= 1/5: in two words, and in all.
PAIRED_TERMS, TERMS = 9, 20
# Nearer to 1, the first two terms of log(1 + e) can sum to a rounding midpoint exactly.
NEAR_ONE = 2.0**-28


def _times(fmt: Format, a: Pair, b: Pair) -> Pair:
    product = pair_product(fmt, a.high, b.high)
    return Pair(product.high, fma(a.high, b.low, fma(a.low, b.high, product.low)))


def _plus(fmt: Format, a: Pair, b: Pair) -> Pair:
    total = pair_sum(fmt, a.high, b.high)
    return Pair(total.high, total.low + (a.low + b.low))


def rounded_log(fmt: Format, best: Real) -> tuple[Real, ...]:
    """NaN unless `best` is positive and finite. For the float64 format only."""
    x = widen(fmt, best)
    above, total = x.mantissa - 1.0, pair_sum(fmt, x.mantissa, real(1.0))
    high = above / total.high
    t = Pair(high, fma(-high, total.low, fma(-high, total.high, above)) / total.high)
    square = _times(fmt, t, t)
    series = Pair(polynomial([2 / (2 * n + 1) for n in range(PAIRED_TERMS, TERMS)], square.high))
    for n in reversed(range(PAIRED_TERMS)):
        exact = Fraction(2, 2 * n + 1)
        term = Pair(real(float(exact)), real(float(exact - Fraction(float(exact)))))
        series = _plus(fmt, term, _times(fmt, series, square))
    whole = _plus(
        fmt, Pair(x.exponent * fmt.ln2[0]), pair_product(fmt, x.exponent, real(fmt.ln2[1]))
    )
    general = _plus(fmt, whole, _times(fmt, t, series))

    e = best - 1.0
    head = pair_sum(fmt, e, -0.5 * e * e)  # exact: e has few bits
    near_one = head.high + fma(e * e * e, fma(e, fma(e, 1 / 5, -1 / 4), 1 / 3), head.low)
    value = select(abs(e) < NEAR_ONE, near_one, general.high + general.low)
    return nan_unless((best > 0.0) & is_finite(best), value)
