"""log_nei's reduction, compiled: tile by tile, and always in float64 (proofs/composites.md)."""

import functools
from typing import Any

import numpy as np
from numba import types

from certified_logei_kernels import sums
from certified_logei_kernels.caching import cached_jit
from certified_logei_kernels.catalog import program
from certified_logei_kernels.coefficients import FLOAT64
from certified_logei_kernels.compiled import FLOATS, evaluate_arrays, register
from certified_logei_kernels.graph import trace
from certified_logei_kernels.sums import DIRECT_RANGE, LARGE_SHIFT, LIFT
from certified_logei_kernels.tiles import (
    Array,
    borrowed,
    fill,
    gather,
    helper,
    release,
    row_of,
    scatter_scaled,
    scratch,
    spread,
)

TILE, LARGEST_TILE = 4096, 32768  # terms at a time, in whole columns
VECTOR, SHORTEST_ROW, ROW = 32, 128, 256  # columns; rows of whole vectors are read in place
# This many deviations short of the incumbent, with a deviation below the second number, an EI is
# under 2**-950. So 2**40 of them still sum to less than 1 / DIRECT_RANGE.
REMOTE, REMOTE_STD = 38.0, 2.0**100


@helper
def _add_rows(tile: Array, rows: int, total: Array, excess: Array) -> None:
    """Compensated sums (Kahan), in the order of the terms."""
    for term in range(rows):
        row = tile[term * len(total) :]
        for j in range(len(total)):
            step, before = row[j] - excess[j], total[j]
            total[j] = after = before + step
            excess[j] = (after - before) - step


@helper
def _repeat(row: Array, tile: Array) -> None:
    for start in range(0, len(tile), len(row)):
        target = tile[start:]
        for j in range(len(row)):
            target[j] = row[j]


@helper
def _all_remote(mean: Array, std: Array, best: Array, sign: float, start: int, stop: int) -> bool:
    """Whether these columns are all sure to need logs. Ordinary input ends it at once."""
    outer, inner = divmod(start, mean.shape[2])
    for _ in range(start, stop):
        for term in range(mean.shape[1]):
            shortfall = sign * (np.float64(best[outer, term, inner]) - mean[outer, term, inner])
            deviation = np.float64(std[outer, term, inner])
            if not (shortfall > REMOTE * deviation and deviation < REMOTE_STD):
                return False
        outer, inner = (outer, inner + 1) if inner + 1 < mean.shape[2] else (outer + 1, 0)
    return True


