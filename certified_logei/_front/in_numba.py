"""Recipes inside a user's `numba.njit` code. Steps are linked in, so that code can be cached."""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from certified_logei._front.jobs import Axes, operand, set_shape, set_strides
from certified_logei._front.layout import Job, Kind, Operand
from certified_logei._front.recipes import Name, Recipe, lay_out
from certified_logei._front.walk import walker
from certified_logei._front.words import Code, Word
from certified_logei_kernels.compiled import FLOATS, evaluate, register
from certified_logei_kernels.llvm import INT64


def kind_of(numba_type: Any) -> Kind:
    narrow = getattr(numba_type, "dtype", numba_type) == types.float32
    if isinstance(numba_type, types.Array):
        return Kind.ARRAY32 if narrow else Kind.ARRAY64
    return Kind.SCALAR32 if narrow else Kind.SCALAR64


def on_scalars(recipe: Recipe, output_count: int) -> Any:
    """An intrinsic from a tuple of inputs to one of results. It inlines, so a loop vectorises."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        inputs, typing = signature.args[0], context.typing_context
        given = zip(cgutils.unpack_tuple(builder, args[0]), inputs, strict=True)
        known: dict[Name, tuple[Any, Any]] = dict(enumerate(given))
        function = typing.resolve_value_type(evaluate)
        for program, reads, writes in recipe.steps:
            values, kinds = zip(*(known[name] for name in reads), strict=True)
            key, row = types.literal(register(program)), types.Tuple(kinds)
            call = function.get_call_type(typing, (key, row), {})
            operands = context.get_constant_null(key), context.make_tuple(builder, row, values)
            results = context.get_function(function, call)(builder, operands)
            typed = zip(cgutils.unpack_tuple(builder, results), call.return_type, strict=True)
            known.update(zip(writes, typed, strict=True))
        first, *others = (known[len(inputs) + i][0] for i in range(output_count))
        if recipe.spreads:
            invalid = builder.fcmp_unordered("uno", first, first)
            others = [builder.select(invalid, first, each) for each in others]
        return cgutils.pack_array(builder, [first, *others])

    def run_on_scalars(typing_context: Any, inputs: Any) -> Any:
        return types.UniTuple(FLOATS[recipe.bits], output_count)(inputs), generate

    return intrinsic(run_on_scalars)


def _linked(context: Any, code: Code, compiled: Any) -> Word:
    context.add_linking_libs([compiled.library])
    signature = ir.FunctionType(INT64, [INT64] * len(compiled.signature.args))
    name = compiled.fndesc.llvm_cfunc_wrapper_name
    return code.word(cgutils.get_or_insert_function(code.builder.module, signature, name))


def on_arrays(recipe: Recipe, kinds: Sequence[Kind], output_count: int) -> Any:
    """An intrinsic (shape, inputs and then outputs) -> a `Status`. Arrays are of floats."""
    words, walk = lay_out(recipe, [0, *kinds], output_count), walker()

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        code, (shape_type, operand_types) = Code(builder), signature.args
        axes = len(shape_type)
        shape = code.table(cgutils.unpack_tuple(builder, args[0], axes))
        rank = Word(code, INT64(axes))
        job = code.stack(Job.LENGTHS + axes + len(operand_types) * (Operand.STRIDES + axes))
        plan = [x if isinstance(x, int) else _linked(context, code, x) for x in words]
        job[Job.PLAN] = code.table(plan)
        set_shape(job, shape, rank)
        for i, value in enumerate(cgutils.unpack_tuple(builder, args[1])):
            place, kind = operand(job, i), operand_types[i]
            if isinstance(kind, types.Array):
                array = context.make_array(kind)(context, builder, value)
                lengths, strides = (
                    code.table(cgutils.unpack_tuple(builder, each, kind.ndim))
                    for each in (array.shape, array.strides)
                )
                place[Operand.ADDRESS] = code.word(array.data)
                place[Operand.WIDTH] = kind.dtype.bitwidth // 8
                set_strides(
                    job, place, shape, rank, Axes(Word(code, INT64(kind.ndim)), lengths, strides)
                )
            else:
                place[Operand.ADDRESS], place[Operand.STRIDE] = 0, 0
                place.at(Operand.VALUE).store(context.cast(builder, value, kind, types.float64))
        return code.finish(_linked(context, code, walk).call(job, 0, job[Job.SIZE]))

    def run_on_arrays(typing_context: Any, shape: Any, operands: Any) -> Any:
        return types.int64(shape, operands), generate

    return intrinsic(run_on_arrays)
