"""A number kept as a simple head plus a tail that may be too small for any precision to add."""

from dataclasses import dataclass
from typing import TypeAlias

from flint import arb

ZERO, HALF, ONE = arb(0), arb(0.5), arb(1)
INFINITY, MINUS_INFINITY = arb.pos_inf(), arb.neg_inf()


@dataclass(slots=True)
class Split:
    """The number head + tail, where the head becomes exact at high precision if it is dyadic.

    At large z, EI is mean - best plus about exp(-z^2/2). Keeping the two apart gives log EI its
    relative accuracy when mean - best is 1, and decides the rounding when it is a midpoint.
    """

    head: arb
    tail: arb

    def total(self) -> arb:
        return self.head + self.tail

    def log(self) -> arb:
        if abs(self.tail) < self.head * HALF:
            return self.head.log() + (self.tail / self.head).log1p()
        total = self.total()
        return arb.neg_inf() if total.is_zero() else total.log()

    def scaled(self, factor: arb | int) -> "Split":
        return Split(self.head * factor, self.tail * factor)

    def __add__(self, other: "Split") -> "Split":
        return Split(self.head + other.head, self.tail + other.tail)

    def __sub__(self, other: "Split") -> "Split":
        return Split(self.head - other.head, self.tail - other.tail)

    def __mul__(self, other: "Split") -> "Split":
        return Split(self.head * other.head, self.head * other.tail + self.tail * other.total())

    def __truediv__(self, other: "Split") -> "Split":
        if not abs(other.tail) < other.head:
            return Split(ZERO, self.total() / other.total())
        head = self.head / other.head
        return Split(head, (self.tail - head * other.tail) / other.total())


Output: TypeAlias = "arb | Split"
Outputs: TypeAlias = "tuple[Output, ...]"


def ball(output: Output) -> arb:
    """The output as one ball."""
    return output.total() if isinstance(output, Split) else output
