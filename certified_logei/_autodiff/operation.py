"""A call as a framework sees it: fixed options, a flat list of operands, and result shapes."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

from certified_logei import _arguments

Shape = tuple[int, ...]
_BATCH = ("q_log_ei", "q_log_nei")
SECOND_DERIVATIVE = "certified_logei has first derivatives only; this asks for a second one."


class Operation(NamedTuple):
    """Axes count from the end, so vmap only has to put its own in front."""

    name: str
    maximize: bool
    nan_policy: str
    variant: str = ""  # "fat" or "plain"; "best" or "log_best"
    axis: int = 0  # of the fantasies or the draws; 0 for an elementwise function

    @property
    def is_batch(self) -> bool:
        return self.name in _BATCH

    @property
    def typed_operands(self) -> int:
        """How many of the first operands set the result's type."""
        return 1 if self.name in _BATCH else 2

    @property
    def reduced_axes(self) -> tuple[int, ...]:
        """The axes that the partial derivatives have and the value has not, last first."""
        return (-1, self.axis) if self.is_batch else (self.axis,) if self.axis else ()

    def result_shapes(
        self, shapes: Sequence[Shape], wanted: Sequence[bool], broadcast: Callable[..., Any]
    ) -> list[Shape]:
        """The shape of the value, then of each wanted partial derivative."""
        if self.is_batch:
            common = list(broadcast(*(shape[:-1] for shape in shapes)))
            partials = [(*common, *(shape[-1:] or (1,))) for shape in shapes]
            del common[self.axis + 1]
        else:
            common = list(broadcast(*shapes))
            partials = [tuple(common)] * len(shapes)
            if self.axis:
                del common[self.axis]
        return [tuple(common), *(p for p, want in zip(partials, wanted, strict=True) if want)]

    def check_shapes(self, shapes: Sequence[Shape]) -> None:
        """Refuse a forgotten squeeze, before vmap's padding hides it."""
        if not self.is_batch:
            fields = ("mean", "std", "lower", "upper")
            names = list(fields if self.name == "log_prob_between" else ("mean", "std", "best"))
            names += [
                f"constraints[{k}].{field}" for k in range(len(shapes) // 4) for field in fields
            ]
            pairs = zip(names, shapes, strict=False)
            _arguments.broadcast_shape({name: SimpleNamespace(shape=s) for name, s in pairs})


def padded(shape: Shape, mapped: int, rank: int) -> Shape:
    """`shape`, whose first `mapped` axes are vmap's, with `rank` axes after those."""
    return (*shape[:mapped], *[1] * (rank + mapped - len(shape)), *shape[mapped:])
