"""The public functions inside a user's `numba.njit` code, on scalars and on arrays."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import types
from numba.extending import overload

from certified_logei_kernels import catalog
from certified_logei_kernels.compiled import evaluate, evaluate_arrays, register
from certified_logei_kernels.float_mode import default_float_mode

Function = TypeVar("Function", bound=Callable[..., Any])
# Inlined, so that a user's elementwise loop vectorises.
INLINED = {"forceinline": True, "fastmath": False, "error_model": "numpy"}


def compiled_only(typer: Callable[..., Any]) -> Any:
    """A function for compiled code alone, whose body `typer` picks from the argument types."""

    def placeholder(*args: Any) -> Any:
        raise TypeError(f"{typer.__name__} runs only inside numba.njit")

    overload(placeholder, jit_options=INLINED, prefer_literal=True, strict=False)(typer)
    return placeholder


def result_bits(leading: Any) -> int:
    """From the types of mean and std. As everywhere in Numba, a float literal is a float64."""
    return 32 if all(getattr(kind, "dtype", kind) == types.float32 for kind in leading) else 64


@compiled_only
def _broadcast(a: Any, b: Any) -> Any:
    """`np.broadcast_shapes` of two shapes, without its allocations and its long compilation."""
    if len(a) < len(b):
        return lambda a, b: _broadcast(b, a)
    if len(b) == 0:
        return lambda a, b: a

    def implementation(a: Any, b: Any) -> Any:
        if a[-1] != b[-1] and a[-1] != 1 and b[-1] != 1:
            raise ValueError("The arguments' shapes do not broadcast together.")
        return _broadcast(a[:-1], b[:-1]) + (b[-1] if a[-1] == 1 else a[-1],)  # noqa: RUF005

    return implementation


@compiled_only
def common_shape(values: Any) -> Any:
    """The broadcast shape of a tuple, refusing a forgotten squeeze."""
    if not any(getattr(kind, "ndim", 0) for kind in values):
        return lambda values: ()
    if not getattr(values[0], "ndim", 0):
        return lambda values: common_shape(values[1:])

    def implementation(values: Any) -> Any:
        _refuse_outer_product(values[0], values[1:])
        return _broadcast(values[0].shape, common_shape(values[1:]))

    return implementation


@compiled_only
def _refuse_outer_product(x: Any, others: Any) -> Any:
    if len(others) == 0 or not isinstance(x, types.Array):
        return lambda x, others: None
    if getattr(others[0], "ndim", 0) in (0, x.ndim):
        return lambda x, others: _refuse_outer_product(x, others[1:])

    def implementation(x: Any, others: Any) -> None:
        size = 1
        for length in _broadcast(x.shape, others[0].shape):
            size *= length
        if size > max(x.size, others[0].size):
            raise ValueError("Arguments of different rank would pair up; squeeze the extra axis.")
        _refuse_outer_product(x, others[1:])

    return implementation


@compiled_only
def _flat(x: Any, shape: Any) -> Any:
    """`x` as `evaluate_arrays` takes it."""
    if not isinstance(x, types.Array):
        return lambda x, shape: np.full(1, np.float64(x))
    if not isinstance(x.dtype, types.Float):
        return lambda x, shape: _flat(x.astype(np.float64), shape)
    if x.ndim == len(shape) == 1:
        return lambda x, shape: x
    if x.ndim == 0:
        return lambda x, shape: _flat(x.item(), shape)

    def implementation(x: Any, shape: Any) -> Any:
        whole = np.broadcast_to(x, shape)
        return x.ravel() if x.size == 1 or x.size == whole.size else whole.copy().ravel()

    return implementation


@compiled_only
def _all_flat(values: Any, shape: Any) -> Any:
    if len(values) == 0:
        return lambda values, shape: ()
    return lambda values, shape: (_flat(values[0], shape),) + _all_flat(values[1:], shape)  # noqa: RUF005


@compiled_only
def allocate(shape: Any, like: Any) -> Any:
    """An array for each scalar of the tuple `like`."""
    if len(like) == 0:
        return lambda shape, like: ()
    dtype = like[0]
    return lambda shape, like: (np.empty(shape, dtype),) + allocate(shape, like[1:])  # noqa: RUF005


@compiled_only
def _check_outputs(results: Any, out: Any) -> Any:
    if len(out) == 0:
        return lambda results, out: None

    def implementation(results: Any, out: Any) -> None:
        if out[0].shape != results[0].shape:
            raise ValueError("out does not have the shape of the result.")
        if _starts_another(out[0], out[1:]):
            raise ValueError("The arrays in out overlap; each result needs its own.")
        _check_outputs(results[1:], out[1:])

    return implementation


@compiled_only
def _starts_another(x: Any, others: Any) -> Any:
    if len(others) == 0:
        return lambda x, others: False
    return lambda x, others: (
        (x.size > 0 and x.ctypes.data == others[0].ctypes.data) or _starts_another(x, others[1:])
    )


@compiled_only
def _copy(results: Any, out: Any) -> Any:
    if len(out) == 0:
        return lambda results, out: None

    def implementation(results: Any, out: Any) -> None:
        # Not a slice assignment, whose error message takes seconds to compile.
        for index in np.ndindex(out[0].shape):
            out[0][index] = results[0][index]
        _copy(results[1:], out[1:])

    return implementation


@compiled_only
def deliver(results: Any, out: Any) -> Any:
    """A tuple of results as the caller gets it: alone if there is one, and in `out` if given."""
    if isinstance(out, types.NoneType | types.Omitted):
        return (
            (lambda results, out: results[0]) if len(results) == 1 else lambda results, out: results
        )
    if isinstance(out, types.Array):
        return lambda results, out: deliver(results, (out,))
    if not isinstance(results[0], types.Array):
        raise TypeError("out needs an array among the arguments.")
    if len(out) != len(results) or any(array.dtype != results[0].dtype for array in out):
        raise TypeError(f"out must hold {len(results)} array(s) of {results[0].dtype}.")

    def implementation(results: Any, out: Any) -> Any:
        _check_outputs(results, out)  # all of them, before any is written
        _copy(results, out)
        return deliver(out, None)

    return implementation


def check_types(name: str, inputs: Any, maximize: Any) -> None:
    for kind in inputs:
        element = kind.dtype if isinstance(kind, types.Array) else kind
        if not isinstance(element, types.Float | types.Integer):
            raise TypeError(f"{name} takes real numbers and arrays, not {kind}.")
    if not isinstance(maximize, types.Boolean):
        raise TypeError(f"maximize must be True or False, not {maximize}.")


@compiled_only
def call_kernel(name: Any, inputs: Any, maximize: Any) -> Any:
    """The tuple of results of the kernel `name`, for a tuple of scalars and arrays."""
    if not isinstance(name, types.StringLiteral):
        return None
    check_types(name.literal_value, inputs, maximize)
    bits = result_bits(inputs.types[:2])
    known = isinstance(maximize, types.BooleanLiteral)
    with default_float_mode():  # tracing computes constants
        programs = [
            catalog.program(name.literal_value, bits, maximize.literal_value if known else upwards)
            for upwards in (True, False)
        ]
    up, down = map(register, programs)
    if not any(isinstance(kind, types.Array) for kind in inputs):
        return lambda name, inputs, maximize: (
            evaluate(up, inputs) if maximize else evaluate(down, inputs)
        )
    like = (np.dtype(f"float{bits}").type(0),) * len(programs[0].outputs)

    def implementation(name: Any, inputs: Any, maximize: Any) -> Any:
        shape = common_shape(inputs)
        results = allocate(shape, like)
        operands = _all_flat(inputs + results, shape)
        if maximize:
            evaluate_arrays(up, operands)
        else:
            evaluate_arrays(down, operands)
        return results

    return implementation


def compiles_as(template: Callable[[str], Callable[..., Any]]) -> Callable[[Function], Function]:
    """Make a public function callable from compiled code, with the body `template(its name)`."""

    def decorate(function: Function) -> Function:
        body = template(function.__name__)

        def typer(*args: Any, **keywords: Any) -> Any:
            return body

        typer.__wrapped__ = body  # type: ignore[attr-defined]
        overload(function, jit_options=INLINED, prefer_literal=True, strict=False)(typer)
        return function

    return decorate


def of_z(name: str) -> Callable[..., Any]:
    return lambda z, out=None: deliver(call_kernel(name, (z,), True), out)


def of_incumbent(name: str) -> Callable[..., Any]:
    return lambda mean, std, best, maximize=True, out=None: deliver(
        call_kernel(name, (mean, std, best), maximize), out
    )
