"""The probability of an interval, and EI weighted by the probability of feasibility."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certified_logei import _arguments, _containers
from certified_logei._arguments import Array
from certified_logei._composite_jit import of_constraints
from certified_logei._constrained import constrained_recipe, output_count
from certified_logei._elementwise import check_step, evaluate, front_of
from certified_logei._front import Front
from certified_logei._front.recipes import Step
from certified_logei._jit import call_kernel, compiles_as, deliver
from certified_logei.analytic import NanPolicy
from certified_logei_kernels.float_mode import default_float_mode

Constraints = Iterable[Sequence[ArrayLike]]
_OBJECTIVE, _FIELDS = ("mean", "std", "best"), ("mean", "std", "lower", "upper")
_SEQUENCES = (tuple, list, np.ndarray, Sequence)  # the slowest to test for comes last
_BETWEEN, _BETWEEN_GRAD = front_of("log_prob_between"), front_of("log_prob_between_grad")


def _of_interval(name: str) -> Callable[..., Any]:
    return lambda mean, std, lower, upper, out=None: deliver(
        call_kernel(name, (mean, std, lower, upper), True), out
    )


def _groups(args: Sequence[Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objective's arguments and then each constraint's, with the prefix of their labels."""
    yield "", dict(zip(_OBJECTIVE, args[:3], strict=True))
    for k, start in enumerate(range(3, len(args), 4)):
        yield f"constraints[{k}].", dict(zip(_FIELDS, args[start : start + 4], strict=True))


def _flattened(args: list[Any], constraints: Constraints) -> list[Any]:
    for constraint in constraints:
        if not isinstance(constraint, _SEQUENCES) or len(constraint) != 4:
            raise ValueError(
                f"constraints[{len(args) // 4}] must be (mean, std, lower, upper). Put even a "
                "single constraint in a list."
            )
        args.extend(constraint)
    return args


def _check_values(arrays: dict[str, Array]) -> None:
    for prefix, group in _groups(list(arrays.values())):
        _arguments.check_values(group, prefix)


def _constrained(
    suffix: str, maximize: bool, out: Any, nan_policy: str, workers: Any, *args: Any
) -> Any:
    """The general way to the value or, with the suffix "_grad", to all results in one tuple."""
    named = {prefix + name: x for prefix, group in _groups(args) for name, x in group.items()}
    call = functools.partial(_through_front, suffix, maximize, out, nan_policy, workers)
    if (result := _containers.dispatch(call, named, out)) is not None:
        return result
    options = _arguments.check_direction(maximize), out, nan_policy, workers
    with default_float_mode():
        front = (_GRADIENT if suffix else _VALUE)[len(args)]
        return evaluate(front, named, _check_values, *options, in_place=not suffix)


def _through_front(
    suffix: str, maximize: bool, out: Any, nan_policy: str, workers: Any, *args: Any
) -> Any:
    front = (_GRADIENT if suffix else _VALUE)[len(args)]
    return front.call(*args, maximize, out, nan_policy, workers)


def _front(suffix: str, inputs: int) -> Front:
    def checks() -> list[Step]:
        others = [check_step(_FIELDS, first=first) for first in range(3, inputs, 4)]
        return [check_step(_OBJECTIVE), *others]

    def general(*args: Any) -> Any:
        *values, maximize, out, nan_policy, workers = args
        return _constrained(suffix, maximize, out, nan_policy, workers, *values)

    counts = inputs, output_count(suffix, inputs)
    terms = [range(3), *(range(first, first + 4) for first in range(3, inputs, 4))]
    return Front(
        counts, functools.partial(constrained_recipe, suffix), checks, general, parts=terms
    )


class _Fronts(dict[int, Front]):
    """By the number of inputs."""

    def __init__(self, suffix: str) -> None:
        self.suffix = suffix

    def __missing__(self, inputs: int) -> Front:
        return self.setdefault(inputs, _front(self.suffix, inputs))


_VALUE, _GRADIENT = _Fronts(""), _Fronts("_grad")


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
    return _BETWEEN.call(mean, std, lower, upper, True, out, nan_policy, workers)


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
    return _BETWEEN_GRAD.call(mean, std, lower, upper, True, out, nan_policy, workers)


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
    args = _flattened([mean, std, best], constraints)
    front = _VALUE[len(args)]
    args += maximize, out, nan_policy, workers
    return front.call(*args)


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
    args = _flattened([mean, std, best], constraints)
    front = _GRADIENT[len(args)]
    args += maximize, out, nan_policy, workers
    row = front.call(*args)
    return row[0], row[1], row[2], [row[i : i + 2] for i in range(3, len(row), 2)]
