"""A program on one element, as an LLVM function that a caller's loop can vectorise.

A long program is not inlined but has vector variants, which the vectoriser calls. They may branch
to the shorter program, and give float32 twice the lanes that its binary64 operations would get.
Results travel as bits, which a caller's fastmath=True cannot flag.
"""

import functools
from collections.abc import Sequence

from llvmlite import ir
from numba.core import cgutils

from certified_logei_kernels.graph import Program, run
from certified_logei_kernels.llvm import BYTES, DOUBLE, INT32, Emitter, Target, Value
from certified_logei_kernels.simplify import USUAL, versions

INLINE_UP_TO = 40  # nodes
_PURE = ("noinline", "nounwind", "readnone", "willreturn", "speculatable")


def signature(program: Program, lanes: int | None = None) -> ir.FunctionType:
    bits, argument = (
        ir.VectorType(kind, lanes) if lanes else kind
        for kind in (ir.IntType(program.format.bits), DOUBLE)
    )
    results = ir.LiteralStructType([bits] * len(program.outputs))
    return ir.FunctionType(results, [argument] * len(program.inputs))


def _begin(function: ir.Function, *attributes: str) -> ir.IRBuilder:
    # llvmlite writes only the attributes that it knows.
    function.attributes._known = dict.fromkeys(("nounwind", *attributes), False)
    for attribute in attributes:
        function.attributes.add(attribute)
    return ir.IRBuilder(function.append_basic_block())


def _give(builder: ir.IRBuilder, results: Sequence[Value]) -> None:
    kinds = builder.function.ftype.return_type.elements
    bits = [builder.bitcast(*pair) for pair in zip(results, kinds, strict=True)]
    builder.ret(cgutils.make_anonymous_struct(builder, bits))


def _define(machine: Emitter, program: Program) -> None:
    b, (whole, shorter) = machine.builder, versions(program)
    inputs = b.function.args
    if shorter:
        tests = [
            machine.less_equal(*pair)
            for node, x in zip(program.inputs, inputs, strict=True)
            if (limits := USUAL.get(node.detail))
            for pair in ((machine.constant(limits.lower), x), (x, machine.constant(limits.upper)))
        ]
        usual = b.bitcast(functools.reduce(b.and_, tests), ir.IntType(machine.lanes or 1))
        with b.if_then(b.icmp_signed("==", usual, usual.type(-1)), likely=True):
            _give(b, run(shorter, machine, inputs))
    _give(b, run(whole, machine, inputs))


def _forward(builder: ir.IRBuilder, wider: ir.Function) -> None:
    """Define a variant by one with more lanes, which costs hardly more and is already compiled."""

    def resized(x: Value, lanes: int) -> Value:
        order = [i % x.type.count for i in range(lanes)]
        return builder.shuffle_vector(x, x, ir.Constant(ir.VectorType(INT32, lanes), order))

    inputs, lanes = builder.function.args, wider.args[0].type.count
    results = builder.call(wider, [resized(x, lanes) for x in inputs])
    _give(
        builder, [resized(y, inputs[0].type.count) for y in cgutils.unpack_tuple(builder, results)]
    )


def write(function: ir.Function, program: Program, target: Target) -> None:
    if len(versions(program)[0].nodes) <= INLINE_UP_TO:
        builder = _begin(function, "alwaysinline")
        return _give(builder, run(versions(program)[0], Emitter(builder), function.args))
    module, name, shape = function.module, function.name, "v" * len(program.inputs)
    widest = target.doubles * 64 // program.format.bits
    # LLVM fills a register with the loop's widest type, and on some processors only half of one.
    variants = {
        lanes: ir.Function(module, signature(program, lanes), f"{name}_{lanes}")
        for lanes in (2, 4, 8, 16)
        if target.doubles // 2 <= lanes <= widest
    }
    for lanes, variant in variants.items():
        builder = _begin(variant, *_PURE)
        if lanes < target.doubles:
            _forward(builder, variants[target.doubles])
        else:
            _define(Emitter(builder, lanes, target), program)
    listed = ",".join(f"_ZGV_LLVM_N{n}{shape}_{name}({f.name})" for n, f in variants.items())
    builder = _begin(function, *_PURE, f'"vector-function-abi-variant"="{listed}"')
    _define(Emitter(builder, None, target), program)
    # Nothing calls the variants until the vectoriser does, so they must be kept for it.
    kept = ir.Constant.literal_array([variant.bitcast(BYTES) for variant in variants.values()])
    used = ir.GlobalVariable(module, kept.type, "llvm.compiler.used")
    used.linkage, used.section, used.initializer = "appending", "llvm.metadata", kept
    return None
