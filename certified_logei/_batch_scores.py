"""The batch kernels on checked NumPy arrays. The caller sets the default floating-point mode."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numba import types
from numpy.typing import ArrayLike

from certified_logei import _arguments
from certified_logei import _batch_arguments as rules
from certified_logei._arguments import FLOAT32, FLOAT64, Array
from certified_logei._batch_arguments import Shape, plain_floats
from certified_logei_kernels import batch as kernels
from certified_logei_kernels.caching import cached_jit
from certified_logei_kernels.compiled import entry_point

Constraints = Iterable[ArrayLike] | None
Smoothing = tuple[bool, float, float, ArrayLike]  # fat, tau_relu, tau_max, eta
# What a kernel gets in place of an array that is not wanted, by item size and then by rank.
_NONE = {t.itemsize: [np.empty((0,) * rank, t) for rank in range(4)] for t in (FLOAT32, FLOAT64)}
_NO_LIMITS: dict[str, Array] = {}


def _settings(
    shape: Shape,
    best_shape: Shape,
    itemsize: int,
    count: int,
    maximize: bool,
    nan_policy: str,
    smoothing: Smoothing,
) -> tuple[Any, ...]:
    """All that `scores` can check and decide without the numbers. `count` is of constraints."""
    raises, sign = _options(maximize, nan_policy)
    rules.check_samples(shape)
    rules.check_best("best", best_shape, shape)
    fat, tau_relu, tau_max, eta = smoothing
    etas = np.array(rules.etas(eta, count), FLOAT64)
    tau_relu, tau_max = map(rules.temperature, ("tau_relu", "tau_max"), (tau_relu, tau_max))
    draw_levels = entry_point(kernels.draw_levels(8 * itemsize, rules.check_fat(fat)))
    average = entry_point(kernels.average_draws(8 * itemsize))
    table_shape = math.prod(shape[:-1]), shape[-1]
    per_draw = len(best_shape) > 1 and math.prod(best_shape) == best_shape[0] > 1
    return raises, sign, etas, tau_relu, tau_max, draw_levels, average, table_shape, per_draw


_remembered_settings: Callable[..., tuple[Any, ...]] = functools.lru_cache(maxsize=256)(_settings)


def _options(maximize: bool, nan_policy: str) -> tuple[bool, float]:
    raises = nan_policy == "raise" or _arguments.raises_on_nan(nan_policy)
    return raises, 1.0 if maximize is True or _arguments.check_direction(maximize) else -1.0


@functools.cache
def _incumbents() -> Any:
    return entry_point(kernels.incumbents())


@functools.cache
def _repeater() -> Any:
    """Each draw's incumbent for all its batches. NumPy broadcasts along a short axis slowly."""

    def repeat(best: Array, levels: Array) -> None:
        batches = len(levels) // len(best)
        for draw in range(len(best)):
            for batch in range(batches):
                levels[np.uintp(draw * batches + batch)] = best[draw]

    given = types.Array(types.float64, 1, "C", readonly=True)
    return cached_jit(repeat, nogil=False).compile((given, types.float64[::1]))


def scores(
    samples: ArrayLike,
    best: ArrayLike,
    constraints: Constraints,
    maximize: bool,
    smoothing: Smoothing,
    nan_policy: str,
    depth: int,
    out: Sequence[Array] = (),
) -> tuple[Array, Array, Array, Array]:
    """(value, d_samples, d_best in float64, d_constraints).

    `depth` 0 fills the value alone, 1 all but d_constraints, and 2 everything. `out` may hold
    contiguous arrays for the value and, at depth 1, d_samples.
    """
    y, incumbent = plain_floats("samples", samples), plain_floats("best", best)
    shape, dtype, itemsize, limits = y.shape, y.dtype, y.itemsize, _NO_LIMITS
    if constraints is not None:
        rules.check_samples(shape)
        limits = rules.listed("constraints", constraints, shape, plain_floats)
    fat, tau_relu, tau_max, eta = smoothing
    are_plain = (
        type(tau_relu) is type(tau_max) is type(eta) is float
        and type(maximize) is type(fat) is bool
        and type(nan_policy) is str
    )
    raises, sign, etas, tau_relu, tau_max, draw_levels, average, table_shape, per_draw = (
        _remembered_settings if are_plain else _settings
    )(shape, incumbent.shape, itemsize, len(limits), maximize, nan_policy, smoothing)

    value, levels = out[0] if out else np.empty(shape[1:-1], dtype), np.empty(shape[:-1])
    flat, valid = levels.ravel(), False
    if per_draw and incumbent.dtype is FLOAT64:
        _repeater()(incumbent.ravel(), flat)
    else:
        levels[...] = incumbent
    _, _, d_samples, d_constraints = _, _, d_table, d_tables = _NONE[itemsize]
    if depth:
        d_samples = out[1] if out else np.empty(shape, dtype)
        d_table = d_samples.reshape(table_shape)
    if depth == 2:
        d_constraints = np.empty((len(limits), *shape), dtype)
        d_tables = d_constraints.reshape(len(limits), *table_shape)
    if table_shape[0]:
        stack = rules.stacked(limits, shape) if limits else _NONE[8][3]
        table = y.ravel().reshape(table_shape)
        draw_levels(table, stack, etas, tau_relu, tau_max, sign, flat, d_table, d_tables)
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
    limits = known = _NO_LIMITS
    if constraints is not None or baseline_constraints is not None:
        limits = rules.listed("constraints", constraints, y.shape, plain_floats)
        known = rules.listed("baseline_constraints", baseline_constraints, given, plain_floats)
        rules.check_same_constraints(len(limits), len(known))
    best = np.empty(shape[:-1])
    if fallback is None:
        best.fill(math.nan)
    else:
        fallback = plain_floats("fallback", fallback)
        rules.check_best("fallback", fallback.shape, given, "baseline")
        best.reshape(given[:-1])[...] = fallback
    raises, sign = _options(maximize, nan_policy)

    table = np.ascontiguousarray(observed, FLOAT64)
    if table.ndim > 2:
        table = table.reshape(best.size, given[-1])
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
    return y, best, limits.values() if limits else None, shares
