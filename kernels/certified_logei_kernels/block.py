"""A program over one contiguous block of elements, as vector loops in LLVM IR."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from llvmlite import ir
from numba.core import cgutils

from certified_logei_kernels.graph import Node, Program, perform
from certified_logei_kernels.llvm import BIT, INT64, Emitter, Value
from certified_logei_kernels.ranges import Range
from certified_logei_kernels.schedule import passes
from certified_logei_kernels.watch import Watch

BLOCK = 256  # elements; what the passes hand on stays in the first-level cache


def new_buffer(builder: ir.IRBuilder, element: ir.Type) -> Value:
    with builder.goto_entry_block():
        buffer = builder.alloca(element, BLOCK)
        buffer.align = 64
    return buffer


class BlockWriter:
    """Writes loops over `count` elements, a whole number of vectors, of each operand's `data`."""

    def __init__(self, machine: Emitter, count: Value, data: Sequence[Value]) -> None:
        self.machine, self.builder, self.count, self.data = machine, machine.builder, count, data
        self._spare: dict[ir.Type, list[Value]] = defaultdict(list)

    def _vector_at(self, data: Value, index: Value) -> Value:
        vector = self.machine.wide(data.type.pointee)
        return self.builder.bitcast(self.builder.gep(data, [index]), vector.as_pointer())

    def _load(self, data: Value, index: Value) -> Value:
        return self.builder.load(self._vector_at(data, index), align=1)

    def _store(self, value: Value, data: Value, index: Value) -> None:
        self.builder.store(value, self._vector_at(data, index), align=1)

    def write(
        self, program: Program, ranges: Mapping[str, Range] = {}, give_up: ir.Block = None
    ) -> Value:
        """Run an inlined program, and say whether a first result is NaN.

        If an input leaves its range, it jumps to `give_up` after the first pass. Results are
        written in the last pass, after every read, so they may replace an input.
        """
        b, machine = self.builder, self.machine
        stored: dict[Node, Value] = dict(zip(program.inputs, self.data, strict=False))
        watches = [
            (data, Watch(machine, data.type.pointee, ranges[node.detail]))
            for node, data in stored.items()
            if node.detail in ranges
        ]
        # Inputs within their ranges are valid, and no kernel gives NaN for those.
        may_give_nan = len(watches) < len(program.inputs) or any(
            node.op == "constant" and math.isnan(node.detail) for node in program.nodes
        )
        nans = cgutils.alloca_once_value(b, ir.Constant(machine.wide(BIT), None))
        groups = passes(program)
        groups = [[]] * (1 + bool(watches) - len(groups)) + groups
        for number, group in enumerate(groups, start=1):
            results = program.outputs if number == len(groups) else ()
            later = {arg for each in groups[number:] for node in each for arg in node.args}
            with cgutils.for_range_slice(b, INT64(0), self.count, INT64(machine.lanes)) as (i, _):
                for data, watch in watches:
                    watch.see(self._load(data, i))
                values = self._operands([x for node in group for x in node.args], stored, i)
                values |= self._operands(results, stored, i)
                self._run(
                    group, values, stored, set() if results else later | {*program.outputs}, i
                )
                for node, data in zip(results, self.data[len(program.inputs) :], strict=False):
                    is_wide = values[node].type.element != data.type.pointee
                    self._store(machine.narrow(values[node]) if is_wide else values[node], data, i)
                if results and may_give_nan:
                    is_nan = b.fcmp_unordered("uno", values[results[0]], values[results[0]])
                    b.store(b.or_(b.load(nans), is_nan), nans)
            if watches:
                with b.if_then(
                    functools.reduce(b.or_, [each.saw_outside() for _, each in watches])
                ):
                    b.branch(give_up)
                watches = []
        flags = b.bitcast(b.load(nans), ir.IntType(machine.lanes))
        return b.icmp_unsigned("!=", flags, flags.type(0))

    def _operands(
        self, nodes: Sequence[Node], stored: Mapping[Node, Value], index: Value
    ) -> dict[Node, Value]:
        """Those of `nodes` that are constants, inputs or results of earlier passes."""
        values = {}
        for node in dict.fromkeys(nodes):
            if node.op == "constant":
                values[node] = self.machine.constant(node.detail)
            elif node in stored:
                value = self._load(stored[node], index)
                values[node] = value if value.type.element == BIT else self.machine.widen(value)
        return values

    def _run(
        self,
        group: Sequence[Node],
        values: dict[Node, Value],
        stored: dict[Node, Value],
        wanted: set[Node],
        index: Value,
    ) -> None:
        """One pass. What is `wanted` later goes to a buffer that is no longer needed, if any."""
        for node in [x for x in stored if x not in wanted and x.op != "input"]:
            self._spare[stored[node].type.pointee].append(stored.pop(node))
        for node in group:
            value = values[node] = perform(node, self.machine, [values[x] for x in node.args])
            if node in wanted:
                spare = self._spare[value.type.element]
                stored[node] = (
                    spare.pop() if spare else new_buffer(self.builder, value.type.element)
                )
                self._store(value, stored[node], index)
