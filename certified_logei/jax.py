"""The functions on JAX arrays, with analytic first derivatives in reverse mode.

They work under `jax.jit`, `jax.vmap` and `jax.grad`, as a callback to the host.

Examples
--------
>>> import jax
>>> from certified_logei.jax import log_ei
>>> round(float(jax.jit(jax.grad(log_ei))(-40.0, 1.0, 0.0)), 3)
40.05
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from certified_logei._arguments import FLOAT64, Array
from certified_logei._autodiff.functions import Functions
from certified_logei._autodiff.operation import SECOND_DERIVATIVE, Operation, Shape, padded
from certified_logei._autodiff.partials import evaluate
from certified_logei._batch_arguments import plain_floats


@dataclass(frozen=True)
class _Call:
    """Hashable, so that equal calls share one compiled callback.

    A float64 crosses to and from the host as two 32-bit words. JAX would otherwise round a Python
    `best` to float32, and everything where 64-bit types are enabled for the calling thread alone.
    """

    operation: Operation
    bits: int
    shapes: tuple[Shape, ...]
    dtypes: tuple[np.dtype[Any], ...]
    wanted: tuple[bool, ...]

    def result_shapes(self) -> list[Shape]:
        return self.operation.result_shapes(self.shapes, self.wanted, np.broadcast_shapes)

    def __call__(self, *operands: Any) -> list[Array]:
        """The callback. Each vmap has put an axis in front of every operand."""
        arrays = [
            np.ascontiguousarray(x).view(FLOAT64)[..., 0] if dtype == FLOAT64 else np.asarray(x)
            for x, dtype in zip(operands, self.dtypes, strict=True)
        ]
        mapped, rank = arrays[0].ndim - len(self.shapes[0]), max(map(len, self.shapes))
        front = np.broadcast_shapes(*(x.shape[:mapped] for x in arrays))
        if mapped:
            arrays = [
                x.reshape(() if x.size == 1 and not shape else padded(x.shape, mapped, rank))
                for x, shape in zip(arrays, self.shapes, strict=True)
            ]
        found = evaluate(self.operation, self.bits, arrays, self.wanted)
        results = [x.reshape(front + s) for x, s in zip(found, self.result_shapes(), strict=True)]
        return [_to_words(x) for x in results]


def _to_words(x: Any) -> Any:
    if x.dtype != FLOAT64:
        return x
    if isinstance(x, jax.Array):
        return jax.lax.bitcast_convert_type(x, jnp.uint32)
    return np.ascontiguousarray(x[..., None]).view(np.uint32)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _compute(call: _Call, *operands: Any) -> list[jax.Array]:
    """The value and the wanted partial derivatives."""
    words = [_to_words(x) for x in operands]
    if any(isinstance(x, jax.core.Tracer) for x in words):
        last, dtype = ((2,), jnp.uint32) if call.bits == 64 else ((), jnp.float32)
        types = [jax.ShapeDtypeStruct(shape + last, dtype) for shape in call.result_shapes()]  # type: ignore[no-untyped-call]
        results = jax.pure_callback(call, types, *words, vmap_method="expand_dims")
    else:  # nothing to compile, and an error keeps its type
        results = [jax.device_put(x, _home(operands)) for x in call(*words)]
    return [jax.lax.bitcast_convert_type(x, f"float{call.bits}") for x in results]


@_compute.defjvp
def _refuse(call: _Call, operands: Any, tangents: Any) -> Any:
    raise NotImplementedError(SECOND_DERIVATIVE)


def _home(operands: Sequence[Any]) -> Any:
    """Where the results belong, if an operand is committed to some devices."""
    for x in operands:
        if isinstance(x, jax.Array) and x.committed:
            if isinstance(x.sharding, jax.sharding.NamedSharding):
                return jax.sharding.NamedSharding(x.sharding.mesh, jax.sharding.PartitionSpec())  # type: ignore[no-untyped-call]
            return x.sharding
    return None


@jax.custom_jvp
def _times(upstream: jax.Array, partial: jax.Array) -> jax.Array:
    """The product, but 0 times infinity is 0, and 1 times a subnormal is not flushed to 0."""
    return jnp.where(upstream == 0, 0, jnp.where(upstream == 1, partial, upstream * partial))


@_times.defjvp
def _times_tangent(factors: Any, tangents: Any) -> Any:
    return _times(*factors), tangents[0] * factors[1]  # `_refuse` keeps `partial` constant


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _apply(call: _Call, operands: Sequence[Any]) -> jax.Array:
    return _compute(call, *operands)[0]


def _forward(call: _Call, operands: Sequence[Any]) -> Any:
    wanted = tuple(x.perturbed for x in operands)
    value, *partials = _compute(replace(call, wanted=wanted), *(x.value for x in operands))
    remaining = iter(partials)
    return value, [next(remaining) if want else None for want in wanted]


def _backward(call: _Call, partials: Sequence[Any], upstream: Any) -> Any:
    if isinstance(upstream, SymbolicZero):
        return ([None] * len(partials),)
    upstream = jnp.expand_dims(upstream, call.operation.reduced_axes)
    gradients = [
        None if partial is None else _summed(_times(upstream, partial), shape).astype(dtype)
        for partial, shape, dtype in zip(partials, call.shapes, call.dtypes, strict=True)
    ]
    return (gradients,)


def _summed(gradient: jax.Array, shape: Shape) -> jax.Array:
    """The sum over the axes along which an operand of this shape was broadcast."""
    lengths = zip(gradient.shape, padded(shape, 0, gradient.ndim), strict=True)
    axes = [axis for axis, (have, want) in enumerate(lengths) if have != want]
    return (gradient.sum(axes) if axes else gradient).reshape(shape)


_apply.defvjp(_forward, _backward, symbolic_zeros=True)


class _JaxFunctions(Functions[jax.Array]):
    def operand(self, name: str, value: Any) -> Any:
        if not isinstance(value, jax.Array):
            floats = plain_floats(name, value)
            return floats.item() if type(value) in (int, float) else floats
        narrow = jnp.issubdtype(value.dtype, jnp.floating) and value.dtype.itemsize < 4
        return value.astype(jnp.float32) if narrow else value

    def without_gradient(self, value: Any) -> Any:
        return jax.lax.stop_gradient(value) if isinstance(value, jax.Array) else value

    def apply(self, operation: Operation, operands: Sequence[Any]) -> jax.Array:
        bits = 8 * jnp.result_type(*operands[: operation.typed_operands], 1.0).itemsize
        arrays = [x if isinstance(x, jax.Array) else np.asarray(x) for x in operands]
        shapes, dtypes = tuple(x.shape for x in arrays), tuple(x.dtype for x in arrays)
        operation.check_shapes(shapes)
        call = _Call(operation, bits, shapes, dtypes, (False,) * len(arrays))
        return _apply(call, [x if isinstance(x, jax.Array) else _to_words(x) for x in arrays])


_functions = _JaxFunctions()

ei = _functions.ei
ei_lognormal = _functions.ei_lognormal
log_constrained_ei = _functions.log_constrained_ei
log_ei = _functions.log_ei
log_ei_lognormal = _functions.log_ei_lognormal
log_h = _functions.log_h
log_nei = _functions.log_nei
log_pi = _functions.log_pi
log_prob_between = _functions.log_prob_between
q_log_ei = _functions.q_log_ei
q_log_nei = _functions.q_log_nei

__all__ = [
    "ei",
    "ei_lognormal",
    "log_constrained_ei",
    "log_ei",
    "log_ei_lognormal",
    "log_h",
    "log_nei",
    "log_pi",
    "log_prob_between",
    "q_log_ei",
    "q_log_nei",
]
