"""A program over one contiguous block of elements, as vector loops in LLVM IR."""

import math
from collections import defaultdict
from collections.abc import Sequence

from llvmlite import ir
from numba.core import cgutils

from certified_logei_kernels.graph import Node, Program, perform
from certified_logei_kernels.llvm import BIT, INT64, Emitter, Value
from certified_logei_kernels.ranges import Range
from certified_logei_kernels.schedule import passes

BLOCK = 256  # elements; what the passes hand on stays in the first-level cache


def new_buffer(builder: ir.IRBuilder, element: ir.Type) -> Value:
    with builder.goto_entry_block():
        buffer = builder.alloca(element, BLOCK)
        buffer.align = 64
    return buffer


class BlockWriter:
    """Writes loops over `count` elements, which is a whole number of vectors."""

    def __init__(self, machine: Emitter, count: Value) -> None:
        self.machine, self.builder, self.count = machine, machine.builder, count
        self._spare: dict[ir.Type, list[Value]] = defaultdict(list)

    def _vectors(self, count: Value) -> Value:
        return cgutils.for_range_slice(self.builder, INT64(0), count, INT64(self.machine.lanes))

    def _vector_at(self, data: Value, index: Value) -> Value:
        vector = self.machine.wide(data.type.pointee)
        return self.builder.bitcast(self.builder.gep(data, [index]), vector.as_pointer())

    def _load(self, data: Value, index: Value) -> Value:
        return self.builder.load(self._vector_at(data, index), align=1)

    def _store(self, value: Value, data: Value, index: Value) -> None:
        self.builder.store(value, self._vector_at(data, index), align=1)

    def _new_flags(self) -> Value:
        flags = cgutils.alloca_once(self.builder, self.machine.wide(BIT))
        self.builder.store(ir.Constant(flags.type.pointee, None), flags)
        return flags

    def _raise(self, flags: Value, raised: Value) -> None:
        self.builder.store(self.builder.or_(self.builder.load(flags), raised), flags)

    def _any(self, flags: Value) -> Value:
        bits = self.builder.bitcast(self.builder.load(flags), ir.IntType(self.machine.lanes))
        return self.builder.icmp_unsigned("!=", bits, bits.type(0))

    def leaves(self, data: Value, limits: Range, repeats: Value) -> Value:
        """Whether an element is NaN or outside `limits`. If it `repeats`, one vector tells."""
        b, flags, element = self.builder, self._new_flags(), data.type.pointee
        lower, upper = (self.machine.literal(element, end) for end in limits[:2])
        # float32 elements are compared as they are, which would round any other limit.
        assert all(abs(math.frexp(end)[0]) == 0.5 for end in limits[:2])
        with self._vectors(b.select(repeats, INT64(1), self.count)) as (index, _):
            x = self._load(data, index)
            below, above = b.fcmp_unordered("<", x, lower), b.fcmp_ordered(">", x, upper)
            self._raise(flags, b.or_(below, above))
        return self._any(flags)

    def write(self, program: Program, data: Sequence[Value]) -> Value:
        """An inlined program on its inputs' and outputs' data. Gives whether a result is NaN.

        Results are written in the last pass, after every read, so they may replace an input.
        """
        b, machine, nans = self.builder, self.machine, self._new_flags()
        stored: dict[Node, Value] = dict(zip(program.inputs, data, strict=False))
        groups = passes(program) or [[]]
        for number, group in enumerate(groups, start=1):
            last = program.outputs if number == len(groups) else ()
            wanted = {arg for later in groups[number:] for node in later for arg in node.args}
            wanted |= set() if last else set(program.outputs)
            with self._vectors(self.count) as (index, _):
                values: dict[Node, Value] = {}
                for node in [arg for step in group for arg in step.args] + list(last):
                    if node.op == "constant":
                        values[node] = machine.constant(node.detail)
                    elif node in stored and node not in values:
                        value = self._load(stored[node], index)
                        values[node] = value if value.type.element == BIT else machine.widen(value)
                for node in [x for x in stored if x not in wanted and x.op != "input"]:
                    self._spare[stored[node].type.pointee].append(stored.pop(node))
                for node in group:
                    values[node] = perform(node, machine, [values[arg] for arg in node.args])
                    if node in wanted:
                        kind = values[node].type.element
                        spare = self._spare[kind]
                        stored[node] = spare.pop() if spare else new_buffer(b, kind)
                        self._store(values[node], stored[node], index)
                for node, output in zip(last, data[len(program.inputs) :], strict=False):
                    is_wide = values[node].type.element != output.type.pointee
                    result = machine.narrow(values[node]) if is_wide else values[node]
                    self._store(result, output, index)
                if last:
                    self._raise(nans, b.fcmp_unordered("uno", values[last[0]], values[last[0]]))
        return self._any(nans)
