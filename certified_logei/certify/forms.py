"""Real numbers as sums of monomials, so that what cancels in a kernel cancels in its proof.

A term is coefficient * monomial * noise. A monomial is a product of powers of atoms: fixed but
unknown numbers, each with an interval. A noise is a fixed but unknown number in [-1, 1], most
often one rounding error. A coefficient is a ball, which stands for some number within it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NewType, TypeVar

from flint import arb

from certified_logei.certify.interval import ONE, ZERO, Interval, binade, within

# The powers are the signed digits of an integer, so that adding two multiplies the monomials.
Monomial = int
Noise = NewType("Noise", int)
Key = tuple[Monomial, Noise]
QUIET = Noise(0)  # the noise that is always 1
CONSTANT: Key = (0, QUIET)
_DIGIT = 1 << 16
T = TypeVar("T")


@functools.lru_cache(maxsize=1 << 16)
def powers(monomial: Monomial) -> tuple[tuple[Monomial, int], ...]:
    """(atom, power) for each factor."""
    factors, atom = [], 1
    while monomial:
        digit = (monomial + _DIGIT // 2) % _DIGIT - _DIGIT // 2
        if digit:
            factors.append((atom, digit))
        monomial, atom = (monomial - digit) // _DIGIT, atom * _DIGIT
    return tuple(factors)


class Symbols:
    """The atoms and noises of one run of the prover."""

    def __init__(self) -> None:
        self.sources = ["arithmetic"]  # for each noise, its heading in the error budget
        self._next_atom = 1
        self._ranges = {0: Interval(ONE, ONE)}
        self._sizes: dict[Monomial, float | None] = {}

    def atom(self, values: Interval) -> Form:
        atom, self._next_atom = self._next_atom, self._next_atom * _DIGIT
        self._ranges[atom] = values
        return Form(self, {(atom, QUIET): ONE})

    def noise(self, size: arb, source: str = "arithmetic") -> Form:
        """A new unknown of at most this magnitude."""
        self.sources.append(source)
        return Form(self, {(0, Noise(len(self.sources) - 1)): size.abs_upper()})

    def constant(self, value: Any) -> Form:
        value = arb(value)
        return Form(self, {} if value.is_zero() else {CONSTANT: value})

    def range_of(self, monomial: Monomial) -> Interval:
        found = self._ranges.get(monomial)
        if found is None:
            factors = (self._ranges[atom] ** n for atom, n in powers(monomial))
            found = self._ranges[monomial] = functools.reduce(Interval.__mul__, factors)
        return found

    def restrict(self, product: Form, values: Interval) -> None:
        """State, as part of a domain, that a form lies in an interval. Only a product gains."""
        values &= product.range()
        grouped = product.by_monomial()
        if len(grouped) == 1:
            ((monomial, coefficient),) = grouped.items()
            allowed = values * Interval.of(coefficient) ** -1
            self._ranges[monomial] = self.range_of(monomial) & allowed

    def typical_size(self, monomial: Monomial) -> float | None:
        """Roughly log2 |monomial|, or None if it may be 0. Only heuristics use it."""
        if monomial not in self._sizes:
            values = self.range_of(monomial)
            size = (binade(values[0]) + binade(values[1])) / 2 if values.sign else None
            self._sizes[monomial] = size
        return self._sizes[monomial]


def _kept(method: Callable[[Form], T]) -> Callable[[Form], T]:
    name = "_" + method.__name__

    @functools.wraps(method)
    def remembering(form: Form) -> T:
        found: dict[str, T] = vars(form)
        if name not in found:
            found[name] = method(form)
        return found[name]

    return remembering


class Form:
    """A sum of terms. It never changes, so what is derived from it is kept."""

    def __init__(self, symbols: Symbols, terms: dict[Key, arb]) -> None:
        self.symbols, self.terms = symbols, terms

    def plus(self, terms: Iterable[tuple[Key, arb]]) -> Form:
        total = dict(self.terms)
        for key, coefficient in terms:
            if key in total:
                coefficient = coefficient + total.pop(key)
            if not coefficient.is_zero():
                total[key] = coefficient
        return Form(self.symbols, total)

    def _as_form(self, other: Any) -> Form:
        return other if isinstance(other, Form) else self.symbols.constant(other)

    def give_or_take(self, radius: arb) -> Form:
        return self + self.symbols.constant(within(radius))

    def __add__(self, other: Any) -> Form:
        return self.plus(self._as_form(other).terms.items())

    def __mul__(self, other: Any) -> Form:
        other = self._as_form(other)
        return Form(self.symbols, {}).plus(
            ((m + n, QUIET), within(a * b)) if i and j else ((m + n, i or j), a * b)
            for (m, i), a in self.terms.items()
            for (n, j), b in other.terms.items()
        )

    def __neg__(self) -> Form:
        return Form(self.symbols, {key: -value for key, value in self.terms.items()})

    def __sub__(self, other: Any) -> Form:
        return self + -self._as_form(other)

    def __rsub__(self, other: Any) -> Form:
        return self._as_form(other) - self

    __radd__ = __add__
    __rmul__ = __mul__

    def shifted(self, monomial: Monomial, factor: arb = ONE) -> Form:
        """This times factor * monomial."""
        terms = {(m + monomial, i): value * factor for (m, i), value in self.terms.items()}
        return Form(self.symbols, terms)

    @_kept
    def definite(self) -> dict[Monomial, arb]:
        """The midpoints of the terms that are more than an error."""
        return {m: x.mid() for (m, i), x in self.terms.items() if not (i or x.contains(ZERO))}

    def ideal(self) -> Form:
        """This without its errors."""
        return Form(self.symbols, {(m, QUIET): value for m, value in self.definite().items()})

    @_kept
    def lead(self) -> Monomial | None:
        """The monomial of a large term that cannot be 0."""
        sizes = [
            (size + binade(coefficient), monomial)
            for monomial, coefficient in self.definite().items()
            if (size := self.symbols.typical_size(monomial)) is not None
        ]
        return max(sizes)[1] if sizes else None

    @_kept
    def by_monomial(self) -> dict[Monomial, arb]:
        """The coefficients, with every noise given up into their radii."""
        grouped: dict[Monomial, arb] = {}
        for (monomial, noise), value in self.terms.items():
            value = within(value) if noise else value
            grouped[monomial] = grouped[monomial] + value if monomial in grouped else value
        return grouped

    @_kept
    def range(self) -> Interval:
        grouped, range_of = self.by_monomial(), self.symbols.range_of

        def over(divisor: Monomial) -> Interval:
            parts = (Interval.of(value) * range_of(m - divisor) for m, value in grouped.items())
            return functools.reduce(Interval.__add__, parts) if grouped else Interval(ZERO, ZERO)

        lead = self.lead() if len(grouped) > 1 else None
        # A common factor that ranges widely hides the sign unless it is taken out.
        return over(0) & (over(lead) * range_of(lead)) if lead else over(0)

    def flat(self) -> Form:
        """The same noises, with the monomials given up into the coefficients."""
        range_of = self.symbols.range_of
        return Form(self.symbols, {}).plus(
            ((0, noise), value * range_of(monomial).ball if monomial else value)
            for (monomial, noise), value in self.terms.items()
        )

    def size(self) -> arb:
        """An upper bound of the magnitude."""
        return self.range().greatest
