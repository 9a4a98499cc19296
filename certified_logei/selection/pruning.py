"""One pass that drops the rows whose EI is provably below a threshold, with no log or division."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import from_dtype, types
from numba.extending import register_jitable

from certified_logei_kernels.caching import cached_jit
from certified_logei_kernels.compiled import entry_point

# With a = |z|, h(-a) is convex and falls, so it lies below its chords and then below a constant.
KNOTS = (0.0, 1.0, 2.5)
NEAR_HEIGHT, NEAR_SLOPE = 0.39895, 0.31562
MIDDLE_HEIGHT, MIDDLE_SLOPE = 0.13754, 0.05421
FAR_HEIGHT = 0.002005
# Where z * z > TAIL_FROM and z < 0, log h(z) < -z * z / 2 - TAIL_OFFSET.
TAIL_FROM, TAIL_OFFSET = 6.25, 3.07
# log(x) < LOG_SLOPE * (the high 32 bits of x) + LOG_OFFSET, for a normal float64.
LOG_SLOPE, LOG_OFFSET = math.log(2) / 2**20, 0.06 - 1023 * math.log(2)
LIFT = 2.0**-400  # added to std, so that its square cannot underflow
MARGIN = 2.0**-30  # relative; it covers every rounding here many times over
RUN = 1024  # rows whose verdicts are held at once
CROWDED = 24  # survivors of a run, past which a costlier test pays

Function = TypeVar("Function")


def _inlined(function: Function) -> Function:
    register_jitable(fastmath=False, error_model="numpy", forceinline=True)(function)
    return function


def limits(threshold: float) -> tuple[float, float]:
    """What the chords and the tail bound are compared with, for a threshold on log EI."""
    lowered = threshold - MARGIN * (1024 + abs(threshold))
    return math.exp(min(lowered, 700.0)), 2 * (LOG_OFFSET - TAIL_OFFSET - lowered)


@_inlined
def _below_chords(gap: float, lifted: float, ceiling: float) -> bool:
    room = ceiling - (gap if gap > 0.0 else 0.0)
    return (
        (NEAR_HEIGHT * lifted - NEAR_SLOPE * abs(gap) < room)
        & (MIDDLE_HEIGHT * lifted - MIDDLE_SLOPE * abs(gap) < room)
        & (FAR_HEIGHT * lifted < room)
    )


@_inlined
def _in_tail(gap: float, lifted: float, reach: float) -> bool:
    high_word: Any = np.int32(np.float64(lifted).view(np.int64) >> 32)
    square: float = 2 * LOG_SLOPE * high_word + reach
    return gap * abs(gap) < (-square if square > TAIL_FROM else -TAIL_FROM) * (lifted * lifted)


@_inlined
def _append_positions(verdicts: Any, words: Any, start: int, found: Any, count: int) -> int:
    """Survivors are rare, so look at 64 verdicts at once, and then at 8."""
    for line in range(0, RUN // 8, 8):
        union = np.uint64(0)
        for word in range(8):
            union |= words[np.uint64(line + word)]
        if union:
            for word in range(line, line + 8):
                if words[word]:
                    for i in range(8 * word, 8 * word + 8):
                        found[np.uint64(count)] = start + i
                        count += verdicts[np.uint64(i)]
    return count


@functools.cache
def compiled_pass(
    dtypes: tuple[np.dtype[Any], ...], one_best: bool, maximize: bool
) -> Callable[..., Any]:
    """f(mean, std, best, *limits, found) -> (rows read, rows kept), on contiguous arrays.

    It writes the positions of the kept rows to `found`, and stops before that overflows. An
    invalid row is always kept, so validation costs no pass of its own.
    """

    def survivors(
        mean: Any, std: Any, best: Any, ceiling: float, reach: float, found: Any
    ) -> tuple[int, int]:
        verdicts = np.empty(RUN, np.uint8)
        words, first_best = verdicts.view(np.uint64), np.float64(best[0])

        def judge(start: int, by_chords: bool, by_tail: bool) -> None:
            means, stds = mean[start : start + RUN], std[start : start + RUN]
            bests = best if one_best else best[start : start + RUN]
            for i in range(len(means)):
                incumbent = first_best if one_best else np.float64(bests[i])
                gap = means[i] - incumbent if maximize else incumbent - means[i]
                lifted = np.float64(stds[i]) + LIFT
                beaten = by_chords & _below_chords(gap, lifted, ceiling)
                beaten |= by_tail & _in_tail(gap, lifted, reach)
                verdicts[i] = not (beaten & (gap > -np.inf) & (stds[i] >= 0))
            verdicts[len(means) :] = 0

        # Either test is sound alone and one is usually enough, so try each before both.
        start, count, attempt = 0, 0, 0
        while start < len(mean) and count + RUN <= len(found):
            if attempt == 0:
                judge(start, True, False)
            elif attempt == 1:
                judge(start, False, True)
            else:
                judge(start, True, True)
            grown = _append_positions(verdicts, words, start, found, count)
            if attempt < 2 and grown - count > CROWDED:
                attempt += 1
            else:
                start, count = min(start + RUN, len(mean)), grown
        return start, count

    arrays = [types.Array(from_dtype(dtype), 1, "C", readonly=True) for dtype in dtypes]
    dispatcher = cached_jit(survivors, (tuple(map(str, dtypes)), one_best, maximize))
    dispatcher.compile((*arrays, types.float64, types.float64, types.int64[::1]))
    return entry_point(dispatcher)
