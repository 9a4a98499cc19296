"""How far the stored polynomials, in exact arithmetic, lie from the functions they stand for."""

from collections.abc import Iterator, Sequence

from flint import arb, arb_poly

from certified_logei.certify.interval import ONE, Interval, power, within
from certified_logei.certify.special import moment, moment_ratio
from certified_logei.certify.values import require
from certified_logei.reference.precision import working_precision
from certified_logei_kernels.formats import Format

X = arb_poly([0, 1])
SERIES_TERMS = 40
TAYLOR_TERMS = 24
ASYMPTOTIC = power(8)


def _centred(p: arb_poly, cell: Interval) -> tuple[arb_poly, arb]:
    """p in powers of the distance from the cell's middle, and that distance's greatest value."""
    middle = cell.ball.mid()
    return p(arb_poly([middle, 1])), (cell.ball - middle).abs_upper()


def _size(coefficients: Sequence[arb], radius: arb) -> arb:
    return arb_poly([abs(c) for c in coefficients])(radius).abs_upper()


def _size_on(p: arb_poly, cell: Interval) -> arb:
    centred, radius = _centred(p, cell)
    return _size(centred.coeffs(), radius)


def expm1_error(fmt: Format, r: Interval) -> arb:
    """Bounds |r + r**2 p(r) - expm1(r)| / |r|."""
    series = arb_poly([1 / arb.fac_ui(k + 2) for k in range(SERIES_TERMS)])
    require(r.greatest <= 1, "outside the series' range")
    remainder = r.greatest**SERIES_TERMS / arb.fac_ui(SERIES_TERMS)
    return _size_on(X * (arb_poly(list(fmt.expm1)) - series), r) + remainder


def atanh_error(fmt: Format, t: Interval) -> arb:
    """Bounds |t + t**3 p(t**2) - atanh(t)| / |t|."""
    series = arb_poly([ONE / (2 * k + 3) for k in range(SERIES_TERMS)])
    square = t**2
    require(square.upper <= 0.5, "outside the series' range")
    remainder = square.upper**SERIES_TERMS
    return _size_on(X * (arb_poly(list(fmt.atanh)) - series), square) + remainder


def _convergents() -> Iterator[tuple[arb_poly, arb_poly]]:
    """Two quotients that bracket v = 2 / (a + 3 / (a + 4 / ...)) for every a > 0."""
    for depth in (8, 9):
        top, bottom = arb_poly([0]), arb_poly([1])
        for k in range(depth, 1, -1):
            top, bottom = k * bottom, X * bottom + top
        yield top, bottom


def _far_quotient(top: arb_poly, bottom: arb_poly, a: Interval) -> arb:
    """Bounds |top / bottom|, as polynomials in 1 / a. No coefficient of `bottom` is negative."""
    degree, inverse = bottom.degree(), a**-1
    require(top.degree() <= degree, "the approximation grows too fast")
    top, bottom = (arb_poly([f[degree - k] for k in range(degree + 1)]) for f in (top, bottom))
    return (_size_on(top, inverse) / bottom(inverse.lower)).abs_upper()


def _tail_residual(p: arb_poly, q: arb_poly, a: Interval) -> tuple[arb, arb]:
    """Bounds of F = P m1 - Q m2 and of F' on a cell, by Taylor's theorem.

    The k-th derivative of the moment m(j) is (-1)**k m(j + k), which is largest at the left end.
    """
    middle, radius = a.ball.mid(), _centred(p, a)[1]
    series, remainder = arb_poly([]), arb(0)
    at_middle, at_left = _moments(middle), _moments(a.lower)
    for factor, j in ((p, 1), (-q, 2)):
        terms = [(-1) ** k * at_middle[j + k] / arb.fac_ui(k) for k in range(TAYLOR_TERMS)]
        series += _centred(factor, a)[0] * arb_poly(terms)
        anywhere = factor(arb_poly([a.ball, 1]))
        for i, coefficient in enumerate(anywhere.coeffs()):
            k = TAYLOR_TERMS - i
            remainder += abs(coefficient) * at_left[j + k] / arb.fac_ui(k)
    taylor = arb_poly([*series.coeffs()[:TAYLOR_TERMS], within(remainder)])
    return _size(taylor.coeffs(), radius), _size(taylor.derivative().coeffs(), radius)


def _moments(a: arb) -> list[arb]:
    # The recurrence loses about 2 log2(a) bits a step, which the precision absorbs.
    with working_precision(1024):
        moments = [moment(0, a), moment(1, a)]
        for k in range(1, TAYLOR_TERMS + 2):
            moments.append(k * moments[k - 1] - a * moments[k])
    return moments


def _tail_polynomials(fmt: Format) -> tuple[arb_poly, arb_poly]:
    require(min(*fmt.tail_numerator, *fmt.tail_denominator) > 0, "a coefficient is not positive")
    return arb_poly(list(fmt.tail_numerator)), arb_poly(list(fmt.tail_denominator))


def tail_error(fmt: Format, a: Interval) -> arb:
    """Bounds |P / Q - v| / g1."""
    p, q = _tail_polynomials(fmt)
    if a.lower >= ASYMPTOTIC:
        return max(_far_quotient(p * d - q * n, X * q * d, a) for n, d in _convergents())
    # P / Q - v = F / (Q m1), and g1 m1 = m0.
    return _tail_residual(p, q, a)[0] / (q(a.lower) * moment(0, a.upper))


def tail_slope_error(fmt: Format, a: Interval) -> arb:
    """Bounds |(P / Q - v)'| / g1."""
    p, q = _tail_polynomials(fmt)
    if a.lower >= ASYMPTOTIC:
        # v' = (a + v) v - 2 rises with v, so the convergents bracket it too.
        ours = p.derivative() * q - p * q.derivative()
        return max(
            _far_quotient(ours * d * d - ((X * d + n) * n - 2 * d * d) * q * q, X * (q * d) ** 2, a)
            for n, d in _convergents()
        )
    value, slope = _tail_residual(p, q, a)
    # The derivative of log(Q m1) is Q' / Q - v.
    growth = max((q.derivative()(a.upper) / q(a.lower)).upper(), moment_ratio(2, a).upper)
    return (slope + value * growth) / (q(a.lower) * moment(0, a.upper))
