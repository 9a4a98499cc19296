"""What floats an operation can give, from what its operands can be.

Rounding is monotone, so the ends of a result's range are the rounded results at the corners.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from certified_logei_kernels.graph import Node


class Range(NamedTuple):
    lower: float
    upper: float
    may_be_nan: bool = False

    @property
    def is_finite(self) -> bool:
        return not self.may_be_nan and math.isfinite(self.lower) and math.isfinite(self.upper)


ANYTHING = Range(-math.inf, math.inf, True)
_EXPONENTS = range(-1022, 1024)
_EXACT: dict[str, Callable[..., Fraction]] = {
    "add": operator.add,
    "mul": operator.mul,
    "div": operator.truediv,
    "fma": lambda a, b, c: a * b + c,
    "power_of_two": lambda k: Fraction(2) ** int(k),
}


def _arithmetic(op: str, operands: Sequence[Range]) -> Range:
    first, last = operands[0], operands[-1]
    if (
        not all(x.is_finite for x in operands)
        or (op == "div" and last.lower <= 0 <= last.upper)
        or (op == "power_of_two" and not all(end in _EXPONENTS for end in first[:2]))
    ):
        return ANYTHING
    corners = itertools.product(*({Fraction(x.lower), Fraction(x.upper)} for x in operands))
    results = [_EXACT[op](*corner) for corner in corners]
    try:
        return Range(float(min(results)), float(max(results)))
    except OverflowError:
        return ANYTHING


def _selected(node: Node, known: dict[Node, Range]) -> Range:
    condition, if_true, if_false = node.args
    taken, other = known[if_true], known[if_false]
    if condition.op in ("less", "less_equal") and if_true in condition.args:
        below, above = (known[x] for x in condition.args)
        taken = Range(max(taken.lower, below.lower), min(taken.upper, above.upper))
    return Range(
        min(taken.lower, other.lower),
        max(taken.upper, other.upper),
        taken.may_be_nan or other.may_be_nan,
    )


def range_of(node: Node, known: dict[Node, Range]) -> Range:
    """The range of a node that gives a number. `known` holds those of its operands."""
    if node.op == "constant":
        return ANYTHING if math.isnan(node.detail) else Range(node.detail, node.detail)
    if node.op == "select":
        return _selected(node, known)
    if node.op in _EXACT:
        return _arithmetic(node.op, [known[arg] for arg in node.args])
    if node.op not in ("neg", "abs"):
        return ANYTHING
    lower, upper, may_be_nan = known[node.args[0]]
    if node.op == "neg":
        return Range(-upper, -lower, may_be_nan)
    return Range(max(lower, -upper, 0.0), max(-lower, upper), may_be_nan)


def verdict(op: str, a: Range, b: Range) -> bool | None:
    """The result of a comparison, if the ranges settle it."""
    holds = operator.lt if op == "less" else operator.le
    if not holds(a.lower, b.upper):
        return False
    return True if holds(a.upper, b.lower) and not (a.may_be_nan or b.may_be_nan) else None
