"""Which versions of a program a block of elements runs, as LLVM IR. All give the same bits."""

from collections.abc import Sequence

from llvmlite import ir

from certified_logei_kernels import fork
from certified_logei_kernels.block import BlockWriter, Look
from certified_logei_kernels.graph import Program
from certified_logei_kernels.llvm import INT64, Value
from certified_logei_kernels.simplify import USUAL, sides, versions
from certified_logei_kernels.watch import Watch

PATIENCE = 7  # blocks after an unusual one that go straight to the whole program
LEADING = 2  # inputs; those after mean and std are seldom arrays, so the busy loops skip them


class Choice:
    """For `count` elements of each operand's `data`. An input that `repeats` is one number."""

    def __init__(
        self,
        block: BlockWriter,
        program: Program,
        count: Value,
        data: Sequence[Value],
        repeats: Sequence[Value],
    ) -> None:
        self.block, self.builder, self.program = block, block.builder, program
        self.count, self.data, self.repeats = count, data, repeats
        self.inputs, self.outputs = data[: len(repeats)], data[len(repeats) :]
        self.streams = [*self.inputs[:LEADING], *self.outputs]

    def _watch(self, part: slice, give_up: ir.Block) -> Watch | None:
        named = zip(self.program.inputs[part], self.inputs[part], strict=True)
        arrays = [(data, USUAL[node.detail]) for node, data in named if node.detail in USUAL]
        return Watch(self.block.machine, arrays, give_up) if arrays else None

    def _write_shortest(self, version: Program, look: Look | None, watch: Watch | None) -> None:
        """`version`, or its sides where that is quicker."""
        block, count, data, streams = self.block, self.count, self.data, self.streams
        if self.program.fork and self.program.fork.is_lopsided:
            test, if_true, _ = sides(self.program)
            holds = fork.holds_throughout(block, test, count, self.inputs, watch)
            with self.builder.if_else(holds) as branches:
                for branch, program in zip(branches, (if_true, version), strict=True):
                    with branch:
                        block.write(program, count, data, streams, look)
        elif fork.pays(self.program, version, block.machine.target):
            fork.write(block, sides(self.program), count, data, streams, self.repeats, watch)
            if look:
                with block.steps(count) as step:
                    look(block.load(self.outputs[0], step), step)
        else:
            block.write(version, count, data, streams, look, watch)

    def write(self, look_for_nan: Look, waiting: Value) -> None:
        """The shorter program if every input is usual, and else the whole one."""
        b, block, (whole, shorter) = self.builder, self.block, versions(self.program)
        if not shorter:
            self._write_shortest(whole, look_for_nan, None)
            return
        attempt, give_up, unusual, done = (b.append_basic_block() for _ in range(4))
        left = b.sub(b.load(waiting), INT64(1))
        b.store(left, waiting)
        b.cbranch(b.icmp_signed("<", left, INT64(0)), attempt, unusual)

        b.position_at_end(attempt)
        for i in range(LEADING, len(self.inputs)):
            count = b.select(self.repeats[i], INT64(block.step), self.count)
            with block.steps(count, [self.inputs[i]], self._watch(slice(i, i + 1), give_up)):
                pass
        # Usual inputs are valid, and no kernel gives NaN for those.
        look = None if all(x.detail in USUAL for x in self.program.inputs) else look_for_nan
        self._write_shortest(shorter, look, self._watch(slice(LEADING), give_up))
        b.branch(done)

        b.position_at_end(give_up)
        b.store(INT64(PATIENCE), waiting)
        b.branch(unusual)
        b.position_at_end(unusual)
        block.write(whole, self.count, self.data, self.streams, look_for_nan)
        b.branch(done)
        b.position_at_end(done)
