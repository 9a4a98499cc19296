"""The best k rows so far of a stream of blocks."""

import functools
import math
import threading
from typing import Any, NamedTuple

import numpy as np

from certified_logei import _threads
from certified_logei._arguments import Array
from certified_logei.selection import pruning
from certified_logei.selection.columns import Columns
from certified_logei.selection.ranking import ranked
from certified_logei.selection.rows import Objective, Rows
from certified_logei_kernels.float_mode import default_float_mode

BLOCK = 1 << 16  # rows that a thread copies or scores at a time
SAMPLE_RUNS, SAMPLE_RUN = 32, 256


class Summary(NamedTuple):
    """All that later blocks need to know of `size` rows. `invalid` is the first such row."""

    size: int
    rows: Rows
    exact: bool
    invalid: Rows


class Selection:
    """Takes blocks in order. Rows are numbered as they come, masked and invalid ones too."""

    def __init__(self, objective: Objective, k: int, omit_invalid: bool = False) -> None:
        self.objective, self.k, self.omit_invalid = objective, k, omit_invalid
        self._size, self._exact = 0, True
        self._kept: list[Rows] = []
        self._held = 0
        self._invalid = Rows.joined([])
        self._threshold = -math.inf  # at least k rows provably reach it
        self._lock = threading.Lock()

    def add(self, mean: Any, std: Any, best: Any, workers: int | None = None) -> None:
        """Take the rows of arrays that broadcast together, in C order."""
        columns = Columns(mean=mean, std=std, best=best)
        if self._threshold == -math.inf and columns.size >= 8 * SAMPLE_RUNS * SAMPLE_RUN:
            self._start_from_sample(columns)
        _threads.in_pieces(functools.partial(self._add_range, columns), columns.size, workers)
        self._size += columns.size

    def extend(self, later: Summary) -> None:
        """Take what another selection found in the rows that come next."""
        with default_float_mode():
            self._keep(Rows(later.rows.index + self._size, later.rows.table))
        self._note_invalid(Rows(later.invalid.index + self._size, later.invalid.table))
        self._size += later.size
        self._exact &= later.exact

    def summary(self) -> Summary:
        """The best k so far, best first."""
        with default_float_mode():
            self._trim()
            self._rank()
        return Summary(self._size, self._kept[0], self._exact, self._invalid)

    def contenders(self) -> Array:
        """The positions of the rows that may still be among the best k, in no fixed order."""
        return np.concatenate([np.empty(0, np.int64), *(rows.index for rows in self._kept)])

    def _start_from_sample(self, columns: Columns) -> None:
        """A first threshold from runs spread over all rows, so that sorted input prunes too."""
        starts = np.linspace(0, columns.size - SAMPLE_RUN, SAMPLE_RUNS).astype(np.int64)
        index = (starts[:, None] + np.arange(SAMPLE_RUN)).ravel()
        with default_float_mode():
            rows = self.objective.enclosed(index, *columns.read(index))
            self._raise_threshold(rows.lower[~(np.isnan(rows.lower) | columns.hidden(index))])

    def _add_range(self, columns: Columns, start: int, stop: int) -> None:
        # The room for survivors starts small, because the first ones raise the threshold most.
        found, room = np.empty(BLOCK, np.int64), 2 * pruning.RUN
        while start < stop and not (self._invalid.index < self._size + start).any():
            block = columns.read(slice(start, stop if columns.direct else min(start + BLOCK, stop)))
            if self.objective.lognormal:
                read = min(BLOCK, stop - start)
                index = np.arange(read)
            else:
                dtypes = tuple(x.dtype for x in block)
                survivors = pruning.compiled_pass(dtypes, columns.one_best, self.objective.maximize)
                read, count = survivors(*block, *pruning.limits(self._threshold), found[:room])
                room = min(2 * room, BLOCK)
                index = found[:count]
            if columns.masks:
                index = index[~columns.hidden(start + index)]
            if len(index):
                inputs = (x[index] if len(x) > 1 else x for x in block)
                self._take(self.objective.enclosed(index + (self._size + start), *inputs))
            start += read

    def _take(self, rows: Rows) -> None:
        invalid = np.isnan(rows.upper)
        contenders = rows[np.flatnonzero(rows.upper >= self._threshold)]
        with self._lock:
            if not self.omit_invalid and invalid.any():
                self._note_invalid(rows[[invalid.argmax()]])
            self._keep(contenders)

    def _note_invalid(self, rows: Rows) -> None:
        both = Rows.joined([self._invalid, rows])
        self._invalid = both[np.argsort(both.index)[:1]]

    def _keep(self, rows: Rows) -> None:
        self._kept.append(rows)
        self._held += len(rows)
        if self._held >= 2 * self.k or len(self._kept) > 256:
            self._trim()
            if self._held >= 1.5 * self.k + BLOCK // 2:  # ties, which a threshold cannot thin
                self._rank()

    def _trim(self) -> None:
        rows = Rows.joined(self._kept)
        self._raise_threshold(rows.lower)
        self._kept = [rows[np.flatnonzero(rows.upper >= self._threshold)]]
        self._held = len(self._kept[0])

    def _rank(self) -> None:
        rows = Rows.joined(self._kept)
        if len(rows):
            rows, exact = ranked(self.objective, rows, self.k)
            self._exact &= exact
        self._kept, self._held = [rows], len(rows)

    def _raise_threshold(self, lower: Array) -> None:
        if len(lower) >= self.k:
            self._threshold = max(self._threshold, float(np.partition(lower, -self.k)[-self.k]))
