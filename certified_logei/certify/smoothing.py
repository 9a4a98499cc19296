"""Arb checks of the gap between smoothed and true batch EI (proofs/smoothing-gap.md).

The inequalities are proved on paper. Their constants and the case of equality are enclosed here,
and the inequalities themselves are checked on seeded draws.
"""

import math
from typing import Any

import numpy as np
from flint import arb

from certified_logei.reference import batch
from certified_logei.reference.precision import exact, working_precision

_BITS = 256
_AGREEMENT = 2.0**-200  # also the relative slack of an inequality that can be an equality
_FORMS = {"fat": True, "plain": False}


def checks() -> list[tuple[str, float]]:
    """Run every check; return what each bounds and the bound, or raise ArithmeticError.

    Examples
    --------
    >>> label, bound = checks()[0]
    >>> label, round(bound, 6)
    ('proved: the fat improvement exceeds the true one by at most, in units of tau_relu', 0.793147)
    """
    with working_precision(_BITS):
        return [
            *(_check_constant(form) for form in _FORMS),
            _check_counterexample(),
            *(_check_draws(form, count) for form in _FORMS for count in (0, 2)),
        ]


def _excess(fat: bool) -> arb:
    """The constant c of the statement."""
    return arb(2).log() + (arb(1) / 10 if fat else 0)


def _check_constant(form: str) -> tuple[str, float]:
    """The excess falls with |x|, so its value at 0 bounds it everywhere."""
    at_zero = batch.log_improvement(arb(0), arb(1), _FORMS[form])[0].exp()
    _require(abs(at_zero - _excess(_FORMS[form])) <= _AGREEMENT, f"the {form} constant is wrong")
    claim = f"proved: the {form} improvement exceeds the true one by at most, in units of tau_relu"
    return claim, _upper(at_zero)


def _check_counterexample() -> tuple[str, float]:
    """Where every sample equals the incumbent, the true average is 0 and the bound is attained."""
    q, tau_relu, tau_max = 4, 1e-6, 1e-2
    value = batch.q_log_ei(np.zeros((1, q)), 0.0, tau_relu=tau_relu, tau_max=tau_max, bits=_BITS)
    constant = value.exp() / (arb(q) ** exact(tau_max) * exact(tau_relu))
    _require(constant > _excess(False), "log 2 was expected to fail for the fat form")
    _require(abs(constant - _excess(True)) <= _AGREEMENT, "the fat bound is not attained")
    claim = "proved: fat EI of a batch equal to the incumbent, over the bound with log 2 alone"
    return claim, _upper(constant / _excess(False))


def _check_draws(form: str, count: int) -> tuple[str, float]:
    rng, ratios = np.random.default_rng(0), []
    for q in (1, 2, 7):
        for tau_relu, tau_max, eta in ((1e-6, 1e-2, 1e-3), (0.5, 0.3, 0.05)):
            for spread, best in ((1.0, 0.0), (1.0, 5.0), (1e-6, 0.0), (1e-9, -1.0)):
                samples, limits = spread * rng.normal(size=(4, q)), rng.normal(size=(count, 4, q))
                heat = {"tau_relu": tau_relu, "tau_max": tau_max, "eta": eta}
                ratios.append(_check_batch(samples, best, limits, _FORMS[form], heat))
    claim = f"sampled: {form} EI with {count} constraints, over its upper bound"
    return claim, max(map(_upper, ratios))


def _check_batch(samples: Any, best: float, limits: Any, fat: bool, heat: dict[str, float]) -> arb:
    def average(counts: Any) -> arb:
        tops = np.where(counts, samples, best).max(1, initial=best)
        return sum((exact(top) - exact(best) for top in tops), arb(0)) / len(tops)

    true, unconstrained = average((limits <= 0).all(0)), average(True)
    leak = arb(0)
    if len(limits):
        leak = batch.log_feasibility(exact(abs(limits).min()), exact(heat["eta"]), fat)[0].exp()
    lower = (1 - leak) ** len(limits) * true
    upper = true + leak * unconstrained + _excess(fat) * exact(heat["tau_relu"])
    upper *= arb(samples.shape[1]) ** exact(heat["tau_max"])
    smoothed = batch.q_log_ei(samples, best, constraints=limits, fat=fat, bits=_BITS, **heat).exp()
    slack = 1 + arb(_AGREEMENT)
    _require(lower <= smoothed * slack and smoothed <= upper * slack, f"a batch fails at {heat}")
    return smoothed / upper


def _require(holds: bool, failure: str) -> None:
    if not holds:
        raise ArithmeticError(f"smoothing gap: {failure}.")


def _upper(x: arb) -> float:
    return math.nextafter(float(x.upper()), math.inf)
