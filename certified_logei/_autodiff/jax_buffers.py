"""JAX's way to the handler in `xla`, for compiled code on one CPU device."""

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any, cast

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from certified_logei._arguments import FLOAT32, FLOAT64
from certified_logei._autodiff import direct, xla
from certified_logei._autodiff.operation import Operation, Shape

_TARGET = "certified_logei"


def _declare_callback(context: Any, x: Any) -> list[Any]:
    context.module_context.add_host_callback(lambda: None)
    return [x]


# The identity, but it tells JAX that the program calls Python. JAX then runs it on the caller's
# thread, so an error is raised at the call, and refuses to export it to another process.
_calls_python: Any = Primitive("certified_logei_calls_python")
_calls_python.def_impl(lambda x: x)
_calls_python.def_abstract_eval(lambda x: x)
batching.defvectorized(_calls_python)  # type: ignore[no-untyped-call]
mlir.register_lowering(_calls_python, _declare_callback)


@functools.cache
def _is_registered() -> bool:
    try:
        jax.ffi.register_ffi_target(_TARGET, cast(Any, jax.ffi.pycapsule)(xla.handler()))
    except jax.errors.JaxRuntimeError:  # this XLA has dropped our version of its interface
        return False
    return True


def is_available() -> bool:
    """Whether compiled code can only run where the handler gets whole host arrays."""
    return [x.platform for x in jax.devices()] == ["cpu"] and _is_registered()


def _replicated(operands: Sequence[Any]) -> Any:
    """Over an operand's explicit mesh, which vmap needs to find in the types of the results."""
    for mesh in (jax.typeof(x).sharding.mesh for x in operands):
        if mesh.explicit_axes:
            return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())  # type: ignore[no-untyped-call]
    return None


def call_back(
    name: str,
    callback: Callable[..., None],
    dtypes: Sequence[np.dtype[Any]],
    types: Sequence[Any],
    operands: Sequence[Any],
) -> Sequence[jax.Array]:
    """Results of these types, which `callback` fills. The first three go to `xla.enrol`."""
    call = jax.ffi.ffi_call(_TARGET, types, vmap_method="expand_dims")
    key = xla.enrol(name, callback, dtypes)
    return call(_calls_python.bind(operands[0]), *operands[1:], callback=key)


def compute(
    operation: Operation,
    bits: int,
    shapes: tuple[Shape, ...],
    dtypes: tuple[np.dtype[Any], ...],
    wanted: tuple[bool, ...],
    operands: Sequence[Any],
) -> list[jax.Array]:
    """The value and the wanted partial derivatives. A float64 operand may come as words."""
    given = direct.widened(operation, wanted) or wanted
    describe, dtype = cast(Any, jax.ShapeDtypeStruct), FLOAT32 if bits == 32 else FLOAT64
    sizes = operation.result_shapes(shapes, given, np.broadcast_shapes)
    types = [describe(shape, dtype, sharding=_replicated(operands)) for shape in sizes]
    form = operation, bits, tuple(map(len, shapes)), dtypes, given
    seen_as = [*dtypes, *[dtype] * len(types)]
    results = call_back(repr(form), direct.in_place(*form), seen_as, types, operands)
    return list(compress(results, (True, *compress(wanted, given))))
