"""The relative error of the two Mills-slope stages, on a grid of cells in (x, y).

Their source is run twice: exactly, to show that it is the right rational function of the stored
fit, and with a running bound of its rounding errors. proofs/stage-contracts.md has the argument.
"""

import functools
import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from flint import arb, fmpq, fmpq_mpoly_ctx

from certified_logei.certify import lemmas
from certified_logei.certify.interval import ONE, ZERO, Interval, binade, power, within
from certified_logei.certify.special import MILLS_SLOPE, mills_ratio, moment_ratio
from certified_logei.certify.values import (
    DIGITS,
    LARGEST,
    UNDERFLOW,
    UNIT_ROUNDOFF,
    require,
)
from certified_logei_kernels import tail
from certified_logei_kernels.graph import Program, body_of, run

ORDER = 1.01  # the lemma needs x <= max(ORDER * y, GRID[1])
_EXPONENTS = [-9, -7, -6, -5, *(k / 4 for k in range(-16, 12)), 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10]
_EXPONENTS += [11, 12, 14, 16, 18, 21, 24, 28, 32, 37, 42, 48, 54, 60, 66, 72]
GRID = [ZERO, *(arb(2.0**e) for e in _EXPONENTS)]
_UNKNOWN = power(4000)  # stands for "no relative bound", and is never used as one
_GOOD_ENOUGH = {64: 33 * UNIT_ROUNDOFF, 32: power(-34)}
_RING = fmpq_mpoly_ctx.get(("x", "y"))


class _Exactly:
    """Quotients of polynomials in x and y. `_Rounding` checks that no cap is reached."""

    def constant(self, value: float) -> Any:
        return _RING.constant(fmpq(*Fraction(value).as_integer_ratio())), _RING.constant(1)

    def neg(self, a: Any) -> Any:
        return -a[0], a[1]

    def add(self, a: Any, b: Any) -> Any:
        return a[0] * b[1] + b[0] * a[1], a[1] * b[1]

    def mul(self, a: Any, b: Any) -> Any:
        return a[0] * b[0], a[1] * b[1]

    def div(self, a: Any, b: Any) -> Any:
        return a[0] * b[1], a[1] * b[0]

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return self.add(self.mul(a, b), c)

    def less(self, a: Any, b: Any) -> None:
        return None

    def select(self, condition: None, if_true: Any, if_false: Any) -> Any:
        return if_true


@functools.lru_cache(maxsize=16)
def _is_the_right_function(stage: Program) -> bool:
    """With v = P / Q, M = g1 / g2 = (a Q + P) / (Q + a (a Q + P)), and the slope is M's."""
    exact, one = _Exactly(), _RING.constant(1)
    x, y = _RING.gens() if len(stage.inputs) == 2 else (one * 0, _RING.gens()[1])

    def mills(a: Any) -> Any:
        p, q = (
            functools.reduce(lambda total, c: total * a + exact.constant(c)[0], fit[::-1], one * 0)
            for fit in (stage.format.tail_numerator, stage.format.tail_denominator)
        )
        return a * q + p, q + a * (a * q + p)

    top, bottom = exact.div(exact.add(mills(x), exact.neg(mills(y))), (y - x, one))
    (ours,) = run(stage, exact, [(a, one) for a in (x, y)][-len(stage.inputs) :])
    return bool(ours[0] * bottom == top * ours[1])


class _Running(NamedTuple):
    """A number's values in exact arithmetic, and two bounds of the computed one's error."""

    ideal: Interval
    absolute: arb
    relative: arb


def _tightened(ideal: Interval, absolute: arb, relative: arb) -> _Running:
    absolute, relative = absolute.upper(), relative.upper()
    if relative < 1:
        absolute = min(absolute, (relative * ideal.greatest).upper())
    else:
        relative = _UNKNOWN
    if ideal.sign and absolute < ideal.least:
        relative = min(relative, (absolute / ideal.least).upper())
    return _Running(ideal, absolute, relative)


