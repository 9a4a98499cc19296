"""A program's operations as PTX, one instruction for each, with no compiler in between.

Every rounding is spelled `.rn`. PTX contracts a multiply and an add only where they name no
rounding, and it flushes subnormals only where an instruction says `.ftz`.
"""

import functools
import struct
from collections.abc import Sequence

from certified_logei_kernels.graph import Program, inlined, run

_TWO_52_BITS, _SIGN_BIT = "0x4330000000000000", "0x8000000000000000"


def literal(value: float) -> str:
    return "0d" + struct.pack(">d", value).hex().upper()


class Writer:
    """The machine that writes instructions. A value is the name of a register."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._minus_zeros: set[str] = set()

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
        register = self.word("mov.f64", literal(value))
        if literal(value) == literal(-0.0):
            self._minus_zeros.add(register)
        return register

    def add(self, a: str, b: str) -> str:
        # Adding -0 changes no number, but the assembler would keep the instruction.
        return a if b in self._minus_zeros else self.word("add.rn.f64", a, b)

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

    def results(self, program: Program, inputs: Sequence[str]) -> Sequence[str]:
        return run(inlined(program), self, inputs)


@functools.cache
def inline_assembly(program: Program) -> str:
    """One element, as a block for LLVM: `$0` and on are the results, and then the inputs."""
    w, count = Writer(), len(program.outputs)
    inputs = [w.word("mov.f64", f"${count + i}") for i in range(len(program.inputs))]
    for i, result in enumerate(w.results(program, inputs)):
        w.do(f"mov.f{program.format.bits}", f"${i}", result)
    return f"{{\n{w.text()}\n}}"
