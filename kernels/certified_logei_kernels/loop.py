"""A program over strided arrays, as an LLVM function.

One vector body serves every layout and the last partial vector, so all give the same bits.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba.core import cgutils

from certified_logei_kernels.graph import Node, Program, inlined, perform
from certified_logei_kernels.llvm import BIT, BYTES, FLOATS, INT64, Emitter, Value
from certified_logei_kernels.schedule import passes

BLOCK = 256  # elements; what the passes hand on stays in the first-level cache


def signature(program: Program) -> ir.FunctionType:
    """(count, then an address and a byte stride for each operand) -> whether a result is NaN."""
    operands = len(program.inputs) + len(program.outputs)
    return ir.FunctionType(BIT, [INT64, *[BYTES, INT64] * operands])


def _smaller(builder: ir.IRBuilder, a: Value, b: Value) -> Value:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _buffer(builder: ir.IRBuilder, element: ir.Type) -> Value:
    with builder.goto_entry_block():
        buffer = builder.alloca(element, BLOCK)
        buffer.align = 64
    return buffer


def _vector_at(machine: Emitter, data: Value, index: Value) -> Value:
    address = machine.builder.gep(data, [index])
    return machine.builder.bitcast(address, machine.wide(data.type.pointee).as_pointer())


class _Operand:
    """One array's part of a block: in place if contiguous and whole vectors, else in a buffer."""

    def __init__(
        self, builder: ir.IRBuilder, base: Value, stride: Value, bits: int, ragged: Value
    ) -> None:
        self.builder, self.base, self.stride = builder, base, stride
        self.buffer = _buffer(builder, FLOATS[bits])
        self.copied = builder.or_(ragged, builder.icmp_signed("!=", stride, INT64(bits // 8)))
        self.data = builder.select(self.copied, self.buffer, self._element(INT64(0)))

    def _element(self, index: Value) -> Value:
        address = self.builder.gep(self.base, [self.builder.mul(index, self.stride)])
        return self.builder.bitcast(address, self.buffer.type)

    def gather(self, live: Value, padded: Value, is_first: Value) -> None:
        b = self.builder
        # A repeated element fills the buffer once, in the first block, which is the longest.
        repeats = b.icmp_signed("==", self.stride, INT64(0))
        with b.if_then(b.and_(self.copied, b.or_(is_first, b.not_(repeats)))):
            with cgutils.for_range(b, live) as loop:
                b.store(
                    b.load(self._element(loop.index), align=1), b.gep(self.buffer, [loop.index])
                )
            with cgutils.for_range(b, padded, start=live) as loop:
                b.store(b.load(self.buffer), b.gep(self.buffer, [loop.index]))

    def scatter(self, live: Value) -> None:
        b = self.builder
        with b.if_then(self.copied), cgutils.for_range(b, live) as loop:
            b.store(b.load(b.gep(self.buffer, [loop.index])), self._element(loop.index), align=1)


def write(function: ir.Function, program: Program, input_bits: Sequence[int], lanes: int) -> None:
    function.attributes.add("noinline")
    b = ir.IRBuilder(function.append_basic_block())
    count, *arrays = function.args
    widths = [*input_bits, *[program.format.bits] * len(program.outputs)]
    machine = Emitter(b, lanes)
    nans = cgutils.alloca_once_value(b, ir.Constant(machine.wide(BIT), None))
    with cgutils.for_range_slice(b, INT64(0), count, INT64(BLOCK)) as (start, _):
        live = _smaller(b, b.sub(count, start), INT64(BLOCK))
        padded = b.and_(b.add(live, INT64(lanes - 1)), INT64(-lanes))
        ragged = b.icmp_signed("!=", live, padded)
        operands = [
            _Operand(b, b.gep(base, [b.mul(start, stride)]), stride, bits, ragged)
            for base, stride, bits in zip(arrays[::2], arrays[1::2], widths, strict=True)
        ]
        inputs, outputs = operands[: len(input_bits)], operands[len(input_bits) :]
        for operand in inputs:
            operand.gather(live, padded, b.icmp_signed("==", start, INT64(0)))
        data = [operand.data for operand in operands]
        _write_passes(machine, inlined(program), data, padded, nans)
        for operand in outputs:
            operand.scatter(live)
    flags = b.bitcast(b.load(nans), ir.IntType(lanes))
    b.ret(b.icmp_unsigned("!=", flags, flags.type(0)))


def _write_passes(
    machine: Emitter, program: Program, data: Sequence[Value], count: Value, nans: Value
) -> None:
    """Results are written in the last pass, after every read, so they may replace an input."""
    b = machine.builder
    stored: dict[Node, Value] = dict(zip(program.inputs, data, strict=False))
    groups = passes(program)
    for number, group in enumerate(groups, start=1):
        wanted = {arg for later in groups[number:] for node in later for arg in node.args}
        with cgutils.for_range_slice(b, INT64(0), count, INT64(machine.lanes)) as (index, _):
            values: dict[Node, Value] = {}
            last = program.outputs if number == len(groups) else ()
            for node in [arg for step in group for arg in step.args] + list(last):
                if node.op == "constant":
                    values[node] = machine.constant(node.detail)
                elif node in stored and node not in values:
                    values[node] = _load(machine, stored[node], index)
            for node in group:
                values[node] = perform(node, machine, [values[arg] for arg in node.args])
                if not last and (node in wanted or node in program.outputs):
                    stored[node] = _store(machine, values[node], index)
            for node, output in zip(last, data[len(program.inputs) :], strict=False):
                result = values[node]
                if result.type.element != output.type.pointee:
                    result = machine.narrow(result)
                b.store(result, _vector_at(machine, output, index), align=1)
            if last:
                is_nan = b.fcmp_unordered("uno", values[last[0]], values[last[0]])
                b.store(b.or_(b.load(nans), is_nan), nans)


def _store(machine: Emitter, value: Value, index: Value) -> Value:
    buffer = _buffer(machine.builder, value.type.element)
    machine.builder.store(value, _vector_at(machine, buffer, index), align=1)
    return buffer


def _load(machine: Emitter, buffer: Value, index: Value) -> Value:
    value = machine.builder.load(_vector_at(machine, buffer, index), align=1)
    return value if value.type.element == BIT else machine.widen(value)
