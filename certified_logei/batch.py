"""Smoothed Monte Carlo log EI of a batch of points, from joint posterior draws."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certified_logei import _arguments
from certified_logei import _batch_arguments as rules
from certified_logei._arguments import FLOAT64, Array
from certified_logei._batch_arguments import ETA, TAU_MAX, TAU_RELU, plain_floats
from certified_logei._batch_jit import of_baseline, of_best
from certified_logei._jit import compiles_as
from certified_logei.analytic import NanPolicy
from certified_logei_kernels import batch as kernels
from certified_logei_kernels.compiled import entry_point
from certified_logei_kernels.float_mode import default_float_mode

__all__ = ["ETA", "TAU_MAX", "TAU_RELU", "q_log_ei", "q_log_ei_grad", "q_log_nei", "q_log_nei_grad"]

Constraints = Iterable[ArrayLike] | None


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
    with default_float_mode():
        results = scores(samples, best, constraints, maximize, *smoothing, nan_policy, 0)
        return _deliver(results[:1], out)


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
    with default_float_mode(), np.errstate(all="ignore"):
        value, d_samples, d_best, d_constraints = scores(
            samples, best, constraints, maximize, *smoothing, nan_policy, 2 if full else 1
        )
        others = (d_best.astype(value.dtype, copy=False), d_constraints) if full else ()
        return _deliver((value, d_samples, *others), out)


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
    smoothing = fat, tau_relu, tau_max, eta
    with default_float_mode():
        y, limits, best, _ = noisy_arguments(
            samples, baseline, constraints, baseline_constraints, fallback, maximize, nan_policy
        )
        return _deliver(scores(y, best, limits, maximize, *smoothing, nan_policy, 0)[:1], out)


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
    smoothing = fat, tau_relu, tau_max, eta
    with default_float_mode(), np.errstate(all="ignore"):
        y, limits, best, shares = noisy_arguments(
            samples, baseline, constraints, baseline_constraints, fallback, maximize, nan_policy
        )
        value, d_samples, d_best, d_constraints = scores(
            y, best, limits, maximize, *smoothing, nan_policy, 2 if full else 1
        )
        if not full:
            return _deliver((value, d_samples), out)
        d_baseline = (d_best[..., None] * shares).astype(value.dtype, copy=False)
        return _deliver((value, d_samples, d_baseline, d_constraints), out)


def scores(
    samples: ArrayLike,
    best: ArrayLike,
    constraints: Constraints,
    maximize: bool,
    fat: bool,
    tau_relu: float,
    tau_max: float,
    eta: ArrayLike,
    nan_policy: str,
    depth: int,
) -> tuple[Array, Array, Array, Array]:
    """(value, d_samples, d_best in float64, d_constraints), in the default floating-point mode.

    `depth` 0 fills the value alone, 1 all but d_constraints, and 2 everything.
    """
    raises = _arguments.raises_on_nan(nan_policy)
    sign = 1.0 if _arguments.check_direction(maximize) else -1.0
    y, incumbent = plain_floats("samples", samples), plain_floats("best", best)
    rules.check_samples(y.shape)
    rules.check_best("best", incumbent.shape, y.shape)
    limits = rules.listed("constraints", constraints, y.shape, plain_floats)
    temperatures = (
        np.array(rules.etas(eta, len(limits)), FLOAT64),
        rules.temperature("tau_relu", tau_relu),
        rules.temperature("tau_max", tau_max),
    )
    fat, bits = rules.check_fat(fat), 8 * y.itemsize

    value, levels = np.empty(y.shape[1:-1], y.dtype), np.empty(y.shape[:-1])
    levels[...] = incumbent
    d_samples = np.empty(y.shape if depth else 0, y.dtype)
    d_constraints = np.empty((len(limits) if depth == 2 else 0, *y.shape), y.dtype)
    valid = False
    if y.size:
        rows, q = levels.size, y.shape[-1]
        table = np.require(y, requirements=("C", "A")).reshape(rows, q)
        stack = rules.stacked(limits, y.shape).reshape(-1, rows, q)
        d_tables = d_samples.reshape(-1, q), d_constraints.reshape(-1, rows, q)
        draw_levels = entry_point(kernels.draw_levels(bits, fat))
        draw_levels(table, stack, *temperatures, sign, levels.ravel(), *d_tables)
        average = entry_point(kernels.average_draws(bits))
        valid = average(levels.ravel(), sign, value.ravel(), *d_tables)
    if raises and not valid:
        _arguments.check_values({"samples": y, "best": incumbent, **limits})
    return value, d_samples, levels, d_constraints


def best_feasible(
    baseline: Array, limits: dict[str, Array], fallback: Any, maximize: bool, nan_policy: str
) -> tuple[Array, Array]:
    """Each draw's incumbent, and its derivative in the baseline points, both in float64."""
    raises = _arguments.raises_on_nan(nan_policy)
    sign = 1.0 if _arguments.check_direction(maximize) else -1.0
    best, shares = np.empty(baseline.shape[:-1]), np.empty(baseline.shape)
    best[...] = math.nan if fallback is None else fallback
    shape = best.size, baseline.shape[-1]
    entry_point(kernels.incumbents())(
        np.require(baseline, FLOAT64, ("C", "A")).reshape(shape),
        rules.stacked(limits, baseline.shape).reshape(len(limits), *shape),
        sign,
        best.ravel(),
        shares.reshape(shape),
    )
    if raises and fallback is not None:
        _arguments.check_values({"fallback": np.asarray(fallback)})
    if raises and np.isnan(best).any():
        _arguments.check_values({"baseline": baseline, **limits})
        draw = np.argwhere(np.isnan(best))[0, 0]
        raise ValueError(
            f"Draw {draw} has no feasible baseline point. Pass fallback=, a value worse than any "
            "plausible objective, as the incumbent of such draws."
        )
    return best, shares


def noisy_arguments(
    samples: ArrayLike,
    baseline: ArrayLike,
    constraints: Constraints,
    baseline_constraints: Constraints,
    fallback: ArrayLike | None,
    maximize: bool,
    nan_policy: str,
) -> tuple[Array, list[Array], Array, Array]:
    """The samples and their constraints, then `best_feasible` with the samples' axes."""
    y, observed = plain_floats("samples", samples), plain_floats("baseline", baseline)
    rules.check_samples(y.shape)
    shape = rules.baseline_shape(observed.shape, y.shape)
    limits = rules.listed("constraints", constraints, y.shape, plain_floats)
    known = rules.listed("baseline_constraints", baseline_constraints, observed.shape, plain_floats)
    rules.check_same_constraints(len(limits), len(known))
    if fallback is not None:
        fallback = plain_floats("fallback", fallback)
        rules.check_best("fallback", fallback.shape, observed.shape, "baseline")
    best, shares = best_feasible(observed, known, fallback, maximize, nan_policy)
    return y, list(limits.values()), best.reshape(shape[:-1]), shares.reshape(shape)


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
