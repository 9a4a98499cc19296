"""A block sorted by a condition, in LLVM IR, so that an element pays only for its own side."""

import functools
from collections.abc import Iterator, Sequence

from llvmlite import ir
from numba.core import cgutils

from certified_logei_kernels.block import BlockWriter, Vectors
from certified_logei_kernels.graph import Program
from certified_logei_kernels.llvm import BYTES, DOUBLE, FLOATS, INT32, INT64, Target, Value
from certified_logei_kernels.simplify import Sides, sides
from certified_logei_kernels.watch import Watch

# By the 32-bit words in a register. Each reads only the low bits of an index.
PERMUTE = {8: "llvm.x86.avx2.permps", 16: "llvm.x86.avx512.permvar.sf.512"}
# Sorting a vector costs about as much as one operation for so many of its bits. Measured.
BITS_PER_OPERATION = 7


def _operations(program: Program) -> int:
    return sum(node.op not in ("input", "constant", "item", "neg") for node in program.nodes)


def pays(program: Program, unsorted: Program, target: Target) -> bool:
    """Whether sorting beats running `unsorted`, if three elements in four take the shorter side."""
    if not program.fork or target is Target.BASIC:
        return False
    test, *both = map(_operations, sides(program))
    saving = _operations(unsorted) - test - (3 * min(both) + max(both)) / 4
    return saving > target.doubles * program.format.bits / BITS_PER_OPERATION


