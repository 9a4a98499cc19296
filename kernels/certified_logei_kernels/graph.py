"""Straight-line programs, recorded by running a kernel's Python source on symbolic numbers.

The compiler, the prover and the bit-exact interpreter all read the one graph that a kernel's
source builds, so they cannot disagree about what the kernel is. Every operation is IEEE binary64,
rounded to nearest; a float32 kernel rounds once more, at the very end.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from certified_logei_kernels.formats import Format

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


class Node:
    """One operation. `detail` is a constant's value, an input's name or a callee's `Program`."""

    __slots__ = ("args", "detail", "op")

    def __init__(self, op: str, *args: Node, detail: Any = None) -> None:
        self.op, self.args, self.detail = op, args, detail

    def __bool__(self) -> bool:
        raise TypeError("a kernel cannot branch on data; use select()")


class Condition(Node):
    """A truth value. A comparison with NaN is false."""

    __slots__ = ()

    def __and__(self, other: Condition) -> Condition:
        return Condition("and", self, other)

    def __or__(self, other: Condition) -> Condition:
        return Condition("or", self, other)

    def __invert__(self) -> Condition:
        return Condition("not", self)


class Real(Node):
    """A binary64 number. A literal 0 or 1 folds away, so unused low words cost nothing."""

    __slots__ = ()

    def is_literal(self, value: float) -> bool:
        return self.op == "constant" and self.detail == value

    def __add__(self, other: Real | float) -> Real:
        other = real(other)
        if self.is_literal(0):
            return other
        return self if other.is_literal(0) else Real("add", self, other)

    def __mul__(self, other: Real | float) -> Real:
        other = real(other)
        if self.is_literal(0) or other.is_literal(1):
            return self
        return other if other.is_literal(0) or self.is_literal(1) else Real("mul", self, other)

    def __truediv__(self, other: Real | float) -> Real:
        other = real(other)
        return self if other.is_literal(1) else Real("div", self, other)

    def __neg__(self) -> Real:
        return real(0.0 - self.detail) if self.op == "constant" else Real("neg", self)

    def __abs__(self) -> Real:
        return Real("abs", self)

    def __sub__(self, other: Real | float) -> Real:
        return self + -real(other)

    def __rsub__(self, other: float) -> Real:
        return real(other) - self

    def __rtruediv__(self, other: float) -> Real:
        return real(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def __lt__(self, other: Real | float) -> Condition:
        return Condition("less", self, real(other))

    def __le__(self, other: Real | float) -> Condition:
        return Condition("less_equal", self, real(other))

    def __gt__(self, other: Real | float) -> Condition:
        return real(other) < self

    def __ge__(self, other: Real | float) -> Condition:
        return real(other) <= self


def real(value: Real | float) -> Real:
    """A literal as a node."""
    return value if isinstance(value, Real) else Real("constant", detail=float(value))


class Fork(NamedTuple):
    """A condition whose sides a compiler may run apart. It never changes a result."""

    condition: Condition
    is_lopsided: bool = False  # it holds for nearly every element


@dataclass(frozen=True, eq=False)
class Program:
    """A traced function: named inputs, and the graph that leads from them to the outputs."""

    name: str
    format: Format
    inputs: tuple[Real, ...]
    outputs: tuple[Real, ...]
    fork: Fork | None = None

    @functools.cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Everything that the outputs depend on, operands first."""
        seen: dict[Node, None] = dict.fromkeys(self.inputs)
        pending: list[Node] = list(reversed(self.outputs))
        while pending:
            missing = [arg for arg in pending[-1].args if arg not in seen]
            if missing:
                pending.extend(reversed(missing))
            else:
                seen[pending.pop()] = None
        return tuple(seen)

    @functools.cached_property
    def uses(self) -> Counter[Node]:
        """How many operations read each node."""
        return Counter(arg for node in self.nodes for arg in node.args)

    @functools.cached_property
    def digest(self) -> str:
        """Changes with any operation or constant, in a callee too."""
        number = {node: index for index, node in enumerate(self.nodes)}
        listing = [
            (
                node.op,
                [number[arg] for arg in node.args],
                node.detail.digest if node.op == "call" else node.detail,
            )
            for node in self.nodes
        ]
        outputs = [number[node] for node in self.outputs]
        return hashlib.sha256(repr((self.name, listing, outputs)).encode()).hexdigest()


def _record(function: Callable[..., Any], fmt: Format, options: dict[str, Any]) -> Program:
    parameters = list(inspect.signature(function).parameters.values())[1:]
    inputs = [Real("input", detail=p.name) for p in parameters if p.kind is not p.KEYWORD_ONLY]
    result = function(fmt, *inputs, **options)
    outputs = result if isinstance(result, tuple) else (result,)
    return Program(function.__name__, fmt, tuple(inputs), tuple(outputs))


def trace(kernel: Callable[..., Any], fmt: Format, **options: Any) -> Program:
    """Run `kernel(fmt, *inputs, **options)` symbolically, and round its results to `fmt`."""
    body = _record(kernel, fmt, options)
    if fmt.bits == 64:
        return body
    return Program(body.name, fmt, body.inputs, tuple(Real("narrow", y) for y in body.outputs))


@functools.cache
def body_of(stage: Callable[..., Any], fmt: Format) -> Program:
    """The program that a call of `stage` stands for."""
    return _record(inspect.unwrap(stage), fmt, {})


def stage(function: Function) -> Function:
    """Keep `function(fmt, *reals)` as a named call, for which the prover has a rule or contract.

    Compilers inline it. The prover steps into a stage that it knows nothing about.
    """

    @functools.wraps(function)
    def call(fmt: Format, *args: Real | float) -> Real | tuple[Real, ...]:
        node = Node("call", *map(real, args), detail=body_of(call, fmt))
        results = tuple(Real("item", node, detail=i) for i in range(len(node.detail.outputs)))
        return results if len(results) > 1 else results[0]

    return cast(Function, call)


class Machine(Protocol):
    """Has a method for each operation: `add`, `fma`, `select`, `and_` and so on."""

    def constant(self, value: float) -> Any: ...


def perform(node: Node, machine: Machine, args: Sequence[Any]) -> Any:
    """Carry out one operation on `machine`, with a call inlined."""
    if node.op == "constant":
        return machine.constant(node.detail)
    if node.op == "call":
        return run(node.detail, machine, args)
    if node.op == "item":
        return args[0][node.detail]
    return getattr(machine, node.op + "_" if node.op in ("and", "or", "not") else node.op)(*args)


def run(program: Program, machine: Machine, inputs: Iterable[T]) -> Sequence[T]:
    """Carry out every operation of `program` on `machine`."""
    values: dict[Node, Any] = dict(zip(program.inputs, inputs, strict=True))
    for node in program.nodes[len(program.inputs) :]:
        values[node] = perform(node, machine, [values[arg] for arg in node.args])
    return [values[node] for node in program.outputs]


def inlined(program: Program, keep: Container[str] = ()) -> Program:
    """The same operations, each only once, with no calls but to the stages named in `keep`."""
    made: dict[tuple[Any, ...], Any] = {}

    def copy(source: Program, inputs: Sequence[Node]) -> tuple[Any, ...]:
        new: dict[Node, Any] = dict(zip(source.inputs, inputs, strict=True))
        for node in source.nodes[len(inputs) :]:
            args = [new[arg] for arg in node.args]
            if node.op == "call" and node.detail.name not in keep:
                new[node] = copy(node.detail, args)
            elif isinstance(args[0] if args else None, tuple):
                new[node] = args[0][node.detail]
            else:
                fresh = type(node)(node.op, *args, detail=node.detail)
                detail = node.detail if node.op == "call" else repr(node.detail)
                new[node] = made.setdefault((node.op, detail, *args), fresh)
        return tuple(new[node] for node in source.outputs)

    return Program(program.name, program.format, program.inputs, copy(program, program.inputs))
