"""From a source's blocks to checked predictions, several blocks at a time and in order."""

import collections
import contextlib
import sys
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from certified_logei import _threads
from certified_logei._arguments import Array
from certified_logei._tables import cells
from certified_logei._tables.source import Block, Source
from certified_logei_kernels.float_mode import default_float_mode

_TOTALS = {"total", "totals", "grand total", "sum"}


class Predictions(NamedTuple):
    """A block's valid rows. `kept` gives their positions among its `size` rows."""

    table: pa.Table
    mean: Array
    std: Array
    kept: Array
    size: int


def _checked(source: Source, block: Block, skip_invalid: bool, typed: bool) -> Predictions:
    table = block.read()
    is_text_file, values, faults = block.line_of is not None, [], []
    bad = np.zeros(len(table), bool)
    for position in source.columns[:2]:
        name, given = source.names[position], table.column(position).combine_chunks()
        numbers, tidied = cells.numbers(given, name, source.decimal_mark)
        invalid = ~np.isfinite(numbers)
        if position == source.columns.spread:
            invalid |= numbers < 0
        if invalid.any():
            row = int(invalid.argmax())
            why = cells.reason(given[row].as_py(), numbers[row], source.decimal_mark)
            advice = "Correct it, or pass --skip-invalid to leave such rows out"
            faults.append(cells.BadCell(row, name, f"{why}. {advice}"))
        if is_text_file or not typed:
            table = table.set_column(position, name, cells.from_numpy(numbers) if typed else tidied)
        values.append(numbers)
        bad |= invalid
    if faults and not skip_invalid:
        raise min(faults, key=lambda fault: fault.row)
    kept = np.flatnonzero(~bad)
    if faults:
        table, values = table.take(cells.from_numpy(kept)), [x[kept] for x in values]
    mean, spread = values
    return Predictions(
        table, mean, np.sqrt(spread) if source.columns.is_variance else spread, kept, len(bad)
    )


def prepared(
    source: Source,
    finish: Callable[[Predictions], Any],
    *,
    skip_invalid: bool,
    typed: bool,
    workers: int | None,
    quiet: bool,
) -> Generator[tuple[int, Predictions, Any], None, None]:
    """For each block: the count of rows before it, its predictions, and `finish` of them.

    `typed` turns a text file's mean and std columns into float64.
    """

    def work(block: Block) -> tuple[Predictions, Any]:
        with default_float_mode():
            predictions = _checked(source, block, skip_invalid, typed)
            return predictions, finish(predictions)

    before, last = 0, None
    with _progress(quiet) as show:
        for block, future in _ahead(work, source.blocks, _threads.thread_count(workers)):
            try:
                predictions, finished = future.result()
            except cells.BadCell as fault:
                raise _located(fault, block, before) from None
            yield before, predictions, finished
            if len(predictions.table):
                last = block, before, predictions
            before += predictions.size
            show(before, block.fraction)
    if last and last[0].line_of:
        _refuse_totals(*last)


def _ahead(
    work: Callable[[Block], Any], blocks: Iterator[Block], threads: int
) -> Iterator[tuple[Block, Future[Any]]]:
    """Only a few blocks are ever in hand, which keeps memory flat."""
    pending: collections.deque[tuple[Block, Future[Any]]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            pending.append((block, pool.submit(work, block)))
            if len(pending) > threads:
                yield pending.popleft()
        while pending:
            yield pending.popleft()


def _located(fault: cells.BadCell, block: Block, before: int) -> ValueError:
    line = f" (line {block.line_of(fault.row)})" if block.line_of else ""
    return ValueError(
        f"Row {before + fault.row + 1}{line}, column {fault.column!r}: {fault.reason}."
    )


def _refuse_totals(block: Block, before: int, predictions: Predictions) -> None:
    """A spreadsheet's row of sums would be scored as a candidate, and would probably win."""
    name, cell = predictions.table.column_names[0], predictions.table.column(0)[-1].as_py()
    if str(cell).strip(" :").lower() in _TOTALS:
        why = f"{cell!r} looks like a row of totals. Delete it, or move it up if it is a candidate"
        raise _located(cells.BadCell(int(predictions.kept[-1]), name, why), block, before)


@contextlib.contextmanager
def _progress(quiet: bool) -> Iterator[Callable[[int, float | None], None]]:
    """A bar on a terminal; in a log, a line every ten seconds."""
    if quiet:
        yield lambda rows, fraction: None
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn, TimeRemainingColumn

    console, shown = Console(stderr=True), time.monotonic()
    live = console.is_terminal
    columns = (
        *Progress.get_default_columns()[1:3],
        TextColumn("{task.description}"),
        TimeRemainingColumn(),
    )
    with Progress(
        *columns, console=console, transient=True, disable=not live, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=None)

        def show(rows: int, fraction: float | None) -> None:
            nonlocal shown
            total = None if fraction is None else 1.0
            bar.update(task, description=f"{rows:,} rows", completed=fraction, total=total)
            if not live and time.monotonic() > shown + 10:
                shown = time.monotonic()
                print(f"{rows:,} rows{f', {fraction:.0%}' if fraction else ''}", file=sys.stderr)

        yield show
