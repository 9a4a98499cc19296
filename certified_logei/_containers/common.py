"""What the containers' modules share."""

import math
from collections.abc import Callable
from typing import Any

from certified_logei._arguments import InvalidElement


def placeholder(name: str) -> float:
    """A value of this argument that is valid whatever the others are."""
    return {"lower": -math.inf, "upper": math.inf}.get(name.rpartition(".")[2], 1.0)


def map_results(wrap: Callable[[Any, bool], Any], results: Any, axis: int | None) -> Any:
    """`wrap(result, whether it lacks the axis)` of one result, or of each in a tuple."""
    if isinstance(results, tuple):
        return tuple(wrap(each, axis is not None and i == 0) for i, each in enumerate(results))
    return wrap(results, axis is not None)


def relocate(error: InvalidElement, index: tuple[int, ...], place: str | None = None) -> None:
    """Make `error` name the element as the caller knows it."""
    reason = str(error).partition(" is ")[2]
    error.index = index
    error.args = (f"{error.argument}{place or list(index) or ''} is {reason}",)
