"""What log_h, log_ei, ei and log_pi and their gradients must equal, over all finite inputs.

Inputs are written as std and z = (mean - best) / std. proofs/coverage.md shows that the regions
hold every one.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

from certified_logei.certify.algebra import Algebra
from certified_logei.certify.execution import Execution
from certified_logei.certify.forms import Form
from certified_logei.certify.interval import Interval, power
from certified_logei.certify.normal import Normal
from certified_logei.certify.search import Problem, Region
from certified_logei.certify.special import LOG1P_RATIO
from certified_logei.certify.values import FINEST, FLOAT32_GAP, LARGEST, Value
from certified_logei.certify.verdict import Exact
from certified_logei_kernels.formats import Format

# (algebra, the sign of z, |z|, std) -> results; with std = 0, (algebra, the gap's sign, |gap|).
Results = Callable[[Algebra, int, Form, Form], list[Exact]]
Limits = Callable[[Algebra, int, Form], list[Exact]]
Regions = Callable[[Format], list[Region]]
INF = math.inf
# log2 of the least and greatest positive std, and of the greatest gap.
STD_RANGE = {64: (-1074.0, 1024.0), 32: (-149.0, 128.0)}
LOG_Z_LIMIT = 2099.0
# Ends of the branches that the certificate lists, as |z|.
BRANCH_ENDS = {
    (64, 1): [0.45, 9.0, 56.0],
    (64, -1): [1.0, 56.0, 2.0**70, 2.0**513],
    (32, 1): [0.45, 32.0],
    (32, -1): [1.0, 32.0, 2.0**65],
}
# More ends, so that no piece of work is long.
_CUTS = [-64.0, -8.0, -3.0, 1.0, 2.0, 16.0]


def log_ei(algebra: Algebra, sign: int, a: Form, std: Form) -> list[Exact]:
    normal = Normal(algebra, a)
    if sign <= 0:
        value = algebra.log(std) + normal.log_density - algebra.log(normal.g2)
        slopes = normal.g1 * algebra.inverse(std), normal.g2 * algebra.inverse(std)
    else:
        improvement = algebra.named(std * (a + normal.h))
        value, inverse = algebra.log(improvement), algebra.inverse(improvement)
        slopes = algebra.named(1 - normal.cdf) * inverse, normal.density * inverse
    return [Exact([value], floor=1.0), *(Exact([slope]) for slope in slopes)]


def log_ei_limits(algebra: Algebra, sign: int, gap: Form) -> list[Exact]:
    if sign <= 0:
        return [Exact(-INF), Exact(INF), Exact(INF)]
    return [Exact([algebra.log(gap)], floor=1.0), Exact([algebra.inverse(gap)]), Exact([gap * 0])]


def ei(algebra: Algebra, sign: int, a: Form, std: Form) -> list[Exact]:
    normal = Normal(algebra, a)
    h, cdf = (a + normal.h, 1 - normal.cdf) if sign > 0 else (normal.h, normal.cdf)
    return [Exact([algebra.named(std * h)]), Exact([algebra.named(cdf)]), Exact([normal.density])]


def ei_limits(algebra: Algebra, sign: int, gap: Form) -> list[Exact]:
    zero = gap * 0
    if sign == 0:
        return [Exact([zero]), Exact([zero + 0.5]), Exact([Normal(algebra, zero).density])]
    return [Exact([gap if sign > 0 else zero]), Exact([zero + (sign > 0)]), Exact([zero])]


def log_pi(algebra: Algebra, sign: int, a: Form, std: Form) -> list[Exact]:
    normal = Normal(algebra, a)
    if sign <= 0:
        hazard = normal.g2 * algebra.inverse(normal.g1)
        values = [normal.log_density - algebra.log(hazard)]
    else:
        miss = -normal.cdf
        hazard = normal.density * algebra.inverse(1 + miss)
        values = [algebra.log(1 + miss), miss * algebra.apply(LOG1P_RATIO, [miss])]
    d_mean = hazard * algebra.inverse(std)
    return [Exact(values), Exact([d_mean]), Exact([d_mean * a * -sign])]


def log_pi_limits(algebra: Algebra, sign: int, gap: Form) -> list[Exact]:
    zero = Exact([gap * 0])
    return [zero] * 3 if sign > 0 else [Exact(-INF), Exact(INF), Exact(INF) if sign else zero]


def with_gap(run: Execution, bits: int, sign: int, gap: Form) -> tuple[Value, Value]:
    """Any two floats whose difference is sign * gap. In float32, one is within that format."""
    if sign:
        greatest = 2 * LARGEST if bits == 64 else FLOAT32_GAP
        run.algebra.restrict(gap, Interval.of(power(FINEST), greatest))
    other = run.algebra.atom(Interval(-LARGEST, LARGEST))
    return run.given(other + gap * sign), run.given(other)


def _positive_std(
    results: Results, bits: int, sign: int, run: Execution, std: Form, a: Form | None = None
) -> Problem:
    a = a or std * 0
    mean, best = with_gap(run, bits, sign, a * std)
    return Problem([mean, run.given(std), best], results(run.algebra, sign, a, std))


def _zero_std(
    limits: Limits, bits: int, sign: int, zero: float, run: Execution, gap: Form | None = None
) -> Problem:
    gap = gap or run.algebra.constant(0)
    mean, best = with_gap(run, bits, sign, gap)
    return Problem([mean, run.constant(zero), best], limits(run.algebra, sign, gap))


def _standard(sign: int, run: Execution, a: Form | None = None) -> Problem:
    a = a or run.algebra.constant(0)
    return Problem([run.given(a * sign)], log_ei(run.algebra, sign, a, a * 0 + 1)[:2])


def _short(x: float) -> str:
    return f"{x:g}" if x < 1000 else f"2^{math.log2(x):g}"


def branch_of(bits: int, sign: int, a: float) -> str:
    """The certificate's name for the range of z that holds sign * a."""
    ends = [0.0, *BRANCH_ENDS[bits, sign or -1], INF]
    low, high = next(pair for pair in itertools.pairwise(ends) if a <= pair[1])
    if sign > 0:
        return f"z > {_short(low)}" if high == INF else f"{_short(low)} < z <= {_short(high)}"
    if high == INF:
        return f"z < -{_short(low)}"
    return f"-{_short(high)} <= z " + (f"< -{_short(low)}" if low else "<= 0")


