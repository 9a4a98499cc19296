"""What distinguishes the float64 kernels from the float32 ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    """A result type, and the constants that reach its accuracy. Polynomials rise in degree."""

    bits: int
    ln2: tuple[float, float]
    log_root_two_pi: tuple[float, float]
    inverse_ln2: float
    expm1: tuple[float, ...]
    atanh: tuple[float, ...]
    tail_numerator: tuple[float, ...]
    tail_denominator: tuple[float, ...]

    @property
    def name(self) -> str:
        return f"float{self.bits}"

    @property
    def compensated(self) -> bool:
        """Whether low words are carried. For float32, binary64 arithmetic has bits to spare."""
        return self.bits == 64
