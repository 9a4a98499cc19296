"""The batch functions inside a user's `numba.njit` code. Invalid values give NaN there."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from certified_logei import _batch_arguments as rules
from certified_logei._batch_arguments import COLDEST, ETA, HOTTEST, TAU_MAX, TAU_RELU, fits
from certified_logei._jit import compiled_only, result_bits
from certified_logei_kernels import batch as kernels

_BAD_SAMPLES = f"samples has the wrong shape; {rules.SAMPLES_RULE}."
_BAD_BEST = f"best or fallback has the wrong shape; {rules.BEST_RULE}."
_BAD_BASELINE = f"baseline has the wrong shape; {rules.BASELINE_RULE}."
_BAD_CONSTRAINT = f"A constraint has the wrong shape; {rules.CONSTRAINT_RULE}."
_BAD_ETA = f"eta has the wrong shape; {rules.ETA_RULE}."
_BAD_TEMPERATURE = f"tau_relu, tau_max or eta is out of range; {rules.TEMPERATURE_RULE}."


def _absent(kind: Any) -> bool:
    return isinstance(kind, types.NoneType | types.Omitted)


def _assign(target: Any, source: Any) -> Any:
    """`target[...] = source`, which takes Numba many seconds to compile."""
    whole = np.broadcast_to(source, target.shape)
    for index in np.ndindex(target.shape):
        target[index] = whole[index]
    return target


register_jitable(_assign)


@compiled_only
def _contiguous(array: Any, like: Any) -> Any:
    """`array`, C-contiguous and of the same type as `like`."""
    if array.dtype == like.dtype and array.layout == "C":
        return lambda array, like: array
    return lambda array, like: _assign(np.empty(array.shape, like.dtype), array)


@compiled_only
def _per_draw(best: Any, shape: Any) -> Any:
    """`best` as a new float64 array of this shape."""
    if _absent(best):
        return lambda best, shape: np.full(shape, math.nan)
    if not isinstance(best, types.Array) or best.ndim == 0:
        return lambda best, shape: np.full(shape, np.float64(np.asarray(best).item()))

    def implementation(best: Any, shape: Any) -> Any:
        if not fits(best.shape, shape):
            raise ValueError(_BAD_BEST)
        return _assign(np.empty(shape), best)

    if best.ndim != len(shape):
        raise TypeError(_BAD_BEST)
    return implementation


@compiled_only
def _stacked(constraints: Any, shape: Any) -> Any:
    if _absent(constraints):
        return lambda constraints, shape: np.empty((0, *shape))
    if not isinstance(constraints, types.Array | types.Sequence | types.UniTuple | types.ListType):
        raise TypeError("constraints must be one array, or a tuple or list of arrays of one type.")

    def implementation(constraints: Any, shape: Any) -> Any:
        stack = np.empty((len(constraints), *shape))
        for k in range(len(constraints)):
            if not fits(constraints[k].shape, shape):
                raise ValueError(_BAD_CONSTRAINT)
            _assign(stack[k], constraints[k])
        return stack

    return implementation


@compiled_only
def _temperatures(tau_relu: Any, tau_max: Any, eta: Any, count: Any) -> Any:
    def implementation(tau_relu: Any, tau_max: Any, eta: Any, count: int) -> Any:
        given = np.asarray(eta)
        if given.ndim and (given.ndim > 1 or given.size != count):
            raise ValueError(_BAD_ETA)
        valid = COLDEST <= tau_relu <= HOTTEST and COLDEST <= tau_max <= HOTTEST
        for each in given.flat:
            valid &= COLDEST <= each <= HOTTEST
        if not valid:
            raise ValueError(_BAD_TEMPERATURE)
        etas = np.empty(count)
        for k in range(count):
            etas[k] = given.ravel()[k if given.ndim else 0]
        return etas, np.float64(tau_relu), np.float64(tau_max)

    return implementation


@compiled_only
def _scores(
    samples: Any, best: Any, constraints: Any, maximize: Any, fat: Any, heat: Any, depth: Any
) -> Any:
    """As `_batch_scores.scores`."""
    if not isinstance(samples, types.Array) or samples.ndim < 2:
        raise TypeError(_BAD_SAMPLES)
    if not isinstance(samples.dtype, types.Float | types.Integer):
        raise TypeError(f"samples must hold real numbers, but its type is {samples.dtype}.")
    if not (isinstance(maximize, types.Boolean) and isinstance(fat, types.Boolean)):
        raise TypeError("maximize and fat must be True or False.")
    bits, known = result_bits([samples]), isinstance(fat, types.BooleanLiteral)
    if_fat, if_plain = (
        kernels.draw_levels(bits, fat.literal_value if known else form) for form in (True, False)
    )
    average, dtype = kernels.average_draws(bits), np.dtype(f"float{bits}").type

    def implementation(
        samples: Any, best: Any, constraints: Any, maximize: Any, fat: Any, heat: Any, depth: int
    ) -> Any:
        shape, sign = samples.shape, 1.0 if maximize else -1.0
        if shape[0] == 0 or shape[-1] == 0:
            raise ValueError(_BAD_SAMPLES)
        levels, stack = _per_draw(best, shape[:-1]), _stacked(constraints, shape)
        temperatures = _temperatures(heat[0], heat[1], heat[2], len(stack))
        rows, q, filled = levels.size, shape[-1], len(stack) if depth == 2 else 0
        value = np.empty(rows // shape[0], dtype)
        d_samples = np.empty((shape[0] if depth else 0, *shape[1:]), dtype)
        d_constraints = np.empty((filled, *shape), dtype)
        if rows:
            table, flat = _contiguous(samples, value).reshape(rows, q), levels.reshape(rows)
            inputs = (table, flat, stack.reshape(len(stack), rows, q), *temperatures, sign)
            d_tables = (
                d_samples.reshape(rows if depth else 0, q),
                d_constraints.reshape(filled, rows, q),
            )
            if fat:
                if_fat(*inputs, flat, *d_tables)
            else:
                if_plain(*inputs, flat, *d_tables)
            average(flat, sign, value, *d_tables)
        return value.reshape(shape[1:-1]), d_samples, levels, d_constraints

    return implementation


@compiled_only
def _best_feasible(
    baseline: Any,
    constraints: Any,
    fallback: Any,
    maximize: Any,
    samples: Any,
    others: Any,
    full: Any,
) -> Any:
    """As in `_batch_scores.noisy_arguments`. `others` are the constraints of `samples`."""
    if not isinstance(baseline, types.Array) or baseline.ndim not in (2, samples.ndim):
        raise TypeError(_BAD_BASELINE)
    incumbents, ones = kernels.incumbents(), (1,) * (samples.ndim - baseline.ndim)

    def implementation(
        baseline: Any,
        constraints: Any,
        fallback: Any,
        maximize: Any,
        samples: Any,
        others: Any,
        full: Any,
    ) -> Any:
        shape = baseline.shape[:1] + ones + baseline.shape[1:]
        if not (fits(shape[:-1], samples.shape[:-1]) and shape[0] == samples.shape[0]):
            raise ValueError(_BAD_BASELINE)
        stack = _stacked(constraints, baseline.shape)
        if len(stack) != _count(others):
            raise ValueError("constraints and baseline_constraints differ in length.")
        best, shares = (
            _per_draw(fallback, baseline.shape[:-1]),
            np.empty((shape[0] if full else 0, *shape[1:])),
        )
        rows, points = best.size, shape[-1]
        incumbents(
            _contiguous(baseline, best).reshape(rows, points),
            stack.reshape(len(stack), rows, points),
            1.0 if maximize else -1.0,
            best.reshape(rows),
            shares.reshape(rows if full else 0, points),
        )
        return best.reshape(shape[:-1]), shares

    return implementation


@compiled_only
def _count(constraints: Any) -> Any:
    return (lambda constraints: 0) if _absent(constraints) else lambda constraints: len(constraints)


@compiled_only
def _wanted(results: Any, shares: Any, grad: Any, full: Any) -> Any:
    """The tuple that the caller asked for. `shares` turns d_best into d_baseline."""
    if not isinstance(grad, types.BooleanLiteral):
        return None
    if not isinstance(full, types.BooleanLiteral):
        raise TypeError("In compiled code, full must be a constant.")
    if not full.literal_value:
        if grad.literal_value:
            return lambda results, shares, grad, full: results[:2]
        return lambda results, shares, grad, full: results[:1]

    def implementation(results: Any, shares: Any, grad: Any, full: Any) -> Any:
        value, d_samples, d_best, d_constraints = results
        return value, d_samples, _spread(d_best, shares).astype(value.dtype), d_constraints

    return implementation


@compiled_only
def _spread(d_best: Any, shares: Any) -> Any:
    if _absent(shares):
        return lambda d_best, shares: d_best
    return lambda d_best, shares: np.expand_dims(d_best, -1) * shares


@compiled_only
def _deliver(results: Any, out: Any) -> Any:
    if _absent(out):
        if len(results) == 1:
            return lambda results, out: _number(results[0])
        return lambda results, out: (_number(results[0]), *results[1:])
    if isinstance(out, types.Array):
        return lambda results, out: _deliver(results, (out,))
    if [(x.dtype, x.ndim) for x in out] != [(x.dtype, x.ndim) for x in results]:
        raise TypeError(f"out must hold {len(results)} array(s) like the results.")

    def implementation(results: Any, out: Any) -> Any:
        _copy(results, out)
        return _deliver(out, None)

    return implementation


@compiled_only
def _number(value: Any) -> Any:
    return (lambda value: value) if value.ndim else lambda value: value.item()


@compiled_only
def _copy(results: Any, out: Any) -> Any:
    """Checks every shape on the way in, and writes on the way out."""
    if len(results) == 0:
        return lambda results, out: None

    def implementation(results: Any, out: Any) -> None:
        if out[0].shape != results[0].shape:
            raise ValueError("out does not have the shape of the result.")
        _copy(results[1:], out[1:])
        _assign(out[0], results[0])

    return implementation


def of_best(name: str) -> Callable[..., Any]:
    grad = name.endswith("_grad")

    def body(
        samples: Any,
        best: Any,
        constraints: Any = None,
        maximize: bool = True,
        fat: bool = True,
        tau_relu: float = TAU_RELU,
        tau_max: float = TAU_MAX,
        eta: Any = ETA,
        full: bool = False,
        out: Any = None,
    ) -> Any:
        heat, depth = (tau_relu, tau_max, eta), 2 if full else int(grad)
        results = _scores(samples, best, constraints, maximize, fat, heat, depth)
        return _deliver(_wanted(results, None, grad, full), out)

    return body


def of_baseline(name: str) -> Callable[..., Any]:
    grad = name.endswith("_grad")

    def body(
        samples: Any,
        baseline: Any,
        constraints: Any = None,
        baseline_constraints: Any = None,
        fallback: Any = None,
        maximize: bool = True,
        fat: bool = True,
        tau_relu: float = TAU_RELU,
        tau_max: float = TAU_MAX,
        eta: Any = ETA,
        full: bool = False,
        out: Any = None,
    ) -> Any:
        best, shares = _best_feasible(
            baseline, baseline_constraints, fallback, maximize, samples, constraints, full
        )
        heat, depth = (tau_relu, tau_max, eta), 2 if full else int(grad)
        results = _scores(samples, best, constraints, maximize, fat, heat, depth)
        return _deliver(_wanted(results, shares, grad, full), out)

    return body
