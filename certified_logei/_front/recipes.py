"""Recipes, which chain traced programs over a block of elements, and their compiled steps."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from certified_logei._front.layout import LONGEST_STEP, Kind, Plan
from certified_logei._front.words import Code, Word, compile_words
from certified_logei_kernels import llvm
from certified_logei_kernels.compiled import FLOATS, evaluate, evaluate_arrays, register
from certified_logei_kernels.graph import Program

Name = int | str  # the position of an argument, counting on through the results, or a temporary


class Step(NamedTuple):
    program: Program
    reads: Sequence[Name]
    writes: Sequence[Name]


class Recipe(NamedTuple):
    bits: int
    steps: Sequence[Step]
    spreads: bool = False


def result_bits(kinds: Sequence[int]) -> int:
    """`_arguments.result_dtype`, from the kinds of a mean and a std."""
    typed = set(kinds) - {Kind.NUMBER}
    return 32 if typed and typed <= {Kind.SCALAR32, Kind.ARRAY32} else 64


def _widths(literal: Any) -> list[int]:
    return [int(bits) for bits in literal.literal_value.split()]


def _arrays(typing_context: Any, widths: Any, count: Any, table: Any) -> Any:
    """A table of addresses and strides, as a tuple of arrays."""
    if not isinstance(widths, types.StringLiteral):
        return None
    kinds = types.Tuple([types.Array(FLOATS[bits], 1, "A") for bits in _widths(widths)])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        code, arrays = Code(builder), []
        for i, bits in enumerate(_widths(widths)):
            array, entry = (
                context.make_array(kinds[i])(context, builder),
                Word(code, args[2]).at(2 * i),
            )
            data = entry[0].pointer(llvm.FLOATS[bits])
            populate_array(array, data, [args[1]], [entry[1].value], bits // 8, None)
            arrays.append(array._getvalue())
        code.finish(0)
        return context.make_tuple(builder, kinds, arrays)

    return kinds(widths, count, table), generate


def _load(typing_context: Any, widths: Any, table: Any) -> Any:
    """The first element of each operand in a table."""
    if not isinstance(widths, types.StringLiteral):
        return None
    kinds = types.Tuple([FLOATS[bits] for bits in _widths(widths)])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        code = Code(builder)
        entries = Word(code, args[1])
        values = [entries[2 * i].load(llvm.FLOATS[kind.bitwidth]) for i, kind in enumerate(kinds)]
        code.finish(0)
        return context.make_tuple(builder, kinds, values)

    return kinds(widths, table), generate


def _store(typing_context: Any, results: Any, table: Any) -> Any:
    """The reverse of `_load`. Says whether the first result is NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        code, values = Code(builder), cgutils.unpack_tuple(builder, args[0])
        for i, value in enumerate(values):
            Word(code, args[1])[2 * i].store(value)
        return code.finish(code.word(builder.fcmp_unordered("uno", values[0], values[0])))

    return types.int64(results, table), generate


arrays, load, store = (intrinsic(prefer_literal=True)(each) for each in (_arrays, _load, _store))


@functools.cache
def step_function(program: Program, input_bits: tuple[int, ...], single: bool) -> Any:
    """(count, a table of each operand's address and stride) -> whether a result is NaN."""
    key, outputs_at = register(program), 16 * len(input_bits)
    output_bits = () if single else (program.format.bits,) * len(program.outputs)
    widths = " ".join(map(str, input_bits + output_bits))

    def one_element(count: int, table: int) -> Any:
        return store(evaluate(key, load(widths, table)), table + outputs_at)

    def all_elements(count: int, table: int) -> int:
        return 1 if evaluate_arrays(key, arrays(widths, count, table)) else 0

    return compile_words(one_element if single else all_elements, (key, widths))


def lay_out(recipe: Recipe, key: Sequence[int], output_count: int) -> list[Any]:
    """The words of a `Plan`, with each step's compiled function in place of its address."""
    kinds, operands = key[1:], len(key) - 1 + output_count
    has_arrays = max(kinds) >= Kind.ARRAY64
    # For each name: its slot, its bits, and whether it is one number for the whole block.
    places: dict[Name, tuple[int, int, bool]] = {
        i: (i, 32 if kind == Kind.ARRAY32 else 64, kind < Kind.ARRAY64)
        for i, kind in enumerate(kinds)
    }
    temporaries: dict[tuple[Name, int, bool], int] = {}
    steps: list[Any] = []
    for program, reads, writes in recipe.steps:
        slots, input_bits, uniform = zip(*(places[name] for name in reads), strict=True)
        fills = has_arrays and any(isinstance(name, int) for name in writes)
        form = program.format.bits, all(uniform) and not fills
        for name in writes:
            if isinstance(name, int):
                places[name] = name, *form
            else:
                slot = temporaries.setdefault((name, *form), operands + len(temporaries))
                places[name] = slot, *form
        slots += tuple(places[name][0] for name in writes)
        if len(slots) > LONGEST_STEP:
            raise ValueError(f"{program.name} has more than {LONGEST_STEP} operands.")
        steps += [step_function(program, input_bits, form[1]), len(slots), *slots]
    is_direct = len(recipe.steps) == 1 and steps[2:] == list(range(operands))
    early = [name for step in recipe.steps[:-1] for name in step.writes]
    header = {
        Plan.WIDTH: recipe.bits // 8,
        Plan.IN_PLACE: not any(isinstance(name, int) for name in early),
        Plan.SPREADS: recipe.spreads,
        Plan.INPUTS: len(kinds),
        Plan.OUTPUTS: output_count,
        Plan.TEMPORARIES: len(temporaries),
        Plan.STEPS: len(recipe.steps),
        Plan.DIRECT: is_direct and not recipe.spreads,
    }
    strides = [0 if single else bits // 8 for _, bits, single in temporaries]
    return [*(header.get(field, 0) for field in list(Plan)[: Plan.KEY]), *key, *strides, *steps]
