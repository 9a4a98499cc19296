"""Putting rows in their exact order."""

import functools
import heapq
import itertools

import numpy as np

from certified_logei._arguments import Array
from certified_logei.selection import pool
from certified_logei.selection.rows import Objective, Rows


def ranked(objective: Objective, rows: Rows, k: int) -> tuple[Rows, bool]:
    """The best k rows, best first, and whether every comparison was decided."""
    rows = Rows.joined([rows])
    pool.sort(rows.table, len(rows))
    next_tangle = functools.partial(pool.next_tangle, rows.table, len(rows), k, objective.sign)
    start, stop = next_tangle(0)
    if not stop:
        return Rows.joined([rows[:k]]), True
    with np.errstate(all="ignore"):
        sorter = _ClusterSorter(objective)
        parts, done = [], 0
        while stop:
            parts += [rows[done:start], sorter.best(rows[start:stop], k - start)]
            done = stop
            start, stop = next_tangle(done)
    return Rows.joined([*parts, rows[done:k]])[:k], sorter.referee.exact


class _ClusterSorter:
    """Guesses an order from a linear model of EI, then proves it or falls back on Arb."""

    def __init__(self, objective: Objective) -> None:
        from certified_logei.selection import comparison  # imports FLINT, which only ties need

        self.objective, self.tests = objective, comparison
        self.referee = comparison.Referee(objective)

    def best(self, rows: Rows, k: int) -> Rows:
        zero = self.tests.is_zero(self.objective, rows)
        zeros, rows = rows[zero], rows[~zero]
        if len(rows) > 2 * k:  # apart first, because std = 0 hides the sign of the exchange rate
            sure = rows.std == 0
            rows = Rows.joined([self._best_nonzero(rows[which], k) for which in (sure, ~sure)])
        return Rows.joined([self._best_nonzero(rows, k), zeros[np.argsort(zeros.index)[:k]]])[:k]

    def _best_nonzero(self, rows: Rows, k: int) -> Rows:
        while len(rows) > 1:
            rates = self.tests.exchange_rates(self.objective, rows)
            rows = rows[self._guess(rows, rates)]
            if len(rows) <= 2 * k:
                if self._precedes(rows[:-1], rows[1:], rates).all():
                    break
                return self._sorted_by_arb(rows, k)
            # Whatever a pivot beats is out, provided that k rows stay.
            ahead = self._precedes(rows, rows[k + k // 2 - 1 : k + k // 2], rates)
            if not k <= np.count_nonzero(ahead) < 0.75 * len(rows):
                return self._sorted_by_arb(rows, k)
            rows = rows[ahead]
        return rows[:k]

    def _guess(self, rows: Rows, rates: tuple[float, float]) -> Array:
        rate = float(np.nan_to_num(rates[0] / 2 + rates[1] / 2, posinf=1.0, neginf=-1.0))
        high, low = self.tests.differences(self.objective, rows, rows[:1])
        linear = high + low + rate * (rows.std - rows.std[0])
        by_std = -rows.std if rate >= 0 or not self.objective.lognormal else rows.std
        return np.lexsort((rows.index, by_std, -self.objective.sign * rows.mean, -linear))

    def _precedes(self, a: Rows, b: Rows, rates: tuple[float, float]) -> Array:
        """Where a row of `a` is the row of `b`, or ranks ahead of it."""
        signs = self.tests.compare_in_bulk(self.objective, a, b, rates)
        unsettled = np.flatnonzero(np.isnan(signs))
        others = _inputs(b[unsettled]) if len(b) > 1 else itertools.cycle(_inputs(b))
        signs[unsettled] = list(map(self.referee.compare, _inputs(a[unsettled]), others))
        ahead: Array = (signs > 0) | ((signs == 0) & (a.index <= b.index))
        return ahead

    def _sorted_by_arb(self, rows: Rows, k: int) -> Rows:
        inputs, index = _inputs(rows), rows.index.tolist()

        def order(i: int, j: int) -> int:
            return self.referee.compare(inputs[j], inputs[i]) or int(index[i] - index[j])

        return rows[heapq.nsmallest(k, range(len(rows)), key=functools.cmp_to_key(order))]


def _inputs(rows: Rows) -> list[tuple[float, ...]]:
    return list(zip(*rows.table[:3].tolist(), strict=True))
