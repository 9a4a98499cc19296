"""Expected improvement at the working precision (proofs/expected-improvement.md).

Arguments are exact, checked balls. `sign` is 1 when maximising and -1 when minimising.
"""

from collections.abc import Sequence

from flint import arb

from certified_logei.reference.gaussian import (
    cdf,
    density,
    h_over_density,
    log_density,
    mills_ratio,
    standardise,
)
from certified_logei.reference.split import INFINITY, MINUS_INFINITY, ONE, ZERO, Outputs, Split


def improvement(gap: arb, std: arb) -> Split:
    """EI = max(gap, 0) + std h(-|z|)."""
    head = gap if gap > 0 else ZERO
    if std.is_zero():
        return Split(head, ZERO)
    a = abs(gap) / std
    return Split(head, std * density(a) * h_over_density(a))


def log_h(z: arb) -> Outputs:
    return log_ei(z, ONE, ZERO, 1)


def log_h_grad(z: arb) -> Outputs:
    return log_ei_grad(z, ONE, ZERO, 1)[:2]


def log_ei(mean: arb, std: arb, best: arb, sign: int) -> Outputs:
    gap = sign * (mean - best)
    if gap > 0 or std.is_zero():
        return (improvement(gap, std).log(),)
    a = -gap / std
    return (log_density(a) + (std * h_over_density(a)).log(),)


def log_ei_grad(mean: arb, std: arb, best: arb, sign: int) -> Outputs:
    gap = sign * (mean - best)
    if gap > 0:
        value, z = improvement(gap, std), standardise(gap, std)
        return value.log(), (cdf(z) / value).scaled(sign), density(z) / value.total()
    if std.is_zero():
        return MINUS_INFINITY, sign * INFINITY, INFINITY
    a = -gap / std
    scale = std * h_over_density(a)
    return log_density(a) + scale.log(), sign * mills_ratio(a) / scale, 1 / scale


def ei(mean: arb, std: arb, best: arb, sign: int) -> Outputs:
    return (improvement(sign * (mean - best), std),)


def ei_grad(mean: arb, std: arb, best: arb, sign: int) -> Outputs:
    gap = sign * (mean - best)
    z = standardise(gap, std)
    return improvement(gap, std), cdf(z).scaled(sign), density(z)


def log_nei(mean: Sequence[arb], std: Sequence[arb], best: Sequence[arb], sign: int) -> Outputs:
    total = _sum([sign * (m - b) for m, b in zip(mean, best, strict=True)], std)
    return (_log_mean(total, len(mean)),)


def log_nei_grad(
    mean: Sequence[arb], std: Sequence[arb], best: Sequence[arb], sign: int
) -> Outputs:
    """The value, then every derivative in mean, then every derivative in std."""
    gaps = [sign * (m - b) for m, b in zip(mean, best, strict=True)]
    total, count = _sum(gaps, std), len(gaps)
    if total.total().is_zero():
        return MINUS_INFINITY, *[sign * INFINITY] * count, *[INFINITY] * count
    # A term that is exactly 0 has weight 0, and so gradient 0, even where its gap is 0.
    scores = [
        MINUS_INFINITY if gap.is_zero() and s.is_zero() else standardise(gap, s)
        for gap, s in zip(gaps, std, strict=True)
    ]
    return (
        _log_mean(total, count),
        *[(cdf(z) / total).scaled(sign) for z in scores],
        *[density(z) / total.total() for z in scores],
    )


def _sum(gaps: Sequence[arb], std: Sequence[arb]) -> Split:
    return sum(map(improvement, gaps, std), Split(ZERO, ZERO))


def _log_mean(total: Split, count: int) -> arb:
    return Split(total.head / count, total.tail / count).log()
