"""Smoothed Monte Carlo log EI of a batch of points, from joint posterior draws."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certified_logei import _arguments
from certified_logei._arguments import FLOAT64, Array
from certified_logei._batch_arguments import ETA, TAU_MAX, TAU_RELU
from certified_logei._batch_jit import of_baseline, of_best
from certified_logei._batch_scores import Constraints, Smoothing, noisy_arguments, scores
from certified_logei._jit import compiles_as
from certified_logei.analytic import NanPolicy
from certified_logei_kernels.float_mode import exchange_mode

__all__ = ["ETA", "TAU_MAX", "TAU_RELU", "q_log_ei", "q_log_ei_grad", "q_log_nei", "q_log_nei_grad"]


@compiles_as(of_best)
def q_log_ei(
    samples: ArrayLike,
    best: ArrayLike,
    *,
    constraints: Constraints = None,
    maximize: bool = True,
    fat: bool = True,
    tau_relu: float = TAU_RELU,
    tau_max: float = TAU_MAX,
    eta: ArrayLike = ETA,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
) -> Any:
    """The smoothed log Expected Improvement of batches of q points: BoTorch's qLogEI.

    Parameters
    ----------
    samples : array_like, shape (S, ..., q)
        Draws from the joint posterior of each batch's points. They set the result's type.
    best : array_like
        The incumbent: a scalar, or an array with all of the axes (S, ...), of which any may have
        length 1. It is never rounded to a narrower type.
    constraints : sequence of array_like, optional
        For each constraint, its values in the same draws and shape. At most 0 is feasible.
    maximize : bool
        False counts values below `best` as the improvement.
    fat : bool
        Smooth with polynomial tails, whose gradients do not vanish, or with exponential ones.
    tau_relu, tau_max, eta : float
        The temperatures of the improvement, of the maximum over the batch and of feasibility,
        each between 1e-20 and 1e20. `eta` may have an entry for each constraint.
    out : ndarray, optional
        Where to put the result; a tuple of arrays for a `_grad` function.
    nan_policy : {"raise", "propagate"}
        A NaN or an infinity raises ValueError, or gives NaN for that batch.

    Returns
    -------
    float or ndarray, shape (...)

    Examples
    --------
    >>> round(q_log_ei([[1.0, 3.0], [-2.0, -1.0]], 0.0), 4)  # about log((3 + 0) / 2)
    0.4055
    """
    smoothing = fat, tau_relu, tau_max, eta
    return _results(samples, best, constraints, None, maximize, smoothing, nan_policy, 0, out)


@compiles_as(of_best)
def q_log_ei_grad(
    samples: ArrayLike,
    best: ArrayLike,
    *,
    constraints: Constraints = None,
    maximize: bool = True,
    fat: bool = True,
    tau_relu: float = TAU_RELU,
    tau_max: float = TAU_MAX,
    eta: ArrayLike = ETA,
    full: bool = False,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
) -> Any:
    """(value, d_samples) of `q_log_ei`. The value has the same bits.

    With `full`, d_best of shape (S, ...) and d_constraints of shape (K, S, ..., q) follow. Sum
    them over the axes along which the argument was broadcast.

    Examples
    --------
    >>> value, d_samples = q_log_ei_grad([[1.0, 3.0], [-2.0, -1.0]], 0.0)
    >>> d_samples.round(3).tolist()
    [[0.0, 0.333], [0.0, 0.0]]
    """
    smoothing = fat, tau_relu, tau_max, eta
    depth = 2 if full else 1
    return _results(samples, best, constraints, None, maximize, smoothing, nan_policy, depth, out)


@compiles_as(of_baseline)
def q_log_nei(
    samples: ArrayLike,
    baseline: ArrayLike,
    *,
    constraints: Constraints = None,
    baseline_constraints: Constraints = None,
    fallback: ArrayLike | None = None,
    maximize: bool = True,
    fat: bool = True,
    tau_relu: float = TAU_RELU,
    tau_max: float = TAU_MAX,
    eta: ArrayLike = ETA,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
) -> Any:
    """`q_log_ei` against each draw's best feasible baseline point: BoTorch's qLogNEI.

    Parameters
    ----------
    baseline : array_like, shape (S, n) or (S, ..., n)
        The points observed so far, drawn jointly with `samples`.
    baseline_constraints : sequence of array_like, optional
        Each of `constraints` at the baseline points, in the shape of `baseline`.
    fallback : array_like, optional
        The incumbent of a draw with no feasible baseline point. Without it, such a draw is invalid.

    The other parameters are those of `q_log_ei`.

    Examples
    --------
    >>> round(q_log_nei([[1.0, 3.0], [-2.0, -1.0]], [[0.0, 2.0], [-4.0, -3.0]]), 4)
    0.4055
    """
    smoothing, noisy = (fat, tau_relu, tau_max, eta), (baseline_constraints, fallback)
    return _results(samples, baseline, constraints, noisy, maximize, smoothing, nan_policy, 0, out)


@compiles_as(of_baseline)
def q_log_nei_grad(
    samples: ArrayLike,
    baseline: ArrayLike,
    *,
    constraints: Constraints = None,
    baseline_constraints: Constraints = None,
    fallback: ArrayLike | None = None,
    maximize: bool = True,
    fat: bool = True,
    tau_relu: float = TAU_RELU,
    tau_max: float = TAU_MAX,
    eta: ArrayLike = ETA,
    full: bool = False,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
) -> Any:
    """(value, d_samples) of `q_log_nei`. The value has the same bits.

    With `full`, d_baseline of shape (S, ..., n) and d_constraints of shape (K, S, ..., q) follow.

    Examples
    --------
    >>> q_log_nei_grad([[3.0]], [[0.0, 1.0]], full=True)[2].round(4).tolist()
    [[-0.0, -0.5]]
    """
    smoothing, noisy = (fat, tau_relu, tau_max, eta), (baseline_constraints, fallback)
    depth = 2 if full else 1
    return _results(
        samples, baseline, constraints, noisy, maximize, smoothing, nan_policy, depth, out
    )


def _results(
    samples: ArrayLike,
    best: ArrayLike,
    constraints: Constraints,
    noisy: tuple[Constraints, ArrayLike | None] | None,
    maximize: bool,
    smoothing: Smoothing,
    nan_policy: str,
    depth: int,
    out: Any,
) -> Any:
    """With `noisy`, the baseline's constraints and the fallback, `best` is the baseline."""
    mode = exchange_mode(0)  # as `default_float_mode`, which costs more than a small call does
    try:
        if noisy:
            samples, best, constraints, shares = noisy_arguments(
                samples, best, constraints, *noisy, maximize, nan_policy, depth == 2
            )
        results = scores(samples, best, constraints, maximize, smoothing, nan_policy, depth)
        if depth < 2:
            if out is None and results[0].ndim:
                return results[:2] if depth else results[0]
            return _deliver(results[: depth + 1], out)
        value, d_samples, d_best, d_constraints = results
        with np.errstate(all="ignore"):
            d_best = (d_best[..., None] * shares if noisy else d_best).astype(
                value.dtype, copy=False
            )
        return _deliver((value, d_samples, d_best, d_constraints), out)
    finally:
        exchange_mode(mode)


def _deliver(results: tuple[Array, ...], out: Any) -> Any:
    value = results[0]
    if out is None:
        if not value.shape:
            results = (value.item() if value.dtype == FLOAT64 else value[()], *results[1:])
        return results if len(results) > 1 else results[0]
    outputs = out if isinstance(out, tuple) else (out,)
    if len(outputs) != len(results):
        raise TypeError(f"out must hold {len(results)} NumPy array(s).")
    for array, result in zip(outputs, results, strict=True):
        _arguments.check_outputs(array, 1, result.shape, result.dtype)
    if any(np.shares_memory(a, b) for a, b in itertools.combinations(outputs, 2)):
        raise ValueError("The arrays in out overlap; each result needs its own.")
    for array, result in zip(outputs, results, strict=True):
        array[...] = result
    return outputs if len(outputs) > 1 else outputs[0]
