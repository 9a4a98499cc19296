"""The rounding model: what is known about a computed number, and how each operation changes that.

proofs/rounding-model.md argues each step.
"""

import itertools
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass

from flint import arb

from certified_logei.certify.algebra import Algebra
from certified_logei.certify.forms import QUIET, Form
from certified_logei.certify.interpreter import Interpreter
from certified_logei.certify.interval import (
    ONE,
    ZERO,
    Interval,
    Undecided,
    binade,
    power,
    within,
)
from certified_logei.reference.precision import exact

DIGITS, FINEST = 53, -1074
UNIT_ROUNDOFF = power(-DIGITS)
LARGEST, LEAST_NORMAL = arb(sys.float_info.max), power(-1022)
LEAST, UNDERFLOW = power(FINEST), power(FINEST - 1)
FLOAT32_GAP = arb(((2**53 - 1 << 80) + 1, 891))  # above any float64 less any float32
_OVERFLOW = arb((2**54 - 1, 970))


@dataclass(eq=False)
class Value:
    """A computed number: it equals `form`, lies in `range`, and is a multiple of 2**grain.

    Where `range` passes the largest float, these describe the result with an unlimited exponent,
    and the machine holds an infinity. If `known`, it is that float, which may be infinite or NaN.
    If `unrounded`, it is that number rounded to 53 bits. If `plus_zero`, it is never -0.
    """

    form: Form
    range: Interval
    grain: int = FINEST
    known: float | None = None
    unrounded: Form | None = None
    plus_zero: bool = False
    is_power_of_two: bool = False

    def __post_init__(self) -> None:
        if self.known is None:
            self.range &= self.form.range()
        if sign := self.range.sign:
            self.grain = max(self.grain, binade(self.range.least) - DIGITS + 1)
            step = power(self.grain)
            lower, upper = self.range
            self.range &= Interval(step, upper) if sign > 0 else Interval(lower, -step)

    @property
    def is_special(self) -> bool:
        return self.known is not None and not math.isfinite(self.known)

    @property
    def may_overflow(self) -> bool:
        return not self.range.greatest <= LARGEST

    @property
    def is_zero(self) -> bool:
        return not (self.is_special or self.form.terms)


def require(holds: bool, doubt: str) -> None:
    if not holds:
        raise Undecided(doubt)


def require_finite(*values: Value) -> None:
    require(not any(x.is_special or x.may_overflow for x in values), "an operand may be infinite")


def _nearest(x: arb, outwards: Callable[[arb], arb]) -> arb:
    """Rounding is monotone, so an interval's end may be rounded too."""
    size = abs(x)
    if x.is_zero() or LEAST_NORMAL <= size < _OVERFLOW:
        return arb(float(x))
    moved = outwards(x + within(UNDERFLOW if size < ONE else size * UNIT_ROUNDOFF))
    return moved if moved * x > 0 else ZERO


def _may_cancel(form: Form) -> bool:
    """Then a rounding error needs a name, to stay one multiple of the whole sum."""
    definite = form.definite()
    signed = any(form.symbols.range_of(monomial).lower < 0 for monomial in definite)
    return len({value > 0 for value in definite.values()}) != 1 or signed


