"""The batch kernels on checked NumPy arrays. The caller sets the default floating-point mode."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from certified_logei import _arguments
from certified_logei import _batch_arguments as rules
from certified_logei._arguments import FLOAT32, FLOAT64, Array
from certified_logei._batch_arguments import plain_floats
from certified_logei_kernels import batch as kernels
from certified_logei_kernels.compiled import entry_point

Constraints = Iterable[ArrayLike] | None
Smoothing = tuple[bool, float, float, ArrayLike]  # fat, tau_relu, tau_max, eta
# What a kernel gets in place of an array that is not wanted, by item size and then by rank.
_NONE = {t.itemsize: [np.empty((0,) * rank, t) for rank in range(4)] for t in (FLOAT32, FLOAT64)}


@functools.cache
def _kernels(itemsize: int, fat: bool) -> tuple[Any, Any]:
    bits = 8 * itemsize
    return entry_point(kernels.draw_levels(bits, fat)), entry_point(kernels.average_draws(bits))


@functools.cache
def _incumbents() -> Any:
    return entry_point(kernels.incumbents())


def scores(
    samples: ArrayLike,
    best: ArrayLike,
    constraints: Constraints,
    maximize: bool,
    smoothing: Smoothing,
    nan_policy: str,
    depth: int,
) -> tuple[Array, Array, Array, Array]:
    """(value, d_samples, d_best in float64, d_constraints).

    `depth` 0 fills the value alone, 1 all but d_constraints, and 2 everything.
    """
    raises = _arguments.raises_on_nan(nan_policy)
    sign = 1.0 if maximize is True or _arguments.check_direction(maximize) else -1.0
    y, incumbent = plain_floats("samples", samples), plain_floats("best", best)
    shape, dtype = y.shape, y.dtype
    rules.check_shapes(shape, incumbent.shape)
    limits = rules.listed("constraints", constraints, shape, plain_floats)
    fat, tau_relu, tau_max, eta = smoothing
    etas = rules.etas(eta, len(limits))
    temperatures = rules.temperature("tau_relu", tau_relu), rules.temperature("tau_max", tau_max)
    draw_levels, average = _kernels(y.itemsize, rules.check_fat(fat))

    value, levels = np.empty(shape[1:-1], dtype), np.empty(shape[:-1])
    levels[...] = incumbent
    rows, q, valid = levels.size, shape[-1], False
    _, _, d_samples, d_constraints = _, _, d_table, d_tables = _NONE[y.itemsize]
    if depth:
        d_samples = np.empty(shape, dtype)
        d_table = d_samples.reshape(rows, q)
    if depth == 2:
        d_constraints = np.empty((len(limits), *shape), dtype)
        d_tables = d_constraints.reshape(len(limits), rows, q)
    if rows:
        _, eta_row, _, stack = _NONE[8]
        if limits:
            eta_row, stack = np.array(etas, FLOAT64), rules.stacked(limits, shape)
        table, flat = y.ravel().reshape(rows, q), levels.ravel()
        draw_levels(table, stack, eta_row, *temperatures, sign, flat, d_table, d_tables)
        valid = average(flat, sign, value.ravel(), d_table, d_tables)
    if raises and not valid:
        _arguments.check_values({"samples": y, "best": incumbent, **limits})
    return value, d_samples, levels, d_constraints


def noisy_arguments(
    samples: ArrayLike,
    baseline: ArrayLike,
    constraints: Constraints,
    baseline_constraints: Constraints,
    fallback: ArrayLike | None,
    maximize: bool,
    nan_policy: str,
    with_shares: bool,
) -> tuple[Array, Array, Constraints, Array]:
    """The samples, each draw's incumbent, the constraints, and the shares if they are wanted.

    The shares are the incumbent's derivatives in the baseline points. Both have the samples' axes.
    """
    y, observed = plain_floats("samples", samples), plain_floats("baseline", baseline)
    given = observed.shape
    shape = rules.checked_baseline(y.shape, given)
    limits = rules.listed("constraints", constraints, y.shape, plain_floats)
    known = rules.listed("baseline_constraints", baseline_constraints, given, plain_floats)
    rules.check_same_constraints(len(limits), len(known))
    best = np.empty(given[:-1])
    if fallback is None:
        best.fill(math.nan)
    else:
        fallback = plain_floats("fallback", fallback)
        rules.check_best("fallback", fallback.shape, given, "baseline")
        best[...] = fallback
    raises = _arguments.raises_on_nan(nan_policy)
    sign = 1.0 if maximize is True or _arguments.check_direction(maximize) else -1.0

    table = np.ascontiguousarray(observed, FLOAT64).reshape(best.size, given[-1])
    stack = rules.stacked(known, given) if known else _NONE[8][3]
    shares = np.empty(table.shape) if with_shares else _NONE[8][2]
    valid = _incumbents()(table, stack, sign, best.ravel(), shares)
    if raises and fallback is not None:
        _arguments.check_values({"fallback": np.asarray(fallback)})
    if raises and not valid:
        _arguments.check_values({"baseline": observed, **known})
        draw = np.argwhere(np.isnan(best))[0, 0]
        raise ValueError(
            f"Draw {draw} has no feasible baseline point. Pass fallback=, a value worse than any "
            "plausible objective, as the incumbent of such draws."
        )
    shares = shares.reshape(shape) if with_shares else shares
    return y, best.reshape(shape[:-1]), limits.values(), shares
