"""The smoothed batch EI over joint draws, a cache-sized tile of draws at a time.

A row is one draw of one batch. A tile is transposed, so that rows lie along the vector axis and
the reduction over a batch's points is elementwise too.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from certified_logei_kernels import batch_terms as terms
from certified_logei_kernels.caching import cached_jit, jit_enabled
from certified_logei_kernels.compiled import FLOATS, evaluate, evaluate_arrays, register
from certified_logei_kernels.tiles import SHORT_RUN, Array, borrowed, fill, helper, release, scratch

TILE = 256  # rows
VECTOR = 32  # rows; whole vectors are read in place


def _array(kind: Any, rank: int, *, readonly: bool = False) -> Any:
    return types.Array(kind, rank, "C", readonly=readonly)


def _compiled(function: Any, key: object, *argument_types: Any) -> Any:
    dispatcher = cached_jit(function, key)
    dispatcher.compile(argument_types)
    dispatcher.disable_compile()
    return dispatcher


@helper
def _tile_width(rows: int) -> int:
    tiles = -(-rows // TILE)
    return rows if rows < VECTOR else -(-rows // (tiles * VECTOR)) * VECTOR


@helper
def _repeat(values: Array, times: int, start: int, sign: float, lane: Array) -> None:
    """sign * np.repeat(values, times), from `start` on."""
    index, used = divmod(start, times)
    if times == 1:
        for i in range(len(lane)):
            lane[i] = sign * values[np.uintp(start + i)]
    elif used + len(lane) <= times:
        fill(lane, sign * values[index])
    else:
        for i in range(len(lane)):
            lane[i], used = sign * values[np.uintp(index)], used + 1
            index, used = (index + 1, 0) if used == times else (index, used)


def _for_rows_of(step: Callable[..., None]) -> Any:
    """`step(q, ...)`, with q a constant if it is small: then rows move by shuffles, not gathers."""
    # Inlined by Numba itself: LLVM would first optimise the loop for any q.
    with jit_enabled():
        inlined = numba.njit(step, inline="always")

    def dispatch(q: int, source: Array, factor: Any, target: Array) -> None:
        if q == 1:
            inlined(np.intp(1), source, factor, target)
        elif q == 2:
            inlined(np.intp(2), source, factor, target)
        elif q == 3:
            inlined(np.intp(3), source, factor, target)
        elif q == 4:
            inlined(np.intp(4), source, factor, target)
        else:
            inlined(q, source, factor, target)

    dispatch.__qualname__ = f"{step.__name__}_dispatch"
    return helper(dispatch)


@_for_rows_of
def _to_lanes(q: int, rows: Array, sign: float, lanes: Array) -> None:
    for i in range(len(rows) // q):
        for j in range(q):
            lanes[j, i] = sign * rows[np.uintp(i * q + j)]


@_for_rows_of
def _to_rows(q: int, lanes: Array, factors: Array, rows: Array) -> None:
    for i in range(len(rows) // q):
        for j in range(q):
            rows[np.uintp(i * q + j)] = factors[j, i] * lanes[j, i]


@_for_rows_of
def _scale_rows(q: int, factors: Array, sign: float, rows: Array) -> None:
    for i in range(len(factors)):
        factor = sign * factors[i]
        for j in range(q):
            rows[np.uintp(i * q + j)] *= factor


@_for_rows_of
def _scale_and_sum(q: int, factors: Array, sign: float, rows: Array) -> None:
    """As `_scale_rows`; each factor then gives way to minus its row's sum."""
    for i in range(len(factors)):
        factor, total = sign * factors[i], 0.0
        for j in range(q):
            scaled = factor * rows[np.uintp(i * q + j)]
            rows[np.uintp(i * q + j)] = scaled
            total -= scaled
        factors[i] = total


