"""The exponential, as a power of two and a remainder."""

from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Real, real, stage
from certified_logei_kernels.primitives import Pair, fma, nearest_integer, polynomial

EXPM1_RANGE = 0.3467  # just over log(2) / 2


@stage
def expm1_small(fmt: Format, r: Real) -> Real:
    """exp(r) - 1 for |r| <= EXPM1_RANGE, to a small relative error."""
    return fma(r * r, polynomial(fmt.expm1, r), r)


def _reduced(fmt: Format, high: Real, low: Real, shift: Real) -> tuple[Real, Real]:
    k = nearest_integer(fmt, high + shift, real(fmt.inverse_ln2))
    if fmt.compensated:
        coarse = fma(k, -fmt.ln2[0], shift)  # exact: few bits each
        remainder = (high + coarse) + fma(k, -fmt.ln2[1], low)
    else:
        remainder = fma(k, -fmt.ln2[0], high + shift) + low
    return remainder, k


@stage
def reduce_exp(fmt: Format, high: Real, low: Real, shift: Real) -> tuple[Real, Real]:
    """(r, k) with r + k log 2 = high + low + shift, k an integer and |r| <= EXPM1_RANGE.

    |high| <= 2**12 and |low| <= 2**-20. `shift` is at most 1 and a multiple of 2**-38.
    """
    return _reduced(fmt, high, low, shift)


def _terms(x: Pair, shift: float) -> tuple[Real, Real, Real]:
    # A compiler may drop the addition of -0, but not of +0.
    return x.high, real(-0.0) if x.low.is_literal(0) else x.low, real(shift or -0.0)


def exp_pair(fmt: Format, x: Pair, shift: float = 0.0) -> tuple[Real, Real]:
    """(e, k) with (1 + e) * 2**k = exp(x + shift), within the limits of `reduce_exp`."""
    remainder, k = reduce_exp(fmt, *_terms(x, shift))
    return expm1_small(fmt, remainder), k


def expm1_pair(fmt: Format, x: Pair) -> Real:
    """exp(x) - 1 for |x| <= 1/3, where k is 0, to a small relative error.

    These are the operations of `exp_pair`, so it is free beside it. The prover follows each one.
    """
    return expm1_small(fmt, _reduced(fmt, *_terms(x, 0.0))[0])
