"""The logarithm of a quotient, through log(n / d) = 2 atanh((n - d) / (n + d))."""

from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Real, stage
from certified_logei_kernels.primitives import ZERO, Pair, align, fma, pair_sum, polynomial

ATANH_RANGE = 0.2001  # just over (3/2 - 1) / (3/2 + 1)
LOG1P_RANGE = 0.3333
LEAST_SQUARE = 2.0**-200  # added to a square, because an underflow slows the processor
NOTHING = Pair(ZERO)


def _atanh_excess(fmt: Format, square: Real) -> Real:
    """2 atanh(t) / t - 2 from t**2, for |t| <= ATANH_RANGE."""
    return square * polynomial([2 * c for c in fmt.atanh], square)


@stage
def log_near_one(fmt: Format, n: Real, d: Real) -> tuple[Real, Real]:
    """(t, e) with log(n / d) = t (2 + e), for n / d in [2/3, 3/2]."""
    t = (n - d) / (n + d)  # the difference is exact: Sterbenz
    return t, _atanh_excess(fmt, t * t)


@stage
def log1p_small(fmt: Format, x: Real) -> Real:
    """log(1 + x) for |x| <= LOG1P_RANGE, to a small relative error."""
    t = x / (2.0 + x)
    return fma(t, _atanh_excess(fmt, fma(t, t, LEAST_SQUARE)), 2.0 * t)


def log_plus(
    fmt: Format,
    numerator: Real,
    denominator: Real,
    exponent: Real = ZERO,
    shift: Real = ZERO,
    term: Pair = NOTHING,
) -> Real:
    """log(numerator / denominator * 2**exponent) + shift + term.

    In float64 the large parts are summed exactly, so they may cancel; for that, `shift` is at
    most 1 and a multiple of 2**-38.
    """
    aligned, k = align(numerator, denominator)
    t, excess = log_near_one(fmt, aligned, denominator)
    k = k + exponent
    if not fmt.compensated:
        return fma(t, excess, fma(2.0, t, fma(k, fmt.ln2[0], shift + term.high + term.low)))
    coarse = fma(k, fmt.ln2[0], shift)  # exact: few bits each
    total = pair_sum(fmt, coarse, term.high, ordered=True)
    small = fma(k, fmt.ln2[1], term.low) + total.low
    return total.high + fma(2.0, t, fma(t, excess, small))