def _z_pieces(
    bits: int, low: float, high: float
) -> Iterator[tuple[str, int, dict[str, tuple[float, float]]]]:
    """(branch, sign, box) in falling order of z. Neighbours share an end, so nothing is missed."""
    for sign in (1, 0, -1):
        if sign == 0:
            yield branch_of(bits, 0, 0.0), 0, {}
            continue
        ends = sorted({low, *_CUTS, *map(math.log2, BRANCH_ENDS[bits, sign]), high})
        for piece in list(itertools.pairwise(ends))[::-sign]:
            yield branch_of(bits, sign, 2.0 ** min(sum(piece) / 2, 1000)), sign, {"a": piece}


def incumbent_regions(results: Results, limits: Limits, fmt: Format) -> list[Region]:
    std = {"std": STD_RANGE[fmt.bits]}
    regions = [
        Region(branch, box | std, partial(_positive_std, results, fmt.bits, sign))
        for branch, sign, box in _z_pieces(fmt.bits, -LOG_Z_LIMIT, LOG_Z_LIMIT)
    ]
    for sign, zero in itertools.product((1, 0, -1), (0.0, -0.0)):
        box = {"gap": (float(FINEST), 1025.0)} if sign else {}
        regions.append(Region("std = 0", box, partial(_zero_std, limits, fmt.bits, sign, zero)))
    return regions


def log_h_regions(fmt: Format) -> list[Region]:
    pieces = _z_pieces(fmt.bits, *STD_RANGE[fmt.bits])
    return [Region(branch, box, partial(_standard, sign)) for branch, sign, box in pieces]


log_ei_regions = partial(incumbent_regions, log_ei, log_ei_limits)
ei_regions = partial(incumbent_regions, ei, ei_limits)
log_pi_regions = partial(incumbent_regions, log_pi, log_pi_limits)
