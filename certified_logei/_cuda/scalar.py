"""The scalar forms inside a user's numba-cuda kernel. Importing this does not import numba-cuda.

NVVM fuses multiplies and adds by default, and approximates under fastmath. It cannot see into
inline assembly, so on that target `evaluate` is one block of PTX.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload

from certified_logei._cuda import ptx
from certified_logei_kernels import compiled, llvm


def _assembled(typing_context: Any, key: Any, inputs: Any) -> Any:
    if not isinstance(key, types.StringLiteral):
        return None
    program = compiled._programs[key.literal_value]
    bits, count = program.format.bits, len(program.outputs)

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> llvm.Value:
        values = zip(cgutils.unpack_tuple(builder, args[1]), inputs, strict=True)
        doubles = [_widened(context, builder, value, kind) for value, kind in values]
        result = llvm.FLOATS[bits]
        returned = result if count == 1 else ir.LiteralStructType([result] * count)
        constraints = ["=d" if bits == 64 else "=f"] * count + ["d"] * len(doubles)
        text = ptx.inline_assembly(program)
        block = _inline(builder, returned, text, ",".join(constraints), doubles)
        results = [block] if count == 1 else cgutils.unpack_tuple(builder, block, count)
        return cgutils.pack_array(builder, results)

    return types.UniTuple(compiled.FLOATS[bits], count)(key, inputs), generate


def _widened(context: Any, builder: ir.IRBuilder, value: llvm.Value, kind: Any) -> llvm.Value:
    if kind == types.float32:  # under fastmath, NVVM's own conversion would flush subnormals
        return _inline(builder, llvm.DOUBLE, "cvt.f64.f32 $0, $1;", "=d,f", [value])
    return context.cast(builder, value, kind, types.float64)


def _inline(
    builder: ir.IRBuilder, returned: ir.Type, text: str, constraints: str, args: list[llvm.Value]
) -> llvm.Value:
    signature = ir.FunctionType(returned, [arg.type for arg in args])
    return builder.asm(signature, text.replace("\n", "\\0A"), constraints, args, side_effect=False)


_evaluate = intrinsic(prefer_literal=True, target="cuda")(_assembled)


def _on_cuda(key: Any, inputs: Any) -> Any:
    if isinstance(key, types.StringLiteral):
        return lambda key, inputs: _evaluate(key, inputs)
    return None


overload(compiled.evaluate, target="cuda", prefer_literal=True, strict=False)(_on_cuda)