class _Rounding:
    def constant(self, value: float) -> _Running:
        return _Running(Interval.of(value), ZERO, ZERO)

    def neg(self, a: _Running) -> _Running:
        return a._replace(ideal=-a.ideal)

    def _rounded(self, x: _Running) -> _Running:
        greatest = (x.ideal.greatest + x.absolute).upper()
        require(greatest < LARGEST, "a slope's operation may overflow")
        half_ulp, relative = max(power(binade(greatest) - DIGITS), UNDERFLOW), _UNKNOWN
        if x.relative < 1 and x.ideal.least * (1 - x.relative) > power(-1022):
            relative = x.relative + (1 + x.relative) * UNIT_ROUNDOFF
        return _tightened(x.ideal, x.absolute + half_ulp, relative)

    def _sum(self, a: _Running, b: _Running) -> _Running:
        bounds = [_UNKNOWN]
        for large, small in ((a, b), (b, a)):
            least, most = large.ideal.least, small.ideal.greatest
            if not (least > 0 and large.relative < 1):
                continue
            alike = (large.ideal * small.ideal).lower >= 0
            if alike and small.relative < 1:  # a weighted mean of the two
                excess = max(ZERO, (small.relative - large.relative).upper())
                bounds.append((large.relative + excess * most / (least + most)).upper())
            if alike or most < least:
                left = ONE if alike else 1 - most / least
                bounds.append(((large.relative + small.absolute / least) / left).upper())
        return _tightened(a.ideal + b.ideal, a.absolute + b.absolute, min(bounds))

    def _product(self, a: _Running, b: _Running) -> _Running:
        absolute = a.absolute * (b.ideal.greatest + b.absolute) + b.absolute * a.ideal.greatest
        return _tightened(a.ideal * b.ideal, absolute, (1 + a.relative) * (1 + b.relative) - 1)

    def add(self, a: _Running, b: _Running) -> _Running:
        return self._rounded(self._sum(a, b))

    def mul(self, a: _Running, b: _Running) -> _Running:
        return self._rounded(self._product(a, b))

    def fma(self, a: _Running, b: _Running, c: _Running) -> _Running:
        return self._rounded(self._sum(self._product(a, b), c))

    def div(self, a: _Running, b: _Running) -> _Running:
        require(b.relative < 0.5, "a slope's divisor is not accurate")
        inverse, relative = b.ideal**-1, b.relative / (1 - b.relative)
        return self._rounded(
            self._product(a, _tightened(inverse, relative * inverse.greatest, relative))
        )

    def less(self, a: _Running, b: _Running) -> None:
        require(a.ideal.upper + a.absolute < b.ideal.lower - b.absolute, "a cap may be reached")

    def select(self, condition: None, if_true: _Running, if_false: _Running) -> _Running:
        return if_true


def _fit_error(stage: Program, x: Interval, y: Interval) -> arb:
    """The slope is (g1(x) g1(y) - 1 - v[x, y]) / (g2(x) g2(y)), where v[x, y] < 0."""
    fitted = body_of(tail.tail_excess, stage.format)
    at_x, at_y = (within(arb(lemmas.TAIL_FIT.worst(fitted, a).fit)) for a in (x, y))
    of_slope = lemmas.TAIL_SLOPE.worst(fitted, x | y).fit * arb(ORDER)
    g1_x, g1_y = (1 / moment_ratio(1, a).upper for a in (x, y))  # their least values
    # g1(x) g1(y) over the numerator, in two ways
    weights = (
        1 / (1 - 1 / (g1_x * g1_y)),
        (mills_ratio(x) * mills_ratio(y)).upper / MILLS_SLOPE.range(x, y).lower,
    )
    both = (1 + at_x) * (1 + at_y)
    change = min(weight.upper() for weight in weights) * (both - 1 + within(of_slope / g1_x))
    return ((1 + change) / both - 1).abs_upper()


def _rounding_error(stage: Program, x: Interval, y: Interval, depth: int) -> arb:
    """Halves the cell while that may help."""
    inputs = [_Running(a, ZERO, ZERO) for a in (x, y)][-len(stage.inputs) :]
    (result,) = run(stage, _Rounding(), inputs)
    if depth == 0 or result.relative < _GOOD_ENOUGH[stage.format.bits]:
        require(result.relative < 1, "a slope's rounding error has no bound")
        return result.relative
    parts = itertools.product(_halves(x) if x.upper > y.lower / 8 else [x], _halves(y))
    bounds = [_rounding_error(stage, a, b, depth - 1) for a, b in parts if _in_order(a, b)]
    return max(bounds, default=ZERO)


def _halves(a: Interval) -> list[Interval]:
    middle = (a.lower * a.upper).sqrt().mid()
    return [Interval(a.lower, middle), Interval(middle, a.upper)] if a.lower > 0 else [a]


def _in_order(x: Interval, y: Interval) -> bool:
    return bool(x.lower <= (y.upper * ORDER).upper())


@functools.lru_cache(maxsize=1 << 14)
def _on_cell(stage: Program, i: int, j: int) -> arb:
    x, y = (Interval(GRID[k], GRID[k + 1]) for k in (i, j))
    if not _in_order(x, y):
        return ZERO
    return ((1 + _rounding_error(stage, x, y, 2)) * (1 + _fit_error(stage, x, y)) - 1).upper()


@functools.lru_cache(maxsize=1 << 14)
def _on_cells(stage: Program, cells: Sequence[range]) -> arb:
    return max(_on_cell(stage, i, j) for i, j in itertools.product(*cells))


def relative_error(stage: Program, x: Interval, y: Interval) -> arb:
    """For x and y in these ranges, and in order. The stage of one variable has x = 0."""
    require(_is_the_right_function(stage), f"{stage.name} is not the slope of the Mills ratio")
    return _on_cells(stage, tuple(lemmas.cells_over(GRID, a, stage.name) for a in (x, y)))
