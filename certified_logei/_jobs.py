"""Spreading independent tasks over processes, with progress on standard error."""

import contextlib
import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from certified_logei._threads import available_cores

Task = TypeVar("Task")
Result = TypeVar("Result")


@contextlib.contextmanager
def process_pool(jobs: int | None) -> Iterator[Executor | None]:
    """A pool of `jobs` processes (None: one for each core), or None if one is enough."""
    jobs = available_cores() if jobs is None else jobs
    if jobs < 1:
        raise ValueError(f"jobs is {jobs}; it must be at least 1.")
    if jobs == 1:
        yield None
        return
    pool = ProcessPoolExecutor(jobs, mp_context=multiprocessing.get_context("spawn"))
    try:
        yield pool
    except BaseException:
        # After a failure or Ctrl-C nobody waits for the tasks that are running.
        for process in list(pool._processes.values()):
            process.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def run_all(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    executor: Executor | None = None,
    progress: str | None = None,
) -> list[Result]:
    """`function` of each task, in order. `progress` labels a bar, or plain lines in a log."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
    live = bool(progress) and console.is_terminal
    results = {}
    futures = {executor.submit(function, t): i for i, t in enumerate(tasks)} if executor else {}
    finished = (
        ((futures[future], future.result()) for future in as_completed(futures))
        if executor
        else enumerate(map(function, tasks))
    )
    try:
        with Progress(*columns, console=console, transient=True, disable=not live) as bar:
            row = bar.add_task(progress or "", total=len(tasks))
            for done, (index, result) in enumerate(finished, start=1):
                results[index] = result
                bar.advance(row)
                if (
                    progress
                    and not live
                    and done * 10 // len(tasks) > (done - 1) * 10 // len(tasks)
                ):
                    print(f"{progress}: {done}/{len(tasks)}", file=sys.stderr, flush=True)
    finally:
        for future in futures:
            future.cancel()
    return [results[index] for index in range(len(tasks))]
