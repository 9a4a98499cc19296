"""EI under a model of log y, at the working precision (proofs/lognormal-formula.md).

In both directions EI = exp(lead) (Phi(high) - ratio Phi(high - std)). Arguments are exact,
checked balls. `sign` is 1 when maximising and -1 when minimising.
"""

from typing import NamedTuple

from flint import arb

from certified_logei.reference.gaussian import cdf, density, standardise
from certified_logei.reference.split import HALF, INFINITY, MINUS_INFINITY, ZERO, Outputs, Split


class _Scaled(NamedTuple):
    """EI and its derivatives, each divided by exp(lead)."""

    lead: arb
    value: Split
    d_mean: arb
    d_std: arb


def _scaled(mean: arb, std: arb, log_best: arb, sign: int) -> _Scaled:
    gap, variance = sign * (mean - log_best), std * std
    high = standardise(gap + variance if sign > 0 else gap, std)
    low = standardise(gap if sign > 0 else gap - variance, std)
    first = cdf(high)
    second = (-gap - sign * variance * HALF).exp() * cdf(low).total()
    d_mean = first.total() if sign > 0 else -second
    lead = mean + variance * HALF if sign > 0 else log_best
    return _Scaled(lead, first - Split(ZERO, second), d_mean, density(high) + std * d_mean)


def _log(scaled: _Scaled) -> "arb | Split":
    log_value = scaled.value.log()
    return log_value if log_value == MINUS_INFINITY else Split(scaled.lead, log_value)


def log_ei_lognormal(mean: arb, std: arb, log_best: arb, sign: int) -> Outputs:
    return (_log(_scaled(mean, std, log_best, sign)),)


def log_ei_lognormal_grad(mean: arb, std: arb, log_best: arb, sign: int) -> Outputs:
    scaled = _scaled(mean, std, log_best, sign)
    value = scaled.value.total()
    if value.is_zero():
        return MINUS_INFINITY, sign * INFINITY, INFINITY
    return _log(scaled), scaled.d_mean / value, scaled.d_std / value


def ei_lognormal(mean: arb, std: arb, log_best: arb, sign: int) -> Outputs:
    return ei_lognormal_grad(mean, std, log_best, sign)[:1]


def ei_lognormal_grad(mean: arb, std: arb, log_best: arb, sign: int) -> Outputs:
    scaled = _scaled(mean, std, log_best, sign)
    factor = scaled.lead.exp()
    return factor * scaled.value.total(), factor * scaled.d_mean, factor * scaled.d_std
