"""A program without the work that given ranges of its inputs make needless.

Within those ranges it gives the same bits. Most of what goes is guards against overflow.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from certified_logei_kernels.float_mode import default_float_mode
from certified_logei_kernels.graph import Node, Program, Real, inlined
from certified_logei_kernels.ranges import ANYTHING, Range, range_of, verdict

_LOCATION = Range(-(2.0**33), 2.0**33)
# Inputs by name. These keep |z| + std under the tail's cap.
USUAL = {
    "mean": _LOCATION,
    "best": _LOCATION,
    "log_best": Range(-(2.0**14), 2.0**14),
    "std": Range(2.0**-34, 2.0**34),
    "z": Range(-(2.0**68), 2.0**68),
}
WORTH_A_VERSION = 0.92  # of the operations; a smaller saving does not repay its check


def _is(node: Node, value: float) -> bool:
    return node.op == "constant" and repr(node.detail) == repr(value)


def _may_be_minus_zero(node: Node) -> bool:
    if node.op == "constant":
        return _is(node, -0.0)
    if node.op == "add":
        return all(map(_may_be_minus_zero, node.args))
    if node.op == "select":
        return any(map(_may_be_minus_zero, node.args[1:]))
    return not (node.op == "abs" or (node.op == "item" and node.detail == 1))  # item 1: an exponent


class _Simplifier:
    """Builds nodes, each only once. A settled condition is a bool."""

    def __init__(self, known: dict[Node, Range]) -> None:
        self.known = known
        self.made: dict[tuple[Any, ...], Node] = {}

    def constant(self, value: float) -> Node:
        made: Node = self.node(Real, "constant", [], value)
        return made

    def node(self, kind: type[Node], op: str, args: list[Any], detail: Any = None) -> Any:
        if (simpler := self._identity(op, args)) is not None:
            return simpler
        key = (op, repr(detail), *args)
        if key not in self.made:
            made = self.made[key] = kind(op, *args, detail=detail)
            lower, upper, may_be_nan = self.known[made] = range_of(made, self.known)
            if args and lower == upper != 0 and not may_be_nan:  # a zero has two signs
                self.made[key] = self.constant(lower)
        return self.made[key]

    def _is_its_own_size(self, x: Node) -> bool:
        lower, _, may_be_nan = self.known[x]
        return not may_be_nan and (lower > 0 or (lower == 0 and not _may_be_minus_zero(x)))

    def _identity(self, op: str, args: list[Any]) -> Any:
        """Something simpler with the same bits, or None."""
        operation: list[Any] = [op, *args]
        match operation:
            case "less" | "less_equal", a, b:
                return verdict(op, self.known[a], self.known[b])
            case "not", bool(a):
                return not a
            case ("and" | "or", bool(a), b) | ("and" | "or", b, bool(a)):
                return b if a == (op == "and") else a
            case "select", condition, a, b if isinstance(condition, bool) or a is b:
                return b if condition is False else a
            case "neg", a if a.op == "constant":
                return self.constant(-a.detail)
            case "abs", a if self._is_its_own_size(a):
                return a
            case "add", a, b if a.op == b.op == "constant" and math.isfinite(a.detail):
                return self.constant(a.detail + b.detail)
            case "add" | "mul", a, b:
                for x, y in ((a, b), (b, a)):
                    if _is(y, 1.0 if op == "mul" else -0.0):
                        return x
                    if op == "add" and _is(y, 0.0) and not _may_be_minus_zero(x):
                        return x
            case "fma", a, b, c if _is(c, -0.0):
                return self.node(Real, "mul", [a, b])
            case "div", a, b if _is(b, 1.0):
                return a
        return None


def simplified(program: Program, ranges: Mapping[str, Range] = {}) -> Program:
    """`program`, inlined, for inputs within the ranges that `ranges` gives by name."""
    return _rebuilt(inlined(program), ranges, {})


def _rebuilt(program: Program, ranges: Mapping[str, Range], given: Mapping[Node, bool]) -> Program:
    simplifier = _Simplifier({x: ranges.get(x.detail, ANYTHING) for x in program.inputs})
    new: dict[Node, Any] = {x: x for x in program.inputs}
    for node in program.nodes[len(program.inputs) :]:
        args = [new[arg] for arg in node.args]
        new[node] = (
            given[node]
            if node in given
            else simplifier.node(type(node), node.op, args, node.detail)
        )
    outputs = tuple(new[node] for node in program.outputs)
    return Program(program.name, program.format, program.inputs, outputs)


@functools.cache
@default_float_mode()
def versions(program: Program) -> tuple[Program, Program | None]:
    """The program for any input and, if it is much shorter, the one for `USUAL` inputs."""
    whole, shorter = simplified(program), simplified(program, USUAL)
    return whole, shorter if len(shorter.nodes) <= WORTH_A_VERSION * len(whole.nodes) else None


class Sides(NamedTuple):
    """A program's fork, and what is left of the program on each side of it."""

    test: Program
    if_true: Program
    if_false: Program


def _implied(condition: Node, truth: bool) -> dict[Node, bool]:
    found = {condition: truth}
    if condition.op in ("not", "and" if truth else "or"):
        for part in condition.args:
            found |= _implied(part, truth != (condition.op == "not"))
    return found


@functools.cache
@default_float_mode()
def sides(program: Program) -> Sides:
    """For `USUAL` inputs if the program has a version for those, and else for any."""
    assert program.fork
    ranges = USUAL if versions(program)[1] else {}
    outputs: Any = (*program.outputs, program.fork.condition)
    both = simplified(replace(program, outputs=outputs), ranges)
    test, rest = (replace(both, outputs=each) for each in (both.outputs[-1:], both.outputs[:-1]))
    givens = (_implied(test.outputs[0], truth) for truth in (True, False))
    return Sides(test, *(_rebuilt(rest, ranges, given) for given in givens))
