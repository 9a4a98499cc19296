"""What every reader gives, and how the mean and std columns are recognised."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

BLOCK_ROWS = 1 << 17
_QUALIFIER = "(pred|predicted|predictive|prediction|posterior|y)?"
_USUAL = {
    role: re.compile(f"{_QUALIFIER}({names})")
    for role, names in {
        "mean": "mean|means|mu|μ",
        "std": "std|stds|sigma|σ|sd|stdev|stddev|standarddeviation",
        "var": "var|variance|variances|sigma2|σ2|σ²",
    }.items()
}


class Columns(NamedTuple):
    """Where the prediction is. `spread` holds std, or its square if `is_variance`."""

    mean: int
    spread: int
    is_variance: bool


class MissingColumn(ValueError):
    pass


@dataclass(frozen=True)
class Wanted:
    """The column names that the user gave, if any."""

    mean: str | None = None
    std: str | None = None
    var: str | None = None

    def matches(self, names: Sequence[str]) -> tuple[list[int], list[tuple[int, bool]]]:
        """Every column that could be the mean, and every one that could be the spread."""
        spreads = [
            (i, role == "var")
            for role, given in (("std", self.std), ("var", self.var))
            if given is not None or (self.std is None and self.var is None)
            for i in _named(names, role, given)
        ]
        return _named(names, "mean", self.mean), spreads

    def find(self, names: Sequence[str]) -> Columns:
        means, spreads = self.matches(names)
        for found, given, what, option in (
            (means, self.mean, "mean", "--mean"),
            ([i for i, _ in spreads], self.std or self.var, "deviation", "--std or --var"),
        ):
            if not found:
                raise MissingColumn(
                    f"No column {f'is named {given!r}' if given else f'looks like the {what}'}; "
                    f"the columns are {listed(names)}. Name it with {option}."
                )
            if len(found) > 1:
                rivals = [names[i] for i in found]
                way_out = f"Choose one with {option}" if len(set(rivals)) > 1 else "Rename one"
                raise ValueError(f"The {what} could be any of {listed(rivals)}. {way_out}.")
        if means[0] == spreads[0][0]:
            raise ValueError(f"Column {names[means[0]]!r} cannot be both mean and deviation.")
        return Columns(means[0], *spreads[0])


def _plain(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name.casefold())


def _named(names: Sequence[str], role: str, given: str | None) -> list[int]:
    if given is None:
        return [i for i, name in enumerate(names) if _USUAL[role].fullmatch(_plain(name))]
    exact = [i for i, name in enumerate(names) if name == given]
    return exact or [i for i, name in enumerate(names) if _plain(name) == _plain(given)]


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:20]) + (", ..." if len(names) > 20 else "")


class Block(NamedTuple):
    """Some rows. `read` does the costly part of reading them, and may run on any thread."""

    read: Callable[[], pa.Table]
    fraction: float | None  # of the input, once this block is done
    line_of: Callable[[int], int] | None = None  # the line in a text file of a row of the table


@dataclass
class Source:
    """An open input. It has at least one block, and all have one schema."""

    names: list[str]
    columns: Columns
    blocks: Iterator[Block]
    decimal_mark: str = "."
    notes: list[str] = field(default_factory=list)  # what was left out, for standard error
