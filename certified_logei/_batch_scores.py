"""The batch kernels on checked NumPy arrays. The caller sets the default floating-point mode."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from certified_logei import _arguments
from certified_logei import _batch_arguments as rules
from certified_logei._arguments import FLOAT32, FLOAT64, Array
from certified_logei._batch_arguments import Shape, plain_floats
from certified_logei_kernels import batch as kernels
from certified_logei_kernels.compiled import entry_point

Constraints = Iterable[ArrayLike] | None
Smoothing = tuple[bool, float, float, ArrayLike]  # fat, tau_relu, tau_max, eta
# What a kernel gets in place of an array that is not wanted, by item size and then by rank.
_NONE = {t.itemsize: [np.empty((0,) * rank, t) for rank in range(4)] for t in (FLOAT32, FLOAT64)}
_NO_LIMITS: dict[str, Array] = {}


class _Plan(NamedTuple):
    """All that `scores` can check and decide without the numbers."""

    raises: bool
    sign: float
    etas: Array
    tau_relu: float
    tau_max: float
    draw_levels: Callable[..., None]
    average: Callable[..., bool]
    table_shape: tuple[int, int]
    per_draw: bool  # one incumbent for each draw, or one for all


def _plan(
    shape: Shape,
    best_shape: Shape,
    itemsize: int,
    count: int,
    maximize: bool,
    nan_policy: str,
    smoothing: Smoothing,
) -> _Plan:
    """`count` is of constraints."""
    raises, sign = _options(maximize, nan_policy)
    rules.check_samples(shape)
    rules.check_best("best", best_shape, shape)
    fat, tau_relu, tau_max, eta = smoothing
    etas = np.array(rules.etas(eta, count), FLOAT64)
    tau_relu, tau_max = map(rules.temperature, ("tau_relu", "tau_max"), (tau_relu, tau_max))
    draw_levels = entry_point(kernels.draw_levels(8 * itemsize, rules.check_fat(fat)))
    average = entry_point(kernels.average_draws(8 * itemsize))
    table_shape = math.prod(shape[:-1]), shape[-1]
    per_draw = math.prod(best_shape[1:]) == 1
    return _Plan(raises, sign, etas, tau_relu, tau_max, draw_levels, average, table_shape, per_draw)


remembered_plan: Callable[..., _Plan] = functools.lru_cache(maxsize=256)(_plan)


def _options(maximize: bool, nan_policy: str) -> tuple[bool, float]:
    raises = nan_policy == "raise" or _arguments.raises_on_nan(nan_policy)
    return raises, 1.0 if maximize is True or _arguments.check_direction(maximize) else -1.0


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
    y, incumbent = plain_floats("samples", samples), plain_floats("best", best)
    shape, dtype, limits = y.shape, y.dtype, _NO_LIMITS
    if constraints is not None:
        rules.check_samples(shape)
        limits = rules.listed("constraints", constraints, shape, plain_floats)
    fat, tau_relu, tau_max, eta = smoothing
    are_plain = (
        type(tau_relu) is type(tau_max) is type(eta) is float
        and type(maximize) is type(fat) is bool
        and type(nan_policy) is str
    )
    plan = (remembered_plan if are_plain else _plan)(
        shape, incumbent.shape, y.itemsize, len(limits), maximize, nan_policy, smoothing
    )
    value, nothing = np.empty(shape[1:-1], dtype), _NONE[y.itemsize]
    d_samples = np.empty(shape, dtype) if depth else nothing[2]
    d_constraints = np.empty((len(limits), *shape), dtype) if depth == 2 else nothing[3]
    valid, d_best = fill(plan, y, incumbent, limits, value, d_samples, d_constraints)
    if plan.raises and not valid:
        _arguments.check_values({"samples": y, "best": incumbent, **limits})
    return value, d_samples, d_best, d_constraints


def fill(
    plan: _Plan,
    samples: Array,
    best: Array,
    limits: Mapping[str, Array],
    value: Array,
    d_samples: Array | None = None,
    d_constraints: Array | None = None,
) -> tuple[bool, Array]:
    """Fill the contiguous results that are not empty. Gives whether all is valid, and d_best."""
    _, sign, etas, tau_relu, tau_max, draw_levels, average, table_shape, per_draw = plan
    levels = np.empty(samples.shape[:-1])
    if not table_shape[0]:
        return False, levels
    flat = levels.ravel()
    if per_draw and best.dtype is FLOAT64:
        incumbents = best.ravel()
    else:
        levels[...], incumbents = best, flat
    _, _, d_table, d_tables = _NONE[samples.itemsize]
    if d_samples is not None and d_samples.size:
        d_table = d_samples.reshape(table_shape)
    if d_constraints is not None and d_constraints.size:
        d_tables = d_constraints.reshape(len(limits), *table_shape)
    stack = rules.stacked(limits, samples.shape) if limits else _NONE[8][3]
    table = samples.ravel().reshape(table_shape)
    draw_levels(table, incumbents, stack, etas, tau_relu, tau_max, sign, flat, d_table, d_tables)
    return average(flat, sign, value.ravel(), d_table, d_tables), levels


def fill_best(
    baseline: Array,
    sign: float,
    best: Array,
    stack: Array = _NONE[8][3],
    shares: Array = _NONE[8][2],
) -> bool:
    """Replace each fallback in `best` by the best feasible point. Says whether none is NaN."""
    table = np.ascontiguousarray(baseline, FLOAT64).reshape(best.size, baseline.shape[-1])
    valid: bool = _incumbents()(table, stack, sign, best.ravel(), shares)
    return valid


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

    stack = rules.stacked(known, given) if known else _NONE[8][3]
    shares = np.empty((best.size, given[-1])) if with_shares else _NONE[8][2]
    valid = fill_best(observed, sign, best, stack, shares)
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
