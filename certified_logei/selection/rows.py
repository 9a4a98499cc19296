"""What is ranked, and the candidates still in the running."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from certified_logei._arguments import Array
from certified_logei._elementwise import front_of
from certified_logei.selection.pool import FIELDS, POSITION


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
        front = front_of(self.function)
        values: Array = front.call(mean, std, best, self.maximize, None, "propagate", 1)
        return values


class Rows:
    """Candidates: their inputs, proved bounds on their exact scores, and their positions."""

    def __init__(self, table: Array) -> None:
        self.table = table
        self.mean, self.std, self.best, self.lower, self.upper, self.position = table

    @property
    def index(self) -> Array:
        return np.asarray(self.position, np.int64)

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, which: Any) -> "Rows":
        return Rows(self.table[:, which])

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, (self.table,)

    def shifted(self, offset: int) -> "Rows":
        """A copy, `offset` positions later."""
        table = self.table.copy()
        table[POSITION] += offset
        return Rows(table)

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        """A copy in C order, as the compiled steps take it."""
        table = np.empty((FIELDS, sum(map(len, parts))))
        return Rows(np.concatenate([table[:, :0], *(part.table for part in parts)], 1, out=table))