class Arithmetic:
    """IEEE binary64 on `Value`s."""

    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra

    def constant(self, x: float) -> Value:
        number = exact(x) if math.isfinite(x) else ZERO
        grain = int(number.man_exp()[1]) if number != 0 else 2048
        value = Value(self.algebra.constant(number), Interval(number, number), grain, x)
        value.is_power_of_two = abs(math.frexp(x)[0]) == 0.5
        return value

    def given(self, form: Form) -> Value:
        """A finite input."""
        return Value(form, Interval(-LARGEST, LARGEST))

    def concrete(self, op: str, *args: Value) -> Value | None:
        """The result if all operands are known, or if an infinity, a NaN or x / 0 settles it."""
        settled = any(x.is_special for x in args) or (op == "div" and args[1].known == 0)
        if not (settled or all(x.known is not None for x in args)):
            return None
        choices = []
        for x in args:
            require(not x.may_overflow, "an operand may be infinite")
            lower, upper = x.range
            signs = [-1.0] * (lower < 0) + [0.0] * (lower <= 0 <= upper) + [1.0] * (upper > 0)
            signs += [-0.0] * (op == "div" and 0.0 in signs and not x.plus_zero)
            choices.append(signs if x.known is None else [x.known])
        if op == "fma" and args[2].is_special and not (args[0].is_special or args[1].is_special):
            return args[2]
        found = [getattr(Interpreter(), op)(*xs) for xs in itertools.product(*choices)]
        results = {repr(x + 0.0 if settled else x) for x in found}
        require(len(results) == 1, "an operand's sign decides between infinities")
        result = self.constant(float(results.pop()))
        if settled and result.known == 0:
            result.known = None  # the sign of this zero may be either
        return result

    def shared(self, x: Value) -> None:
        """Give a value's errors names, so that they can cancel between its several readers."""
        for (monomial, noise), coefficient in list(x.form.terms.items()):
            if not noise and coefficient.rad() > coefficient.abs_lower() * power(-70):
                named = self.algebra.noise(coefficient.rad()) + coefficient.mid()
                rest = {key: c for key, c in x.form.terms.items() if key != (monomial, QUIET)}
                x.form = Form(self.algebra, rest) + named.shifted(monomial)

    def rounded(self, form: Form, values: Interval, grain: int) -> Value:
        """Round to nearest a real number that is a multiple of 2**grain."""
        form = self.algebra.simplified(form)
        values &= form.range()
        greatest, least = values.greatest, values.least
        if greatest.is_zero():
            return Value(form, values, 2048)
        if grain >= FINEST and greatest <= power(grain + DIGITS):
            return Value(form, values, grain)

        half_ulp = power(binade(greatest) - DIGITS)
        relative = min(UNIT_ROUNDOFF, (half_ulp / least).upper()) if values.sign else UNIT_ROUNDOFF
        if (
            form.definite()
            and values.lower < -power(-12)
            and values.upper > power(-12)
            and greatest < 16
        ):
            error = self.algebra.noise(half_ulp)
        elif _may_cancel(form):
            error = self._times_noise(form, relative)
        else:
            error = form * within(relative)
        underflows = grain < FINEST and not least >= LEAST_NORMAL
        if underflows:
            error += within(UNDERFLOW)
        ends = Interval(_nearest(values.lower, arb.lower), _nearest(values.upper, arb.upper))
        return Value(form + error, ends, max(grain, FINEST), unrounded=None if underflows else form)

    def _times_noise(self, form: Form, size: arb) -> Form:
        """Where a term ranges over all floats, even a product of two noises must stay whole."""
        ranges = map(self.algebra.range_of, form.definite())
        if not any(x.lower < -power(100) and x.upper > 0 for x in ranges):
            return form * self.algebra.noise(size)
        products = {noise: self.algebra.noise(size) for _, noise in form.terms}
        parts = (products[noise].shifted(m, c) for (m, noise), c in form.terms.items())
        return sum(parts, form * 0)

    def neg(self, x: Value) -> Value:
        return Value(-x.form, -x.range, x.grain, unrounded=x.unrounded and -x.unrounded)

    def abs(self, x: Value) -> Value:
        if x.range.lower >= 0:
            return x
        if x.range.upper <= 0:
            return self.neg(x)
        # |m + e| is within |e| of |m|, whatever the sign of the sum.
        main = x.form.ideal()
        if sign := main.range().sign:
            rest = {(m, QUIET): within(c) for m, c in (x.form - main).by_monomial().items()}
            return Value((main * sign).plus(rest.items()), abs(x.range), x.grain)
        return Value(self.algebra.atom(abs(x.range)), abs(x.range), x.grain)

    def add(self, a: Value, b: Value) -> Value:
        opposite = a.range.sign * b.range.sign < 0
        if not ((a.range.lower >= 0 and b.range.lower >= 0) or a.range.upper <= 0 >= b.range.upper):
            require_finite(a, b)
        if a.is_zero and b.is_zero:
            return a if a.known is None else b  # the one whose sign is not known
        if a.is_zero or b.is_zero:
            return b if a.is_zero else a
        form, values, grain = a.form + b.form, a.range + b.range, min(a.grain, b.grain)
        if opposite and a.range.least <= 2 * b.range.least <= 4 * a.range.least:
            above, below = (form + a.form).range(), (form + b.form).range()
            if above.sign == a.range.sign and below.sign == b.range.sign:  # Sterbenz
                return Value(self.algebra.simplified(form), values, grain)
        return self.rounded(form, values, grain)

    def mul(self, a: Value, b: Value) -> Value:
        for x, other in ((a, b), (b, a)):
            require(not x.may_overflow or other.range.least >= 1, "a factor may be infinite")
        form, grain = a.form * b.form, a.grain + b.grain
        values = a.range**2 if a is b else a.range * b.range
        if not (a.is_power_of_two or b.is_power_of_two):
            return self.rounded(form, values, grain)
        x, factor = (b, a) if a.is_power_of_two else (a, b)
        if grain >= FINEST or values.least >= LEAST_NORMAL:
            unrounded = x.unrounded and x.unrounded * factor.form
            return Value(form, values, max(grain, FINEST), unrounded=unrounded)
        ends = Interval(_nearest(values.lower, arb.lower), _nearest(values.upper, arb.upper))
        return Value(form + within(UNDERFLOW), ends, plus_zero=values.sign > 0)

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        require_finite(a, c)
        # An infinite b stays so if the exact result is still beyond the range.
        stays = a.range.least >= 2 and c.range.greatest <= power(1023)
        require(stays or not b.may_overflow, "an operand may be infinite")
        values = (a.range**2 if a is b else a.range * b.range) + c.range
        return self.rounded(a.form * b.form + c.form, values, min(a.grain + b.grain, c.grain))

    def as_product(self, x: Value) -> Form:
        """x's form as one product, or failing that as an atom of its own."""
        require_finite(x)
        require(x.range.sign != 0, "a divisor or a logarithm's argument may be 0")
        product = self.algebra.product(x.form)
        x.form = product.form() if product else self.algebra.atom(abs(x.range)) * x.range.sign
        return x.form

    def div(self, a: Value, b: Value) -> Value:
        require(not a.may_overflow or b.range.greatest <= 1, "a dividend may be infinite")
        if b.plus_zero and a.range.least > b.range.upper * power(1024):
            return self.constant(math.inf * a.range.sign)
        form = a.form * self.algebra.inverse(self.as_product(b))
        quotient = self.rounded(form, a.range * b.range**-1, FINEST - 1)
        if quotient.range.least.is_zero() and quotient.form.size() < LEAST:
            return Value(form * 0, Interval(ZERO, ZERO))  # no float is so small but 0
        return quotient

    def narrow(self, x: Value) -> Value:
        """The final rounding to float32, which the verdict accounts for."""
        return x

    def power_of_two(self, k: Value) -> Value:
        require_finite(k)
        require(k.grain >= 0 and k.range.inside(-1022, 1023), "an exponent may be out of range")
        values = powers_of_two(k.range)
        return Value(self.algebra.exp2(k.form), values, binade(values.lower), is_power_of_two=True)

    def align(self, x: Value, target: Value) -> tuple[Value, Value]:
        require_finite(x, target)
        require(target.range.inside(power(-1020), power(1022)), "a target may be out of range")
        ratio = Interval.of(arb(2) / 3, 1.5)
        aligned = self.algebra.atom(ratio) * self.as_product(target)
        if x.range.lower >= LEAST_NORMAL:
            k = self.algebra.log2(self.as_product(x)) - self.algebra.log2(aligned)
            quotient = x.range * (target.range * ratio) ** -1
            exponents = Interval.of(binade(quotient.lower), binade(quotient.upper))
        else:  # the bit patterns still end up close, but k means nothing
            exponents = Interval.of(-2048, 2047)
            k = self.algebra.atom(exponents)
        return Value(aligned, target.range * ratio), Value(k, exponents, 0)


def powers_of_two(k: Interval) -> Interval:
    """2**k for the integers in an interval."""
    ends = k.lower.ceil(), k.upper.floor()
    return Interval(*(power(int(end.unique_fmpz())) for end in ends))
