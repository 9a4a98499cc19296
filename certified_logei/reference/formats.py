"""Correct rounding of balls to float32 and float64, in integer arithmetic only."""

from dataclasses import dataclass

import numpy as np
from flint import arb
from numpy.typing import DTypeLike

from certified_logei.reference.split import Output, Split, ball


@dataclass(frozen=True)
class Format:
    """An IEEE binary format. Results are bit patterns, which flush-to-zero cannot touch."""

    width: int
    precision: int
    least_exponent: int  # of the smallest subnormal

    @property
    def largest(self) -> arb:
        return arb(((1 << self.precision) - 1, 3 - self.least_exponent - 2 * self.precision))

    @property
    def infinity_word(self) -> int:
        return (1 << (self.width - 1)) - (1 << (self.precision - 1))

    @property
    def nan_word(self) -> int:
        return self.infinity_word | 1 << (self.precision - 2)

    def ulp_exponent(self, mantissa: int, exponent: int) -> int:
        """log2 of the spacing at mantissa * 2^exponent."""
        if not mantissa:
            return self.least_exponent
        return max(mantissa.bit_length() + exponent - self.precision, self.least_exponent)

    def word(self, output: Output) -> int | None:
        """The bits of the nearest float, or None if this enclosure does not decide them."""
        value = ball(output)
        if value.is_exact() and not value.is_nan():
            return self._nearest(value)
        if not value.is_finite():
            return None
        below, above = self._nearest(value.lower()), self._nearest(value.upper())
        if below == above:
            return below
        if isinstance(output, Split) and output.head.is_exact() and abs(above - below) == 1:
            # If the head is the midpoint between the two, the tail's sign decides.
            midpoint = self._nearest(output.head, -1) == below
            if midpoint and self._nearest(output.head, 1) == above:
                return above if output.tail > 0 else below if output.tail < 0 else None
        return None

    def _nearest(self, point: arb, ties: int = 0) -> int:
        """Round an exact number; ties go up (1), down (-1) or to even (0)."""
        negative = point < 0
        sign_bit = 1 << (self.width - 1) if negative else 0
        if not point.is_finite():
            return sign_bit | self.infinity_word
        mantissa, exponent = (int(part) for part in point.man_exp())
        mantissa = abs(mantissa)
        spacing = self.ulp_exponent(mantissa, exponent)
        dropped = min(spacing - exponent, mantissa.bit_length() + 2)
        if dropped <= 0:
            units = mantissa << -dropped if mantissa else 0
        else:
            units, rest = divmod(mantissa, 1 << dropped)
            half = 1 << (dropped - 1)
            away = (ties > 0) != negative if ties else units & 1
            units += rest > half or (rest == half and away)
        # The leading bit of `units` adds 1 to the exponent field, and a carry adds one more.
        magnitude = ((spacing - self.least_exponent) << (self.precision - 1)) + units
        return sign_bit | min(magnitude, self.infinity_word)


FLOAT32, FLOAT64 = Format(32, 24, -149), Format(64, 53, -1074)


def format_of(dtype: DTypeLike) -> Format:
    if np.dtype(dtype) == np.float64:
        return FLOAT64
    if np.dtype(dtype) == np.float32:
        return FLOAT32
    raise ValueError(f"dtype is {np.dtype(dtype)}; it must be float32 or float64.")
