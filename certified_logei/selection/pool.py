"""Compiled steps on a pool: a table whose first `count` columns each hold one candidate."""

from typing import Any, TypeVar

import numpy as np
from numba.extending import register_jitable

from certified_logei_kernels.caching import cached_jit

MEAN, STD, BEST, LOWER, UPPER, POSITION = range(6)  # a float64 holds any position exactly
FIELDS = 6
_LARGEST_KEY = 2**63 - 1
_u = np.uint64  # an unsigned index spares Numba's test for a negative one

Function = TypeVar("Function")


def inlined(function: Function) -> Function:
    register_jitable(fastmath=False, error_model="numpy", forceinline=True)(function)
    return function


@inlined
def _key(bits: Any) -> Any:
    """An integer that rises with the float of these bits. It is its own inverse."""
    return bits ^ ((bits >> 63) & _LARGEST_KEY)


@inlined
def copy_column(pool: Any, source: int, target: int) -> None:
    for field in range(FIELDS):
        pool[field, _u(target)] = pool[field, _u(source)]


@inlined
def inputs_of(pool: Any, column: int) -> Any:
    return pool[MEAN, _u(column)], pool[STD, _u(column)], pool[BEST, _u(column)]


@inlined
def tie(a: Any, b: Any, sign: float) -> Any:
    """Whether a valid (mean, std, best) is the same as another, or both have an EI of 0."""
    gap_a, gap_b = sign * (a[0] - a[2]), sign * (b[0] - b[2])
    zero = (a[1] == 0) & (gap_a <= 0) & (gap_b <= 0) & (gap_b > -np.inf)
    return (a[1] == b[1]) & (zero | ((a[0] == b[0]) & (a[2] == b[2])))


@cached_jit
def trim(pool: Any, count: int, k: int, threshold: float) -> tuple[int, float]:
    """Raise the threshold to a lower end that k rows reach, and drop the rows below it.

    It bisects on the floats' bits, so a pass has no branch and no input needs over 64 passes.
    """
    low: Any = _key(np.float64(threshold).view(np.int64))
    high: Any = _LARGEST_KEY
    while count >= k and low < high:
        middle = (low >> 1) + (high >> 1) + 1
        # Offsets wrap round: the least is the next key up, and the largest the next one down.
        reaching, least, largest = 0, ~_u(0), _u(0)
        for i in range(count):
            key = _key(np.float64(pool[LOWER, _u(i)]).view(np.int64))
            offset = _u(key) - _u(middle)
            reaching += key >= middle
            least = offset if offset < least else least
            largest = offset if offset > largest else largest
        if reaching < k:
            high = np.int64(_u(middle) + largest)
        else:
            low = np.int64(_u(middle) + least)
            if reaching <= k + k // 8:
                break
    threshold, kept = np.int64(_key(low)).view(np.float64), 0
    for i in range(count):
        stays = pool[UPPER, _u(i)] >= threshold
        copy_column(pool, i, kept)
        kept += stays
    return kept, threshold


@cached_jit
def sort(pool: Any, count: int) -> None:
    """By falling upper end, then by position: a merge sort that seldom branches."""
    spare = np.empty((4, count))  # upper ends and their columns, twice
    for i in range(count):
        spare[0, i], spare[1, i] = pool[UPPER, i], i
    old, new, width = _u(0), _u(2), 1
    while width < count:
        for start in range(0, count, 2 * width):
            middle = start + width if start + width < count else count
            stop = middle + width if middle + width < count else count
            left, right = start, middle
            for i in range(start, stop):
                from_right = left == middle
                if left < middle and right < stop:
                    a, b = spare[old, _u(left)], spare[old, _u(right)]
                    from_right = b > a
                    if a == b:
                        x, y = spare[old + _u(1), _u(left)], spare[old + _u(1), _u(right)]
                        from_right = pool[POSITION, _u(y)] < pool[POSITION, _u(x)]
                taken = _u(left + from_right * (right - left))
                spare[new, _u(i)] = spare[old, taken]
                spare[new + _u(1), _u(i)] = spare[old + _u(1), taken]
                left, right = left + 1 - from_right, right + from_right
        old, new, width = new, old, 2 * width
    for field in range(FIELDS):
        for i in range(count):
            spare[new, i] = pool[field, _u(spare[old + _u(1), i])]
        for i in range(count):
            pool[field, i] = spare[new, i]


@cached_jit
def next_tangle(pool: Any, count: int, k: int, sign: float, start: int) -> tuple[int, int]:
    """The next span of a sorted pool that starts before k and whose order is open, or (0, 0).

    A span ends where all its rows are provably ahead of the rest.
    """
    while start < k and start < count:
        stop, least, tied = start + 1, pool[LOWER, _u(start)], True
        while stop < count and not least > pool[UPPER, _u(stop)]:
            tied &= tie(inputs_of(pool, stop - 1), inputs_of(pool, stop), sign)
            tied &= pool[POSITION, _u(stop - 1)] < pool[POSITION, _u(stop)]
            least = pool[LOWER, _u(stop)] if pool[LOWER, _u(stop)] < least else least
            stop += 1
        if not tied:
            return start, stop
        start = stop
    return 0, 0
