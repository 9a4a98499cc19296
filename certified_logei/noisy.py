"""The log of a mean of Expected Improvements: fantasies, or an ensemble."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from certified_logei import _arguments, _containers, _threads
from certified_logei._arguments import FLOAT32, FLOAT64, Array
from certified_logei._batch_arguments import Shape, aligned_floats, fits
from certified_logei._jit import compiles_as
from certified_logei._noisy_jit import of_terms
from certified_logei._results import handed_over
from certified_logei.analytic import NanPolicy
from certified_logei_kernels import nei
from certified_logei_kernels.compiled import entry_point
from certified_logei_kernels.float_mode import exchange_mode

_NAMES = ("mean", "std", "best")
_PLAIN = {np.ndarray, float}
_NO_SLOPES = {dtype: (np.empty((0, 0, 0), dtype),) * 2 for dtype in (FLOAT32, FLOAT64)}


def _checked_axis(axis: int, shape: tuple[int, ...], best_shape: tuple[int, ...]) -> int:
    if len(best_shape) not in (0, len(shape)):
        raise ValueError(
            f"best has shape {best_shape}; log_nei needs a scalar or all {len(shape)} axes, so "
            "that it cannot pair with the wrong one. For one incumbent a row, use best[:, None]."
        )
    axis = normalize_axis_index(axis, len(shape))
    if shape[axis] == 0:
        raise ValueError(f"axis {axis} is empty; log_nei needs at least one term.")
    return axis


class _Plan(NamedTuple):
    """What follows from the arguments' shapes and types alone."""

    shape: Shape
    value_shape: Shape
    box: tuple[int, int, int]  # the axes before the terms as one, the terms, and the rest as one
    boxes: list[Shape | None]  # each argument's; None if it must be broadcast first
    reduction: Callable[..., bool]


@functools.lru_cache(maxsize=256)
def _plan(gradient: bool, axis: int, maximize: bool, dtype: Any, *layouts: Any) -> _Plan:
    """`layouts` holds the shape and the item size of each argument in turn."""
    shapes, sizes = layouts[::2], layouts[1::2]
    named = {name: SimpleNamespace(shape=each) for name, each in zip(_NAMES, shapes, strict=True)}
    shape = _arguments.broadcast_shape(named)
    axis = _checked_axis(axis, shape, shapes[2])

    def boxed(given: Shape) -> tuple[int, int, int]:
        full = (1,) * (len(shape) - len(given)) + given
        return math.prod(full[:axis]), full[axis], math.prod(full[axis + 1 :])

    box = boxed(shape)
    boxes = [each if fits(each, box) else None for each in map(boxed, shapes)]
    kernel = nei.reduction(maximize, gradient, tuple(8 * n for n in sizes), 8 * dtype.itemsize)
    return _Plan(shape, shape[:axis] + shape[axis + 1 :], box, list(boxes), entry_point(kernel))


def _checked_out(out: Any, gradient: bool, plan: _Plan, dtype: Any) -> tuple[Array, ...]:
    shapes = [plan.value_shape, *[plan.shape] * (2 * gradient)]
    targets = out if isinstance(out, tuple) else (out,)
    if len(targets) != len(shapes):
        raise TypeError(f"out must hold {len(shapes)} NumPy array(s).")
    for target, wanted in zip(targets, shapes, strict=True):
        _arguments.check_outputs(target, 1, wanted, dtype)
    if gradient:
        _arguments.check_outputs(targets[1:], 2, plan.shape, dtype)
    return targets


