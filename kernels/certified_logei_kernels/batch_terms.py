"""The elementwise pieces of the smoothed batch EI (Ament et al. 2023, arXiv:2310.20708).

A point's utility is its smoothed improvement times its smoothed feasibility. The product is formed
before the one logarithm, as factor * 2**exponent * exp(-penalty). Invalid input gives a NaN level.
"""

import functools
import math
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from certified_logei_kernels.coefficients import FLOAT32, FLOAT64
from certified_logei_kernels.exp import exp_pair
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Condition, Fork, Program, Real, real, trace
from certified_logei_kernels.log import LOG1P_RANGE, log1p_small, log_plus
from certified_logei_kernels.primitives import (
    ONE,
    ZERO,
    Pair,
    align,
    fma,
    is_finite,
    maximum,
    minimum,
    nan_unless,
    power_of_two,
    scale,
    select,
)

# With temperatures in this range, every fat form is a pure power beyond FAR, and the fifth power
# of FAR / temperature is finite.
TEMPERATURES = (1e-20, 1e20)
FAR = 2.0**100
# Past this |t|, exp(-|t|) is below rounding beside 1 and beside the fat tail.
SOFTPLUS_ENDS = 80.0
# Past this, exp(-x) times any float is below the range of float64.
EXP_VANISHES = 2048.0
LOWEST = -sys.float_info.max  # stands for a level below the range, so that differences exist
FAT_WEIGHT = 0.1
FATMOID_SHIFT = math.sqrt(1 / 3)


def _within_far(size: Real) -> tuple[Real, Real]:
    """(size / 2**k, k), with k = 0 below FAR."""
    aligned, k = align(maximum(size, FAR), FAR)
    return select(size > FAR, aligned, size), k


def _decay(fmt: Format, x: Real) -> Real:
    """exp(-x) for x >= 0, and NaN for NaN."""
    excess, k = exp_pair(fmt, Pair(-select(x > EXP_VANISHES, EXP_VANISHES, x)))
    return scale(fmt, 1.0 + excess, k)


def _log1p(fmt: Format, x: Real) -> Real:
    """log(1 + x) for x in [0, 1]."""
    halve = x > LOG1P_RANGE
    return log1p_small(fmt, select(halve, fma(0.5, x, -0.5), x)) + select(halve, math.log(2), 0.0)


def feasibility(
    fmt: Format,
    c: Real,
    eta: Real,
    inverse_eta: Real,
    factor: Real,
    exponent: Real,
    penalty: Real,
    *,
    fat: bool,
) -> tuple[Real, ...]:
    """The running product times F(-c / eta), and the derivative of log F in c."""
    violated = c > 0.0
    if fat:
        size, k = _within_far(abs(c))
        u = fma(size, inverse_eta, FATMOID_SHIFT)
        w = fma(u, u, 1.0)
        top = select(violated, 2 / 3, w - 2 / 3)
        inverse = 1.0 / (w * top)
        smooth, k_smooth = top * (top * inverse), select(violated, -2.0 * k, 0.0)
        shrink = power_of_two(-k)
        slope = (4 / 3) * u * inverse * shrink * select(violated, 1.0, shrink * shrink)
    else:
        x = abs(c) * inverse_eta
        # The low word matters where a large improvement cancels the violation.
        low = select(x < EXP_VANISHES, fma(x, eta, -abs(c)) * inverse_eta, 0.0)
        capped = minimum(x, EXP_VANISHES)
        excess, k = exp_pair(fmt, Pair(-capped, low))
        decay = scale(fmt, 1.0 + excess, k)
        inverse = 1.0 / (1.0 + decay)
        smooth, k_smooth = select(violated, 1.0 + excess, 1.0) * inverse, select(violated, k, 0.0)
        slope = select(violated, 1.0, decay) * inverse
        penalty = penalty + select(violated, x - capped, 0.0)
    factor, k_factor = align(factor * smooth, 1.0)
    (penalty,) = nan_unless(is_finite(c), penalty)
    return factor, exponent + k_smooth + k_factor, penalty, -slope * inverse_eta


def _half_gap(sample: Real, best: Real, two_over_tau: Real) -> tuple[Real, Condition]:
    """Half the improvement, which cannot overflow, and whether it lies in the softplus's bend."""
    half_gap = fma(0.5, sample, -0.5 * best)
    return half_gap, abs(half_gap) * two_over_tau < SOFTPLUS_ENDS


