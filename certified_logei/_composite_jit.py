"""log_constrained_ei and log_nei inside a user's `numba.njit` code."""

# Numba cannot type an unpacking into a tuple, so tuples are joined with +.
# ruff: noqa: RUF005

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.cpython.unsafe.tuple import tuple_setitem

from certified_logei._jit import call_kernel, common_shape, compiled_only, deliver, result_bits
from certified_logei_kernels import nei


@compiled_only
def _cast(x: Any, like: Any) -> Any:
    """`x` with the element type of `like`."""
    dtype = getattr(like, "dtype", like)
    if getattr(x, "dtype", x) == dtype:
        return lambda x, like: x
    return (
        (lambda x, like: x.astype(dtype))
        if isinstance(x, types.Array)
        else lambda x, like: dtype(x)
    )


@compiled_only
def _feasibility(name: Any, constraint: Any, like: Any) -> Any:
    if isinstance(constraint, types.BaseTuple) and len(constraint) != 4:
        raise TypeError("A constraint must be (mean, std, lower, upper).")
    if getattr(like, "dtype", like) == types.float32:
        return lambda name, constraint, like: call_kernel(name, constraint, True)
    return lambda name, constraint, like: call_kernel(
        name, (_cast(constraint[0], like), constraint[1], constraint[2], constraint[3]), True
    )


@compiled_only
def _each_constraint(name: Any, constraints: Any, like: Any) -> Any:
    """The results of the kernel `name` for each constraint."""
    if len(constraints) == 0:
        return lambda name, constraints, like: ()
    return lambda name, constraints, like: (
        (_feasibility(name, constraints[0], like),)
        + (_each_constraint(name, constraints[1:], like))
    )


@compiled_only
def _arguments_of(constraints: Any) -> Any:
    if len(constraints) == 0:
        return lambda constraints: ()
    return lambda constraints: constraints[0] + _arguments_of(constraints[1:])


@compiled_only
def _total(low: Any, high: Any, parts: Any) -> Any:
    if len(parts) == 0:
        return lambda low, high, parts: high

    def implementation(low: Any, high: Any, parts: Any) -> Any:
        new_high, new_low = call_kernel("add_term", (low, high, parts[0][0]), True)
        return _total(new_low, new_high, parts[1:])

    return implementation


@compiled_only
def _spread(slope: Any, value: Any) -> Any:
    """`slope` in the shape and type of `value`, and NaN where that is."""
    if isinstance(value, types.Array):
        return lambda slope, value: _cast(np.where(np.isnan(value), value, slope), value)
    return lambda slope, value: value if np.isnan(value) else _cast(slope, value)


@compiled_only
def _slopes(parts: Any, value: Any) -> Any:
    if len(parts) == 0:
        return lambda parts, value: ()
    return lambda parts, value: (
        ((_spread(parts[0][1], value), _spread(parts[0][2], value)),) + (_slopes(parts[1:], value))
    )


@compiled_only
def _constrained(objective: Any, name: Any, inputs: Any, constraints: Any) -> Any:
    """(value, each part's results), from the objective's results and the constraints' kernel."""
    if not isinstance(name, types.StringLiteral):
        return None
    if not isinstance(constraints, types.BaseTuple) or not all(
        isinstance(each, types.BaseTuple) for each in constraints
    ):
        raise TypeError("In compiled code, constraints is a tuple of (mean, std, lower, upper).")

    def implementation(objective: Any, name: Any, inputs: Any, constraints: Any) -> Any:
        common_shape(inputs + _arguments_of(constraints))
        parts = (objective,) + _each_constraint(name, constraints, objective[0])
        return _cast(_total(0.0, 0.0, parts), objective[0]), parts

    return implementation


def of_constraints(name: str) -> Callable[..., Any]:
    def value(
        mean: Any, std: Any, best: Any, constraints: Any, maximize: Any = True, out: Any = None
    ) -> Any:
        inputs = mean, std, best
        objective = call_kernel("log_ei", inputs, maximize)
        return deliver(_constrained(objective, "log_prob_between", inputs, constraints)[:1], out)

    def with_gradient(
        mean: Any, std: Any, best: Any, constraints: Any, maximize: Any = True
    ) -> Any:
        inputs = mean, std, best
        objective = call_kernel("log_ei_grad", inputs, maximize)
        total, parts = _constrained(objective, "log_prob_between_grad", inputs, constraints)
        slopes = _slopes(parts, total)
        return total, slopes[0][0], slopes[0][1], slopes[1:]

    return with_gradient if name.endswith("_grad") else value


@compiled_only
def _boxed(x: Any, shape: Any, box: Any) -> Any:
    """`x`, broadcast to `shape`, with the three axes of `box`."""
    if not isinstance(x, types.Array):
        return lambda x, shape, box: np.broadcast_to(np.full(1, np.float64(x)), box)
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
        operands = mean, std, _boxed(inputs[2], shape, box), values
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
