"""The probability of an interval, and EI weighted by the probability of feasibility."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certified_logei import _arguments, _containers
from certified_logei._arguments import FLOAT64
from certified_logei._composite_jit import of_constraints
from certified_logei._elementwise import KERNEL, Elementwise
from certified_logei._jit import call_kernel, compiles_as, deliver
from certified_logei._results import handed_over
from certified_logei.analytic import NanPolicy
from certified_logei_kernels.float_mode import default_float_mode

Constraints = Iterable[Sequence[ArrayLike]]
_OBJECTIVE, _FIELDS = ("mean", "std", "best"), ("mean", "std", "lower", "upper")
_ADD_TERM = Elementwise("add_term", True)


def _of_interval(name: str) -> Callable[..., Any]:
    return lambda mean, std, lower, upper, out=None: deliver(
        call_kernel(name, (mean, std, lower, upper), True), out
    )


def _groups(args: Sequence[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objective's arguments and then each constraint's, with the prefix of their labels."""
    yield "", dict(zip(_OBJECTIVE, args[:3], strict=True))
    for k, start in enumerate(range(3, len(args), 4)):
        yield f"constraints[{k}].", dict(zip(_FIELDS, args[start : start + 4], strict=True))


def _flattened(constraints: Constraints) -> Iterator[Any]:
    for k, constraint in enumerate(constraints):
        if not isinstance(constraint, Sequence | np.ndarray) or len(constraint) != len(_FIELDS):
            raise ValueError(
                f"constraints[{k}] must be (mean, std, lower, upper). Put even a single "
                "constraint in a list."
            )
        yield from constraint


def _constrained(
    suffix: str, maximize: bool, out: Any, nan_policy: str, workers: Any, *args: Any
) -> Any:
    """The value or, with the suffix "_grad", the value and all derivatives in one tuple."""
    named = {prefix + name: x for prefix, group in _groups(args) for name, x in group.items()}
    call = functools.partial(_constrained, suffix, maximize, out, nan_policy, workers)
    if (result := _containers.dispatch(call, named, out)) is not None:
        return result
    raises = _arguments.raises_on_nan(nan_policy)
    with default_float_mode(), np.errstate(all="ignore"):
        arrays = {label: _arguments.as_floats(label, x) for label, x in named.items()}
        shape, dtype = _arguments.broadcast_shape(arrays), _arguments.result_dtype(*args[:2])
        count = 3 + (len(args) - 3) // 2 if suffix else 1
        if out is not None:
            out = _arguments.check_outputs(out, count, shape, dtype)
        high = low = np.zeros(shape) if shape else 0.0
        slopes: list[Any] = []
        for prefix, group in _groups(args):
            if dtype == FLOAT64:  # so that a float32 constraint does not limit the accuracy
                group["mean"] = arrays[prefix + "mean"].astype(FLOAT64, copy=False)
            kernel = KERNEL[("log_prob_between" if prefix else "log_ei") + suffix][maximize]
            results = kernel(tuple(group.values()), None, "propagate", workers)
            term, *gradient = results if suffix else (results,)
            high, low = _ADD_TERM((low, high, term), None, "propagate", workers)
            slopes += gradient
        invalid = np.isnan(high)
        clean = not invalid.any()
        if raises and not (clean and invalid.size):
            for prefix, group in _groups(list(arrays.values())):
                _arguments.check_values(group, prefix)
        results = [np.asarray(high)] + [
            slope
            if clean and shape and np.shape(slope) == shape
            else np.where(invalid, np.nan, slope)
            for slope in slopes
        ]
        return handed_over(results, dtype, out)


@compiles_as(_of_interval)
def log_prob_between(
    mean: ArrayLike,
    std: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """log P(lower <= Y <= upper) for a normal Y, however narrow or remote the interval.

    Parameters
    ----------
    mean, std : array_like
        They set the result's type. `std` = 0 is a point mass, and the interval includes its ends.
    lower, upper : array_like
        Either may be infinite. They are never rounded to a narrower type.
    out, nan_policy, workers
        As in `log_ei`.

    Returns
    -------
    float or ndarray
        Its error is counted in ulp of max(1, |exact|).

    Examples
    --------
    >>> round(log_prob_between(0.0, 1.0, 0.0, 1e-20), 4)
    -46.9706
    """
    return KERNEL["log_prob_between"][True]((mean, std, lower, upper), out, nan_policy, workers)


@compiles_as(_of_interval)
def log_prob_between_grad(
    mean: ArrayLike,
    std: ArrayLike,
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """(value, d_mean, d_std) of `log_prob_between`.

    Examples
    --------
    >>> [round(x, 4) for x in log_prob_between_grad(0.0, 1.0, 1.0, 2.0)]
    [-1.9958, 1.3832, 0.9859]
    """
    return KERNEL["log_prob_between_grad"][True](
        (mean, std, lower, upper), out, nan_policy, workers
    )


@compiles_as(of_constraints)
def log_constrained_ei(
    mean: ArrayLike,
    std: ArrayLike,
    best: ArrayLike,
    constraints: Constraints,
    *,
    maximize: bool = True,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """`log_ei` plus the `log_prob_between` of each constraint, summed with compensation.

    Parameters
    ----------
    mean, std, best, maximize, out, nan_policy, workers
        As in `log_ei`. The result's type follows this `mean` and `std`.
    constraints : iterable of (mean, std, lower, upper)
        Independent of the objective and of each other. In compiled code, a tuple of tuples.

    Returns
    -------
    float or ndarray
        Its error is counted in ulp of max(1, the sum of the terms' sizes).

    Examples
    --------
    >>> round(log_constrained_ei(0.0, 1.0, 0.0, [(0.0, 1.0, 1.0, 2.0)]), 4)
    -2.9147
    """
    args = mean, std, best, *_flattened(constraints)
    return _constrained("", maximize, out, nan_policy, workers, *args)


@compiles_as(of_constraints)
def log_constrained_ei_grad(
    mean: ArrayLike,
    std: ArrayLike,
    best: ArrayLike,
    constraints: Constraints,
    *,
    maximize: bool = True,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """(value, d_mean, d_std, [(d_mean_k, d_std_k), ...]) of `log_constrained_ei`.

    Every entry has the value's shape and type. `out` is a flat tuple of them, in that order.

    Examples
    --------
    >>> *_, slopes = log_constrained_ei_grad(0.0, 1.0, 0.0, [(0.0, 1.0, 1.0, 2.0)])
    >>> [round(x, 4) for x in slopes[0]]
    [1.3832, 0.9859]
    """
    args = mean, std, best, *_flattened(constraints)
    row = _constrained("_grad", maximize, out, nan_policy, workers, *args)
    return *row[:3], list(zip(row[3::2], row[4::2], strict=True))
