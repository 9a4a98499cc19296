"""One compiled pass over contiguous arrays: prune, score, enclose, trim, and order what is left."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numba import from_dtype, types

from certified_logei import bounds
from certified_logei._arguments import FLOAT64, Array
from certified_logei.selection.pool import (
    BEST,
    FIELDS,
    LOWER,
    MEAN,
    POSITION,
    STD,
    UPPER,
    copy_column,
    inputs_of,
    next_tangle,
    sort,
    trim,
)
from certified_logei.selection.pruning import CROWDED, RUN, append_marked, best_at, judge, limits
from certified_logei_kernels import catalog
from certified_logei_kernels.caching import cached_jit
from certified_logei_kernels.compiled import entry_point, evaluate, evaluate_arrays, register
from certified_logei_kernels.float_mode import UNUSUAL_BITS, default_float_mode, read_register

FINISHED, ORDERED, UNUSUAL_MODE = -1, -2, -3
# Stretches of runs are visited in golden-ratio order, so that sorted input prunes too.
STRETCHES, LEAP = 128, 79
_NO_ROW = (np.nan, np.nan, np.nan)
_u = np.uint64


def new_pool(size: int, k: int, ties: int = 2 * RUN) -> Array:
    """A pool for the best k of `size` rows."""
    room = 2 * k + RUN + ties
    return np.empty((FIELDS, room if room < size else size))


@functools.cache
@default_float_mode()
def compiled(function: str, maximize: bool, *dtypes: np.dtype[Any]) -> Callable[..., Any]:
    """`scan` for mean, std and, unless it is a float, best of these types. Types go unchecked."""
    result = np.result_type(*dtypes[:2])
    wide = register(catalog.program(function, 64, maximize))  # its enclosures are the tightest
    own = register(catalog.program(function, 8 * result.itemsize, maximize))
    ends = register(bounds.enclosure(64, bounds.error_bound(function, FLOAT64), True))
    sign, lognormal = 1.0 if maximize else -1.0, function != "log_ei"

    def scan(
        mean: Any,
        std: Any,
        best: Any,
        hidden: Any,
        k: int,
        threshold: float,
        step: int,
        pool: Any,
        indices: Any,
        scores: Any,
    ) -> tuple[int, int, int]:
        """Fill `pool` with the rows that may reach `threshold` and be among the best k.

        Returns (step, count of rows, first invalid position or -1). A step of 0 or more says that
        ties have filled the pool, and where to go on. ORDERED says that the answer is in `indices`
        and `scores`; it is not sought if they are empty. `hidden` may be empty too.
        """
        if read_register() & UNUSUAL_BITS:
            return UNUSUAL_MODE, 0, -1
        size, verdicts, found = len(mean), np.empty(RUN, np.uint8), pool[POSITION]
        crammed = size if size <= len(found) else len(found) - RUN  # past it, a run may not fit
        runs = (size + RUN - 1) // RUN
        stretch = (runs + STRETCHES - 1) // STRETCHES
        steps = runs if runs < 3 else STRETCHES * stretch
        count: Any = np.int64(0)
        invalid: Any = -1
        seen, attempt, tangled = 0, 0, False
        cutoff, cutoff_position = _NO_ROW, np.inf  # a k-th row: later ones that tie with it are out
        while True:
            old, least = count, limits(-np.inf if lognormal else threshold)
            enough = old + (old if tangled else k) + 16  # so that trimming takes linear time
            while step < steps and count < enough and count <= crammed:
                turn = step // stretch * LEAP % STRETCHES
                start = RUN * (step if runs < 3 else turn * stretch + step % stretch)
                stop, later = start + RUN if start + RUN < size else size, start > cutoff_position
                if start >= size:
                    pass
                elif (lognormal or threshold == -np.inf) and not later:
                    for i in range(stop - start):
                        found[_u(count + i)] = start + i
                    count, seen = count + stop - start, seen + 1
                else:
                    bars = least, cutoff if later else _NO_ROW
                    judge((mean, std, best), sign, start, stop, bars, attempt, verdicts)
                    grown = append_marked(verdicts, start, found, count)
                    # In random order, about k / seen rows of a run deserve to stay.
                    deserving = 0 if later else k // (seen + 1)
                    if attempt < 2 and grown - count > CROWDED + 3 * deserving:
                        attempt += 1
                        continue
                    count, seen = grown, seen + 1
                step += 1

            for i in range(old, count):
                row, j = _u(np.int64(found[_u(i)])), _u(i)
                pool[MEAN, j], pool[STD, j], pool[BEST, j] = mean[row], std[row], best_at(best, row)
            if len(hidden) > 0:
                end, count = count, old
                for i in range(old, end):
                    if not hidden[_u(np.int64(found[_u(i)]))]:
                        copy_column(pool, i, count)
                        count += 1

            means, stds, bests = pool[MEAN][old:count], pool[STD][old:count], pool[BEST][old:count]
            lower, upper = pool[LOWER][old:count], pool[UPPER][old:count]
            any_invalid = evaluate_arrays(wide, (means, stds, bests, upper))
            for i in range(len(upper)):
                floor = bests[i] if lognormal and bests[i] > 1.0 else 1.0
                lower[i], upper[i] = evaluate(ends, (upper[i], floor))
            if any_invalid:  # `trim` drops them for their upper end, which is NaN
                for i in range(len(upper)):
                    if upper[i] != upper[i]:
                        lower[i], position = -np.inf, np.int64(found[_u(old + i)])
                        invalid = position if invalid < 0 or position < invalid else invalid
            count, raised = trim(pool, count, k, threshold)
            threshold, attempt = raised, 0 if raised > threshold else attempt

            answers = step == steps and len(indices) > 0
            if answers or (count > k + k // 2 + 8 and not tangled):  # ties, which `trim` must keep
                sort(pool, count)
                tangled = next_tangle(pool, count, k, sign, np.int64(0))[1] > 0
                if count >= k and not tangled:
                    count, cutoff, cutoff_position = k, inputs_of(pool, k - 1), found[k - 1]
            if answers and not tangled:
                for i in range(count):
                    indices[i] = found[i]
                inputs = pool[MEAN][:count], pool[STD][:count], pool[BEST][:count]
                evaluate_arrays(own, (inputs[0], inputs[1], inputs[2], scores[:count]))
                return ORDERED, count, invalid
            if step == steps:
                return FINISHED, count, invalid
            if count > crammed:
                return step, count, invalid

    def given(dtype: Any) -> Any:
        return types.Array(from_dtype(np.dtype(dtype)), 1, "C", readonly=True)

    inputs = [*map(given, dtypes), types.float64][:3]
    state = types.int64, types.float64, types.int64, types.float64[:, ::1]
    dispatcher = cached_jit(scan, (_steps_digest(), wide, own, ends, tuple(map(str, dtypes))))
    dispatcher.compile((*inputs, given(bool), *state, types.int64[::1], from_dtype(result)[::1]))
    return entry_point(dispatcher)


def _steps_digest() -> str:
    """Numba would not notice an edit to the files of the steps that `scan` links in."""
    files = (Path(__file__).with_name(name) for name in ("pool.py", "pruning.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
