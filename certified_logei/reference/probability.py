"""Gaussian probabilities, and EI weighted by them, at the working precision.

Arguments are exact, checked balls. `sign` is 1 when maximising and -1 when minimising.
"""

from collections.abc import Sequence

from flint import arb

from certified_logei.reference.gaussian import (
    cdf,
    density,
    is_infinite,
    log_density,
    mills_ratio,
    standardise,
)
from certified_logei.reference.improvement import improvement, log_ei_grad
from certified_logei.reference.split import (
    HALF,
    INFINITY,
    MINUS_INFINITY,
    ONE,
    ZERO,
    Outputs,
    Split,
)

Constraints = Sequence[Sequence[arb]]


def log_pi(mean: arb, std: arb, best: arb, sign: int) -> Outputs:
    gap = sign * (mean - best)
    if std.is_zero():
        return (ZERO if gap > 0 else MINUS_INFINITY,)
    z = gap / std
    return (cdf(z).log() if z > 0 else log_density(z) + mills_ratio(-z).log(),)


def log_pi_grad(mean: arb, std: arb, best: arb, sign: int) -> Outputs:
    gap = sign * (mean - best)
    if std.is_zero():
        if gap > 0:
            return ZERO, ZERO, ZERO
        return MINUS_INFINITY, sign * INFINITY, ZERO if gap.is_zero() else INFINITY
    z = gap / std
    slope = (density(z) / cdf(z).total() if z > 0 else 1 / mills_ratio(-z)) / std
    return *log_pi(mean, std, best, sign), sign * slope, -z * slope


def probability(mean: arb, std: arb, lower: arb, upper: arb) -> Split:
    """P(lower <= Y <= upper)."""
    if std.is_zero():
        return Split(ONE if lower <= mean <= upper else ZERO, ZERO)
    if lower == upper:
        return Split(ZERO, ZERO)
    return cdf(standardise(upper - mean, std)) - cdf(standardise(lower - mean, std))


def log_prob_between(mean: arb, std: arb, lower: arb, upper: arb) -> Outputs:
    return (probability(mean, std, lower, upper).log(),)


def log_prob_between_grad(mean: arb, std: arb, lower: arb, upper: arb) -> Outputs:
    mass = probability(mean, std, lower, upper)
    if std.is_zero() or (lower == upper and is_infinite(lower)):
        return mass.log(), *_point_mass_gradient(mean, lower, upper)
    low, high = standardise(lower - mean, std), standardise(upper - mean, std)
    if lower == upper:  # the limit is the gradient of the log density
        return MINUS_INFINITY, low / std, (low * low - 1) / std
    at_low, at_high = density(low), density(high)
    drop = at_low - at_high
    if low.is_finite() and high.is_finite():
        # log(phi(low) / phi(high)), in a form that is exactly 0 for a centred interval.
        exponent = ((lower - mean) + (upper - mean)) * (upper - lower) * HALF / (std * std)
        if abs(exponent) < 1:
            drop = at_high * exponent.expm1()
    scale = std * mass.total()
    return mass.log(), drop / scale, (_moment(low, at_low) - _moment(high, at_high)) / scale


def _moment(z: arb, density_at_z: arb) -> arb:
    return ZERO if is_infinite(z) else z * density_at_z


def _point_mass_gradient(mean: arb, lower: arb, upper: arb) -> tuple[arb, arb]:
    if mean < lower:
        return INFINITY, INFINITY
    if mean > upper:
        return MINUS_INFINITY, INFINITY
    if lower == upper:
        return ZERO, MINUS_INFINITY
    return (INFINITY if mean == lower else MINUS_INFINITY if mean == upper else ZERO), ZERO


def log_constrained_ei(
    mean: arb, std: arb, best: arb, constraints: Constraints, sign: int
) -> Outputs:
    # A product, not a sum of logs: log 2 + log(1/2) would never be decided to be 0.
    product = improvement(sign * (mean - best), std)
    for constraint in constraints:
        product *= probability(*constraint)
    return (product.log(),)


def log_constrained_ei_grad(
    mean: arb, std: arb, best: arb, constraints: Constraints, sign: int
) -> Outputs:
    """The value, then (d_mean, d_std) for the objective and for each constraint, in one row."""
    return (
        *log_constrained_ei(mean, std, best, constraints, sign),
        *log_ei_grad(mean, std, best, sign)[1:],
        *[slope for each in constraints for slope in log_prob_between_grad(*each)[1:]],
    )
