"""log_nei's reduction, compiled: tile by tile, and always in float64 (proofs/composites.md)."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable

from certified_logei_kernels.caching import cached_jit
from certified_logei_kernels.catalog import program
from certified_logei_kernels.compiled import FLOATS, evaluate_arrays, register

TILE = 4096  # terms at a time, in whole columns
# A sum of EIs within this factor of 1 lost nothing to underflow or overflow.
DIRECT_RANGE = 2.0**900
_step: Callable[[Callable[..., Any]], Callable[..., Any]] = register_jitable(
    fastmath=False, error_model="numpy"
)


@_step
def _gather(source: Any, start: int, tile: Any) -> None:
    """Copy columns of `source`, numbered through its first and last axes, into those of `tile`."""
    column = 0
    while column < tile.shape[1]:
        outer, inner = divmod(start + column, source.shape[2])
        run = min(source.shape[2] - inner, tile.shape[1] - column)
        for term in range(tile.shape[0]):
            for k in range(run):
                tile[term, column + k] = source[outer, term, inner + k]
        column += run


@_step
def _scatter(tile: Any, start: int, target: Any) -> None:
    for column in range(tile.shape[1]):
        outer, inner = divmod(start + column, target.shape[2])
        for term in range(tile.shape[0]):
            target[outer, term, inner] = tile[term, column]


@_step
def _sum_columns(tile: Any) -> Any:
    """Compensated sums (Kahan), in the order of the terms."""
    total, excess = np.zeros(tile.shape[1]), np.zeros(tile.shape[1])
    for term in range(tile.shape[0]):
        for column in range(tile.shape[1]):
            step = tile[term, column] - excess[column]
            before = total[column]
            total[column] = before + step
            excess[column] = (total[column] - before) - step
    return total


@_step
def _repeat(row: Any, tile: Any) -> None:
    for term in range(tile.shape[0]):
        for column in range(tile.shape[1]):
            tile[term, column] = row[column]


@functools.cache
def reduction(maximize: bool, gradient: bool, input_bits: tuple[int, ...], bits: int) -> Any:
    """A dispatcher for f(mean, std, best, values, d_mean, d_std, first, last) -> any NaN?

    The terms lie along the middle axis of three. `values` is flat, and is filled from `first` to
    `last`. Without `gradient`, the derivatives are not touched.
    """
    ei, log_ei, shifted_exp, log_mean = (
        register(program(name, 64, maximize))
        for name in ("ei", "log_ei", "shifted_exp", "log_mean")
    )
    slopes = register(program("term_slopes", 64, maximize)) if gradient else ""

    def reduce_terms(
        mean: Any, std: Any, best: Any, values: Any, d_mean: Any, d_std: Any, first: int, last: int
    ) -> bool:
        count, has_nan = mean.shape[1], False
        stride = max(1, TILE // count)
        space = np.empty((5, count * min(stride, last - first)))
        for start in range(first, last, stride):
            columns = min(stride, last - start)
            shape, size = (count, columns), count * columns
            means, stds, bests = space[0][:size], space[1][:size], space[2][:size]
            terms, shifts = space[3][:size], space[4][:size]
            tile = terms.reshape(shape)
            _gather(mean, start, means.reshape(shape))
            _gather(std, start, stds.reshape(shape))
            _gather(best, start, bests.reshape(shape))
            has_nan |= evaluate_arrays(ei, (means, stds, bests, terms))
            total, shift = _sum_columns(tile), np.zeros(columns)

            extreme = [j for j in range(columns) if not 1 / DIRECT_RANGE < total[j] < DIRECT_RANGE]
            if len(extreme):
                evaluate_arrays(log_ei, (means, stds, bests, terms))
                for j in extreme:
                    shift[j] = -np.inf
                    for term in range(count):
                        if tile[term, j] > shift[j] or np.isnan(tile[term, j]):
                            shift[j] = tile[term, j]
                _repeat(shift, shifts.reshape(shape))
                evaluate_arrays(shifted_exp, (terms, shifts, terms))
                shifted = _sum_columns(tile)
                for j in extreme:
                    total[j] = np.nan if np.isnan(shift[j]) else shifted[j]

            logs = np.full(columns, float(count))
            evaluate_arrays(log_mean, (total, logs, shift, logs))
            for j in range(columns):
                values[start + j] = logs[j]
            if gradient:
                _repeat(total, tile)
                _repeat(shift, shifts.reshape(shape))
                evaluate_arrays(slopes, (means, stds, bests, terms, shifts, means, stds))
                _scatter(means.reshape(shape), start, d_mean)
                _scatter(stds.reshape(shape), start, d_std)
        return has_nan

    inputs = [types.Array(FLOATS[each], 3, "A", readonly=True) for each in input_bits]
    outputs = [types.Array(FLOATS[bits], rank, "C") for rank in (1, 3, 3)]
    dispatcher = cached_jit(reduce_terms, (maximize, gradient, input_bits, bits))
    dispatcher.compile((*inputs, *outputs, types.intp, types.intp))
    dispatcher.disable_compile()
    return dispatcher