def utility(
    fmt: Format,
    sample: Real,
    best: Real,
    tau: Real,
    two_over_tau: Real,
    factor: Real,
    exponent: Real,
    penalty: Real,
    top: Real,
    lead: Real,
    *,
    fat: bool,
    constrained: bool,
) -> tuple[Real, ...]:
    """(level, its derivative in the sample, rank, the running maxima of level and of rank).

    The fat maximum has a kink where the lead changes, so the leader matters. Without constraints
    the samples rank the levels exactly, also those that round to the same float.
    """
    if not constrained:
        factor, exponent, penalty = ONE, ZERO, ZERO
    half_gap, near = _half_gap(sample, best, two_over_tau)
    improves = half_gap > 0.0
    size, k = _within_far(abs(half_gap))
    a = size * two_over_tau
    excess, k_decay = exp_pair(fmt, Pair(-select(near, a, SOFTPLUS_ENDS)))
    decay = (1.0 + excess) * power_of_two(k_decay)
    bend = _log1p(fmt, decay)
    if fat:
        decay, bend = select(near, decay, 0.0), select(near, bend, 0.0)
    softplus = select(improves, a, 0.0) + bend
    odds, both = select(improves, 1.0, decay), 1.0 + decay  # the logistic function is odds / both
    if fat:
        w = fma(a, a, 1.0)
        numerator = tau * fma(softplus, w, FAT_WEIGHT)
        rise = fma(odds * w, w, select(improves, -a, a) * (2 * FAT_WEIGHT) * both)
        slope = rise / (both * w * numerator) * power_of_two(-k)
        k = select(improves, k, -2.0 * k)
    else:
        w, numerator, k = ONE, tau * softplus, select(improves, k, 0.0)
        slope = odds / (both * numerator) * power_of_two(-k)
        beyond = maximum(fma(-half_gap, two_over_tau, -SOFTPLUS_ENDS), 0.0)
        penalty = penalty + beyond
    level = log_plus(fmt, numerator * factor, w, exponent + k) - penalty
    if not fat:
        level = select(level < LOWEST, LOWEST, level)
    (level,) = nan_unless(is_finite(half_gap), level)
    rank = level if constrained else sample
    return level, slope, rank, maximum(level, top), maximum(rank, lead)


def share(
    fmt: Format,
    level: Real,
    top: Real,
    rank: Real,
    lead: Real,
    inverse_tau: Real,
    total: Real,
    surplus: Real,
    leaders: Real,
    *,
    fat: bool,
) -> tuple[Real, ...]:
    """(the point's weight, then the three running sums) for the smoothed maximum.

    The derivative in a level is weight / total; the leaders also divide surplus / total.
    """
    d = (top - level) * inverse_tau
    if not fat:
        term = _decay(fmt, d)
        return term, total + term, ZERO, ONE
    half_square = 0.5 * d * d
    term = 1.0 / (half_square + (1.0 + d))
    square = term * term
    leaders = leaders + select(rank >= lead, 1.0, 0.0)
    return square * (1.0 + d), total + term, fma(square, half_square, surplus), leaders


def smoothed_maximum(
    fmt: Format, top: Real, tau: Real, total: Real, surplus: Real, leaders: Real
) -> tuple[Real, ...]:
    """(the draw's level, 1 / total, each leader's part of the surplus)."""
    (level,) = nan_unless(total > 0.0, fma(tau, log_plus(fmt, total, ONE), top))
    return level, 1.0 / total, surplus / leaders


def influence(
    fmt: Format, weight: Real, rank: Real, lead: Real, bonus: Real, inverse_total: Real
) -> Real:
    """The derivative of a draw's level in one point's level."""
    return (weight + select(rank >= lead, bonus, 0.0)) * inverse_total


def draw_weight(fmt: Format, shortfall: Real) -> Real:
    return _decay(fmt, shortfall)


def log_mean(fmt: Format, top: Real, total: Real, count: Real) -> Real:
    """top + log(total / count)."""
    value = select(top > LOWEST, top + log_plus(fmt, total, count), real(-math.inf))
    return nan_unless(total > 0.0, value)[0]


@functools.cache
def program(kernel: Callable[..., Any], bits: int = 64, **options: bool) -> Program:
    """The traced piece. `bits` picks the accuracy of exp and log; the results stay float64."""
    traced = trace(kernel, FLOAT64 if bits == 64 else FLOAT32, **options)
    if bits == 32:
        unrounded = tuple(cast(Real, narrowed.args[0]) for narrowed in traced.outputs)
        traced = replace(traced, format=FLOAT64, outputs=unrounded)
    if kernel is not utility:
        return traced
    sample, best, _, two_over_tau, *_ = traced.inputs
    half_gap, near = _half_gap(sample, best, two_over_tau)
    return replace(traced, fork=Fork(~near & ~(abs(half_gap) > FAR), is_lopsided=True))
