"""Division, logarithms, exponentials and special functions of forms.

Each first writes its argument as one product, with an atom for any sum in it. An atom is reused
when the same sum comes again, which is how a kernel's quantities meet the theorem's. Which atom is
tried is a heuristic; the difference from it is always enclosed.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from flint import arb

from certified_logei.certify.forms import CONSTANT, QUIET, Form, Monomial, Symbols, powers
from certified_logei.certify.interval import (
    ZERO,
    Interval,
    Undecided,
    binade,
    power,
    within,
)

NEGLIGIBLE = power(-62)
CLOSE = power(-10)
HALF = power(-1)
EXP_LIMIT = power(24)


class Product(NamedTuple):
    """coefficient * monomial * (1 + deviation), with a flat deviation of at most 1/2."""

    coefficient: arb
    monomial: Monomial
    deviation: Form

    def form(self) -> Form:
        return (1 + self.deviation).shifted(self.monomial, self.coefficient)


class Positive(Protocol):
    """A positive function, whose arguments each keep one sign or are bounded near 0."""

    def range(self, *arguments: Interval) -> Interval: ...

    def elasticities(self, *arguments: Interval) -> Sequence[arb]:
        """Enclosures of d log f / d log x for each argument, each at most 2 in magnitude."""


def _only_monomial(atom: Form) -> Monomial:
    return next(iter(atom.terms))[0]


def _log2(x: arb) -> arb:
    if x.is_exact() and x.man_exp()[0] == 1:
        return arb(binade(x))
    return x.log() / arb.const_log2()


class Algebra(Symbols):
    def __init__(self) -> None:
        super().__init__()
        self._sums: list[tuple[Form, Monomial]] = []  # each sum starts with 1
        self._exponents: dict[Monomial, Form] = {}
        self._logs: dict[Monomial, Form] = {}
        self._antilogs: dict[Monomial, Monomial] = {}
        self._applied: dict[Any, list[tuple[list[arb], Form]]] = {}

    def _absorb(self, form: Form, lead: Monomial) -> Form:
        """Move terms that are negligible beside the lead into its radius."""
        limit = form.terms[lead, QUIET].abs_lower() * NEGLIGIBLE
        sizes = {
            monomial: (value * self.range_of(monomial - lead).greatest).abs_upper()
            for monomial, value in form.by_monomial().items()
            if monomial != lead
        }
        small = {monomial for monomial, size in sizes.items() if size <= limit}
        if not small:
            return form
        kept = {key: value for key, value in form.terms.items() if key[0] not in small}
        swept = sum((sizes[monomial] for monomial in small), ZERO)
        return Form(self, kept).plus([((lead, QUIET), within(swept))])

    def _as_multiple(self, form: Form, lead: Monomial, total: Form, atom: Monomial) -> Product:
        coefficient = form.terms[lead, QUIET].mid()
        residual = (form.shifted(-lead, 1 / coefficient) - total).flat()
        return Product(coefficient, lead + atom, residual * (self.range_of(atom) ** -1).ball)

    def _recognise(self, form: Form) -> Product | None:
        definite = form.definite()
        for total, atom in self._sums:
            if len(total.terms) == len(definite):
                for lead in definite:
                    if (
                        all(
                            lead + m in definite
                            and abs(definite[lead + m] / (definite[lead] * value) - 1) < CLOSE
                            for (m, _), value in total.terms.items()
                        )
                        and self.range_of(lead).sign
                    ):
                        product = self._as_multiple(form, lead, total, atom)
                        if product.deviation.size() <= HALF:
                            return product
        return None

    def simplified(self, form: Form) -> Form:
        """An enclosure with fewer terms: the negligible absorbed, a known sum as its atom."""
        lead = form.lead()
        if lead is None:
            return form
        form = self._absorb(form, lead)
        product = self._recognise(form)
        return product.form() if product else form

    def product(self, form: Form) -> Product | None:
        """`form` as one product, if it keeps away from 0."""
        form = self.simplified(form)
        lead, definite = form.lead(), form.definite()
        if lead is None:
            return None
        ratios = {(m - lead, QUIET): (x / definite[lead]).mid() for m, x in definite.items()}
        total, atom = Form(self, ratios), 0
        if len(definite) > 1:
            values = total.range()
            if not values.lower > 0:
                return None
            atom = _only_monomial(self.atom(values))
            self._sums.append((total, atom))
        product = self._as_multiple(form, lead, total, atom)
        return product if product.deviation.size() <= HALF else None

    def _product(self, form: Form) -> Product:
        product = self.product(form)
        if product is None:
            raise Undecided("a divisor or a logarithm's argument is not clear of 0")
        return product

    def named(self, form: Form) -> Form:
        """The same number as one product. Later sums like it are recognised."""
        product = self.product(form)
        return product.form() if product else form

    def inverse(self, form: Form) -> Form:
        coefficient, monomial, d = self._product(form)
        # 1 / (1 + d) = 1 - d + d**2 / (1 + d)
        return (1 - d + within(2 * d.size() ** 2)).shifted(-monomial, 1 / coefficient)

    def log2(self, form: Form) -> Form:
        coefficient, monomial, d = self._product(form)
        if not (coefficient > 0 and all(self.range_of(a).lower > 0 for a, _ in powers(monomial))):
            raise Undecided("a logarithm's argument has a factor that may not be positive")
        total = (d + within(d.size() ** 2)) * (1 / arb.const_log2()) + _log2(coefficient)
        for atom, n in powers(monomial):
            if atom not in self._logs:
                lower, upper = self.range_of(atom)
                self._logs[atom] = self.atom(Interval.of(_log2(lower), _log2(upper)))
                self._antilogs[_only_monomial(self._logs[atom])] = atom
            total += self._logs[atom] * n
        return total

    def log(self, form: Form) -> Form:
        return self.log2(form) * arb.const_log2()

    def exp2(self, form: Form) -> Form:
        """2**form. Whole multiples of a base-2 logarithm turn back into its atom."""
        monomial, whole = 0, {}
        for m, value in form.definite().items():
            if (m in self._antilogs or m == 0) and abs(value) < 2**20:
                n = round(float(value))
                if abs(value - n) < CLOSE and (m == 0 or abs(n) < 64):
                    whole[m, QUIET] = arb(n)
                    monomial += n * self._antilogs.get(m, 0)
        rest = (form - Form(self, whole)) * arb.const_log2()
        return self._exp(rest).shifted(
            monomial, power(int(whole.get(CONSTANT, ZERO).unique_fmpz()))
        )

    def has_logs(self, form: Form) -> bool:
        return any(monomial in self._antilogs for monomial in form.definite())

    def exp(self, form: Form) -> Form:
        if self.has_logs(form):
            return self.exp2(form * (1 / arb.const_log2()))
        return self._exp(form)

    def _exp(self, form: Form) -> Form:
        for atom, exponent in [(0, self.constant(0)), *self._exponents.items()]:
            d = (form - exponent).flat()
            if (size := d.size()) < CLOSE:
                return (1 + d + within(size**2)).shifted(atom)
        definite = Form(self, {(m, QUIET): value for m, value in form.definite().items()})
        d = (form - definite).flat()
        if not (size := d.size()) <= HALF:
            return self.atom(_exp_range(form.range()))
        atom = _only_monomial(self.atom(_exp_range(definite.range())))
        self._exponents[atom] = definite
        return (1 + d + within(size**2)).shifted(atom)

    def without_logs_of_exps(self, form: Form) -> Form:
        """Replace each term that is the logarithm of an exponential by the exponent."""
        total = self.constant(0)
        for (monomial, noise), value in form.terms.items():
            exponent = self._exponents.get(self._antilogs.get(monomial, 0))
            if exponent is None:
                total = total.plus([((monomial, noise), value)])
            else:
                total += exponent * Form(self, {(0, noise): value / arb.const_log2()})
        return total

    def apply(self, function: Positive, forms: Sequence[Form], ranges: Sequence[Interval]) -> Form:
        """function(*forms), for arguments known to lie in `ranges`."""
        zero = Product(ZERO, 0, self.constant(0))
        found = [self.product(form) if form.terms else zero for form in forms]
        products = [p for p in found if p is not None and p.deviation.size() < CLOSE]
        if len(products) < len(forms):
            return self.atom(function.range(*ranges))
        known = self._applied.setdefault((function, *(p.monomial for p in products)), [])
        for coefficients, value in known:  # noqa: B007
            pairs = zip(coefficients, products, strict=True)
            if all(abs(p.coefficient - c) <= abs(c) * CLOSE for c, p in pairs):
                break
        else:
            coefficients = [p.coefficient for p in products]
            ideal = [Interval.of(p.coefficient) * self.range_of(p.monomial) for p in products]
            value = self.atom(function.range(*ideal))
            known.append((coefficients, value))

        # By the mean value theorem, in logarithms, from the atom's arguments to these.
        steps, spans = [], []
        for c, p in zip(coefficients, products, strict=True):
            step = (1 + p.deviation) * (p.coefficient / c) - 1 if c != 0 else p.deviation
            steps.append(step + within(step.size() ** 2))
            spans.append(Interval.of(c * (1 + within(step.size()))) * self.range_of(p.monomial))
        slopes = function.elasticities(*spans)
        change = sum((s * k for s, k in zip(steps, slopes, strict=True)), self.constant(0))
        return value * (1 + change + within(change.size() ** 2))


def _exp_range(x: Interval) -> Interval:
    if not x.upper < EXP_LIMIT:
        raise Undecided("an exponential is too large to enclose")
    lower = x.lower.exp() if x.lower > -EXP_LIMIT else ZERO
    return Interval.of(lower, max(x.upper, -EXP_LIMIT).exp())
