"""One pass that drops the rows whose EI is provably below a threshold, with no log or division."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import from_dtype, types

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


def limits(threshold: float) -> tuple[float, float]:
    """What the chords and the tail bound are compared with, for a threshold on log EI."""
    lowered = threshold - MARGIN * (1024 + abs(threshold))
    return math.exp(min(lowered, 700.0)), 2 * (LOG_OFFSET - TAIL_OFFSET - lowered)


@functools.cache
def compiled_pass(dtypes: tuple[np.dtype[Any], ...], one_best: bool) -> Callable[..., Any]:
    """f(mean, std, best, sign, *limits, found) -> (rows read, rows kept), on contiguous arrays.

    It writes the positions of the kept rows to `found`, and stops before that overflows. An
    invalid row is always kept, so validation costs no pass of its own.
    """

    def survivors(
        mean: Any, std: Any, best: Any, sign: float, ceiling: float, reach: float, found: Any
    ) -> tuple[int, int]:
        verdicts = np.empty(RUN, np.uint8)
        words = verdicts.view(np.uint64)
        start, count, first_best = 0, 0, np.float64(best[0])
        while start < len(mean) and count + RUN <= len(found):
            means, stds = mean[start : start + RUN], std[start : start + RUN]
            bests = best if one_best else best[start : start + RUN]
            for i in range(len(means)):
                gap = sign * (np.float64(means[i]) - (first_best if one_best else bests[i]))
                distance, lifted = abs(gap), np.float64(stds[i]) + LIFT
                room = ceiling - (gap if gap > 0.0 else 0.0)
                below_chords = (
                    (NEAR_HEIGHT * lifted - NEAR_SLOPE * distance < room)
                    & (MIDDLE_HEIGHT * lifted - MIDDLE_SLOPE * distance < room)
                    & (FAR_HEIGHT * lifted < room)
                )
                high_word = np.int32(np.float64(lifted).view(np.int64) >> 32)
                square = 2 * LOG_SLOPE * high_word + reach
                square = square if square > TAIL_FROM else TAIL_FROM
                in_tail = gap * distance < -square * (lifted * lifted)
                valid = (distance < np.inf) & (stds[i] >= 0)
                verdicts[i] = not (valid & (below_chords | in_tail))
            verdicts[len(means) :] = 0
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
            start += len(means)
        return start, count

    arrays = [types.Array(from_dtype(dtype), 1, "C", readonly=True) for dtype in dtypes]
    dispatcher = cached_jit(survivors, (tuple(map(str, dtypes)), one_best))
    dispatcher.compile((*arrays, *[types.float64] * 3, types.int64[::1]))
    return entry_point(dispatcher)
