"""The error of each stage on small cells of its argument: its source's rounding, plus its fit."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from flint import arb

from certified_logei.certify import fits
from certified_logei.certify.execution import Execution, each_path
from certified_logei.certify.forms import Form
from certified_logei.certify.interval import Interval, float_above, power
from certified_logei.certify.rules import RULES
from certified_logei.certify.special import TAIL_EXCESS
from certified_logei.certify.values import FINEST, Value, require, require_finite
from certified_logei_kernels.exp import EXPM1_RANGE
from certified_logei_kernels.graph import Program
from certified_logei_kernels.log import ATANH_RANGE, LOG1P_RANGE

# What underflow may add to the error of a stage whose error is otherwise relative.
UNDERFLOW_SLACK = power(FINEST + 2)
# The domains that the lemmas cover, which each contract then demands of its caller.
LOG_OPERANDS = power(-1020), power(1021)
EXP_HIGH, EXP_LOW, EXP_SHIFT_GRAIN = 4096, power(-20), -38


class StageError(NamedTuple):
    evaluation: float
    fit: float

    @property
    def total(self) -> arb:
        return arb(self.evaluation) + arb(self.fit)


Lemma = Callable[[Program, Interval], tuple[arb, arb]]


def cells_over(grid: Sequence[arb], argument: Interval, name: str) -> range:
    """The cells of a grid that together hold the argument of the stage `name`."""
    require(argument.inside(grid[0], grid[-1]), f"{name} is out of range")
    last = max(bisect.bisect_left(grid, argument.upper) - 1, 0)
    return range(min(bisect.bisect_right(grid, argument.lower) - 1, last), last + 1)


class Table:
    """A lemma on each cell of a grid, proved when first needed."""

    def __init__(self, lemma: Lemma, grid: Sequence[float]) -> None:
        self.grid = grid
        self._ends = [arb(x) for x in grid]

        @functools.lru_cache(maxsize=1 << 14)
        def on_cell(stage: Program, index: int) -> StageError:
            cell = Interval(self._ends[index], self._ends[index + 1])
            return StageError(*map(float_above, lemma(stage, cell)))

        @functools.lru_cache(maxsize=1 << 14)
        def on_cells(stage: Program, cells: range) -> StageError:
            errors = (on_cell(stage, index) for index in cells)
            return max(errors, key=lambda error: error.total.upper())

        self._on_cells = on_cells

    def worst(self, stage: Program, argument: Interval | None = None) -> StageError:
        argument = argument or Interval(self._ends[0], self._ends[-1])
        return self._on_cells(stage, cells_over(self._ends, argument, stage.name))


def _on_every_path(attempt: Callable[[Execution], arb]) -> arb:
    return max(bound.abs_upper() for bound in each_path(RULES, attempt))


def horner(coefficients: Sequence[float], x: Form) -> Form:
    """The polynomial in exact arithmetic."""
    return functools.reduce(lambda total, c: total * x + c, reversed(coefficients), x * 0)


def _size(error: Form) -> arb:
    """Sums each noise's terms with their signs first."""
    return error.flat().size()


def _relative_to(x: Form, error: Form) -> arb:
    """The bound c in |error| <= c |x| + UNDERFLOW_SLACK, for an atom x."""
    ((atom, _),) = x.terms
    if x.range().sign:
        return _size(error.shifted(-atom))
    symbols = x.symbols
    multiples = {key: c for key, c in error.terms.items() if key[0] % (1 << 16) in range(1, 64)}
    rest = Form(symbols, {key: c for key, c in error.terms.items() if key not in multiples})
    require(atom == 1 and rest.size() <= UNDERFLOW_SLACK, "an error is not relative near 0")
    return _size(Form(symbols, multiples).shifted(-atom))


def _finite_results(run: Execution, stage: Program, *inputs: Form) -> list[Form]:
    results = run.evaluate(stage, [run.given(form) for form in inputs])
    require_finite(*results)
    return [result.form for result in results]


def _tail_excess(stage: Program, cell: Interval) -> tuple[arb, arb]:
    fmt = stage.format

    def attempt(run: Execution) -> arb:
        a = run.algebra.atom(cell)
        top = run.algebra.named(horner(fmt.tail_numerator, a))
        quotient = top * run.algebra.inverse(horner(fmt.tail_denominator, a))
        (computed,) = _finite_results(run, stage, a)
        return _size(computed * run.algebra.inverse(quotient) - 1)

    fit = fits.tail_error(fmt, cell)
    excess = TAIL_EXCESS.range(cell).upper
    return _on_every_path(attempt) * (excess / (cell.lower + excess) + fit), fit


