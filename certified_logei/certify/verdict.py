"""From a computed value and the exact one to a bound in ulp."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from flint import arb

from certified_logei.certify.algebra import Algebra
from certified_logei.certify.forms import QUIET, Form, Monomial, Noise
from certified_logei.certify.interval import ZERO, Interval, binade, float_above, power
from certified_logei.certify.values import Value, require

# For each format: significant bits, and the exponents of the least normal and of overflow.
PRECISIONS = {64: (53, -1022, 1024), 32: (24, -126, 128)}
LAST_ROUNDING = "last rounding"


class Exact(NamedTuple):
    """The right answer, as forms that all equal it or as an infinity.

    Errors count in ulp of the largest of |exact|, `floor` and the magnitudes of `scales`.
    `offset` is an atom that ranges over all floats and is a term of the exact value. A `relative`
    error is of a stage: it has no last rounding, and its unit is 2**-digits times that largest.
    """

    forms: Sequence[Form] | float
    floor: float = 0.0
    scales: Sequence[Form] = ()
    offset: Form | None = None
    relative: bool = False


class Bound(NamedTuple):
    ulps: float
    budget: dict[str, float]


def _beyond(values: Interval, edge: arb) -> int:
    return values.sign if values.least >= edge else 0


def bound(algebra: Algebra, computed: Value, exact: Exact, bits: int) -> Bound:
    """An infinity counts as the distance from the exact value to the format's edge."""
    edge = power(PRECISIONS[bits][2])
    if computed.is_special:
        assert computed.known is not None
        require(not math.isnan(computed.known), "the result is NaN")
        overflow = int(math.copysign(1, computed.known))
    else:
        overflow = _beyond(computed.range, edge)
    if isinstance(exact.forms, float):
        require(overflow == math.copysign(1, exact.forms), "the result must be infinite")
        return Bound(0.0, {})
    if overflow and any(_beyond(form.range(), edge) == overflow for form in exact.forms):
        return Bound(0.0, {})
    require(not computed.is_special, "the result is infinite, but the exact value may not be")

    bounds = []
    for form in exact.forms:
        ruler = _Ruler(algebra, form, exact, bits)
        if bits == 64 or exact.relative:
            bounds.append(_summed(ruler.budget(computed.form - form)))
        if not exact.relative and (
            unrounded := computed.unrounded if bits == 64 else computed.form
        ):
            budget = ruler.budget(unrounded - form)
            # More than 1 ulp can carry the result into the next binade, whose ulp is double.
            budget[LAST_ROUNDING] = arb(0.5 if _summed(budget).ulps <= 1 else 1)
            if _summed(budget).ulps <= 2**20:
                bounds.append(_summed(budget))
    require(bool(bounds), "the error is far too large")
    return min(bounds, key=lambda found: found.ulps)


def _summed(budget: dict[str, arb]) -> Bound:
    total = float_above(sum(budget.values(), ZERO))
    return Bound(total, {source: float_above(part) for source, part in budget.items()})


class _Ruler:
    """Lower bounds of one ulp: a number, and multiples of monomials for cells that range widely."""

    def __init__(self, algebra: Algebra, form: Form, exact: Exact, bits: int) -> None:
        digits, least_normal, _ = PRECISIONS[bits]
        scales = [algebra.without_logs_of_exps(scale) for scale in (form, *exact.scales)]
        least = max(arb(exact.floor), *(scale.range().least for scale in scales))
        if exact.relative:
            ulp = least * power(-digits)
        else:
            ulp = power(binade(max(least, power(least_normal))) - digits + 1)
        self.algebra, self.exact, self.digits = algebra, scales[0], digits
        self.offset = next(iter(exact.offset.terms))[0] if exact.offset else None
        if exact.offset:
            own = {key: c for key, c in self.exact.terms.items() if key[0] == self.offset}
            require(own == {(self.offset, QUIET): 1}, "the offset is not a plain term")
        self.ulps: list[tuple[Monomial, arb]] = [(0, ulp)]
        for scale in scales:
            if (lead := scale.lead()) and (cofactor := scale.shifted(-lead).range().least) > 0:
                self.ulps.append((lead, cofactor * power(-digits)))

    def _measure(self, terms: dict[Monomial, arb]) -> arb:
        range_of = self.algebra.range_of
        return min(
            (sum((c * range_of(m - unit).ball for m, c in terms.items()), ZERO) / ulp).abs_upper()
            for unit, ulp in self.ulps
        )

    def budget(self, error: Form) -> dict[str, arb]:
        by_noise: dict[Noise, dict[Monomial, arb]] = {}
        for (monomial, noise), value in self.algebra.without_logs_of_exps(error).terms.items():
            by_noise.setdefault(noise, {})[monomial] = value
        budget: dict[str, arb] = {}
        for noise, terms in by_noise.items():
            share = ZERO
            if (
                self.offset is not None and self.offset in terms
            ):  # c offset = c exact - c (exact - offset)
                share = terms[self.offset]
                rest = Form(self.algebra, {(m, QUIET): c for m, c in terms.items()})
                rest -= self.exact * share
                terms = {m: c for m, c in rest.by_monomial().items() if m != self.offset}
            size = self._measure(terms)
            if len(terms) > 1 and not size < 2**-10:
                # Terms may need different rulers: each alone, or those that cancel together.
                alone = {m: self._measure({m: c}) for m, c in terms.items()}
                definite = {m: c for m, c in terms.items() if not c.contains(ZERO)}
                errors = sum((alone[m] for m in terms if m not in definite), ZERO)
                apart, together = sum(alone.values(), ZERO), errors + self._measure(definite)
                size = min(size, apart.abs_upper(), together.abs_upper())
            source = self.algebra.sources[noise]
            budget[source] = budget.get(source, ZERO) + size + abs(share) * power(self.digits)
        return budget
