"""A program's operations as PTX, one instruction for each, with no compiler in between.

Every rounding is spelled `.rn`. PTX contracts a multiply and an add only where they name no
rounding, and it flushes subnormals only where an instruction says `.ftz`.
"""

import functools
import struct
from collections.abc import Sequence

from certified_logei_kernels.graph import Program, run
from certified_logei_kernels.ranges import Range
from certified_logei_kernels.simplify import USUAL, versions

_TWO_52_BITS, _SIGN_BIT = "0x4330000000000000", "0x8000000000000000"
Rows = Sequence[Sequence[str]]


def literal(value: float, kind: str = "f64") -> str:
    code = "d" if kind == "f64" else "f"
    return f"0{code}{struct.pack('>' + code, value).hex().upper()}"


class Writer:
    """The machine that writes instructions. A value is the name of a register."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._singles: dict[str, str] = {}  # the float32 register that a value was widened from

    def text(self) -> str:
        return "\n".join(self._lines)

    def do(self, instruction: str, *operands: str) -> None:
        self._lines.append(f"{instruction} {', '.join(operands)}".rstrip() + ";")

    def register(self, kind: str) -> str:
        name = f"v{len(self._lines)}"
        self.do(f".reg .{kind}", name)
        return name

    def new(self, kind: str, instruction: str, *operands: str) -> str:
        """A fresh register of type `kind`, which holds the instruction's result."""
        register = self.register(kind)
        self.do(instruction, register, *operands)
        return register

    def word(self, instruction: str, *operands: str) -> str:
        # A .b64 register may be read as a float or as an integer.
        return self.new("b64", instruction, *operands)

    def constant(self, value: float) -> str:
        return self.word("mov.f64", literal(value))

    def widened(self, register: str, bits: int) -> str:
        if bits == 64:
            return register
        self._singles[value := self.word("cvt.f64.f32", register)] = register
        return value

    def add(self, a: str, b: str) -> str:
        return self.word("add.rn.f64", a, b)

    def mul(self, a: str, b: str) -> str:
        return self.word("mul.rn.f64", a, b)

    def div(self, a: str, b: str) -> str:
        return self.word("div.rn.f64", a, b)

    def fma(self, a: str, b: str, c: str) -> str:
        return self.word("fma.rn.f64", a, b, c)

    def neg(self, x: str) -> str:
        return self.word("neg.f64", x)

    def abs(self, x: str) -> str:
        return self.word("abs.f64", x)

    def narrow(self, x: str) -> str:
        return self.new("f32", "cvt.rn.f32.f64", x)

    def select(self, condition: str, if_true: str, if_false: str) -> str:
        return self.word("selp.f64", if_true, if_false, condition)

    def less(self, a: str, b: str) -> str:
        return self.new("pred", "setp.lt.f64", a, b)

    def less_equal(self, a: str, b: str) -> str:
        return self.new("pred", "setp.le.f64", a, b)

    def and_(self, a: str, b: str) -> str:
        return self.new("pred", "and.pred", a, b)

    def or_(self, a: str, b: str) -> str:
        return self.new("pred", "or.pred", a, b)

    def not_(self, condition: str) -> str:
        return self.new("pred", "not.pred", condition)

    def power_of_two(self, k: str) -> str:
        return self.word("shl.b64", self.add(k, self.constant(2.0**52 + 1023)), "52")

    def align(self, x: str, target: str) -> tuple[str, str]:
        distance = self.word("sub.u64", x, target)
        biased = self.word("shr.u64", self.word("add.u64", distance, hex(2**51 + 2**63)), "52")
        step = self.word("xor.b64", self.word("shl.b64", biased, "52"), _SIGN_BIT)
        k = self.add(self.word("or.b64", biased, _TWO_52_BITS), self.constant(-(2.0**52 + 2048)))
        return self.word("sub.u64", x, step), k

    def _within(self, x: str, limits: Range) -> str:
        """Compared as float32 if it came as one, which spares the float64 units."""
        kind, x = ("f32", self._singles[x]) if x in self._singles else ("f64", x)
        lower, upper = (literal(end, kind) for end in limits[:2])
        if limits.lower == -limits.upper:
            return self.new("pred", f"setp.le.{kind}", self.new(kind, f"abs.{kind}", x), upper)
        above = self.new("pred", f"setp.le.{kind}", lower, x)
        return self.and_(above, self.new("pred", f"setp.le.{kind}", x, upper))

    def _all_usual(self, program: Program, rows: Rows) -> str:
        """Across the warp, which would run both versions if its threads disagreed."""
        limited = dict.fromkeys(
            (x, USUAL[node.detail])
            for row in rows
            for node, x in zip(program.inputs, row, strict=True)
            if node.detail in USUAL
        )
        usual = functools.reduce(self.and_, [self._within(*pair) for pair in limited])
        return self.new("pred", "vote.sync.all.pred", usual, self.new("b32", "activemask.b32"))

    def results(self, program: Program, rows: Rows) -> Rows:
        """The results for each row of inputs, by the shorter version where that is allowed."""
        (whole, shorter), kind = versions(program), f"f{program.format.bits}"
        if not shorter:
            return [run(whole, self, row) for row in rows]
        results = [[self.register(kind) for _ in program.outputs] for _ in rows]

        def write(version: Program) -> None:
            for targets, row in zip(results, rows, strict=True):
                for pair in zip(targets, run(version, self, row), strict=True):
                    self.do(f"mov.{kind}", *pair)

        self.do(f"@{self.not_(self._all_usual(program, rows))} bra", "unusual")
        write(shorter)
        self.do("bra", "computed")
        self._lines.append("unusual:")
        write(whole)
        self._lines.append("computed:")
        return results


@functools.cache
def inline_assembly(program: Program) -> str:
    """One element, as a block for LLVM: `$0` and on are the results, and then the inputs."""
    w, count = Writer(), len(program.outputs)
    inputs = [w.word("mov.f64", f"${count + i}") for i in range(len(program.inputs))]
    for i, result in enumerate(w.results(program, [inputs])[0]):
        w.do(f"mov.f{program.format.bits}", f"${i}", result)
    return f"{{\n{w.text()}\n}}"
