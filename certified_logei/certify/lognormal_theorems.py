"""What log_ei_lognormal must equal, over all finite inputs. See proofs/lognormal-kernel.md.

Each regime has two variables that are not negative, and every other length is their sum. So no
cell straddles a seam. One more variable, log_best or the mean, ranges over all floats.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from flint import arb

from certified_logei.certify.algebra import Algebra
from certified_logei.certify.core_theorems import STD_RANGE
from certified_logei.certify.differences import (
    difference,
    largest_of,
    losses,
    mean_value,
    slopes,
    std_value,
)
from certified_logei.certify.execution import Execution
from certified_logei.certify.forms import Form
from certified_logei.certify.interval import Interval
from certified_logei.certify.normal import Normal, log_density
from certified_logei.certify.search import Problem, Region
from certified_logei.certify.values import LARGEST
from certified_logei.certify.verdict import Exact
from certified_logei_kernels.formats import Format

# A length that is not 0 is (std**2 - gap) / std or gap / std, for floats std and gap.
LEAST, GREATEST = -3200.0, 2100.0
REMOTE = 6.0  # from |y| = 2**REMOTE on, the bulk has no use for the density


class _Case(NamedTuple):
    """EI is `base` times the exponential of any of `logs`."""

    std: Form
    improvement: Form  # its size, |mean - log_best|
    improves: bool
    logs: list[Form]
    base_is_best: bool  # y*, or else exp(mean + std**2 / 2)


def _tail(algebra: Algebra, maximize: bool, x: Form, s: Form) -> _Case:
    z = algebra.named(x + s) if maximize else x
    logs = [log_density(z) + algebra.log(s * slope) for slope in slopes(algebra, x, x + s)]
    return _Case(s, z * s, False, logs, True)


def _middle(algebra: Algebra, maximize: bool, p: Form, q: Form) -> _Case:
    """x = -p and y = q."""
    zero, s = p * 0, p + q
    phi = Normal(algebra, p).density
    parts = losses(algebra, p * p * 0.5), slopes(algebra, zero, p), slopes(algebra, zero, q)
    logs = [
        algebra.log(lost + phi * algebra.named(p * near + q * far))
        for lost, near, far in itertools.product(*parts)
    ]
    return _Case(s, (q if maximize else p) * algebra.named(s), not maximize, logs, not maximize)


def _bulk_case(algebra: Algebra, maximize: bool, s: Form, g: Form, rests: list[Form]) -> _Case:
    """g = std |y|, and L = 1 - exp(-d) + rest."""
    d = g + s * s * 0.5
    logs = [algebra.log(lost + rest) for lost in losses(algebra, d) for rest in rests]
    return _Case(s, g if maximize else g + s * s, True, logs, not maximize)


def _bulk(algebra: Algebra, maximize: bool, q: Form, s: Form) -> _Case:
    """y = -q."""
    x = algebra.named(q + s)
    phi = algebra.exp(log_density(x))
    return _bulk_case(algebra, maximize, s, q * s, [phi * s * t for t in slopes(algebra, q, x)])


def _remote_bulk(algebra: Algebra, maximize: bool, g: Form, s: Form) -> _Case:
    """phi(x) std T is at most phi(y) g / |y|, because T <= 1 and std = g / |y|."""
    least = 2 ** arb(REMOTE)
    algebra.restrict(g * algebra.inverse(s), Interval.of(least, 2 ** arb(GREATEST)))
    share = arb(0).union((-least * least / 2).exp())
    return _bulk_case(algebra, maximize, s, g, [g * share])


def _problem(run: Execution, bits: int, maximize: bool, case: _Case, zero: float | None) -> Problem:
    algebra = run.algebra
    gap = difference(run, bits, case.improvement) * (1 if case.improves == maximize else -1)
    limit = LARGEST if case.base_is_best else largest_of(bits)
    free = algebra.atom(Interval(-limit, limit))
    mean, log_best = (free + gap, free) if case.base_is_best else (free, free - gap)
    base = free if case.base_is_best else free + case.std * case.std * 0.5
    std = std_value(bits, case.std) if zero is None else run.constant(zero)
    inputs = [mean_value(bits, mean), std, run.given(log_best)]
    if not case.logs:
        return Problem(inputs, [Exact(-math.inf)])
    forms = [base + log for log in case.logs]
    # max(|exact|, log_best) is at least half of log_best - exact.
    drop = (log_best - forms[0]) * 0.5
    scales = [drop] if algebra.without_logs_of_exps(drop).range().lower > 0 else []
    return Problem(inputs, [Exact(forms, 1.0, scales, offset=free)])


def _regime(
    regime: Callable[..., _Case],
    names: tuple[str, str],
    bits: int,
    maximize: bool,
    run: Execution,
    **variables: Form,
) -> Problem:
    lengths = (variables.get(name, run.algebra.constant(0)) for name in names)
    return _problem(run, bits, maximize, regime(run.algebra, maximize, *lengths), None)


def _zero_std(
    bits: int, maximize: bool, improves: bool, zero: float, run: Execution, g: Form | None = None
) -> Problem:
    nothing = run.algebra.constant(0)
    if improves and g:
        case = _bulk_case(run.algebra, maximize, nothing, g, [nothing])
    else:
        case = _Case(nothing, g or nothing, False, [], True)
    return _problem(run, bits, maximize, case, zero)


def pieces(low: float, high: float) -> list[tuple[float, float]]:
    """A range of exponents, cut where lengths near 1 begin and end."""
    return list(itertools.pairwise([low, *(x for x in (-8.0, 0.0, 6.0) if low < x < high), high]))


def _boxes(**ranges: tuple[float, float] | None) -> Iterator[dict[str, tuple[float, float]]]:
    """A variable that is None is left out, and so is 0."""
    present = {name: pieces(*ends) for name, ends in ranges.items() if ends}
    for box in itertools.product(*present.values()):
        yield dict(zip(present, box, strict=True))


def regions(maximize: bool, fmt: Format) -> list[Region]:
    std, length = STD_RANGE[fmt.bits], (LEAST, GREATEST)
    part, gap = (LEAST, std[1]), (LEAST, 1025.0)
    table = [
        ("tail", _tail, ("x", "s"), [*_boxes(x=length, s=std), *_boxes(s=std)]),
        ("middle", _middle, ("p", "q"), [*_boxes(p=part, q=part)]),
        ("bulk", _bulk, ("q", "s"), [*_boxes(q=(LEAST, REMOTE), s=std)]),
        ("bulk", _remote_bulk, ("g", "s"), [*_boxes(g=gap, s=std)]),
    ]
    # On the seam y = 0: minimising it is an improvement of std**2, maximising it is a tie.
    table.append(("middle", _middle, ("p", "q"), [*_boxes(p=std)]))
    found = [
        Region(
            branch_name(branch, maximize), box, partial(_regime, regime, names, fmt.bits, maximize)
        )
        for branch, regime, names, boxes in table
        for box in boxes
    ]
    for zero in (0.0, -0.0):
        for improves, box in ((True, {"g": gap}), (False, {"g": gap}), (False, {})):
            problem = partial(_zero_std, fmt.bits, maximize, improves, zero)
            found.append(Region("std = 0", box, problem))
    return found


def branch_name(regime: str, maximize: bool) -> str:
    ranges = {
        "tail": ("z <= -std", "z <= 0"),
        "middle": ("-std < z <= 0", "0 < z <= std"),
        "bulk": ("z > 0", "z > std"),
    }
    return f"{'maximising' if maximize else 'minimising'}, {ranges[regime][not maximize]}"
