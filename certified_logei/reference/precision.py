"""Arb's working precision, exact conversion of floats, and capped refinement."""

import operator
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

import numpy as np
from flint import arb, ctx

Number: TypeAlias = "float | np.floating[Any] | np.integer[Any] | arb"
Result = TypeVar("Result")

DEFAULT_BITS = 80
GUARD_BITS = 48
# With |z| near 2^2100, exp(-z^2/2) needs 4200 bits before its first digit is right, and a
# difference of two such terms up to 3200 more. The cap leaves a wide margin above that.
MAX_EXTRA_BITS = 1 << 16

_LOCK = threading.RLock()


class PrecisionError(ArithmeticError):
    """Refinement reached its cap before the result was decided."""


@contextmanager
def working_precision(bits: int) -> Iterator[None]:
    """Hold Arb's process-wide precision at `bits`. Re-entrant; other threads wait their turn.

    Examples
    --------
    >>> with working_precision(200):
    ...     (arb(1) / 3).rel_accuracy_bits() > 190
    True
    """
    with _LOCK:
        previous = ctx.prec
        ctx.prec = bits
        try:
            yield
        finally:
            ctx.prec = previous


def exact(value: Number) -> arb:
    """Return `value` as a ball of radius 0, whatever the working precision.

    Floats are read by their bits, so subnormals survive flush-to-zero. Infinities and NaN become
    Arb's own, and a ball is returned as it is.

    Examples
    --------
    >>> exact(5e-324).man_exp()
    (1, -1074)
    """
    if isinstance(value, float):
        return _decode(int.from_bytes(struct.pack("<d", value), "little"), 11, 52)
    if isinstance(value, arb):
        return value
    if isinstance(value, int | np.integer | np.bool_):
        return arb(int(value))
    if isinstance(value, np.float32):
        return _decode(int(value.view(np.uint32)), 8, 23)
    if isinstance(value, np.floating):  # half and extended precision are never flushed
        if not np.isfinite(value):
            return exact(float(value))
        numerator, denominator = value.as_integer_ratio()
        return arb((numerator, 1 - denominator.bit_length()))
    if isinstance(value, np.ndarray) and value.ndim == 0 and value.dtype.kind in "fiub":
        return exact(value[()])
    raise TypeError(f"expected a float or an integer, not {type(value).__name__}")


def _decode(word: int, exponent_bits: int, fraction_bits: int) -> arb:
    all_ones = (1 << exponent_bits) - 1
    negative = word >> (exponent_bits + fraction_bits)
    field = (word >> fraction_bits) & all_ones
    mantissa = word & ((1 << fraction_bits) - 1)
    if field == all_ones:
        return arb.nan() if mantissa else arb.neg_inf() if negative else arb.pos_inf()
    if field:
        mantissa |= 1 << fraction_bits
    exponent = (field or 1) - (all_ones >> 1) - fraction_bits
    return arb((-mantissa if negative else mantissa, exponent))


def refine(attempt: Callable[[], Result | None], bits: int, subject: Callable[[], str]) -> Result:
    """Repeat `attempt` at doubling precision, from a little above `bits`, until it answers."""
    if operator.index(bits) < 1:
        raise ValueError(f"bits is {bits}; ask for at least 1 bit.")
    precision = max(bits, DEFAULT_BITS) + GUARD_BITS
    cap = precision + MAX_EXTRA_BITS
    while True:
        with working_precision(precision):
            result = attempt()
        if result is not None:
            return result
        if precision >= cap:
            raise PrecisionError(
                f"{subject()} is still undecided at the cap of {cap} bits of working precision."
            )
        precision = min(2 * precision, cap)
