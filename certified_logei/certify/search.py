"""Covers a region of inputs with cells, halving the worst until every cell meets the claim."""

import heapq
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from flint import arb

from certified_logei.certify.contracts import SUMMARIES
from certified_logei.certify.execution import Execution, each_path
from certified_logei.certify.forms import Form
from certified_logei.certify.interval import Infeasible, Interval, Undecided, power
from certified_logei.certify.values import Value
from certified_logei.certify.verdict import PRECISIONS, Bound, Exact, bound
from certified_logei_kernels.graph import Program

# Each variable is positive, and a cell holds the base-2 logarithms of its ends.
Cell = Mapping[str, tuple[float, float]]
NARROWEST = 2.0**-9
MAX_CELLS = 3000


class Problem(NamedTuple):
    inputs: Sequence[Value]
    exact: Sequence[Exact]
    # What `exact` speaks of, where that is not simply the program's outputs.
    judged: Callable[[Sequence[Value]], Sequence[Value]] = tuple


class Outside(Exception):
    """The cell holds no floating-point input."""


class ProofFailure(ArithmeticError):
    """A claim could not be proved."""


@dataclass(frozen=True)
class Region:
    """Inputs, as functions of a box of variables, and the exact results there."""

    branch: str
    box: Cell
    problem: Callable[..., Problem]  # (execution, a form for each variable)
    opened: tuple[str, ...] = ()  # stages to step into, though they have a contract


@dataclass
class Cover:
    """The worst bound of each output over some cells."""

    bounds: list[Bound] = field(default_factory=list)
    cells: int = 0

    def include(self, bounds: Sequence[Bound], cells: int = 1) -> None:
        pairs = zip(self.bounds or bounds, bounds or self.bounds, strict=True)
        self.bounds = [max(pair, key=lambda found: found.ulps) for pair in pairs]
        self.cells += cells


def _variable(run: Execution, ends: tuple[float, float]) -> Form:
    return run.algebra.atom(Interval.of(*(2 ** arb(end) for end in ends)))


def prove_cell(program: Program, region: Region, cell: Cell) -> list[Bound]:
    """A bound for each output, over every input of the cell. Raises Undecided if there is none."""

    def attempt(run: Execution) -> list[Bound]:
        algebra, tolerance = run.algebra, run.algebra.tolerance
        algebra.negligible = algebra.tolerance = power(-PRECISIONS[program.format.bits][0] - 9)
        try:
            problem = region.problem(run, **{k: _variable(run, ends) for k, ends in cell.items()})
        except Infeasible:
            if run.asked:
                raise
            raise Outside from None
        algebra.tolerance = tolerance
        pairs = zip(
            problem.judged(run.evaluate(program, problem.inputs)), problem.exact, strict=True
        )
        return [bound(run.algebra, value, exact, program.format.bits) for value, exact in pairs]

    summaries = {name: SUMMARIES[name] for name in SUMMARIES if name not in region.opened}
    cover = Cover()
    try:
        for bounds in each_path(summaries, attempt):
            cover.include(bounds)
    except Outside:
        return []
    return cover.bounds


class _Attempt(NamedTuple):
    excess: float  # the worst ratio of a bound to its claim
    cell: Cell
    bounds: list[Bound]
    doubt: str = ""


def _halves(cell: Cell, name: str) -> tuple[Cell, Cell]:
    low, high = cell[name]
    middle = (low + high) / 2
    return {**cell, name: (low, middle)}, {**cell, name: (middle, high)}


def prove_region(
    program: Program, region: Region, claims: Sequence[float], polish: int = 0
) -> Cover:
    """Prove `claims`, one for each output, then halve `polish` more cells for a tighter figure."""

    def attempt(cell: Cell) -> _Attempt:
        try:
            bounds = prove_cell(program, region, cell)
        except Undecided as doubt:
            return _Attempt(math.inf, cell, [], str(doubt))
        ratios = (found.ulps / claim for found, claim in zip(bounds, claims, strict=False))
        return _Attempt(max(ratios, default=0.0), cell, bounds)

    order = itertools.count(0, -1)  # among equals the newest first, so that a failure is quick
    first = attempt(region.box)
    heap = [(-first.excess, next(order), first, "")]
    while True:
        _, _, worst, favourite = heap[0]
        if worst.excess <= 1:
            polish -= 1
        widths = {name: high - low for name, (low, high) in worst.cell.items()}
        names = [name for name in widths if widths[name] > NARROWEST]
        if not names or len(heap) > MAX_CELLS or (worst.excess <= 1 and polish < 0):
            break
        names.sort(key=lambda name: (name != favourite, -widths[name]))
        name, children = _best_split(worst, names, widths, attempt)
        heapq.heappop(heap)
        for child in children:
            # A part's own bound can come out looser than the whole's, which still holds for it.
            kept = child if child.excess <= worst.excess else worst._replace(cell=child.cell)
            heapq.heappush(heap, (-kept.excess, next(order), kept, name))
    if not worst.excess <= 1:
        where = ", ".join(f"{k} in [2^{a:.6g}, 2^{b:.6g}]" for k, (a, b) in worst.cell.items())
        why = (
            worst.doubt or f"bounds {[f'{b.ulps:.3g}' for b in worst.bounds]} exceed {list(claims)}"
        )
        raise ProofFailure(
            f"{program.name}, {program.format.name}, {region.branch}: {why} at {where}"
        )
    cover = Cover()
    for _, _, leaf, _ in heap:
        cover.include(leaf.bounds)
    return cover


def _best_split(
    parent: _Attempt,
    names: Sequence[str],
    widths: Mapping[str, float],
    attempt: Callable[[Cell], _Attempt],
) -> tuple[str, list[_Attempt]]:
    """The variable whose halving helps most; the first that helps clearly; else the widest."""
    if parent.excess == math.inf:
        names = sorted(names, key=lambda name: -widths[name])
    options, clear = [], max(0.2, math.log(min(max(parent.excess, 1), 1e300)) / 4)
    # A bound far over the claim shrinks with any halving, though only one can cure it.
    slight = 0.02 if parent.excess < 1e4 else 1.0
    for name in names:
        children = [attempt(cell) for cell in _halves(parent.cell, name)]
        scores = [math.log(min(max(child.excess, 1e-3), 1e300)) for child in children]
        gain = math.log(min(max(parent.excess, 1e-3), 1e300)) - sum(scores) / 2
        if max(child.excess for child in children) <= 1 < parent.excess or gain > clear:
            return name, children
        options.append((gain if gain > slight else 0.0, widths[name], name, children))
    return max(options, key=lambda option: option[:2])[2:]
