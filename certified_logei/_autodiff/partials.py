"""Every function's value and partial derivatives in any of its operands, on NumPy arrays."""

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

import certified_logei as cl
from certified_logei._arguments import FLOAT32, FLOAT64, Array
from certified_logei._autodiff.operation import Operation
from certified_logei._batch_arguments import ETA
from certified_logei._batch_scores import noisy_arguments, scores
from certified_logei.lognormal import rounded_log
from certified_logei_kernels.float_mode import exchange_mode

Wanted = Sequence[bool]
# The value, then an entry for each operand, which may be None unless it is wanted.
Results = Sequence[Any]


_quietly = np.errstate(all="ignore")
_as_array = _quietly(np.asarray)


def evaluate(
    operation: Operation, bits: int, operands: Sequence[Any], wanted: Wanted
) -> list[Array]:
    """The value, then the wanted partial derivatives, as new arrays of `bits` bits."""
    mode = exchange_mode(0)  # as `default_float_mode`, which costs more than ten elements do
    try:
        args = [x[()] if type(x) is np.ndarray and not x.ndim else x for x in operands]
        derives = any(wanted[operation.typed_operands :])  # only those take arithmetic of NumPy's
        rule = (_QUIET_RULES if derives else _RULES)[operation.name]
        dtype = FLOAT32 if bits == 32 else FLOAT64
        if bits == 32:  # a Python number that a framework had to wrap still adapts
            args[:2] = [float(x) if type(x) is np.float64 else x for x in args[:2]]
        return [
            y if type(y) is np.ndarray and y.dtype is dtype else _as_array(y, dtype)
            for y in compress(rule(operation, args, wanted), (True, *wanted))
        ]
    finally:
        exchange_mode(mode)


def _call(name: str, wanted: Wanted, *args: Any, **options: Any) -> Results:
    if any(wanted):
        results: Results = getattr(cl, name + "_grad")(*args, **options)
        return results
    return (getattr(cl, name)(*args, **options),)


def _of_z(operation: Operation, args: list[Any], wanted: Wanted) -> Results:
    return _call(operation.name, wanted, *args, nan_policy=operation.nan_policy)


def _of_incumbent(operation: Operation, args: list[Any], wanted: Wanted) -> Results:
    name, maximize, nan_policy, _, axis = operation
    options = {"axis": axis} if axis else {}
    results = _call(name, wanted, *args, maximize=maximize, nan_policy=nan_policy, **options)
    return (*results, -results[1]) if wanted[2] else results


def _lognormal(operation: Operation, args: list[Any], wanted: Wanted) -> Results:
    name, maximize, nan_policy, keyword, _ = operation
    options = {"maximize": maximize, "nan_policy": nan_policy}
    results = _call(name, wanted, *args[:2], **{keyword: args[2]}, **options)
    if not wanted[2]:
        return results
    # The derivative of EI in best is -+P(improvement). For log EI it also equals 1 - d_mean in
    # log_best, which is the more accurate wherever that difference does not cancel.
    mean, std, incumbent = (np.asarray(x, FLOAT64) for x in args)
    log_best = rounded_log(incumbent, "propagate") if keyword == "best" else incumbent
    log_slope = cl.log_pi(mean, std, log_best, maximize=maximize, nan_policy="propagate")
    log_slope = np.where((std == 0) & (mean == log_best), -math.log(2), log_slope)
    if keyword == "log_best":
        log_slope = log_slope + log_best
    if name == "ei_lognormal":
        return *results, np.exp(log_slope) * (-1 if maximize else 1)
    log_ei, d_mean, _ = _call(name, wanted, mean, std, **{keyword: incumbent}, **options)
    direct = (1 - d_mean) / (incumbent if keyword == "best" else 1)
    return *results, np.where(maximize & (d_mean < 2), -np.exp(log_slope - log_ei), direct)


def _limits(args: Sequence[Any], wanted: Wanted) -> Results:
    """The derivatives of `log_prob_between` in lower and upper: -+density / probability."""
    if not any(wanted):
        return None, None
    mean, std, lower, upper = (np.asarray(x, FLOAT64) for x in args)
    log_p, d_mean, _ = cl.log_prob_between_grad(mean, std, lower, upper, nan_policy="propagate")
    z_lower, z_upper = (lower - mean) / std, (upper - mean) / std
    log_scale = log_p + np.log(std) + math.log(2 * math.pi) / 2
    inside = [np.exp(-z * z / 2 - log_scale) for z in (z_lower, z_upper)]
    # Outside, z**2 / 2 cancels log_p. There the two derivatives follow from their sum, -d_mean,
    # and from the ratio of the densities at the far limit and the near one.
    drop = np.where(std == 0, math.inf, (upper - lower) / std * abs(z_lower / 2 + z_upper / 2))
    drop = np.where(np.isinf(lower) | np.isinf(upper), math.inf, drop)
    near = abs(d_mean) / -np.expm1(-drop)
    far = np.where(drop == math.inf, 0.0, near * np.exp(-drop))
    below, above = mean < lower, mean > upper
    exact = below | above | (std == 0)
    at_lower = np.where(exact, np.where(mean <= lower, near, far), inside[0])
    at_upper = np.where(exact, np.where(mean <= lower, far, near), inside[1])
    empty = (lower == upper) & (std > 0)
    sizes = (np.where(empty, math.inf, size) for size in (at_lower, at_upper))
    return [
        np.where(np.isnan(log_p), math.nan, sign * s)
        for sign, s in zip((-1, 1), sizes, strict=True)
    ]


