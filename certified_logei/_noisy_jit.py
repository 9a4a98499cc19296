"""log_nei inside a user's `numba.njit` code."""

# Numba cannot type an unpacking into a tuple, so tuples are joined with +.
# ruff: noqa: RUF005

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.cpython.unsafe.tuple import tuple_setitem

from certified_logei._jit import common_shape, compiled_only, deliver, result_bits
from certified_logei_kernels import nei


@compiled_only
def _boxed(x: Any, shape: Any, box: Any) -> Any:
    """`x` with three axes, which broadcast to `box` as `x` does to `shape`."""
    if not isinstance(x, types.Array):
        return lambda x, shape, box: np.full((1, 1, 1), np.float64(x))
    if not isinstance(x.dtype, types.Float):
        return lambda x, shape, box: _boxed(x.astype(np.float64), shape, box)

    def implementation(x: Any, shape: Any, box: Any) -> Any:
        whole = np.broadcast_to(x, shape)
        return (x.ravel() if x.size == whole.size else whole.copy().ravel()).reshape(box)

    return implementation


@compiled_only
def _without_axis(values: Any, shape: Any, axis: Any) -> Any:
    if len(shape) == 1:
        return lambda values, shape, axis: values[0]

    def implementation(values: Any, shape: Any, axis: Any) -> Any:
        kept = shape[1:]
        for index in range(axis):
            kept = tuple_setitem(kept, index, shape[index])
        return values.reshape(kept)

    return implementation


@compiled_only
def _reduce(name: Any, inputs: Any, axis: Any, maximize: Any) -> Any:
    """(value, d_mean, d_std); the last two are empty for the name "log_nei"."""
    if not isinstance(name, types.StringLiteral):
        return None
    ranks = [getattr(kind, "ndim", 0) for kind in inputs]
    rank = max(ranks)
    if rank == 0 or ranks[2] not in (0, rank):
        raise TypeError("log_nei needs arrays, and a best that is a scalar or has all their axes.")
    if not isinstance(maximize, types.Boolean):
        raise TypeError(f"maximize must be True or False, not {maximize}.")
    gradient, bits = name.literal_value.endswith("_grad"), result_bits(inputs.types[:2])
    input_bits = tuple(32 if getattr(x, "dtype", None) == types.float32 else 64 for x in inputs)
    up, down = (
        nei.reduction(getattr(maximize, "literal_value", direction), gradient, input_bits, bits)
        for direction in (True, False)
    )
    dtype, nothing = np.dtype(f"float{bits}").type, (0,) * rank

    def implementation(name: Any, inputs: Any, axis: Any, maximize: Any) -> Any:
        shape = common_shape(inputs)
        if not -rank <= axis < rank or shape[axis] == 0:
            raise ValueError("log_nei needs an axis that exists and has at least one term.")
        position, outer, inner = axis % rank, 1, 1
        for index in range(rank):
            outer *= shape[index] if index < position else 1
            inner *= shape[index] if index > position else 1
        box = outer, shape[position], inner
        values = np.empty(outer * inner, dtype)
        d_mean = np.empty(shape if gradient else nothing, dtype)
        d_std, flat = np.empty_like(d_mean), box if gradient else (0, 0, 0)
        mean, std = _boxed(inputs[0], shape, box), _boxed(inputs[1], shape, box)
        operands = mean, std, _boxed(inputs[2], shape, box), box, values
        if maximize:
            up(*operands + (d_mean.reshape(flat), d_std.reshape(flat), 0, values.size))
        else:
            down(*operands + (d_mean.reshape(flat), d_std.reshape(flat), 0, values.size))
        return _without_axis(values, shape, position), d_mean, d_std

    return implementation


def of_terms(name: str) -> Callable[..., Any]:
    if name.endswith("_grad"):
        return lambda mean, std, best, axis=0, maximize=True: _reduce(
            name, (mean, std, best), axis, maximize
        )
    return lambda mean, std, best, axis=0, maximize=True, out=None: deliver(
        _reduce(name, (mean, std, best), axis, maximize)[:1], out
    )
