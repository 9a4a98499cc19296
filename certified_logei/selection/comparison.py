"""Comparing rows whose enclosures overlap: in bulk by the mean value theorem, then one by one."""

import functools
import math
from fractions import Fraction
from typing import Any

import numpy as np

from certified_logei import reference
from certified_logei._arguments import Array
from certified_logei.reference.gaussian import mills_ratio
from certified_logei.reference.precision import exact, working_precision
from certified_logei.selection.rows import Objective, Rows

REFINEMENTS = (128, 512, 2048, 8192)  # bits; a pair that the last leaves undecided counts as a tie
SLACK, TINY = 2.0**-48, 2.0**-1060  # relative and absolute cover for a few roundings
SATURATED, REMOTE = 40.0, 1e100


def _gap(objective: Objective, rows: Rows) -> tuple[Array, Array]:
    """The improvement as an exact sum of two floats (Knuth's two-sum); not finite on overflow."""
    a, b = objective.sign * rows.mean, -objective.sign * rows.best
    high = a + b
    share = high - a
    return high, (a - (high - share)) + (b - share)


def is_zero(objective: Objective, rows: Rows) -> Array:
    """Where EI is exactly 0."""
    zero: Array = (rows.std == 0) & (objective.sign * rows.mean <= objective.sign * rows.best)
    return zero


def _hazard(x: float, upward: bool) -> float:
    """A bound on phi(x) / Phi(x), which falls as x rises."""
    if x > SATURATED:
        return 1e-300 if upward else 0.0
    if x < -REMOTE:
        return math.inf if upward else REMOTE
    with working_precision(128):
        ball = 1 / mills_ratio(-exact(x))
        if not ball.is_finite():
            return math.inf if upward else 0.0
        if upward:
            return math.nextafter(float(ball.upper()), math.inf)
        return max(0.0, math.nextafter(float(ball.lower()), -math.inf))


def exchange_rates(objective: Objective, rows: Rows) -> tuple[float, float]:
    """Bounds on (dEI/dstd) / (dEI/dgap) along every segment between two rows of nonzero EI."""
    rows = rows[~is_zero(objective, rows)]
    gap, _ = _gap(objective, rows)
    if not len(rows) or not np.isfinite(gap).all():
        return -math.inf, math.inf

    def widened(x: float, direction: float) -> float:
        x = min(max(x, -1e300), 1e300) if x * direction < 0 else x
        return x + direction * (SLACK * abs(x) + TINY)

    z = gap / np.abs(rows.std)  # abs: std may be -0.0
    shifts = rows.std * (objective.sign if objective.lognormal else 0.0)
    least, most = float(shifts.min()), float(shifts.max())
    low = _hazard(widened(widened(float(z.max()), 1) + most, 1), upward=False) + least
    high = _hazard(widened(widened(float(z.min()), -1) + least, -1), upward=True) + most
    return widened(low, -1), widened(high, 1)


def differences(objective: Objective, a: Rows, b: Rows) -> tuple[Array, Array]:
    """gap(a) - gap(b) as two terms, each rounded once. The first nonzero one has its sign."""
    same_best = a.best == b.best
    direct = objective.sign * (a.mean - b.mean)
    if same_best.all():
        return direct, np.zeros_like(direct)
    if objective.lognormal:  # its EI depends on best itself, not just on the gap
        return np.where(same_best, direct, np.nan), np.zeros_like(direct)
    (a_high, a_low), (b_high, b_low) = _gap(objective, a), _gap(objective, b)
    low = np.where(same_best, 0.0, a_low - b_low)
    return np.where(same_best, direct, np.where(np.isfinite(low), a_high - b_high, np.nan)), low


def compare_in_bulk(objective: Objective, a: Rows, b: Rows, rates: tuple[float, float]) -> Array:
    """The sign of EI(a) - EI(b), or NaN where these tests do not settle it. `b` may be one row."""
    high, low = differences(objective, a, b)
    by_gap, d_std = np.sign(np.where(high == 0, low, high)), a.std - b.std
    signs = np.where(d_std == 0, by_gap, np.nan)

    # The mean value theorem: the sign is that of d_gap + rate * d_std, for a rate within `rates`.
    ends = [
        np.sign(total)
        * (np.abs(total) > SLACK * (np.abs(high) + np.abs(low) + np.abs(term)) + TINY)
        for term in (rates[0] * d_std, rates[1] * d_std)
        for total in [high + low + term]
    ]
    signs = np.where((ends[0] == ends[1]) & (ends[0] != 0), ends[0], signs)

    # Monotonicity, which needs only the rate's sign and so survives its underflow.
    rises = objective.maximize or not objective.lognormal or rates[0] > 0
    if rises or rates[1] < 0:
        by_std = np.sign(d_std) if rises else -np.sign(d_std)
        signs = np.where(by_gap * by_std >= 0, np.sign(by_gap + by_std), signs)

    signs = np.where(a.lower > b.upper, 1.0, np.where(a.upper < b.lower, -1.0, signs))
    a_zero, b_zero = is_zero(objective, a), is_zero(objective, b)
    return np.where(a_zero | b_zero, b_zero * 1.0 - a_zero, signs)


class Referee:
    """Compares two rows of nonzero EI, each (mean, std, best), in Arb."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.exact = objective, True
        self._enclosure = functools.lru_cache(1 << 16)(self._enclose)

    def _enclose(self, mean: float, std: float, best: float, bits: int) -> Any:
        maximize = self.objective.maximize
        if self.objective.lognormal:
            return reference.log_ei_lognormal(
                mean, std, log_best=best, maximize=maximize, bits=bits
            )
        return reference.log_ei(mean, std, best, maximize=maximize, bits=bits)

    def compare(self, a: tuple[float, ...], b: tuple[float, ...]) -> int:
        """The sign of EI(a) - EI(b). An undecided pair gives 0, and clears `exact`."""
        if a == b:
            return 0
        for bits in REFINEMENTS:
            try:
                x, y = self._enclosure(*a, bits), self._enclosure(*b, bits)
            except reference.PrecisionError:
                break
            if x > y or x < y:
                return 1 if x > y else -1
            if (monotone := self._by_monotonicity(a, b)) is not None:
                return monotone
        self.exact = False
        return 0

    def _by_monotonicity(self, a: tuple[float, ...], b: tuple[float, ...]) -> int | None:
        """With equal gaps, EI may differ by less than any precision shows."""
        if self.objective.lognormal:
            return None
        if Fraction(a[0]) - Fraction(a[2]) != Fraction(b[0]) - Fraction(b[2]):
            return None
        return (a[1] > b[1]) - (a[1] < b[1])
