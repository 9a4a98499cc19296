"""Expected Improvement in the objective's own units, for a model of log y."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from certified_logei import _arguments, _containers
from certified_logei._elementwise import check_step, front_of, kernel_step
from certified_logei._front import Front
from certified_logei._front.recipes import Recipe, Step, result_bits
from certified_logei._jit import call_kernel, compiled_only, compiles_as, deliver
from certified_logei.analytic import NanPolicy
from certified_logei_kernels.float_mode import default_float_mode

_ONE_INCUMBENT = "Give exactly one of best= (the incumbent y*) and log_best= (its log)."
_NOT_POSITIVE = "a model of log y needs a positive incumbent. Shift the objective, or use log_ei"


def rounded_log(best: ArrayLike, nan_policy: str = "raise", workers: int | None = None) -> Any:
    """The `log_best` that `best=` stands for: its log, rounded once to float64.

    Examples
    --------
    >>> rounded_log(2.0)
    0.6931471805599453
    """
    with default_float_mode():
        array = _arguments.as_floats("best", best).astype(np.float64, copy=False)
        if _arguments.raises_on_nan(nan_policy):
            _arguments.refuse("best", array, array <= 0, _NOT_POSITIVE)
        return front_of("rounded_log").call(array, True, None, nan_policy, workers)


def _from_best(
    name: str, maximize: bool, out: Any, nan_policy: str, workers: Any, *args: Any
) -> Any:
    """The general way for `best=`."""
    mean, std, best = args
    named = {"mean": mean, "std": std, "best": best}
    call = functools.partial(_from_best, name, maximize, out, nan_policy, workers)
    if (result := _containers.dispatch(call, named, out)) is not None:
        return result
    if not isinstance(best, float) or not 0 < best < np.inf:
        _arguments.broadcast_shape({label: np.asarray(x) for label, x in named.items()})
    log_best = rounded_log(best, nan_policy, workers)
    return front_of(name).call(mean, std, log_best, maximize, out, nan_policy, workers)


def _fronts(name: str) -> tuple[Front, Front]:
    """For `log_best=` and for `best=`."""
    outputs, reads = front_of(name).output_count, (0, 1, "log_best")

    def logarithm() -> Step:
        return kernel_step("rounded_log", 64, True, [2], ["log_best"])

    def recipe(kinds: Sequence[int], maximize: bool) -> Recipe:
        bits = result_bits(kinds[:2])
        kernel = kernel_step(name, bits, maximize, reads, range(3, 3 + outputs))
        return Recipe(bits, [logarithm(), kernel])

    def checks() -> list[Step]:
        return [logarithm(), check_step(("mean", "std", "log_best"), name)._replace(reads=reads)]

    def general(*args: Any) -> Any:
        mean, std, best, maximize, out, nan_policy, workers = args
        return _from_best(name, maximize, out, nan_policy, workers, mean, std, best)

    return front_of(name), Front((3, outputs), recipe, checks, general, parts=[range(2, 3)])


_LOG_EI_LOGNORMAL = _fronts("log_ei_lognormal")
_LOG_EI_LOGNORMAL_GRAD = _fronts("log_ei_lognormal_grad")
_EI_LOGNORMAL = _fronts("ei_lognormal")
_EI_LOGNORMAL_GRAD = _fronts("ei_lognormal_grad")


@compiled_only
def _log_incumbent(best: Any, log_best: Any) -> Any:
    missing = [isinstance(kind, types.NoneType | types.Omitted) for kind in (best, log_best)]
    if missing[0] == missing[1]:
        raise TypeError(_ONE_INCUMBENT)
    if missing[0]:
        return lambda best, log_best: log_best
    if isinstance(best, types.Array):
        return lambda best, log_best: call_kernel("rounded_log", (best.astype(np.float64),), True)[
            0
        ]
    return lambda best, log_best: call_kernel("rounded_log", (np.float64(best),), True)[0]


def _of_log_model(name: str) -> Callable[..., Any]:
    return lambda mean, std, best=None, log_best=None, maximize=None, out=None: deliver(
        call_kernel(name, (mean, std, _log_incumbent(best, log_best)), maximize), out
    )


@compiles_as(_of_log_model)
def log_ei_lognormal(
    mean: ArrayLike,
    std: ArrayLike,
    *,
    best: ArrayLike | None = None,
    log_best: ArrayLike | None = None,
    maximize: bool,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """The log of Expected Improvement in the units of y, where the model describes log y.

    Parameters
    ----------
    mean, std : array_like
        The posterior of log y. They set the result's type. `std` may be 0.
    best, log_best : array_like
        Exactly one of them: the incumbent y*, which must be positive, or its log. `best` stands
        for its log rounded to float64.
    maximize : bool
        True for E[max(Y - y*, 0)], False for E[max(y* - Y, 0)]. It has no default.
    out, nan_policy, workers
        As in `log_ei`.

    Returns
    -------
    float or ndarray
        Its error is counted in ulp of max(1, |exact|, log_best).

    Examples
    --------
    >>> round(log_ei_lognormal(0.0, 38.0, best=1.0, maximize=False), 4)
    -0.7144
    """
    if best is None and log_best is not None:
        return _LOG_EI_LOGNORMAL[0].call(mean, std, log_best, maximize, out, nan_policy, workers)
    if log_best is None and best is not None:
        return _LOG_EI_LOGNORMAL[1].call(mean, std, best, maximize, out, nan_policy, workers)
    raise TypeError(_ONE_INCUMBENT)


@compiles_as(_of_log_model)
def log_ei_lognormal_grad(
    mean: ArrayLike,
    std: ArrayLike,
    *,
    best: ArrayLike | None = None,
    log_best: ArrayLike | None = None,
    maximize: bool,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """(value, d_mean, d_std) of `log_ei_lognormal`. When minimising, d_std can be negative.

    Examples
    --------
    >>> [round(x, 4) for x in log_ei_lognormal_grad(0.0, 1.0, best=1.0, maximize=False)]
    [-1.4337, -1.0971, 0.5761]
    """
    if best is None and log_best is not None:
        return _LOG_EI_LOGNORMAL_GRAD[0].call(
            mean, std, log_best, maximize, out, nan_policy, workers
        )
    if log_best is None and best is not None:
        return _LOG_EI_LOGNORMAL_GRAD[1].call(mean, std, best, maximize, out, nan_policy, workers)
    raise TypeError(_ONE_INCUMBENT)


@compiles_as(_of_log_model)
def ei_lognormal(
    mean: ArrayLike,
    std: ArrayLike,
    *,
    best: ArrayLike | None = None,
    log_best: ArrayLike | None = None,
    maximize: bool,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """The exponential of `log_ei_lognormal`, with the same arguments.

    Examples
    --------
    >>> round(ei_lognormal(0.0, 1.0, best=1.0, maximize=False), 4)
    0.2384
    """
    if best is None and log_best is not None:
        return _EI_LOGNORMAL[0].call(mean, std, log_best, maximize, out, nan_policy, workers)
    if log_best is None and best is not None:
        return _EI_LOGNORMAL[1].call(mean, std, best, maximize, out, nan_policy, workers)
    raise TypeError(_ONE_INCUMBENT)


@compiles_as(_of_log_model)
def ei_lognormal_grad(
    mean: ArrayLike,
    std: ArrayLike,
    *,
    best: ArrayLike | None = None,
    log_best: ArrayLike | None = None,
    maximize: bool,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """(value, d_mean, d_std) of `ei_lognormal`.

    Examples
    --------
    >>> [round(x, 4) for x in ei_lognormal_grad(0.0, 1.0, best=1.0, maximize=False)]
    [0.2384, -0.2616, 0.1374]
    """
    if best is None and log_best is not None:
        return _EI_LOGNORMAL_GRAD[0].call(mean, std, log_best, maximize, out, nan_policy, workers)
    if log_best is None and best is not None:
        return _EI_LOGNORMAL_GRAD[1].call(mean, std, best, maximize, out, nan_policy, workers)
    raise TypeError(_ONE_INCUMBENT)