def _expm1_small(stage: Program, cell: Interval) -> tuple[arb, arb]:
    def attempt(run: Execution) -> arb:
        r = run.algebra.atom(cell)
        (computed,) = _finite_results(run, stage, r)
        return _relative_to(r, computed - r - r * r * horner(stage.format.expm1, r))

    return _on_every_path(attempt), fits.expm1_error(stage.format, cell)


def _expm1_against_exp(stage: Program, cell: Interval) -> tuple[arb, arb]:
    error, weight = EXPM1_SMALL.worst(stage, cell), cell.greatest / cell.lower.exp()
    return error.evaluation * weight, error.fit * weight


def _atanh(stage: Program, t: Form) -> Form:
    return t + t * t * t * horner(stage.format.atanh, t * t)


def _log_near_one(stage: Program, cell: Interval) -> tuple[arb, arb]:
    def attempt(run: Execution) -> arb:
        t, middle = run.algebra.atom(cell), run.algebra.atom(Interval(*LOG_OPERANDS))
        lead, excess = _finite_results(run, stage, middle * (1 + t), middle * (1 - t))
        require(excess.range().inside(-LOG_EXCESS, LOG_EXCESS), "the series' tail is too large")
        return _size(2 * lead + lead * excess - 2 * _atanh(stage, t))

    return _on_every_path(attempt), 2 * cell.greatest * fits.atanh_error(stage.format, cell)


def _log1p_small(stage: Program, cell: Interval) -> tuple[arb, arb]:
    def attempt(run: Execution) -> arb:
        x = run.algebra.atom(cell)
        t = x * run.algebra.inverse(2 + x)
        (computed,) = _finite_results(run, stage, x)
        return _relative_to(x, computed - 2 * _atanh(stage, t))

    shrink = (cell + Interval.of(2)) ** -1
    fit = 2 * shrink.upper * fits.atanh_error(stage.format, cell * shrink)
    return _on_every_path(attempt), fit


@functools.lru_cache(maxsize=64)
def reduce_exp(stage: Program) -> StageError:
    """Bounds |r + k log 2 - (high + low + shift)|, and checks that k is an integer, r in range."""

    def attempt(run: Execution) -> arb:
        limits = EXP_HIGH, EXP_LOW, 1
        high, low, shift = (run.algebra.atom(Interval.of(-x, x)) for x in limits)
        gridded = Value(shift, shift.range(), EXP_SHIFT_GRAIN)
        r, k = run.evaluate(stage, [run.given(high), run.given(low), gridded])
        require_finite(r, k)
        require(k.grain >= 0 and r.range.greatest <= EXP_REMAINDER, "the reduction falls short")
        return _size(r.form + k.form * arb.const_log2() - high - low - shift)

    return StageError(float_above(_on_every_path(attempt)), 0.0)


def _symmetric(limit: float, cells: int) -> list[float]:
    """Even steps, with ends at the powers of two, where rounding errors jump."""
    right = {limit * i / cells for i in range(1, cells)} | {2.0**-k for k in range(2, 12)}
    positive = sorted(x for x in right if x < limit) + [limit]  # noqa: RUF005
    return [-x for x in reversed(positive)] + [0.0] + positive


def _tail_grid() -> list[float]:
    """Finest where the evaluation's error matters most."""
    knots = [(-64, 1), (-8, 4), (-3, 24), (3, 8), (8, 1), (16, 0.25), (80, 0)]
    exponents = [
        low + i / density
        for (low, density), (high, _) in itertools.pairwise(knots)
        for i in range(math.ceil((high - low) * density))
    ]
    return [0.0, *(2.0**e for e in exponents), 2.0**80]


LOG_EXCESS = 1 / 32
EXP_REMAINDER = 0.3466
TAIL = Table(_tail_excess, _tail_grid())  # in units of g1
TAIL_FIT = Table(
    lambda stage, a: (arb(0), fits.tail_error(stage.format, a)), TAIL.grid
)  # in units of g1
TAIL_SLOPE = Table(
    lambda stage, a: (arb(0), fits.tail_slope_error(stage.format, a)), TAIL.grid
)  # in units of g1
EXPM1_SMALL = Table(_expm1_small, _symmetric(EXPM1_RANGE, 48))  # in units of |r|
EXPM1_AGAINST_EXP = Table(_expm1_against_exp, EXPM1_SMALL.grid)  # in units of exp(r)
LOG_NEAR_ONE = Table(_log_near_one, _symmetric(ATANH_RANGE, 32))  # absolute
LOG1P_SMALL = Table(_log1p_small, _symmetric(LOG1P_RANGE, 32))  # in units of |x|
