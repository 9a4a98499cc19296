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
from dataclasses import dataclass, field, replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from certified_logei._arguments import FLOAT64, Array
from certified_logei._autodiff import direct, jax_buffers
from certified_logei._autodiff.functions import Functions
from certified_logei._autodiff.operation import SECOND_DERIVATIVE, Operation, Shape, padded
from certified_logei._autodiff.partials import evaluate
from certified_logei._batch_arguments import plain_floats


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
        arrays = [
            x if x.dtype == dtype else np.ascontiguousarray(x).view(FLOAT64)[..., 0]
            for x, dtype in zip(map(np.asarray, operands), self.dtypes, strict=True)
        ]
        aligned = direct.aligned(arrays, [len(shape) for shape in self.shapes])
        return evaluate(self.operation, self.bits, aligned, self.wanted)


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
    if jax_buffers.is_available():
        form = call.operation, call.bits, call.shapes, call.dtypes, call.wanted
        return _varying(jax_buffers.compute(*form, operands), operands)
    name, describe = f"float{call.bits}", cast(Any, jax.ShapeDtypeStruct)
    last, dtype = ((2,), jnp.uint32) if call.bits == 64 else ((), jnp.float32)
    types = [describe(shape + last, dtype) for shape in call.result_shapes]
    words = map(_to_words, operands)
    results = jax.pure_callback(_Portable(call), types, *words, vmap_method="expand_dims")
    return _varying([jax.lax.bitcast_convert_type(x, name) for x in results], operands)


def _varying(arrays: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
    """The arrays, typed as differing along each axis of a `shard_map` where an operand does."""

    def axes_of(x: Any) -> Any:
        return jax.typeof(x).manual_axis_type.varying

    axes = {axis for x in operands if isinstance(x, jax.core.Tracer) for axis in axes_of(x)}
    return [jax.lax.pcast(x, tuple(axes - axes_of(x)), to="varying") if axes else x for x in arrays]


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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Slope:
    """A partial derivative, and its operand's sharding, which is part of the gradient's type."""

    partial: jax.Array
    sharding: Any = field(metadata={"static": True})


def _forward(call: _Call, operands: Sequence[Any]) -> Any:
    wanted = tuple(x.perturbed for x in operands)
    value, *partials = _compute(replace(call, wanted=wanted), *(x.value for x in operands))
    remaining = iter(partials)
    return value, [
        _Slope(next(remaining), jax.typeof(x.value).sharding) if x.perturbed else None
        for x in operands
    ]


def _backward(call: _Call, slopes: Sequence[_Slope | None], upstream: Any) -> Any:
    if isinstance(upstream, SymbolicZero):
        return ([None] * len(slopes),)
    upstream = jnp.expand_dims(upstream, call.operation.reduced_axes)

    def gradient(slope: _Slope, shape: Shape, dtype: Any) -> Any:
        total = _summed(_times(upstream, slope.partial), shape).astype(dtype)
        is_explicit = slope.sharding.mesh.explicit_axes
        return jax.sharding.reshard(total, slope.sharding) if is_explicit else total  # type: ignore[no-untyped-call]

    each = zip(slopes, call.shapes, call.dtypes, strict=True)
    return ([slope and gradient(slope, shape, dtype) for slope, shape, dtype in each],)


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
        arrays = [x if isinstance(x, jax.Array) else _to_words(x) for x in arrays]
        return _apply(call, _varying(arrays, arrays))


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
