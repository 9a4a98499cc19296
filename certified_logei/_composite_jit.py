"""log_constrained_ei inside a user's `numba.njit` code."""

# Numba cannot type an unpacking into a tuple, so tuples are joined with +.
# ruff: noqa: RUF005

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from certified_logei._constrained import constrained_recipe, output_count
from certified_logei._front.in_numba import kind_of, on_arrays, on_scalars
from certified_logei._front.layout import Status
from certified_logei._jit import allocate, check_types, common_shape, compiled_only, deliver
from certified_logei_kernels.float_mode import default_float_mode

_FAILED = int(Status.FAILED)


@compiled_only
def _arguments_of(constraints: Any) -> Any:
    if not isinstance(constraints, types.BaseTuple) or not all(
        isinstance(each, types.BaseTuple) for each in constraints
    ):
        raise TypeError("In compiled code, constraints is a tuple of (mean, std, lower, upper).")
    if len(constraints) == 0:
        return lambda constraints: ()
    if len(constraints[0]) != 4:
        raise TypeError("A constraint must be (mean, std, lower, upper).")
    return lambda constraints: constraints[0] + _arguments_of(constraints[1:])


@compiled_only
def _as_floats(values: Any) -> Any:
    """The tuple, with its arrays of integers converted."""
    if not any(isinstance(getattr(kind, "dtype", None), types.Integer) for kind in values):
        return lambda values: values
    if isinstance(getattr(values[0], "dtype", None), types.Integer):
        return lambda values: (values[0].astype(np.float64),) + _as_floats(values[1:])
    return lambda values: values[:1] + _as_floats(values[1:])


@compiled_only
def _constrained(suffix: Any, inputs: Any, maximize: Any) -> Any:
    """The flat tuple of results."""
    if not isinstance(suffix, types.StringLiteral):
        return None
    ending, kinds = suffix.literal_value, [kind_of(kind) for kind in inputs]
    check_types("log_ei" + ending, inputs.types[:3], maximize)
    check_types("log_prob_between" + ending, inputs.types[3:], maximize)
    count = output_count(ending, len(kinds))
    with default_float_mode():  # tracing computes constants
        recipes = [
            constrained_recipe(ending, kinds, getattr(maximize, "literal_value", upwards))
            for upwards in (True, False)
        ]
    if not any(isinstance(kind, types.Array) for kind in inputs):
        up, down = (on_scalars(recipe, count) for recipe in recipes)
        return lambda suffix, inputs, maximize: up(inputs) if maximize else down(inputs)
    up, down = (on_arrays(recipe, kinds, count) for recipe in recipes)
    like = (np.dtype(f"float{recipes[0].bits}").type(0),) * count

    def implementation(suffix: Any, inputs: Any, maximize: Any) -> Any:
        shape = common_shape(inputs)
        results = allocate(shape, like)
        operands = _as_floats(inputs) + results
        if (up(shape, operands) if maximize else down(shape, operands)) == _FAILED:
            raise MemoryError
        return results

    return implementation


@compiled_only
def _pairs(slopes: Any) -> Any:
    if len(slopes) == 0:
        return lambda slopes: ()
    return lambda slopes: (slopes[:2],) + _pairs(slopes[2:])


def of_constraints(name: str) -> Callable[..., Any]:
    def value(
        mean: Any, std: Any, best: Any, constraints: Any, maximize: Any = True, out: Any = None
    ) -> Any:
        inputs = (mean, std, best) + _arguments_of(constraints)
        return deliver(_constrained("", inputs, maximize), out)

    def with_gradient(
        mean: Any, std: Any, best: Any, constraints: Any, maximize: Any = True
    ) -> Any:
        row = _constrained("_grad", (mean, std, best) + _arguments_of(constraints), maximize)
        return row[0], row[1], row[2], _pairs(row[3:])

    return with_gradient if name.endswith("_grad") else value
