"""A program as a PTX module: the threads, loads and stores around its arithmetic."""

import functools
from typing import NamedTuple

from certified_logei._cuda.ptx import Writer, literal
from certified_logei_kernels.graph import Program

ENTRY = "certified_logei"
PACK = 4  # elements for each thread of a packed kernel
VECTOR_BYTES = 16
HEADER = ".version 7.0\n.target sm_60\n.address_size 64\n"
_TABLE = f"{ENTRY}_constants"


class Layout(NamedTuple):
    """How a kernel reads its inputs.

    If any is packed, it is contiguous and aligned to VECTOR_BYTES, the outputs are too, each
    other input is one number for all elements, and the count is a multiple of PACK.
    """

    bits: tuple[int, ...]
    packed: tuple[bool, ...] = ()

    @property
    def per_thread(self) -> int:
        return PACK if self.packed else 1


class _KernelWriter(Writer):
    def __init__(self) -> None:
        super().__init__()
        self.table: dict[str, int] = {}

    def constant(self, value: float) -> str:
        """An instruction holds only a high word. For more, one load is cheaper than two moves."""
        if literal(value).endswith("0" * 8):
            return super().constant(value)
        place = self.table.setdefault(literal(value), len(self.table))
        return self.word("ld.const.f64", f"[{_TABLE}+{8 * place}]")

    def place(self, address: str, index: str, stride: str) -> str:
        return self.word("mad.lo.s64", index, stride, self.word("cvta.to.global.u64", address))

    def widened(self, register: str, bits: int) -> str:
        return self.word("cvt.f64.f32", register) if bits == 32 else register

    def load_one(self, address: str, index: str, stride: str, bits: int) -> str:
        place = f"[{self.place(address, index, stride)}]"
        if bits == 32:  # which is always in memory
            return self.widened(self.new("f32", "ld.global.f32", place), 32)
        value, in_memory = self.word("mov.b64", stride), self.is_given(address)
        self.do(f"@{in_memory} ld.global.f64", value, place)
        return value

    def is_given(self, address: str) -> str:
        return self.new("pred", "setp.ne.u64", address, "0")

    def vectors(
        self, address: str, index: str, registers: list[str], bits: int
    ) -> list[tuple[str, str, str]]:
        """(type, place, registers) for each access to consecutive elements."""
        size = bits // 8
        first, step = self.place(address, index, str(size)), VECTOR_BYTES // size
        if len(registers) == 1:
            return [(f"f{bits}", f"[{first}]", registers[0])]
        return [
            (f"v{step}.f{bits}", f"[{first}+{i * size}]", f"{{{', '.join(registers[i:][:step])}}}")
            for i in range(0, len(registers), step)
        ]


@functools.cache
def text(program: Program, layout: Layout) -> str:
    """The module of one kernel, whose every parameter is a 64-bit word.

    They are the address of a flag that a NaN result sets, or 0; the count; each input's address
    and stride in bytes, or 0 and a float64 for all elements; and each contiguous output's address.
    """
    w, bits, lanes = _KernelWriter(), program.format.bits, layout.per_thread
    names = [f"word{i}" for i in range(2 + 2 * len(layout.bits) + len(program.outputs))]
    words = iter([w.word("ld.param.u64", f"[{name}]") for name in names])
    flag, count = next(words), next(words)
    block, size, thread = (w.new("u32", "mov.u32", f"%{x}.x") for x in ("ctaid", "ntid", "tid"))
    position = w.word("mad.wide.u32", block, size, w.word("cvt.u64.u32", thread))
    index = w.word("mad.lo.s64", position, str(lanes), "0")
    w.do(f"@{w.new('pred', 'setp.ge.u64', index, count)} ret")

    columns = []
    for i, width in enumerate(layout.bits):
        address, stride = next(words), next(words)
        if layout.packed and layout.packed[i]:
            registers = [w.register(f"f{width}") for _ in range(lanes)]
            for kind, place, vector in w.vectors(address, index, registers, width):
                w.do(f"ld.global.{kind}", vector, place)
            columns.append([w.widened(register, width) for register in registers])
        else:
            columns.append([w.load_one(address, index, stride, width)] * lanes)
    rows = [w.results(program, row) for row in zip(*columns, strict=True)]
    for results in zip(*rows, strict=True):
        for kind, place, vector in w.vectors(next(words), index, list(results), bits):
            w.do(f"st.global.{kind}", place, vector)

    values = [row[0] for row in rows]
    pairs = zip(values[::2], values[1::2] or values, strict=True)
    invalid = functools.reduce(w.or_, [w.new("pred", f"setp.nan.f{bits}", *p) for p in pairs])
    place = f"[{w.word('cvta.to.global.u64', flag)}]"
    w.do(f"@{w.and_(invalid, w.is_given(flag))} st.global.f32", place, "0f3F800000")
    w.do("ret")
    table = f".const .align 8 .f64 {_TABLE}[] = {{{', '.join(w.table)}}};\n" if w.table else ""
    parameters = ", ".join(f".param .u64 {name}" for name in names)
    return f"{HEADER}{table}.visible .entry {ENTRY}({parameters})\n{{\n{w.text()}\n}}\n"
