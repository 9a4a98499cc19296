"""What log_prob_between must equal, over all valid inputs. See proofs/interval-kernel.md.

Lengths are in deviations. A length that a box leaves out is 0, or infinite if the region says so.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial

from flint import arb

from certified_logei.certify.algebra import Algebra
from certified_logei.certify.core_theorems import LOG_Z_LIMIT, STD_RANGE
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
from certified_logei.certify.interval import Interval, power, within
from certified_logei.certify.lognormal_theorems import pieces
from certified_logei.certify.normal import Normal, log_density
from certified_logei.certify.search import Problem, Region
from certified_logei.certify.special import LOG1P_RATIO
from certified_logei.certify.values import FINEST, LARGEST, Value
from certified_logei.certify.verdict import Exact
from certified_logei_kernels.between import LIKELY, NARROW, PROBABLE
from certified_logei_kernels.formats import Format

# The second claim is relative to max(RELATIVE_FLOOR, |exact|), for sums over many constraints.
RELATIVE_FLOOR = 2.0**-900
Length = Form | None  # None is infinite
INSIDE, OUTSIDE, DEGENERATE = "mean inside", "mean outside", "std = 0 or no width"


def _narrow(algebra: Algebra, x: Form, w: Form) -> list[Form]:
    """Over the interval, the log of the density is within w (x + w) of its value at x."""
    if not w.range().lower < power(1 - NARROW):
        return []
    return [log_density(x) + algebra.log(w) + w * (x + w) * within(arb(1))]


def _outside(algebra: Algebra, x: Form, w: Length) -> list[Form]:
    normal = Normal(algebra, x)
    if w is None:
        return [normal.log_density + algebra.log(normal.g1) - algebra.log(normal.g2)]
    far = algebra.named(x + w)
    d = algebra.named(w * algebra.named(x + far) * 0.5)
    left = algebra.exp(-d)
    return _narrow(algebra, x, w) + [
        normal.log_density
        + algebra.log(normal.g1 * lost + left * w * slope * normal.g2)
        - algebra.log(normal.g2)
        for lost, slope in itertools.product(losses(algebra, d), slopes(algebra, x, far))
    ]


def _inside(algebra: Algebra, a: Length, b: Length) -> list[Form]:
    name, zero, peak = algebra.named, algebra.constant(0), 1 / (2 * arb.pi()).sqrt()
    halves, miss = [], zero
    for x in (a, b):
        if x is None:
            halves.append([(zero + 1, zero)])
            continue
        normal, d = Normal(algebra, x), x * x * 0.5
        left = algebra.exp(-d)
        miss += left * normal.g1 * algebra.inverse(normal.g2) * peak
        rests = [left * x * slope for slope in slopes(algebra, zero, x)]
        halves.append(list(itertools.product(losses(algebra, d), rests)))
    miss, found = name(miss), []
    if miss.range().lower < LIKELY * 1.01:
        found.append(-miss * algebra.apply(LOG1P_RATIO, [-miss]))
    if miss.range().upper > LIKELY * 0.99 and miss.range().lower < PROBABLE * 1.01:
        found.append(algebra.log(1 - miss))
    if miss.range().upper > PROBABLE * 0.99:
        for (lost_a, rest_a), (lost_b, rest_b) in itertools.product(*halves):
            found.append(algebra.log(name(lost_a + lost_b) * 0.5 + name(rest_a + rest_b) * peak))
    return found + (_narrow(algebra, a, a + b) if a and b else [])


def _twice(results: Sequence[Value]) -> Sequence[Value]:
    return results[0], results[0]


def _std_for(run: Execution, bits: int, lengths: Sequence[Length]) -> Form:
    """Any std for which every length can be the difference of two inputs."""
    values = Interval(power(int(STD_RANGE[bits][0])), largest_of(bits))
    for length in lengths:
        if length and length.terms:
            values &= Interval(power(FINEST), 2 * LARGEST) * length.range() ** -1
    return run.algebra.atom(values)


def _problem(
    bits: int,
    side: int,
    infinite: tuple[str, ...],
    zero_std: float | None,
    run: Execution,
    **variables: Form,
) -> Problem:
    """Inside (side 0), a and b lead to the ends. Else a leads to the nearer end, on that side."""
    algebra = run.algebra
    a, b = (None if k in infinite else variables.get(k, algebra.constant(0)) for k in "ab")
    unit = _std_for(run, bits, (a, b)) if zero_std is None else algebra.constant(1)
    std = std_value(bits, unit) if zero_std is None else run.constant(zero_std)
    mean = algebra.atom(Interval(-LARGEST, LARGEST))
    first, second = (x and difference(run, bits, x * unit) for x in (a, b))

    def end(sign: int, *steps: Form | None) -> Value:
        if any(step is None for step in steps):
            return run.constant(sign * math.inf)
        return run.given(mean + sum(step * sign for step in steps if step))

    if side:
        ends = [end(side, first), end(side, first, second)][::side]
    else:
        ends = [end(-1, first), end(1, second)]
    empty = b is not None and not b.terms and (bool(side) or (a is not None and not a.terms))
    if zero_std is not None:
        logs = [] if side else [mean * 0]
    elif empty or (side and a is None):
        logs = []
    else:
        logs = _outside(algebra, a, b) if side and a else _inside(algebra, a, b)
    exact = [Exact(logs or -math.inf, 1.0), Exact(logs or -math.inf, RELATIVE_FLOOR, relative=True)]
    return Problem([mean_value(bits, mean), std, *ends], exact, _twice)


def regions(fmt: Format) -> list[Region]:
    """Each length is 0, in a box, or infinite. Outside, the first is not 0."""
    found = []
    for zero_std, side in itertools.product((None, 0.0, -0.0), (0, 1, -1)):
        boxes = pieces(-LOG_Z_LIMIT, LOG_Z_LIMIT) if zero_std is None else [(float(FINEST), 1025.0)]
        for a, b in itertools.product(["zero", *boxes, "infinite"], repeat=2):
            if side and (a == "zero" or (a == "infinite" and b != "zero")):
                continue
            lengths = {"a": a, "b": b}
            box = {k: ends for k, ends in lengths.items() if isinstance(ends, tuple)}
            infinite = tuple(k for k in lengths if lengths[k] == "infinite")
            empty = b == "zero" and (side or a == "zero")
            branch = DEGENERATE if zero_std is not None or empty else OUTSIDE if side else INSIDE
            found.append(Region(branch, box, partial(_problem, fmt.bits, side, infinite, zero_std)))
    return found
