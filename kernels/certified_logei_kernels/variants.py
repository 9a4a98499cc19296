"""A float32 kernel as a function with vector variants, for a caller's loop under AVX-512.

Inlined, its binary64 operations make LLVM choose 8 lanes, too few to hide their latency. Given
variants, it chooses 16. The result travels as bits, which a caller's fastmath=True cannot flag.
"""

from llvmlite import ir

from certified_logei_kernels.graph import Program, run
from certified_logei_kernels.llvm import BYTES, DOUBLE, INT32, Emitter
from certified_logei_kernels.simplify import simplified

LANES = (8, 16)
_PURE = ("noinline", "nounwind", "readnone", "willreturn")


def signature(program: Program, lanes: int | None = None) -> ir.FunctionType:
    result, argument = (ir.VectorType(kind, lanes) if lanes else kind for kind in (INT32, DOUBLE))
    return ir.FunctionType(result, [argument] * len(program.inputs))


def _define(function: ir.Function, program: Program, lanes: int | None, *extra: str) -> None:
    # llvmlite writes only the attributes that it knows.
    function.attributes._known = dict.fromkeys((*_PURE, *extra), False)
    for attribute in (*_PURE, *extra):
        function.attributes.add(attribute)
    builder = ir.IRBuilder(function.append_basic_block())
    (result,) = run(simplified(program), Emitter(builder, lanes, avx512=True), function.args)
    builder.ret(builder.bitcast(result, function.ftype.return_type))


def write(function: ir.Function, program: Program) -> None:
    module, name, shape = function.module, function.name, "v" * len(program.inputs)
    variants = {n: ir.Function(module, signature(program, n), f"{name}_{n}") for n in LANES}
    for lanes, variant in variants.items():
        _define(variant, program, lanes)
    listed = ",".join(f"_ZGV_LLVM_N{n}{shape}_{name}({f.name})" for n, f in variants.items())
    _define(function, program, None, f'"vector-function-abi-variant"="{listed}"')
    # Nothing calls the variants until the vectoriser does, so they must be kept for it.
    kept = ir.Constant.literal_array([variant.bitcast(BYTES) for variant in variants.values()])
    used = ir.GlobalVariable(module, kept.type, "llvm.compiler.used")
    used.linkage, used.section, used.initializer = "appending", "llvm.metadata", kept
