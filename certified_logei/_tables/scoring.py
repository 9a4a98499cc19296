"""The columns that scoring adds, and the best rows of a table."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from certified_logei import bounds
from certified_logei._arguments import Array
from certified_logei._elementwise import front_of
from certified_logei._tables.cells import as_numpy, from_numpy
from certified_logei.selection.rows import Objective, Rows
from certified_logei.selection.stream import Selection


@dataclass(frozen=True)
class Scorer:
    """One function at one incumbent, which is log_best for the lognormal forms."""

    function: str
    best: float
    maximize: bool
    gradient: bool = False
    enclosure: bool = False
    prefix: str = ""

    @property
    def objective(self) -> Objective:
        return Objective(self.maximize, self.function.endswith("lognormal"))

    @property
    def names(self) -> list[str]:
        suffixes = [
            "",
            *["_d_mean", "_d_std"] * self.gradient,
            *["_lower", "_upper"] * self.enclosure,
        ]
        return [self.prefix + self.function + suffix for suffix in suffixes]

    def extended(self, table: pa.Table, mean: Array, std: Array) -> pa.Table:
        args = mean, std, self.best, self.maximize, None, "raise", 1
        columns = [front_of(self.function).call(*args)]
        if self.gradient:
            columns += front_of(self.function + "_grad").call(*args)[1:]
        if self.enclosure:
            floors = {"log_ei": 1.0, "log_ei_lognormal": max(1.0, self.best)}
            floor = floors.get(self.function, np.finfo(np.float64).smallest_normal)
            ulps = bounds.error_bound(self.function, np.float64)
            lower, upper = bounds.enclose(columns[0], ulps, floor)
            columns += [np.maximum(lower, 0.0) if self.function == "ei" else lower, upper]
        for name, column in zip(self.names, columns, strict=True):
            table = table.append_column(name, from_numpy(column))
        return table


class BestRows:
    """The best k rows so far, with all their cells."""

    def __init__(self, scorer: Scorer, k: int) -> None:
        self._scorer, self._size = scorer, 0
        self._selection = Selection(scorer.objective, k)
        self._parts: list[tuple[Array, pa.Table]] = []

    def add(self, table: pa.Table, mean: Array, std: Array) -> None:
        best = self._scorer.best
        table = table.append_column("", from_numpy(mean)).append_column("", from_numpy(std))
        if self._scorer.function == "log_pi":  # it rises with z, as log EI does at std = 1
            with np.errstate(all="ignore"):
                z = (mean - best) / np.abs(std)
            mean, std, best = (
                np.nan_to_num(z, nan=-self._scorer.objective.sign * sys.float_info.max),
                np.ones(1),
                0.0,
            )
        self._selection.add(mean, std, best, workers=1)
        contenders = self._selection.contenders()
        fresh = np.sort(contenders[contenders >= self._size])
        if len(fresh) or not self._parts:
            self._parts.append((fresh, table.take(from_numpy(fresh - self._size))))
        self._size += len(table)
        if sum(len(index) for index, _ in self._parts) > 2 * len(contenders):
            contenders.sort()
            self._parts = [(contenders, self._rows(contenders))]

    def _rows(self, wanted: Array) -> pa.Table:
        index = np.concatenate([index for index, _ in self._parts])
        held = pa.concat_tables([table for _, table in self._parts])
        return held.take(from_numpy(np.searchsorted(index, wanted)))

    def result(self) -> tuple[pa.Table, Array, Array, bool]:
        """The rows, best first, their mean and std, and whether every comparison was decided."""
        summary = self._selection.summary()
        table = self._rows(summary.rows.index)
        mean, std = (as_numpy(column.combine_chunks(), np.float64) for column in table.columns[-2:])
        return table.select(range(table.num_columns - 2)), mean, std, summary.exact


def largest_ei(objective: Objective, row: Rows) -> dict[str, Any]:
    """The EI of one row and its log, each with bounds from Arb that are rounded outwards."""
    from certified_logei import reference  # imports FLINT
    from certified_logei.reference.precision import working_precision

    mean, std, best = row.table[:3, 0].tolist()
    options = {"log_best" if objective.lognormal else "best": best, "maximize": objective.maximize}
    log_ei = getattr(reference, objective.function)(mean, std, **options)
    report: dict[str, float] = {}
    with working_precision(128):
        for name, ball in (
            ("ei", log_ei.exp() if abs(log_ei) < 1000 else None),
            ("log_ei", log_ei),
        ):
            # One step outwards covers the conversion and the ball's radius, which is far smaller.
            value = float(ball) if ball is not None else math.inf if log_ei > 0 else 0.0
            lower, upper = math.nextafter(value, -math.inf), math.nextafter(value, math.inf)
            lower = max(lower, 0.0) if name == "ei" else lower
            report |= {name: value, f"{name}_lower": lower, f"{name}_upper": upper}
    return report
