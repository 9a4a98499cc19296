"""log_constrained_ei inside a user's `numba.njit` code."""

# Numba cannot type an unpacking into a tuple, so tuples are joined with +.
# ruff: noqa: RUF005

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from certified_logei._jit import call_kernel, common_shape, compiled_only, deliver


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
