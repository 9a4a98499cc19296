"""The log of a mean of Expected Improvements: fantasies, or an ensemble."""

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from certified_logei import _arguments, _containers, _threads
from certified_logei._jit import compiles_as
from certified_logei._noisy_jit import of_terms
from certified_logei._results import handed_over
from certified_logei.analytic import NanPolicy
from certified_logei_kernels import nei
from certified_logei_kernels.float_mode import default_float_mode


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


def _reduce(
    gradient: bool, axis: int, maximize: bool, out: Any, nan_policy: str, workers: Any, *args: Any
) -> Any:
    named = dict(zip(("mean", "std", "best"), args, strict=True))
    call = functools.partial(_reduce, gradient, axis, maximize, out, nan_policy, workers)
    if (result := _containers.dispatch(call, named, out, axis)) is not None:
        return result
    raises, maximize = _arguments.raises_on_nan(nan_policy), _arguments.check_direction(maximize)
    if workers is not None:
        _threads.thread_count(workers)
    with default_float_mode():
        arrays = {name: _arguments.as_floats(name, x) for name, x in named.items()}
        shape, dtype = _arguments.broadcast_shape(arrays), _arguments.result_dtype(*args[:2])
        axis = _checked_axis(axis, shape, arrays["best"].shape)
        shapes = [shape[:axis] + shape[axis + 1 :], *[shape] * (2 * gradient)]
        if out is not None:
            out = out if isinstance(out, tuple) else (out,)
            if len(out) != len(shapes):
                raise TypeError(f"out must hold {len(shapes)} NumPy array(s).")
            for target, wanted in zip(out, shapes, strict=True):
                _arguments.check_outputs(target, 1, wanted, dtype)
            if gradient:
                _arguments.check_outputs(out[1:], 2, shape, dtype)

        count = shape[axis]
        box = math.prod(shape[:axis]), count, math.prod(shape[axis + 1 :])
        inputs = [
            np.broadcast_to(np.require(x, None, "A"), shape).reshape(box) for x in arrays.values()
        ]
        values = np.empty(box[0] * box[2], dtype)
        slopes = [np.empty(box if gradient else (0, 0, 0), dtype) for _ in range(2)]
        input_bits = tuple(8 * x.itemsize for x in inputs)
        reduction = nei.reduction(maximize, gradient, input_bits, 8 * dtype.itemsize)

        def piece(start: int, stop: int) -> Any:
            return reduction(*inputs, values, *slopes, start // count, stop // count)

        has_nan = any(_threads.in_pieces(piece, math.prod(box), workers))
        if raises and (has_nan or not values.size):
            _arguments.check_values(arrays)
        results = [y.reshape(each) for y, each in zip([values, *slopes], shapes, strict=False)]
        return handed_over(results, dtype, out)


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
