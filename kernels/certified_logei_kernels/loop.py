"""A program over strided arrays, as an LLVM function.

One vector body serves every layout and the last partial vector, so all give the same bits.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba.core import cgutils

from certified_logei_kernels.block import BLOCK, BlockWriter, Vectors
from certified_logei_kernels.choice import Choice
from certified_logei_kernels.graph import Program
from certified_logei_kernels.llvm import BIT, BYTES, FLOATS, INT64, Emitter, Target, Value


def signature(program: Program) -> ir.FunctionType:
    """(count, then an address and a byte stride for each operand) -> whether a result is NaN."""
    operands = len(program.inputs) + len(program.outputs)
    return ir.FunctionType(BIT, [INT64, *[BYTES, INT64] * operands])


def _smaller(builder: ir.IRBuilder, a: Value, b: Value) -> Value:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


class _Operand:
    """One array's part of a block: in place if contiguous and whole vectors, else in a buffer."""

    def __init__(
        self, block: BlockWriter, base: Value, stride: Value, bits: int, ragged: Value
    ) -> None:
        builder = self.builder = block.builder
        self.base, self.stride, self.buffer = base, stride, block.new_buffer(FLOATS[bits])
        self.repeats = builder.icmp_signed("==", stride, INT64(0))
        self.copied = builder.or_(ragged, builder.icmp_signed("!=", stride, INT64(bits // 8)))
        self.data = builder.select(self.copied, self.buffer, self._element(INT64(0)))

    def _element(self, index: Value) -> Value:
        address = self.builder.gep(self.base, [self.builder.mul(index, self.stride)])
        return self.builder.bitcast(address, self.buffer.type)

    def gather(self, live: Value, padded: Value, is_first: Value) -> None:
        b = self.builder
        # A repeated element fills the buffer once, in the first block, which is the longest.
        with b.if_then(b.and_(self.copied, b.or_(is_first, b.not_(self.repeats)))):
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


class _NanSearch:
    def __init__(self, machine: Emitter) -> None:
        self.machine, self.builder = machine, machine.builder
        none = ir.Constant(machine.wide(machine.flag), None)
        self.flags = cgutils.alloca_once_value(self.builder, none)

    def look(self, vectors: Vectors, step: Vectors) -> None:
        b = self.builder
        is_nan = b.fcmp_unordered("uno", *vectors)  # of either of the two
        flags = self.machine.to_memory(is_nan, self.machine.flag)
        b.store(b.or_(b.load(self.flags), flags), self.flags)

    def found(self) -> Value:
        b, lanes = self.builder, ir.IntType(self.machine.lanes)
        bits = b.bitcast(self.machine.from_memory(b.load(self.flags)), lanes)
        return b.icmp_unsigned("!=", bits, lanes(0))


def write(
    function: ir.Function, program: Program, input_bits: Sequence[int], target: Target
) -> None:
    function.attributes.add("noinline")
    b = ir.IRBuilder(function.append_basic_block())
    block = BlockWriter(Emitter(b, target.doubles, target))
    count, *arrays = function.args
    widths = [*input_bits, *[program.format.bits] * len(program.outputs)]
    nans, waiting = _NanSearch(block.machine), cgutils.alloca_once_value(b, INT64(0))
    with cgutils.for_range_slice(b, INT64(0), count, INT64(BLOCK)) as (start, _):
        live = _smaller(b, b.sub(count, start), INT64(BLOCK))
        padded = b.and_(b.add(live, INT64(block.step - 1)), INT64(-block.step))
        ragged = b.icmp_signed("!=", live, padded)
        operands = [
            _Operand(block, b.gep(base, [b.mul(start, stride)]), stride, bits, ragged)
            for base, stride, bits in zip(arrays[::2], arrays[1::2], widths, strict=True)
        ]
        inputs, outputs = operands[: len(input_bits)], operands[len(input_bits) :]
        for operand in inputs:
            operand.gather(live, padded, b.icmp_signed("==", start, INT64(0)))
        data, repeats = [x.data for x in operands], [x.repeats for x in inputs]
        Choice(block, program, padded, data, repeats).write(nans.look, waiting)
        for operand in outputs:
            operand.scatter(live)
    b.ret(nans.found())
