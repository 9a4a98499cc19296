"""The best k rows so far of a stream of blocks."""

import functools
import math
import threading
from typing import Any, NamedTuple

import numpy as np

from certified_logei import _threads
from certified_logei._arguments import Array
from certified_logei.selection import pool, scan
from certified_logei.selection.columns import Columns
from certified_logei.selection.ranking import ranked
from certified_logei.selection.rows import Objective, Rows
from certified_logei_kernels.float_mode import default_float_mode

BLOCK = 1 << 16  # rows that a thread copies, or holds as ties, at a time


class Summary(NamedTuple):
    """All that later blocks need to know of `size` rows. `invalid` is the first such row."""

    size: int
    rows: Rows
    exact: bool
    invalid: Rows


class Selection:
    """Takes blocks in order. Rows are numbered as they come, masked and invalid ones too."""

    def __init__(self, objective: Objective, k: int, omit_invalid: bool = False) -> None:
        self.objective, self.omit_invalid = objective, omit_invalid
        self.k = min(k, 1 << 60)  # compiled code doubles it in 64 bits
        self._size, self._exact = 0, True
        self._kept: list[Rows] = []
        self._held, self._trim_at = 0, self.k
        self._invalid = Rows.joined([])
        self._threshold = -math.inf  # at least k rows provably reach it
        self._lock = threading.Lock()

    def add(self, mean: Any, std: Any, best: Any, workers: int | None = None) -> None:
        """Take the rows of arrays that broadcast together, in C order."""
        columns = Columns(mean=mean, std=std, best=best)
        _threads.in_pieces(functools.partial(self._add_range, columns), columns.size, workers)
        self._size += columns.size

    def extend(self, later: Summary) -> None:
        """Take what another selection found in the rows that come next."""
        with default_float_mode():
            self._keep(later.rows.shifted(self._size))
        self._note_invalid(later.invalid.shifted(self._size))
        self._size += later.size
        self._exact &= later.exact

    def summary(self, is_final: bool = True) -> Summary:
        """The best k so far, best first. If not final, up to twice as many, in any order."""
        with default_float_mode():
            self._trim()
            if is_final or self._held > 2 * self.k:
                self._rank()
        return Summary(self._size, self._kept[0], self._exact, self._invalid)

    def contenders(self) -> Array:
        """The positions of the rows that may still be among the best k, in no fixed order."""
        return np.concatenate([np.empty(0, np.int64), *(rows.index for rows in self._kept)])

    def _add_range(self, columns: Columns, start: int, stop: int) -> None:
        table = scan.new_pool(stop - start, self.k, BLOCK)
        while start < stop and not (self._invalid.position < self._size + start).any():
            which = slice(start, stop if columns.direct else min(start + BLOCK, stop))
            self._add_block(columns.read(which), columns.hidden(which), self._size + start, table)
            start = which.stop

    def _add_block(self, block: list[Any], hidden: Array, offset: int, table: Array) -> None:
        dtypes = tuple(x.dtype for x in block if isinstance(x, np.ndarray))
        compiled = scan.compiled(self.objective.function, self.objective.maximize, *dtypes)
        unwanted = np.empty(0, np.int64), np.empty(0, np.result_type(*dtypes[:2]))
        step = 0
        while step >= 0:
            step, count, invalid = compiled(
                *block, hidden, self.k, self._threshold, step, table, *unwanted
            )
            with self._lock:
                if invalid >= 0 and not self.omit_invalid:
                    inputs = [x if isinstance(x, float) else x[invalid] for x in block]
                    row = np.array([*inputs, np.nan, np.nan, offset + invalid])
                    self._note_invalid(Rows(row[:, None]))
                if count:
                    self._keep(Rows(table[:, :count]).shifted(offset))

    def _note_invalid(self, rows: Rows) -> None:
        both = Rows.joined([self._invalid, rows])
        self._invalid = both[np.argsort(both.index)[:1]]

    def _keep(self, rows: Rows) -> None:
        self._kept.append(rows)
        self._held += len(rows)
        if self._held >= self._trim_at or len(self._kept) > 256:
            self._trim()
            if self._held >= 1.5 * self.k + BLOCK // 2:  # ties, which a threshold cannot thin
                self._rank()

    def _trim(self) -> None:
        rows = Rows.joined(self._kept)
        self._held, self._threshold = pool.trim(rows.table, len(rows), self.k, self._threshold)
        self._kept, self._trim_at = [rows[: self._held]], self._held + self.k // 2

    def _rank(self) -> None:
        rows = Rows.joined(self._kept)
        if len(rows):
            rows, exact = ranked(self.objective, rows, self.k)
            self._exact &= exact
        self._kept, self._held = [rows], len(rows)
        self._trim_at = self.k
