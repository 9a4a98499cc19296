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
    """A positive function on a box."""

    def range(self, *arguments: Interval) -> Interval: ...

    def elasticities(self, *arguments: Interval) -> Sequence[arb]:
        """Enclosures of d log f / d log x for each argument."""

    def times_last(self, *arguments: Interval) -> Interval | None:
        """The range of the function times its last argument, where that is the narrower."""
        return None

    slope: arb  # encloses every d log f / dx, all over the domain


def _only_monomial(atom: Form) -> Monomial:
    return next(iter(atom.terms))[0]


def _log2(x: arb) -> arb:
    if x.is_exact() and x.man_exp()[0] == 1:
        return arb(binade(x))
    return x.log() / arb.const_log2()


class Algebra(Symbols):
    def __init__(self) -> None:
        super().__init__()
        self.negligible = power(-62)
        # How far an argument may lie from an atom's. A theorem is exact; a kernel may be off.
        self.tolerance = power(-20)
        self._sums: list[tuple[Form, Monomial]] = []  # each sum starts with 1
        self._exponents: dict[Monomial, Form] = {}
        self._logs: dict[Monomial, Form] = {}
        self._antilogs: dict[Monomial, Monomial] = {}
        self._applied: dict[Any, list[tuple[list[Form], Form]]] = {}

    def _absorb(self, form: Form, lead: Monomial) -> Form:
        """Move terms that are negligible beside the lead into its radius."""
        limit = form.terms[lead, QUIET].abs_lower() * self.negligible
        sizes = {
            monomial: (value * self.range_of(monomial - lead).greatest).abs_upper()
            for monomial, value in form.by_monomial().items()
            if monomial != lead
        }
        small = {monomial for monomial, size in sizes.items() if size <= limit}
        # Beside a term of either sign, the lead may cancel and so be no measure of the sum.
        if not small or not all(m in small or self.range_of(m).sign for m in form.definite()):
            return form
        kept = {key: value for key, value in form.terms.items() if key[0] not in small}
        swept = sum((sizes[monomial] for monomial in small), ZERO)
        return Form(self, kept).plus([((lead, QUIET), within(swept))])

    def _as_multiple(self, form: Form, lead: Monomial, total: Form, atom: Monomial) -> Product:
        coefficient = form.terms[lead, QUIET].mid()
        residual = form.shifted(-lead, 1 / coefficient) - total
        shares = {m: self._share(m, total, atom).ball for m in residual.by_monomial()}
        terms = (((0, noise), c * shares[m]) for (m, noise), c in residual.terms.items())
        return Product(coefficient, lead + atom, self.constant(0).plus(terms))

    def _share(self, monomial: Monomial, total: Form, atom: Monomial) -> Interval:
        """The monomial over the sum, which on a wide cell is best found upside down."""
        share = self.range_of(monomial - atom)
        if atom and monomial and (monomial, QUIET) in total.terms and share.sign:
            inverse = total.shifted(-monomial).range()
            return share & inverse**-1 if inverse.sign else share
        return share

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

    def _cancelled(self, form: Form) -> Form:
        """Write out the sums behind a difference, if that leaves terms of one sign."""
        definite = form.definite()
        if len({value > 0 for value in definite.values()}) < 2:
            return form
        sums, written = {atom: total for total, atom in self._sums}, form
        for monomial, value in definite.items():
            for atom, n in powers(monomial):
                if n == 1 and atom in sums:
                    term = Form(self, {(monomial, QUIET): value})
                    written += sums[atom].shifted(monomial - atom, value) - term
                    break
        cancels = written is not form and len({x > 0 for x in written.definite().values()}) < 2
        return written if cancels else form

    def simplified(self, form: Form) -> Form:
        """An enclosure with fewer terms: the negligible absorbed, a known sum as its atom."""
        form = self._cancelled(form)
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
        return (1 - d).give_or_take(2 * d.size() ** 2).shifted(-monomial, 1 / coefficient)

    def log2(self, form: Form) -> Form:
        coefficient, monomial, d = self._product(form)
        if not (coefficient > 0 and all(self.range_of(a).lower > 0 for a, _ in powers(monomial))):
            raise Undecided("a logarithm's argument has a factor that may not be positive")
        total: Form = d.give_or_take(d.size() ** 2) * (1 / arb.const_log2()) + _log2(coefficient)
        for atom, n in powers(monomial):
            if atom not in self._logs:
                lower, upper = self.range_of(atom)
                self._logs[atom] = self.atom(Interval.of(_log2(lower), _log2(upper)))
                self._antilogs[_only_monomial(self._logs[atom])] = atom
            total += self._logs[atom] * n
        return total

    def log(self, form: Form) -> Form:
        return self.log2(form).shifted(0, arb.const_log2())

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
        candidates = {0: self.constant(0), **self._exponents}
        distances = {atom: (form - x).ideal().flat().size() for atom, x in candidates.items()}
        atom = min(distances, key=distances.__getitem__)
        if distances[atom] < (self.tolerance if atom else self.negligible):
            d = (form - candidates[atom]).flat()
            if (size := d.size()) < CLOSE:
                return (1 + d).give_or_take(size**2).shifted(atom)
        definite = form.ideal()
        d = (form - definite).flat()
        if not (size := d.size()) <= HALF:
            return self.atom(_exp_range(form.range()))
        atom = _only_monomial(self.atom(_exp_range(definite.range())))
        self._exponents[atom] = definite
        return (1 + d).give_or_take(size**2).shifted(atom)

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

    def _change(self, function: Positive, start: Sequence[Form], end: Sequence[Form]) -> Form:
        """log f(end) - log f(start), by the mean value theorem in x or in log x."""
        total, elasticities = self.constant(0), None
        for i, (a, b) in enumerate(zip(start, end, strict=True)):
            change = self._cancelled(b - a).flat() * function.slope
            if len(a.terms) == 1 and a.range().sign:
                ((monomial, _), coefficient), *_ = a.terms.items()
                step = (b.shifted(-monomial, 1 / coefficient) - 1).flat()
                if (size := step.size()) < CLOSE:
                    spans = (x.range() | y.range() for x, y in zip(start, end, strict=True))
                    elasticities = elasticities or function.elasticities(*spans)
                    relative = step.give_or_take(size**2) * elasticities[i]
                    change = change if change.size() < relative.size() / 4 else relative
            total += change
        return total

    def apply(
        self, function: Positive, forms: Sequence[Form], ranges: Sequence[Interval] = ()
    ) -> Form:
        """function(*forms). `ranges` may enclose the arguments more tightly."""
        point = [self.named(form) for form in forms]
        ranges = ranges or [form.range() for form in forms]
        # A comparison may have narrowed `ranges` alone, and the theorem then has an atom.
        spread = sum((form.range().ball.rad() for form in forms), ZERO)
        values = function.range(*ranges)
        is_narrow = values.upper - values.lower < values.lower * self.negligible
        if is_narrow and spread < self.negligible * 16 * (1 + ranges[-1].greatest):
            return self.constant(values.ball)
        known = self._applied.setdefault(function, [])
        options = [(self._change(function, start, point), value) for start, value in known]
        options = [option for option in options if option[0].size() < self.tolerance]
        if not options:
            ideal = [form.ideal() for form in point]
            domain = [form.range() for form in ideal]
            crosses = any(a.lower < 0 <= b.lower for a, b in zip(domain, ranges, strict=True))
            if crosses or not (change := self._change(function, ideal, point)).size() < CLOSE:
                return self.atom(values)
            # An atom for a product that hardly varies keeps wide cells tight.
            steady = function.times_last(*domain) if len(ideal[-1].terms) == 1 else None
            if steady:
                known.append((ideal, self.atom(steady) * self.inverse(ideal[-1])))
            else:
                known.append((ideal, self.atom(function.range(*domain))))
            options = [(change, known[-1][1])]
        change, value = min(options, key=lambda option: option[0].size())
        return value * (1 + change).give_or_take(change.size() ** 2)


def _exp_range(x: Interval) -> Interval:
    if not x.upper < EXP_LIMIT:
        raise Undecided("an exponential is too large to enclose")
    lower = x.lower.exp() if x.lower > -EXP_LIMIT else ZERO
    return Interval.of(lower, max(x.upper, -EXP_LIMIT).exp())