def _reduce(
    gradient: bool, axis: int, maximize: bool, out: Any, nan_policy: str, workers: Any, *args: Any
) -> Any:
    if not _PLAIN.issuperset(map(type, args)):
        call = functools.partial(_reduce, gradient, axis, maximize, out, nan_policy, workers)
        named = dict(zip(_NAMES, args, strict=True))
        if (result := _containers.dispatch(call, named, out, axis)) is not None:
            return result
    raises = _arguments.raises_on_nan(nan_policy)
    maximize = maximize is True or _arguments.check_direction(maximize)
    if workers is not None:
        _threads.thread_count(workers)
    mode = exchange_mode(0)  # as `default_float_mode`, which costs more than a small call does
    try:
        arrays = mean, std, best = list(map(aligned_floats, _NAMES, args))
        dtype = mean.dtype
        if not (mean is args[0] and std is args[1] and dtype is std.dtype):
            dtype = _arguments.result_dtype(*args[:2])
        layouts = mean.shape, mean.itemsize, std.shape, std.itemsize, best.shape, best.itemsize
        plan = _plan(gradient, operator.index(axis), maximize, dtype, *layouts)
        shape, value_shape = plan[:2]
        if out is not None:
            out = _checked_out(out, gradient, plan, dtype)
        value = np.empty(value_shape, dtype)
        results = (value, np.empty(shape, dtype), np.empty(shape, dtype)) if gradient else (value,)
        if not _run(plan, arrays, results, workers) and raises:
            _arguments.check_values(dict(zip(_NAMES, arrays, strict=True)))
        if out is None and value_shape:
            return results if gradient else value
        return handed_over(results, dtype, out)
    finally:
        exchange_mode(mode)


def fill(axis: int, maximize: bool, arrays: Sequence[Any], results: Sequence[Array]) -> bool:
    """`_run`, for a caller that has checked the arrays and set the default floating-point mode."""
    arrays = mean, std, best = list(map(np.asarray, arrays))
    layouts = mean.shape, mean.itemsize, std.shape, std.itemsize, best.shape, best.itemsize
    plan = _plan(len(results) > 1, axis, maximize, results[0].dtype, *layouts)
    return _run(plan, arrays, results, None)


def _run(plan: _Plan, arrays: Sequence[Array], results: Sequence[Array], workers: Any) -> bool:
    """Fill the contiguous value and any derivatives. True if the input is sure to be valid."""
    shape, _, box, boxes, reduction = plan
    if None in boxes:
        pairs = zip(arrays, boxes, strict=True)
        arrays = [x if own else np.broadcast_to(x, shape) for x, own in pairs]
    (mean, std, best), count, columns = arrays, box[1], box[0] * box[2]
    inputs = mean.reshape(boxes[0] or box), std.reshape(boxes[1] or box)
    if len(results) > 1:
        slopes: tuple[Array, ...] = results[1].reshape(box), results[2].reshape(box)
    else:
        slopes = _NO_SLOPES[results[0].dtype]
    operands = *inputs, best.reshape(boxes[2] or box), box, results[0].ravel(), *slopes
    if count * columns < _threads.SPLIT_FROM:
        return not reduction(*operands, 0, columns) and columns > 0
    return not _in_threads(reduction, operands, count, columns, workers)


def _in_threads(reduction: Any, operands: Any, count: int, columns: int, workers: Any) -> bool:
    def piece(start: int, stop: int) -> Any:
        return reduction(*operands, start // count, stop // count)

    return any(_threads.in_pieces(piece, count * columns, workers))


@compiles_as(of_terms)
def log_nei(
    mean: ArrayLike,
    std: ArrayLike,
    best: ArrayLike,
    *,
    axis: int = 0,
    maximize: bool = True,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """The log of the mean of Expected Improvement along `axis`.

    Parameters
    ----------
    mean, std, maximize, out, nan_policy, workers
        As in `log_ei`.
    best : array_like
        A scalar, or an array with every axis, so that it cannot pair with the wrong one.
    axis : int
        The axis of the fantasies, or of the ensemble's members.

    Returns
    -------
    float or ndarray
        The broadcast shape without `axis`. Its error is counted in ulp of max(1, |exact|).

    Examples
    --------
    >>> round(log_nei([0.0, 1.0], 1.0, 0.5), 4)
    -0.8034
    """
    return _reduce(False, axis, maximize, out, nan_policy, workers, mean, std, best)


@compiles_as(of_terms)
def log_nei_grad(
    mean: ArrayLike,
    std: ArrayLike,
    best: ArrayLike,
    *,
    axis: int = 0,
    maximize: bool = True,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """(value, d_mean, d_std) of `log_nei`. The derivatives have the whole broadcast shape.

    Examples
    --------
    >>> log_nei_grad([0.0, 1.0], 1.0, 0.5)[1].round(4).tolist()
    [0.3445, 0.7721]
    """
    return _reduce(True, axis, maximize, out, nan_policy, workers, mean, std, best)