@functools.cache
def _orders(lanes: int, words: int) -> bytes:
    """For each pattern of flags: the words with the flagged lanes' first, then the way back.

    The other lanes follow in reverse, so that a block's order is the same for any length of
    vector. On the way back, a flagged lane's words have their sign bit set.
    """
    table, size = [], words // lanes
    for pattern in range(1 << lanes):
        flags = [pattern >> word // size & 1 for word in range(words)]
        ranks = [
            word // size if flag else words - word // size + lanes
            for word, flag in enumerate(flags)
        ]
        order = sorted(range(words), key=ranks.__getitem__)
        table += order + [order.index(word) | flag << 7 for word, flag in enumerate(flags)]
    return bytes(table)


class _Flags:
    """A condition for each element of a block, as the bits of one number for each step."""

    def __init__(
        self,
        block: BlockWriter,
        test: Program,
        count: Value,
        inputs: Sequence[Value],
        watch: Watch | None,
    ) -> None:
        self.block, self.builder, self.count = block, block.builder, count
        self.bits = block.new_buffer(ir.IntType(block.step))
        self._total = cgutils.alloca_once_value(self.builder, INT64(0))
        block.write(test, count, inputs, (), self._record, watch)
        self.flagged = self.builder.load(self._total)

    def _of_step(self, step: Vectors) -> Value:
        return self.builder.gep(self.bits, [self.builder.udiv(step[0], INT64(self.block.step))])

    def _record(self, conditions: Vectors, step: Vectors) -> None:
        b, lanes, pattern = self.builder, self.block.machine.target.doubles, INT64(0)
        for position, vector in enumerate(conditions):
            bits = b.zext(b.bitcast(vector, ir.IntType(lanes)), INT64)
            pattern = b.or_(pattern, b.shl(bits, INT64(position * lanes)))
        b.store(b.trunc(pattern, self.bits.type.pointee), self._of_step(step))
        b.store(b.add(b.load(self._total), b.ctpop(pattern)), self._total)

    def _registers(self, element: ir.Type, back: bool) -> Iterator[tuple[Value, ...]]:
        """Writes a loop. For each register: its order, its index, and those at the front and back.

        Whole registers stored at the two ends never cross: the last goes twice to the one gap.
        """
        b, block, size = self.builder, self.block, 2 if element == DOUBLE else 1
        lanes = block.machine.target.doubles if element == DOUBLE else 8
        words, name = lanes * size, f"orders_{lanes}_{size}"
        table = b.module.globals.get(name) or cgutils.global_constant(
            b, name, cgutils.make_bytearray(_orders(lanes, words))
        )
        passed = cgutils.alloca_once_value(b, INT64(0))
        with block.steps(self.count) as step:
            bits = b.zext(b.load(self._of_step(step)), INT64)
            for offset in range(0, block.step, lanes):
                pattern = b.and_(b.lshr(bits, INT64(offset)), INT64(2**lanes - 1))
                row = b.add(b.mul(pattern, INT64(2 * words)), INT64(back * words))
                order = b.load(block.vector_at(b.bitcast(table, BYTES), row, words), align=1)
                index, front = b.add(step[0], INT64(offset)), b.load(passed)
                b.store(b.add(front, b.ctpop(pattern)), passed)
                rear = b.add(b.sub(self.count, b.add(index, INT64(lanes))), front)
                yield b.sext(order, ir.VectorType(INT32, words)), index, front, rear

    def _words_at(self, data: Value, index: Value, order: Value) -> Value:
        register = ir.VectorType(FLOATS[32], order.type.count)
        return self.builder.bitcast(self.builder.gep(data, [index]), register.as_pointer())

    def _permuted(self, data: Value, index: Value, order: Value) -> Value:
        b = self.builder
        words = b.load(self._words_at(data, index, order), align=1)
        signature = ir.FunctionType(words.type, [words.type, order.type])
        permute = cgutils.get_or_insert_function(b.module, signature, PERMUTE[order.type.count])
        return b.call(permute, [words, order])

    def sort(self, source: Value, target: Value) -> None:
        """The flagged elements go to the front, and the others to the back."""
        for order, index, *ends in self._registers(source.type.pointee, back=False):
            words = self._permuted(source, index, order)
            for end in ends:
                self.builder.store(words, self._words_at(target, end, order), align=1)

    def unsort(self, flagged: Value, others: Value, target: Value) -> None:
        """The reverse, with a source for each side."""
        b = self.builder
        for order, index, front, rear in self._registers(target.type.pointee, back=True):
            both = self._permuted(flagged, front, order), self._permuted(others, rear, order)
            words = b.select(b.icmp_signed("<", order, ir.Constant(order.type, None)), *both)
            b.store(words, self._words_at(target, index, order), align=1)


def holds_throughout(
    block: BlockWriter, test: Program, count: Value, inputs: Sequence[Value], watch: Watch | None
) -> Value:
    flags = _Flags(block, test, count, inputs, watch)
    return block.builder.icmp_signed("==", flags.flagged, count)


def write(
    block: BlockWriter,
    parts: Sides,
    count: Value,
    data: Sequence[Value],
    streams: Sequence[Value],
    repeats: Sequence[Value],
    watch: Watch | None,
) -> None:
    """As `BlockWriter.write`. An input that `repeats` is one number, so it need not move.

    The step in which the sides meet goes through both, and each keeps only its own results.
    """
    b, step = block.builder, block.step
    inputs, outputs = data[: len(repeats)], data[len(repeats) :]
    flags = _Flags(block, parts.test, count, inputs, watch)
    border = flags.flagged
    is_mixed = b.and_(*(b.icmp_signed("!=", border, end) for end in (INT64(0), count)))

    front = []
    for source, is_uniform in zip(inputs, repeats, strict=True):
        buffer, moves = block.new_buffer(source.type.pointee), b.and_(is_mixed, b.not_(is_uniform))
        with b.if_then(moves):
            flags.sort(source, buffer)
        front.append(b.select(moves, buffer, source))
    back, results = list(front), []
    for target in outputs:
        buffer = block.new_buffer(target.type.pointee, step)
        results.append((buffer, b.gep(buffer, [INT64(step)]), target))
        front.append(b.select(is_mixed, results[-1][0], target))
        back.append(b.select(is_mixed, results[-1][1], target))

    end, start = (b.and_(b.add(border, INT64(more)), INT64(-step)) for more in (step - 1, 0))
    block.write(parts.if_true, end, front, streams)
    back, streams = ([b.gep(x, [start]) for x in each] for each in (back, streams))
    block.write(parts.if_false, b.sub(count, start), back, streams)
    with b.if_then(is_mixed):
        for each in results:
            flags.unsort(*each)
