"""A program over strided arrays, as an LLVM function.

One vector body serves every layout and the last partial vector, so all give the same bits.
"""

from collections.abc import Sequence

from llvmlite import ir
from numba.core import cgutils

from certified_logei_kernels.block import BLOCK, BlockWriter, new_buffer
from certified_logei_kernels.graph import Program
from certified_logei_kernels.llvm import BIT, BYTES, FLOATS, INT64, Emitter, Target, Value
from certified_logei_kernels.simplify import USUAL, versions

REGISTERS = 2  # at a time, which hides latency; more would spill
PATIENCE = 7  # blocks after an unusual one that go straight to the whole program


def signature(program: Program) -> ir.FunctionType:
    """(count, then an address and a byte stride for each operand) -> whether a result is NaN."""
    operands = len(program.inputs) + len(program.outputs)
    return ir.FunctionType(BIT, [INT64, *[BYTES, INT64] * operands])


def _smaller(builder: ir.IRBuilder, a: Value, b: Value) -> Value:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


class _Operand:
    """One array's part of a block: in place if contiguous and whole vectors, else in a buffer."""

    def __init__(
        self, builder: ir.IRBuilder, base: Value, stride: Value, bits: int, ragged: Value
    ) -> None:
        self.builder, self.base, self.stride = builder, base, stride
        self.buffer = new_buffer(builder, FLOATS[bits])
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


def write(
    function: ir.Function, program: Program, input_bits: Sequence[int], target: Target
) -> None:
    lanes = REGISTERS * target.doubles
    function.attributes.add("noinline")
    b = ir.IRBuilder(function.append_basic_block())
    count, *arrays = function.args
    widths = [*input_bits, *[program.format.bits] * len(program.outputs)]
    has_nan, waiting = (cgutils.alloca_once_value(b, zero) for zero in (BIT(0), INT64(0)))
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
        block = BlockWriter(Emitter(b, lanes, target), padded, [x.data for x in operands])
        b.store(b.or_(_write_block(block, program, waiting), b.load(has_nan)), has_nan)
        for operand in outputs:
            operand.scatter(live)
    b.ret(b.load(has_nan))


def _write_block(block: BlockWriter, program: Program, waiting: Value) -> Value:
    """The shorter program if every input of the block is usual, and else the whole one."""
    b, (whole, shorter) = block.builder, versions(program)
    if not shorter:
        return block.write(whole)
    attempt, give_up, unusual, done = (b.append_basic_block() for _ in range(4))
    left = b.sub(b.load(waiting), INT64(1))
    b.store(left, waiting)
    b.cbranch(b.icmp_signed("<", left, INT64(0)), attempt, unusual)
    b.position_at_end(attempt)
    outcomes = [(block.write(shorter, USUAL, give_up), b.block)]
    b.branch(done)
    b.position_at_end(give_up)
    b.store(INT64(PATIENCE), waiting)
    b.branch(unusual)
    b.position_at_end(unusual)
    outcomes.append((block.write(whole), b.block))
    b.branch(done)
    b.position_at_end(done)
    has_nan = b.phi(BIT)
    for outcome in outcomes:
        has_nan.add_incoming(*outcome)
    return has_nan
