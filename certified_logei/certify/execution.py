"""Runs a kernel's graph on every input of a cell at once, along each path that some input takes."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from certified_logei.certify.algebra import Algebra
from certified_logei.certify.interval import Infeasible, Interval, Undecided
from certified_logei.certify.values import Arithmetic, Value, require
from certified_logei_kernels.graph import Node, Program, inlined

Result = TypeVar("Result")
# (execution, the stage's body, its arguments) -> its results
Summary = Callable[..., tuple[Value, ...]]
MAX_PATHS = 24


@functools.lru_cache(maxsize=256)
def _simplified(program: Program, summarised: frozenset[str]) -> Program:
    return inlined(program, keep=summarised)


class Execution(Arithmetic):
    """One path. `choices` answers the comparisons that the cell leaves open, and grows."""

    def __init__(self, summaries: Mapping[str, Summary], choices: list[bool]) -> None:
        super().__init__(Algebra())
        self.summaries, self.choices, self.asked = summaries, choices, 0

    def evaluate(self, program: Program, inputs: Sequence[Value]) -> tuple[Value, ...]:
        """Only the taken side of a select is followed, since the other may be anything."""
        program = _simplified(program, frozenset(self.summaries))
        results: dict[Node, Any] = {}
        given: dict[Node, Value] = dict(zip(program.inputs, inputs, strict=True))

        def result(node: Node) -> Any:
            if node not in results:
                value = given[node] if node.op == "input" else self._perform(node, result)
                if program.uses[node] + (node in program.outputs) > 1 and isinstance(value, Value):
                    self.shared(value)
                results[node] = value
            return results[node]

        return tuple(result(node) for node in program.outputs)

    def _perform(self, node: Node, result: Callable[[Node], Any]) -> Any:
        op, operands = node.op, node.args
        if op == "constant":
            return self.constant(node.detail)
        if op == "select":
            return result(operands[1] if result(operands[0]) else operands[2])
        if op in ("and", "or"):
            return (all if op == "and" else any)(map(result, operands))
        args = [result(operand) for operand in operands]
        if op == "not":
            return not args[0]
        if op == "item":
            return args[0][node.detail]
        if op == "call":
            return self.summaries[node.detail.name](self, node.detail, *args)
        if op in ("less", "less_equal"):
            return self._less(args[0], args[1], or_equal=op == "less_equal")
        concrete = (
            self.concrete(op, *args) if op in ("add", "mul", "div", "fma", "neg", "abs") else None
        )
        return concrete or getattr(self, op)(*args)

    def _less(self, a: Value, b: Value, or_equal: bool = False) -> bool:
        if a.is_special or b.is_special:
            x, y = (0.0 if value.known is None else value.known for value in (a, b))
            if x == x and y == y:
                require(not (a.may_overflow or b.may_overflow), "two infinities may be compared")
            return x <= y if or_equal else x < y
        require(not (a.may_overflow and b.may_overflow), "two infinities may be compared")
        lower, upper = b.range + -a.range
        if lower <= 0 <= upper:
            lower, upper = (b.form - a.form).range() & Interval(lower, upper)
        if lower > 0 or (or_equal and lower >= 0):
            return True
        if upper < 0 or (not or_equal and upper <= 0):
            return False
        if self.asked == len(self.choices):
            self.choices.append(True)
        holds = self.choices[self.asked]
        self.asked += 1
        smaller, larger = (a, b) if holds else (b, a)
        smaller.range &= Interval(smaller.range.lower, larger.range.upper)
        larger.range &= Interval(smaller.range.lower, larger.range.upper)
        is_vague = not (smaller.known is not None or smaller.form.range().sign)
        if is_vague and smaller.form.size() > 16 * smaller.range.greatest:
            smaller.form = self.algebra.atom(smaller.range)  # the range now says far more
        return holds


def each_path(
    summaries: Mapping[str, Summary], attempt: Callable[[Execution], Result]
) -> Iterator[Result]:
    """`attempt` on a fresh execution for every combination of answers that is possible."""
    choices: list[bool] = []
    feasible = False
    for _ in range(MAX_PATHS):
        try:
            yield attempt(Execution(summaries, choices))
            feasible = True
        except Infeasible:
            pass
        while choices and not choices[-1]:
            choices.pop()
        if not choices:
            return require(feasible, "no path is possible")
        choices[-1] = False
    raise Undecided("too many comparisons are open")