def _between(operation: Operation, args: list[Any], wanted: Wanted) -> Results:
    results = _call(operation.name, wanted, *args, nan_policy=operation.nan_policy)
    return *results, *_limits(args, wanted[2:])


def _constrained(operation: Operation, args: list[Any], wanted: Wanted) -> Results:
    name, maximize, nan_policy, _, _ = operation
    starts = range(3, len(args), 4)
    constraints = [tuple(args[i : i + 4]) for i in starts]
    results = _call(name, wanted, *args[:3], constraints, maximize=maximize, nan_policy=nan_policy)
    if not any(wanted):
        return results
    flat = [*results[:3], -results[1] if wanted[2] else None]
    for i, pair in zip(starts, results[3], strict=True):
        flat += [*pair, *_limits(args[i : i + 4], wanted[i + 2 : i + 4])]
    shape = np.shape(results[0])
    return [
        d if d is None or np.shape(d) == shape else np.broadcast_to(d, shape).copy() for d in flat
    ]


def _one_number(x: Any) -> Any:
    if type(x) is float:
        return x
    if np.size(x) != 1:
        raise ValueError("tau_relu, tau_max and eta must be the same throughout a call or a vmap.")
    return np.asarray(x).item()


def _per_draw(x: Any) -> Any:
    return x[..., 0] if type(x) is np.ndarray else x


def _draws_first(args: list[Any], axis: int) -> list[Any]:
    """The arrays, broadcast but for their last axis, and with vmap's axes behind the draws."""
    common = np.broadcast_shapes(*(np.shape(x)[:-1] for x in args))
    return [
        np.moveaxis(np.broadcast_to(x, (*common, x.shape[-1])), axis, 0) if np.ndim(x) else x
        for x in args
    ]


def _batch(operation: Operation, args: list[Any], wanted: Wanted) -> Results:
    """The operands are samples, best or baseline, tau_relu, tau_max, and (constraint, eta) pairs.

    In the noisy form each pair has the baseline's constraint third, and a fallback may come last.
    """
    name, maximize, nan_policy, variant, axis = operation
    step = 3 if name == "q_log_nei" else 2
    end = len(args) - (len(args) - 4) % step
    if wanted[2] or wanted[3] or any(wanted[5:end:step]):
        raise NotImplementedError("There is no derivative in tau_relu, tau_max or eta.")
    tau_relu, tau_max, *eta = map(_one_number, (args[2], args[3], *args[5:end:step]))
    mapped = args[0].ndim + axis  # vmap gives every operand that has axes the same number
    moved = _draws_first(args, axis) if mapped else args
    samples, best, constraints = moved[0], moved[1], moved[4:end:step]
    shares: Any = 1.0
    if name == "q_log_ei":
        best = _per_draw(best)
    else:
        fallback = _per_draw(moved[end]) if end < len(args) else None
        known, with_shares = moved[6:end:step], wanted[1] or any(wanted[end:])
        _, best, _, shares = noisy_arguments(
            samples, best, constraints, known, fallback, maximize, nan_policy, with_shares
        )
    depth = 2 if any(wanted[4:end:step]) else int(any(wanted))
    smoothing = variant == "fat", tau_relu, tau_max, eta or ETA
    value, d_samples, d_best, d_constraints = scores(
        samples, best, constraints, maximize, smoothing, nan_policy, depth
    )
    partials: list[Any] = [d_samples, *[None] * (len(args) - 1)]
    if wanted[1]:
        partials[1] = d_best[..., None] * shares
    for i, d in zip(range(4, end, step), d_constraints, strict=False):
        partials[i] = d if args[i].shape[-1] == d.shape[-1] else d.sum(-1, keepdims=True)
    if any(wanted[end:]):
        partials[end] = d_best[..., None] * ~shares.any(-1, keepdims=True)
    if mapped:
        partials = [
            np.moveaxis(d, 0, axis) if want else d for d, want in zip(partials, wanted, strict=True)
        ]
    return value, *partials


_RULES: dict[str, Callable[[Operation, list[Any], Wanted], Results]] = {
    "log_h": _of_z,
    "log_ei": _of_incumbent,
    "ei": _of_incumbent,
    "log_pi": _of_incumbent,
    "log_nei": _of_incumbent,
    "log_ei_lognormal": _lognormal,
    "ei_lognormal": _lognormal,
    "log_prob_between": _between,
    "log_constrained_ei": _constrained,
    "q_log_ei": _batch,
    "q_log_nei": _batch,
}
_QUIET_RULES = {name: _quietly(rule) for name, rule in _RULES.items()}
