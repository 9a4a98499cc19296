"""Spreading the pieces of a large array over threads that run without the GIL."""

import contextlib
import contextvars
import operator
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from certified_logei_kernels.float_mode import default_float_mode

Result = TypeVar("Result")

SPLIT_FROM = 1 << 17  # elements; below this, waking a thread costs about what it saves
SMALLEST_PIECE, LARGEST_PIECE = 1 << 15, 1 << 20  # the largest is how long Ctrl-C may wait
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_pool: ThreadPoolExecutor
_single = contextvars.ContextVar("single", default=False)


def _new_pool() -> None:
    global _pool  # it starts a thread only when none is idle
    _pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="certified_logei")


_new_pool()
if hasattr(os, "register_at_fork"):  # a child inherits the pool but none of its threads
    os.register_at_fork(after_in_child=_new_pool)


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextlib.contextmanager
def single_by_default() -> Iterator[None]:
    """Make `workers=None` mean one thread, for a caller that is itself one of many."""
    token = _single.set(True)
    try:
        yield
    finally:
        _single.reset(token)


def thread_count(workers: Any) -> int:
    """What `workers=` asks for. As in SciPy, -1 is every core and -2 all but one."""
    cores = available_cores()
    if workers is None:
        if _single.get():
            return 1
        # OpenMP's variable may list a count for each level of nesting.
        limits = (os.environ.get(name, "").split(",")[0].strip() for name in THREAD_VARIABLES)
        return min([cores, *(int(text) for text in limits if text.isdecimal() and int(text))])
    try:
        count = operator.index(workers)
    except TypeError:
        raise TypeError(f"workers is {workers!r}; it must be an integer or None.") from None
    if count == 0 or count < -cores:
        raise ValueError(
            f"workers is {count}; give a number of threads, or -1 to -{cores} to count back "
            "from all cores."
        )
    return count if count > 0 else cores + 1 + count


def in_pieces(task: Callable[[int, int], Result], size: int, workers: Any) -> list[Result]:
    """`task(start, stop)` for pieces that cover range(size), with results in no fixed order.

    The calling thread works too, so a busy pool delays nobody. On an exception, Ctrl-C included,
    the other threads finish their piece first: nothing is written after this returns.
    """
    threads = thread_count(workers) if size >= SPLIT_FROM else 1
    even = -(-size // (4 * threads * 256)) * 256 if threads > 1 else size
    length = min(max(even, SMALLEST_PIECE), LARGEST_PIECE)
    starts = list(reversed(range(0, size, length)))
    results: list[Result] = []

    def work() -> None:
        try:
            with default_float_mode():
                while True:
                    try:
                        start = starts.pop()
                    except IndexError:
                        return
                    results.append(task(start, min(start + length, size)))
        finally:
            starts.clear()

    def assist(helper: Future[None]) -> None:
        if helper.set_running_or_notify_cancel():
            try:
                work()
            except BaseException as error:
                helper.set_exception(error)
            else:
                helper.set_result(None)

    # Our own futures, because `submit` may queue its task and still raise.
    helpers: list[Future[None]] = [Future() for _ in range(min(threads, len(starts)) - 1)]
    try:
        with contextlib.suppress(RuntimeError):  # no new thread can start, as at interpreter exit
            for helper in helpers:
                _pool.submit(assist, helper)
        work()
    finally:
        starts.clear()
        running = [helper for helper in helpers if not helper.cancel()]
        try:
            wait(running)
        except KeyboardInterrupt:
            wait(running)
            raise
    for helper in running:
        helper.result()
    return results
