"""One pass that drops the rows whose EI is provably below a threshold, with no log or division."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from certified_logei.selection.pool import inlined, tie
from certified_logei_kernels.llvm import BIT, INT64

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
RUN = 512  # rows whose verdicts are held at once
CROWDED = 12  # needless survivors of a run, past which a costlier test pays


@inlined
def limits(threshold: float) -> tuple[float, float]:
    """What the chords and the tail bound are compared with, for a threshold on log EI."""
    lowered = threshold - MARGIN * (1024 + abs(threshold))
    return math.exp(lowered if lowered < 700.0 else 700.0), 2 * (LOG_OFFSET - TAIL_OFFSET - lowered)


@inlined
def _below_chords(gap: float, lifted: float, ceiling: float) -> bool:
    room = ceiling - (gap if gap > 0.0 else 0.0)
    return (
        (NEAR_HEIGHT * lifted - NEAR_SLOPE * abs(gap) < room)
        & (MIDDLE_HEIGHT * lifted - MIDDLE_SLOPE * abs(gap) < room)
        & (FAR_HEIGHT * lifted < room)
    )


@inlined
def _in_tail(gap: float, lifted: float, reach: float) -> bool:
    high_word: Any = np.int32(np.float64(lifted).view(np.int64) >> 32)
    square: float = 2 * LOG_SLOPE * high_word + reach
    return gap * abs(gap) < (-square if square > TAIL_FROM else -TAIL_FROM) * (lifted * lifted)


@inlined
def best_at(best: Any, position: Any) -> Any:
    if isinstance(best, float):
        return best
    return np.float64(best[position])


@inlined
def judge(
    rows: Any, sign: float, start: int, stop: int, bars: Any, attempt: int, verdicts: Any
) -> None:
    """Mark the rows of a run that may pass `bars`: the `limits`, and inputs not to tie with.

    Each test is sound alone and one is usually enough, so attempts 0 and 1 try one before all.
    An invalid row is always marked, so validation costs no pass of its own.
    """
    (mean, std, best), ((ceiling, reach), cutoff) = rows, bars

    def by(chords: bool, tail: bool) -> None:
        for i in range(stop - start):
            row = np.uint64(start + i)
            gap = sign * (mean[row] - best_at(best, row))
            lifted = np.float64(std[row]) + LIFT
            beaten = chords & _below_chords(gap, lifted, ceiling)
            beaten |= tail & _in_tail(gap, lifted, reach)
            inputs = np.float64(mean[row]), np.float64(std[row]), best_at(best, row)
            beaten |= chords & tail & tie(cutoff, inputs, sign)
            verdicts[i] = not (beaten & (gap > -np.inf) & (std[row] >= 0))

    if attempt == 0:
        by(True, False)
    elif attempt == 1:
        by(False, True)
    else:
        by(True, True)
    for i in range(stop - start, RUN):
        verdicts[np.uint64(i)] = 0


def _load_word(context: Any, verdicts: Any, number: Any) -> Any:
    """Eight verdicts as one integer."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(verdicts)(context, builder, args[0]).data
        words = builder.bitcast(data, INT64.as_pointer())
        return builder.load(builder.gep(words, [args[1]]), align=1)

    return types.int64(verdicts, types.int64), generate


def _count_trailing_zeros(context: Any, word: Any) -> Any:
    return word(word), lambda _, builder, __, args: builder.cttz(args[0], BIT(0))


_word, _lowest_bit = intrinsic(_load_word), intrinsic(_count_trailing_zeros)


@inlined
def append_marked(verdicts: Any, start: int, found: Any, count: int) -> int:
    """Marks are rare, so look at 64 at once. The product packs a word's eight into its top byte."""
    for line in range(RUN // 64):
        marks = 0
        for word in range(8):
            packed = _word(verdicts, 8 * line + word) * 0x0102040810204080 >> 56
            marks |= (packed & 255) << 8 * word
        while marks:
            found[np.uint64(count)] = start + 64 * line + _lowest_bit(marks)
            count, marks = count + 1, marks & (marks - 1)
    return count