@functools.cache
def draw_levels(bits: int, fat: bool) -> Any:
    """A dispatcher that puts each row's smoothed log utility in `levels`.

    Each of `incumbents` serves an equal run of rows; it may be `levels` itself. `sign` is -1 to
    minimise. Unless `d_samples` is empty, it and `d_constraints` receive each level's derivatives.
    """
    feasibility = register(terms.program(terms.feasibility, bits, fat=fat))
    free = register(terms.program(terms.utility, bits, fat=fat, constrained=False))
    constrained = register(terms.program(terms.utility, bits, fat=fat, constrained=True))
    share = register(terms.program(terms.share, bits, fat=fat))
    maximum = register(terms.program(terms.smoothed_maximum, bits))
    influence = register(terms.program(terms.influence))

    def levels_of_draws(
        samples: Array,
        incumbents: Array,
        constraints: Array,
        eta: Array,
        tau_relu: float,
        tau_max: float,
        sign: float,
        levels: Array,
        d_samples: Array,
        d_constraints: Array,
    ) -> None:
        count, (rows, q) = len(constraints), samples.shape
        width = _tile_width(rows)
        owner = scratch(13 + 3 * q + count * (q + 2), width)
        lanes = borrowed(owner)
        fill(lanes[0], 0.0)  # and the other inputs, which a short tile leaves partly unset
        fill(lanes[13 + 2 * q :].reshape(-1), 0.0)
        best, factor, exponent, penalty = lanes[0], lanes[1], lanes[2], lanes[3]
        top, lead, total, surplus, leaders = lanes[4], lanes[5], lanes[6], lanes[7], lanes[8]
        relu, inverse_relu, tau, inverse_tau = lanes[9], lanes[10], lanes[11], lanes[12]
        level, slope, rank = lanes[13:], lanes[13 + q :], lanes[13 + 2 * q :]
        etas, constraint_slope = lanes[13 + 3 * q :], lanes[13 + 3 * q + 2 * count :]
        fill(relu, tau_relu)
        fill(inverse_relu, 2 / tau_relu)
        fill(tau, tau_max)
        fill(inverse_tau, 1 / tau_max)
        for k in range(count):
            fill(etas[k], eta[k])
            fill(etas[count + k], 1 / eta[k])

        for start in range(0, rows, width):
            live = min(width, rows - start)  # the rest of the last tile is computed and ignored
            tile, tile_levels = slice(start, start + live), levels[start:]
            # Each sample gives way to its rank, and each constraint to its slope.
            _to_lanes(q, samples[tile].reshape(-1), sign, rank)
            for k in range(count):
                _to_lanes(q, constraints[k, tile].reshape(-1), 1.0, constraint_slope[k * q :])
            _repeat(incumbents, rows // len(incumbents), start, sign, best[:live])
            for i in range(width):
                top[i] = lead[i] = -math.inf
                total[i] = surplus[i] = leaders[i] = 0.0

            for j in range(q):
                product = (factor, exponent, penalty)
                if count:
                    for i in range(width):
                        factor[i], exponent[i], penalty[i] = 1.0, 0.0, 0.0
                for k in range(count):
                    given = (constraint_slope[k * q + j], etas[k], etas[count + k])
                    evaluate_arrays(feasibility, given + product + product + given[:1])
                point = (rank[j], best, relu, inverse_relu, factor, exponent, penalty, top, lead)
                results = (level[j], slope[j], rank[j], top, lead)
                if count:
                    evaluate_arrays(constrained, point + results)
                else:
                    evaluate_arrays(free, point + results)

            sums = (total, surplus, leaders)
            for j in range(q):  # each level gives way to its weight
                place = (level[j], top, rank[j], lead, inverse_tau)
                evaluate_arrays(share, place + sums + place[:1] + sums)
            evaluate_arrays(maximum, (top, tau, total, surplus, leaders, top, total, surplus))
            for i in range(live):
                tile_levels[i] = top[i]

            if len(d_samples):
                for j in range(q):
                    evaluate_arrays(influence, (level[j], rank[j], lead, surplus, total, level[j]))
                _to_rows(q, slope, level, d_samples[tile].reshape(-1))
                for k in range(len(d_constraints)):
                    _to_rows(
                        q, constraint_slope[k * q :], level, d_constraints[k, tile].reshape(-1)
                    )
        release(owner)

    result, double = FLOATS[bits], types.float64
    return _compiled(
        levels_of_draws,
        (bits, fat),
        _array(result, 2, readonly=True),
        _array(double, 1, readonly=True),
        _array(double, 3),
        _array(double, 1),
        *[double] * 3,
        _array(double, 1),
        _array(result, 2),
        _array(result, 3),
    )


@helper
def _plus(pair: tuple[float, float], term: float) -> tuple[float, float]:
    """Knuth's two-sum: the error must not grow with the draws."""
    before, low = pair
    after = before + term
    part = after - before
    return after, low + ((before - (after - part)) + (term - part))


@helper
def _add_draws(weights: Array, total: Array, low: Array) -> None:
    """In the order of the draws, so that a batch's sum does not depend on the other batches."""
    batches = len(total)
    if batches < SHORT_RUN:  # the sums stay in registers
        for b in range(batches):
            pair = total[b], low[b]
            for i in range(b, len(weights), batches):
                pair = _plus(pair, weights[np.uintp(i)])
            total[b], low[b] = pair
        return
    for start in range(0, len(weights), batches):
        draw = weights[start:]
        for b in range(batches):
            total[b], low[b] = _plus((total[b], low[b]), draw[b])


@functools.cache
def average_draws(bits: int) -> Any:
    """A dispatcher that puts the log mean of exp(`levels`) in `values`, and says if none is NaN.

    Unless `d_samples` is empty, the derivatives become those of `values`, and `levels` becomes
    the derivative in each row's incumbent.
    """
    weight = register(terms.program(terms.draw_weight, bits))
    log_mean = register(terms.program(terms.log_mean))

    def average(
        levels: Array, sign: float, values: Array, d_samples: Array, d_constraints: Array
    ) -> bool:
        batches, flat = len(values), borrowed(levels)
        draws = len(flat) // batches
        # Several whole draws at a time, so that few batches still fill vectors.
        width = batches * (VECTOR if batches < VECTOR else 1)
        owner = np.zeros((3, width))
        sums = borrowed(owner)
        top, total, low = sums[0], sums[1], sums[2]
        fill(top, -math.inf)
        for start in range(0, len(flat), width):
            run = flat[start : start + width]
            for i in range(len(run)):
                top[i] = run[i] if run[i] > top[i] else top[i]
        for b in range(batches):
            most = top[b]
            for i in range(b + batches, width, batches):
                most = top[i] if top[i] > most else most
            for i in range(b, width, batches):
                top[i] = most
        for start in range(0, len(flat), width):
            run = flat[start : start + width]
            for i in range(len(run)):
                run[i] = top[i] - run[i]
            evaluate_arrays(weight, (run, run))
            _add_draws(run, total[:batches], low)
        valid = True
        for b in range(batches):
            (value,) = evaluate(log_mean, (top[b], total[b] + low[b], draws))
            values[b], inverse = value, 1 / (total[b] + low[b])
            valid &= not math.isnan(value)
            for i in range(b, width, batches):
                total[i] = inverse

        q = d_samples.shape[1]
        for start in range(0, len(flat) if len(d_samples) else 0, width):
            run, rows = flat[start : start + width], slice(start, start + width)
            for i in range(len(run)):
                run[i] *= total[i]
            for k in range(len(d_constraints)):
                _scale_rows(q, run, 1.0, borrowed(d_constraints)[k, rows].reshape(-1))
            _scale_and_sum(q, run, sign, borrowed(d_samples)[rows].reshape(-1))
        release(owner)
        return valid

    result, double = FLOATS[bits], types.float64
    return _compiled(
        average,
        bits,
        _array(double, 1),
        double,
        _array(result, 1),
        _array(result, 2),
        _array(result, 3),
    )


@functools.cache
def incumbents() -> Any:
    """A dispatcher that puts each row's best feasible point in `best`, and says if none is NaN.

    `best` holds the fallback on entry, and gets NaN for invalid input. Unless `shares` is empty, it
    receives the derivative in each point: equal parts for ties, and 0 throughout after a fallback.
    """

    def best_feasible(
        baseline: Array, constraints: Array, sign: float, best: Array, shares: Array
    ) -> bool:
        rows, points = baseline.shape
        flat = baseline.reshape(-1)
        ranks, finite = np.empty(len(flat)), True  # an infeasible point ranks at -inf
        for i in range(len(flat)):
            ranks[i] = sign * flat[i]
            finite &= abs(flat[i]) < math.inf
        for k in range(len(constraints)):
            limits = constraints[k].reshape(-1)
            for i in range(len(flat)):
                ranks[i] = ranks[i] if limits[i] <= 0 else -math.inf
                finite &= abs(limits[i]) < math.inf
        table, has_nan = ranks.reshape(rows, points), False
        for row in range(rows):
            top = -math.inf
            for j in range(points):
                top = table[row, j] if table[row, j] > top else top
            found = top > -math.inf
            if found:
                best[row] = sign * top
            if not finite:
                for j in range(points):
                    valid = math.isfinite(baseline[row, j])
                    for k in range(len(constraints)):
                        valid &= math.isfinite(constraints[k, row, j])
                    best[row] = best[row] if valid else math.nan
            has_nan |= math.isnan(best[row])
            if len(shares):
                ties = 0
                for j in range(points):
                    ties += table[row, j] == top
                part = 1 / ties if found else 0.0
                for j in range(points):
                    shares[row, j] = part if table[row, j] == top else 0.0
        return not has_nan

    double = types.float64
    return _compiled(
        best_feasible,
        None,
        _array(double, 2, readonly=True),
        _array(double, 3),
        double,
        _array(double, 1),
        _array(double, 2),
    )
