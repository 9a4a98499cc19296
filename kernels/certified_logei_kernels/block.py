"""A program over one contiguous block of elements, as vector loops in LLVM IR."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from llvmlite import ir
from numba.core import cgutils

from certified_logei_kernels.graph import Node, Program, perform
from certified_logei_kernels.llvm import BIT, BYTES, DOUBLE, INT32, INT64, Emitter, Value
from certified_logei_kernels.schedule import passes
from certified_logei_kernels.watch import Watch

BLOCK = 256  # elements; what the passes hand on stays in the first-level cache
REGISTERS = 2  # at a time, which hides latency; more would spill
CACHE_LINE = 64
Vectors = Sequence[Value]  # one for each register
Look = Callable[[Vectors, Vectors], None]  # gets a step's first result, and its indices


class BlockWriter:
    """Writes loops over a whole number of steps, and at most `BLOCK` elements.

    A step is `REGISTERS` vectors, each written on its own: for one longer vector without AVX-512,
    LLVM would pack and unpack every condition.
    """

    def __init__(self, machine: Emitter) -> None:
        self.machine, self.builder = machine, machine.builder
        self.step = REGISTERS * machine.target.doubles
        self._spare: dict[ir.Type, list[Value]] = defaultdict(list)

    def new_buffer(self, element: ir.Type, extra: int = 0) -> Value:
        with self.builder.goto_entry_block():
            buffer = self.builder.alloca(element, BLOCK + extra)
            buffer.align = CACHE_LINE
        return buffer

    def vector_at(self, data: Value, index: Value, lanes: int | None = None) -> Value:
        vector = ir.VectorType(data.type.pointee, lanes or self.machine.lanes)
        return self.builder.bitcast(self.builder.gep(data, [index]), vector.as_pointer())

    @contextlib.contextmanager
    def steps(
        self, count: Value, streams: Sequence[Value] = (), watch: Watch | None = None
    ) -> Iterator[Vectors]:
        """A loop, and the index of each vector in a step. The next block continues `streams`."""
        b, lanes = self.builder, self.machine.target.doubles
        with cgutils.for_range_slice(b, INT64(0), count, INT64(self.step)) as (first, _):
            for stream in streams:
                self._prefetch(stream, first)
            yield [b.add(first, INT64(offset)) for offset in range(0, self.step, lanes)]
            if watch:  # last, or LLVM would cut the loop's own vectors out of the watch's
                watch.see(first, self.step)
        if watch:
            watch.leave_if_outside()

    def load(self, data: Value, step: Vectors) -> Vectors:
        places = (self.vector_at(data, index) for index in step)
        return [self.machine.from_memory(self.builder.load(x, align=1)) for x in places]

    def _store(self, vectors: Vectors, data: Value, step: Vectors) -> None:
        for vector, index in zip(vectors, step, strict=True):
            value = self.machine.to_memory(vector, data.type.pointee)
            self.builder.store(value, self.vector_at(data, index), align=1)

    def _prefetch(self, data: Value, index: Value) -> None:
        """The same step of the next block. Left alone, a processor fetches only during one pass."""
        b = self.builder
        ahead = b.bitcast(b.gep(data, [b.add(index, INT64(BLOCK))]), BYTES)
        signature = ir.FunctionType(ir.VoidType(), [BYTES, INT32, INT32, INT32])
        prefetch = cgutils.get_or_insert_function(b.module, signature, "llvm.prefetch.p0")
        for offset in range(0, self.step * (8 if data.type.pointee == DOUBLE else 4), CACHE_LINE):
            b.call(prefetch, [b.gep(ahead, [INT64(offset)]), INT32(0), INT32(3), INT32(1)])

    def write(
        self,
        program: Program,
        count: Value,
        data: Sequence[Value],
        streams: Sequence[Value] = (),
        look: Look | None = None,
        watch: Watch | None = None,
    ) -> None:
        """Run an inlined program on the `data` of its inputs, and of any outputs that have some.

        `watch` acts after the first pass. Results are written in a later, last pass, after every
        read, so they may replace an input.
        """
        stored: dict[Node, Value] = dict(zip(program.inputs, data, strict=False))
        groups, targets = passes(program, self.machine.target), data[len(program.inputs) :]
        groups = [[]] * (1 + bool(watch and targets) - len(groups)) + groups
        for number, group in enumerate(groups, start=1):
            results = program.outputs if number == len(groups) else ()
            later = {arg for each in groups[number:] for node in each for arg in node.args}
            share = streams[number % len(groups) :: len(groups)]
            with self.steps(count, share, watch if number == 1 else None) as step:
                values = self._operands([x for node in group for x in node.args], stored, step)
                values |= self._operands(results, stored, step)
                wanted = set() if results else later | {*program.outputs}
                self._run(group, values, stored, wanted, step)
                for node, target in zip(results, targets, strict=False):
                    self._store(values[node], target, step)
                if look and results:
                    look(values[results[0]], step)

    def _operands(
        self, nodes: Sequence[Node], stored: Mapping[Node, Value], step: Vectors
    ) -> dict[Node, Vectors]:
        """Those of `nodes` that are constants, inputs or results of earlier passes."""
        values: dict[Node, Vectors] = {}
        for node in dict.fromkeys(nodes):
            if node.op == "constant":
                values[node] = [self.machine.constant(node.detail)] * REGISTERS
            elif node in stored:
                values[node] = self.load(stored[node], step)
        return values

    def _run(
        self,
        group: Sequence[Node],
        values: dict[Node, Vectors],
        stored: dict[Node, Value],
        wanted: set[Node],
        step: Vectors,
    ) -> None:
        """One pass. What is `wanted` later goes to a buffer that is no longer needed, if any."""
        for node in [x for x in stored if x not in wanted and x.op != "input"]:
            self._spare[stored[node].type.pointee].append(stored.pop(node))
        for node in group:
            operands = zip(*(values[x] for x in node.args), strict=True)
            values[node] = [perform(node, self.machine, each) for each in operands]
            if node in wanted:
                element = values[node][0].type.element
                element = self.machine.flag if element == BIT else element
                spare = self._spare[element]
                stored[node] = spare.pop() if spare else self.new_buffer(element)
                self._store(values[node], stored[node], step)
