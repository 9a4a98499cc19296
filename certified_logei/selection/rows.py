"""What is ranked, and the candidates still in the running."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from certified_logei import bounds
from certified_logei._arguments import Array
from certified_logei._elementwise import KERNEL


@dataclass(frozen=True)
class Objective:
    """log EI in one direction. In the lognormal form, `best` everywhere means log_best."""

    maximize: bool
    lognormal: bool = False

    @property
    def function(self) -> str:
        return "log_ei_lognormal" if self.lognormal else "log_ei"

    @property
    def sign(self) -> float:
        return 1.0 if self.maximize else -1.0

    def scores(self, mean: Array, std: Array, best: Array) -> Array:
        """The kernel's values, NaN for an invalid row."""
        kernel, args = KERNEL[self.function][self.maximize], (mean, std, best)
        values: Array = kernel(args, None, "propagate", 1)
        return values

    def enclosed(self, index: Array, mean: Array, std: Array, best: Array) -> "Rows":
        """Rows with proved bounds on their exact scores. float64 makes those tightest."""
        table = np.empty((5, len(index)))
        table[0], table[1], table[2] = mean, std, best
        floor = np.maximum(table[2], 1.0) if self.lognormal else 1.0
        ulps = bounds.error_bound(self.function, np.float64)
        table[3], table[4] = bounds.enclose(self.scores(*table[:3]), ulps, floor)
        return Rows(index, table)


class Rows:
    """Candidates: their positions, their inputs, and bounds on their exact scores."""

    def __init__(self, index: Array, table: Array) -> None:
        self.index, self.table = index, table
        self.mean, self.std, self.best, self.lower, self.upper = table

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, which: Any) -> "Rows":
        return Rows(self.index[which], self.table[:, which])

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.index, self.table)

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        indices = [np.empty(0, np.int64), *(part.index for part in parts)]
        tables = [np.empty((5, 0)), *(part.table for part in parts)]
        return Rows(np.concatenate(indices), np.concatenate(tables, axis=1))
