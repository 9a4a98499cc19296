"""A program's operations as PTX, one instruction for each, with no compiler in between.

Every rounding is spelled `.rn`. PTX contracts a multiply and an add only where they name no
rounding, and it flushes subnormals only where an instruction says `.ftz`.
"""

import functools
import struct
from collections.abc import Sequence

from certified_logei_kernels.graph import Program, inlined, run

ENTRY = "certified_logei"
THREADS = 256
_HEADER = ".version 7.0\n.target sm_60\n.address_size 64\n"
_TWO_52_BITS, _SIGN_BIT = "0x4330000000000000", "0x8000000000000000"


class Writer:
    """The machine that writes instructions. A value is the name of a register."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def text(self) -> str:
        return "\n".join(self._lines)

    def do(self, instruction: str, *operands: str) -> None:
        self._lines.append(f"{instruction} {', '.join(operands)}".rstrip() + ";")

    def new(self, kind: str, instruction: str, *operands: str) -> str:
        """A fresh register of type `kind`, which holds the instruction's result."""
        register = f"v{len(self._lines)}"
        self.do(f".reg .{kind}", register)
        self.do(instruction, register, *operands)
        return register

    def word(self, instruction: str, *operands: str) -> str:
        # A .b64 register may be read as a float or as an integer.
        return self.new("b64", instruction, *operands)

    def constant(self, value: float) -> str:
        return self.word("mov.f64", "0d" + struct.pack(">d", value).hex().upper())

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


@functools.cache
def module(program: Program, input_bits: tuple[int, ...]) -> str:
    """A kernel with a thread for each element. Every parameter is a 64-bit word.

    They are the count; the address of a flag that a NaN result sets, or 0; each input's address
    and stride in bytes, or 0 and a float64 for all elements; and each contiguous output's address.
    """
    w, bits = Writer(), program.format.bits
    names = [f"word{i}" for i in range(2 + 2 * len(input_bits) + len(program.outputs))]
    words = iter([w.word("ld.param.u64", f"[{name}]") for name in names])
    flag, count = next(words), next(words)
    block, size, thread = (w.new("u32", "mov.u32", f"%{x}.x") for x in ("ctaid", "ntid", "tid"))
    index = w.word("mad.wide.u32", block, size, w.word("cvt.u64.u32", thread))
    w.do(f"@{w.new('pred', 'setp.ge.u64', index, count)} ret")

    def element(address: str, stride: str) -> str:
        return f"[{w.word('mad.lo.s64', index, stride, w.word('cvta.to.global.u64', address))}]"

    inputs = []
    for width in input_bits:
        address, stride = next(words), next(words)
        value, place = w.word("mov.b64", stride), element(address, stride)
        in_memory = w.new("pred", "setp.ne.u64", address, "0")
        if width == 32:  # which is always in memory
            value = w.word("cvt.f64.f32", w.new("f32", "ld.global.f32", place))
        else:
            w.do(f"@{in_memory} ld.global.f64", value, place)
        inputs.append(value)
    results = w.results(program, inputs)
    for result in results:
        w.do(f"st.global.f{bits}", element(next(words), str(bits // 8)), result)
    invalid = w.new("pred", f"setp.nan.f{bits}", results[0], results[0])
    report = w.and_(invalid, w.new("pred", "setp.ne.u64", flag, "0"))
    w.do(f"@{report} st.global.f32", f"[{w.word('cvta.to.global.u64', flag)}]", "0f3F800000")
    w.do("ret")
    parameters = ", ".join(f".param .u64 {name}" for name in names)
    return f"{_HEADER}.visible .entry {ENTRY}({parameters})\n{{\n{w.text()}\n}}\n"
