"""Arb checks of the three-branch formula as mathematics (proofs/three-branch.md).

The identities and the series' remainder are proved on paper and checked here at sample points.
The truncation errors fall with |z|, so one enclosure at each threshold proves them for every z.
"""

import math

from flint import arb

from certified_logei import reference, three_branch
from certified_logei.reference.measure import ulp_error
from certified_logei.reference.precision import exact, working_precision

_BITS = 512
_AGREEMENT = 2.0**-200
_SERIES_TERMS = 6
_TRUNCATION_ULP = {"float64": 2.0**-20, "float32": 2.0**-10}


def checks() -> list[tuple[str, float]]:
    """Run every check; return what each bounds and the bound, or raise ArithmeticError.

    Examples
    --------
    >>> checks()[-1][0]
    'proved: truncation error for every z <= -1000, in float32 ulp'
    """
    with working_precision(_BITS):
        return [
            _check_identity("direct", [-1.0, -0.5, 0.0, 0.9, 3.0, 40.0, 1e6]),
            _check_identity("erfcx", [-1.0, -2.0, -5.0, -15.0, -40.0, -1e3, -1e6]),
            _check_remainder([1.0, 2.0, 5.0, 15.0, 40.0, 1e3, 1e6]),
            *(
                row
                for dtype, threshold in three_branch.ASYMPTOTE_BELOW.items()
                for row in _check_truncation(dtype, threshold)
            ),
        ]


def _log_density(z: arb) -> arb:
    return -(z * z + (2 * arb.pi()).log()) / 2


def _direct(z: arb) -> arb:
    return (_log_density(z).exp() + z * (-z / arb(2).sqrt()).erfc() / 2).log()


def _through_erfcx(z: arb) -> arb:
    # erfcx(x) = U(1/2, 1/2, x^2) / sqrt(pi); Arb's erfc has no accuracy on a large inexact ball.
    erfcx = (z * z / 2).hypgeom_u(0.5, 0.5) / arb.pi().sqrt()
    exponent = (erfcx * -z).log() + (arb.pi() / 2).log() / 2
    return _log_density(z) + (-exponent.expm1()).log()


def _asymptote(z: arb) -> arb:
    return _log_density(z) - 2 * (-z).log()


def _series_term(k: int, a: arb) -> arb:
    """The size of term k of h(-a) / phi(a): (2k + 1)!! / a^(2k + 2)."""
    return math.prod(range(1, 2 * k + 2, 2)) / a ** (2 * k + 2)


def _log_h(z: float) -> arb:
    return reference.log_h(z, bits=_BITS)


def _check_identity(branch: str, points: list[float]) -> tuple[str, float]:
    formula = _direct if branch == "direct" else _through_erfcx
    residuals = [abs(formula(exact(z)) - _log_h(z)) for z in points]
    for z, residual in zip(points, residuals, strict=True):
        _require(residual <= _AGREEMENT, f"the {branch} branch differs from log h at z = {z}")
    return f"sampled: |{branch} branch - log h|", max(map(_upper, residuals))


def _check_remainder(points: list[float]) -> tuple[str, float]:
    ratios = []
    for point in points:
        a = exact(point)
        remainder = (_log_h(-point) - _log_density(a)).exp()
        for k in range(_SERIES_TERMS + 1):
            term = (-1) ** k * _series_term(k, a)
            ratios.append(remainder / term)
            _require(0 < ratios[-1] < 1, f"the remainder after {k} terms is wrong at a = {point}")
            remainder -= term
    return "sampled: the series' remainder over its first omitted term", max(map(_upper, ratios))


def _check_truncation(dtype: str, threshold: float) -> list[tuple[str, float]]:
    z = exact(threshold)
    bound = -(-_series_term(1, -z) / _series_term(0, -z)).log1p()
    value = _log_h(threshold)
    _require(0 < _asymptote(z) - value < bound, f"the asymptote is off its bound at {threshold:g}")
    # |log h| only grows further out, so its ulp is smallest at the threshold.
    in_ulp = ulp_error(0.0, bound, dtype, floor=abs(value))
    _require(in_ulp <= _TRUNCATION_ULP[dtype], f"the {dtype} asymptote starts too early")
    claim = f"proved: truncation error for every z <= {threshold:g}"
    return [(f"{claim}, absolute", _upper(bound)), (f"{claim}, in {dtype} ulp", in_ulp)]


def _require(holds: bool, failure: str) -> None:
    if not holds:
        raise ArithmeticError(f"three-branch formula: {failure}.")


def _upper(x: arb) -> float:
    return math.nextafter(float(x.upper()), math.inf)