@functools.cache
def reduction(maximize: bool, gradient: bool, input_bits: tuple[int, ...], bits: int) -> Any:
    """A dispatcher for f(mean, std, best, box, values, d_mean, d_std, first, last) -> any NaN?

    The inputs broadcast to the shape `box`, with the terms along its middle axis. `values` is flat,
    and is filled from `first` to `last`. Without `gradient`, the derivatives are not touched.
    """
    log_ei, shifted_exp, log_mean = (
        register(program(name, 64, maximize)) for name in ("log_ei", "shifted_exp", "log_mean")
    )
    if gradient:
        direct = register(trace(sums.lifted_ei_grad, FLOAT64, maximize=maximize))
        slopes = register(program("term_slopes", 64, maximize))
        remote = register(program("remote_slopes", 64, maximize))
    else:
        direct, slopes, remote = register(program("ei", 64, maximize)), "", ""
    mean_type, std_type, best_type = (np.dtype(f"float{each}").type for each in input_bits)
    sign, layers = 1.0 if maximize else -1.0, 7 if gradient else 5

    def reduce_terms(
        given_mean: Array,
        given_std: Array,
        given_best: Array,
        box: tuple[int, int, int],
        values: Array,
        d_mean: Array,
        d_std: Array,
        first: int,
        last: int,
    ) -> bool:
        mean, std, best = spread(given_mean, box), spread(given_std, box), spread(given_best, box)
        _, count, length = box
        widest = min(max(TILE // count, ROW), max(LARGEST_TILE // count, 1))
        widest = min(widest - widest % VECTOR * (widest > VECTOR), last - first)
        owners = scratch(layers, -(-count * widest // 8) * 8), scratch(8, -(-widest // 8) * 8)
        space, lanes = borrowed(owners[0]), borrowed(owners[1])
        means, stds = space[0].view(mean_type), space[1].view(std_type)
        bests, terms, shifts = space[2].view(best_type), space[3], space[4]
        cdfs, densities = space[layers - 2], space[layers - 1]
        extreme, start, has_nan = lanes[5].view(np.intp), first, False
        outers, inners = lanes[6].view(np.uintp), lanes[7].view(np.uintp)
        while start < last:
            outer, inner = divmod(start, length)
            columns = min(widest, last - start)
            run = min(columns, length - inner) // VECTOR * VECTOR
            by_rows = run >= SHORTEST_ROW
            columns = run if by_rows else columns
            total, shift, excess = lanes[0][:columns], lanes[1][:columns], lanes[2][:columns]
            for j in range(columns):
                total[j] = shift[j] = excess[j] = 0.0

            if not _all_remote(mean, std, best, sign, start, start + columns):
                rows = 1 if by_rows else count
                size = rows * columns
                m, s, b, ei = means[:size], stds[:size], bests[:size], terms[:size]
                for term in range(0, count, rows):
                    if by_rows:
                        m = row_of(mean, outer, term, inner, means[:size])
                        s = row_of(std, outer, term, inner, stds[:size])
                        b = row_of(best, outer, term, inner, bests[:size])
                    else:
                        gather(mean, start, columns, means)
                        gather(std, start, columns, stds)
                        gather(best, start, columns, bests)
                    if gradient:
                        part = slice(term * size, (term + 1) * size)
                        evaluate_arrays(direct, (m, s, b, ei, cdfs[part], densities[part]))
                    else:
                        evaluate_arrays(direct, (m, s, b, ei))
                    _add_rows(ei, rows, total, excess)
                if gradient:
                    # 1 / (LIFT * total) as two factors, so that only a result can underflow.
                    early, late = excess, lanes[3][:columns]
                    for j in range(columns):
                        early[j] = (1.0 if total[j] > 1 else 1 / LIFT) / total[j]
                        late[j] = 1 / LIFT if total[j] > 1 else 1.0
                    scatter_scaled(cdfs, early, late, start, d_mean)
                    scatter_scaled(densities, early, late, start, d_std)

            found = 0
            for j in range(columns):
                if not 1 / DIRECT_RANGE < total[j] < DIRECT_RANGE:
                    extreme[found] = j
                    found += 1
            if found:  # these columns alone are packed into a tile and summed in logs
                size = count * found
                x, y, z = space[0][:size], space[1][:size], space[2][:size]
                logs, tops = terms[:size], shifts[:size]
                shifted, top, excess = lanes[3][:found], lanes[4][:found], lanes[2][:found]
                for k in range(found):
                    outers[k], inners[k] = divmod(start + extreme[k], length)
                    top[k], shifted[k], excess[k] = -np.inf, 0.0, 0.0
                for term in range(count):
                    for k in range(found):
                        one, other, at = outers[k], inners[k], np.uintp(term * found + k)
                        x[at], y[at] = mean[one, term, other], std[one, term, other]
                        z[at] = best[one, term, other]
                has_nan |= evaluate_arrays(log_ei, (x, y, z, logs))
                for term in range(count):
                    row = logs[term * found :]
                    for k in range(found):
                        top[k] = row[k] if (row[k] > top[k]) | np.isnan(row[k]) else top[k]
                _repeat(top, tops)
                evaluate_arrays(shifted_exp, (logs, tops, logs))
                _add_rows(logs, count, shifted, excess)
                for k in range(found):
                    shifted[k] = np.nan if np.isnan(top[k]) else shifted[k]
                    total[extreme[k]], shift[extreme[k]] = shifted[k], top[k]
                if gradient:
                    _repeat(shifted, logs)
                    u, v, far = cdfs[:size], densities[:size], False
                    evaluate_arrays(slopes, (x, y, z, logs, tops, u, v))
                    for k in range(found):
                        far |= not abs(top[k]) < LARGE_SHIFT
                    if far:
                        evaluate_arrays(remote, (x, y, z, logs, tops, u, v, u, v))
                    for term in range(count):
                        for k in range(found):
                            one, other, at = outers[k], inners[k], np.uintp(term * found + k)
                            d_mean[one, term, other], d_std[one, term, other] = u[at], v[at]

            counts, results = lanes[2][:columns], values[start:]
            fill(counts, float(count))
            evaluate_arrays(log_mean, (total, counts, shift, total))
            for j in range(columns):
                results[j] = total[j]
            start += columns
        release(owners)
        return has_nan

    inputs = [types.Array(FLOATS[each], 3, "A", readonly=True) for each in input_bits]
    outputs = [types.Array(FLOATS[bits], rank, "C") for rank in (1, 3, 3)]
    dispatcher = cached_jit(reduce_terms, (maximize, gradient, input_bits, bits))
    dispatcher.compile((*inputs, types.UniTuple(types.intp, 3), *outputs, types.intp, types.intp))
    dispatcher.disable_compile()
    return dispatcher
