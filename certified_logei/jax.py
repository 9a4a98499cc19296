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
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from certified_logei._arguments import FLOAT64, Array
from certified_logei._autodiff.functions import Functions
from certified_logei._autodiff.operation import SECOND_DERIVATIVE, Operation, Shape, padded
from certified_logei._autodiff.partials import evaluate
from certified_logei._batch_arguments import plain_floats

buffer_callback: Any
try:  # it spares pure_callback's transfers, but JAX calls it experimental
    from jax.experimental.buffer_callback import buffer_callback
except ImportError:
    buffer_callback = None


@dataclass(frozen=True)
class _Call:
    """Hashable, so that equal calls share one compiled callback.

    A float64 may cross to the host as two 32-bit words. JAX would otherwise round a Python `best`
    to float32, and in a `pure_callback` everything, where only the caller has 64-bit types enabled.
    """

    operation: Operation
    bits: int
    shapes: tuple[Shape, ...]
    dtypes: tuple[np.dtype[Any], ...]
    wanted: tuple[bool, ...]

    @functools.cached_property
    def result_shapes(self) -> list[Shape]:
        return self.operation.result_shapes(self.shapes, self.wanted, np.broadcast_shapes)

    def results(self, operands: Sequence[Any]) -> list[Array]:
        """The numbers. Each vmap has put an axis in front of every operand."""
        arrays = [
            x if x.dtype == dtype else np.ascontiguousarray(x).view(FLOAT64)[..., 0]
            for x, dtype in zip(map(np.asarray, operands), self.dtypes, strict=True)
        ]
        if mapped := arrays[0].ndim - len(self.shapes[0]):
            rank = max(map(len, self.shapes))
            arrays = [
                x.reshape(() if x.size == 1 and not shape else padded(x.shape, mapped, rank))
                for x, shape in zip(arrays, self.shapes, strict=True)
            ]
        return evaluate(self.operation, self.bits, arrays, self.wanted)


@dataclass(frozen=True)
class _InPlace:
    """The callback that reads and writes XLA's own buffers."""

    call: _Call

    def __call__(self, context: Any, outputs: Sequence[Any], *operands: Any) -> None:
        for target, x in zip(map(np.asarray, outputs), self.call.results(operands), strict=True):
            target[...] = x.reshape(target.shape)


@dataclass(frozen=True)
class _Portable:
    """The callback for any device. Every float64 crosses as words, in both directions."""

    call: _Call

    def __call__(self, *operands: Any) -> list[Array]:
        call = self.call
        mapped = operands[0].ndim - len(call.shapes[0]) - (call.dtypes[0] == FLOAT64)
        front = np.broadcast_shapes(*(x.shape[:mapped] for x in operands)) if mapped else ()
        pairs = zip(call.results(operands), call.result_shapes, strict=True)
        return [_to_words(x.reshape(front + shape)) for x, shape in pairs]


def _on_one_cpu() -> bool:
    """Whether compiled code can only run where `buffer_callback` gives whole host arrays."""
    return buffer_callback is not None and [x.platform for x in jax.devices()] == ["cpu"]


def _to_words(x: Any) -> Any:
    if x.dtype != FLOAT64:
        return x
    if isinstance(x, jax.Array):
        return jax.lax.bitcast_convert_type(x, jnp.uint32)
    return np.ascontiguousarray(x[..., None]).view(np.uint32)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _compute(call: _Call, *operands: Any) -> list[jax.Array]:
    """The value and the wanted partial derivatives."""
    if not any(isinstance(x, jax.core.Tracer) for x in operands):
        # Nothing to compile, and an error keeps its type.
        return [jax.device_put(x, _home(operands)) for x in call.results(operands)]
    name, describe = f"float{call.bits}", cast(Any, jax.ShapeDtypeStruct)
    if _on_one_cpu():
        types = [describe(shape, name) for shape in call.result_shapes]
        return list(buffer_callback(_InPlace(call), types, vmap_method="expand_dims")(*operands))
    last, dtype = ((2,), jnp.uint32) if call.bits == 64 else ((), jnp.float32)
    types = [describe(shape + last, dtype) for shape in call.result_shapes]
    words = map(_to_words, operands)
    results = jax.pure_callback(_Portable(call), types, *words, vmap_method="expand_dims")
    return [jax.lax.bitcast_convert_type(x, name) for x in results]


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
