"""The processor's rounding and flush-to-zero settings, which the proofs assume are the defaults."""

import contextlib
import functools
import platform
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from certified_logei_kernels.caching import cached_jit
from certified_logei_kernels.llvm import BYTES, INT32, INT64, Value

_X86 = platform.machine().lower() in ("x86_64", "amd64")
if not _X86 and platform.machine().lower() not in ("aarch64", "arm64"):
    raise ImportError(f"certified_logei runs on x86-64 and 64-bit Arm, not {platform.machine()}")
# MXCSR: flush-to-zero, rounding, denormals-are-zero. FPCR: FZ, RMode, AH and FIZ. Default: all 0.
UNUSUAL_BITS = 0xE040 if _X86 else 0x1C00003


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: Value) -> Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _read_register(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
    if not _X86:
        return _call(builder, "llvm.aarch64.get.fpcr", INT64)
    slot = cgutils.alloca_once(builder, INT32)
    _call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), builder.bitcast(slot, BYTES))
    return builder.zext(builder.load(slot), INT64)


def _write_register(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value:
    if _X86:
        slot = cgutils.alloca_once_value(builder, builder.trunc(args[0], INT32))
        _call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), builder.bitcast(slot, BYTES))
    else:
        _call(builder, "llvm.aarch64.set.fpcr", ir.VoidType(), args[0])
    return context.get_dummy_value()


read_register = intrinsic(lambda context: (types.int64(), _read_register))
write_register = intrinsic(lambda context, value: (types.none(types.int64), _write_register))


@functools.cache
def _exchanger() -> Any:
    def exchange(bits: int) -> int:
        register: int = read_register()
        write_register(register & ~UNUSUAL_BITS | bits)
        return register & UNUSUAL_BITS

    return cached_jit(exchange, nogil=False).compile((types.int64,))


def exchange_mode(bits: int) -> int:
    """Set this thread's `UNUSUAL_BITS` to `bits`, and return what they were."""
    previous: int = _exchanger()(bits)
    return previous


@contextlib.contextmanager
def default_float_mode() -> Iterator[None]:
    """Round to nearest and keep subnormals on this thread, then restore the caller's settings."""
    previous = exchange_mode(0)
    try:
        yield
    finally:
        exchange_mode(previous)
