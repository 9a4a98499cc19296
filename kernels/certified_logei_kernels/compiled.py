"""Programs as Numba intrinsics."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from certified_logei_kernels import element, llvm, loop
from certified_logei_kernels.caching import source_digest
from certified_logei_kernels.graph import Program

FLOATS = {32: types.float32, 64: types.float64}
_programs: dict[str, Program] = {}


def register(program: Program) -> str:
    """The constant by which compiled code names `program` to `evaluate` and `evaluate_arrays`."""
    _programs[program.digest] = program
    return program.digest


def _target(context: Any) -> llvm.Target:
    features = context.codegen().magic_tuple()[2]
    if "+avx512dq" in features:
        return llvm.Target.AVX512
    return llvm.Target.AVX2 if "+avx2" in features else llvm.Target.BASIC


def _linked(
    context: Any,
    builder: ir.IRBuilder,
    name: str,
    signature: ir.FunctionType,
    write: Callable[[ir.Function], None],
) -> ir.Function:
    """Define a function in a module of its own, where a caller's fastmath=True cannot reach it."""
    name += f"_{source_digest()[:8]}"  # the linker merges equal names, also from a stale cache
    if name not in builder.module.globals:
        library = context.active_code_library
        module = library.create_ir_module(name)
        function = ir.Function(module, signature, name)
        function.attributes.add("nounwind")
        write(function)
        separate = context.codegen().create_library(name)
        separate.add_ir_module(module)
        library.add_linking_library(separate)
    return cgutils.get_or_insert_function(builder.module, signature, name)


def _evaluate(typing_context: Any, key: Any, inputs: Any) -> Any:
    """evaluate(key, (x, ...)) -> the program's results for one element, as a tuple."""
    if not isinstance(key, types.StringLiteral):
        return None
    program = _programs[key.literal_value]

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> llvm.Value:
        values = zip(cgutils.unpack_tuple(builder, args[1]), inputs, strict=True)
        doubles = [context.cast(builder, value, kind, types.float64) for value, kind in values]
        name = f"{program.name}_{program.digest[:16]}"
        write = functools.partial(element.write, program=program, target=_target(context))
        function = _linked(context, builder, name, element.signature(program), write)
        bits = cgutils.unpack_tuple(builder, builder.call(function, doubles))
        kind = llvm.FLOATS[program.format.bits]
        return cgutils.pack_array(builder, [builder.bitcast(each, kind) for each in bits])

    results = types.UniTuple(FLOATS[program.format.bits], len(program.outputs))
    return results(key, inputs), generate


def _evaluate_arrays(typing_context: Any, key: Any, operands: Any) -> Any:
    """evaluate_arrays(key, (input, ..., output, ...)) -> whether a result is NaN.

    Operands are 1-D arrays of one length; an input may have a single element instead.
    """
    if not isinstance(key, types.StringLiteral):
        return None
    program = _programs[key.literal_value]
    bits = [kind.dtype.bitwidth for kind in operands.types[: len(program.inputs)]]

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> llvm.Value:
        flat = []
        for kind, value in zip(operands, cgutils.unpack_tuple(builder, args[1]), strict=True):
            array = context.make_array(kind)(context, builder, value)
            single = builder.icmp_signed("==", array.nitems, llvm.INT64(1))
            stride = builder.select(single, llvm.INT64(0), builder.extract_value(array.strides, 0))
            flat += [builder.bitcast(array.data, llvm.BYTES), stride]
        name = "_".join([program.name, program.digest[:16], *map(str, bits)])
        target = _target(context)
        write = functools.partial(loop.write, program=program, input_bits=bits, target=target)
        function = _linked(context, builder, name, loop.signature(program), write)
        return builder.call(function, [array.nitems, *flat])

    return types.boolean(key, operands), generate


evaluate = intrinsic(prefer_literal=True)(_evaluate)
evaluate_arrays = intrinsic(prefer_literal=True)(_evaluate_arrays)


def entry_point(dispatcher: Any) -> Callable[..., Any]:
    """The compiled function without Numba's dispatch. The caller must match its types exactly."""
    (compiled,) = dispatcher.overloads.values()
    function: Callable[..., Any] = compiled.entry_point
    return function
