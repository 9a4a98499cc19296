"""Seeded hard inputs for the lognormal forms and for intervals."""

import numpy as np
from numpy.typing import DTypeLike

from certified_logei.certify.probes import Floats, any_float, hard_z


def _one_of(rng: np.random.Generator, *choices: Floats) -> Floats:
    chosen: Floats = np.choose(rng.integers(0, len(choices), len(choices[0])), choices)
    return chosen


def _deviations(rng: np.random.Generator, count: int, dtype: DTypeLike) -> Floats:
    ordinary = rng.lognormal(0, 1.5, count)
    spread, extreme = 2.0 ** rng.uniform(-90, 90, count), np.abs(any_float(rng, count, dtype))
    return _one_of(rng, ordinary, ordinary, spread, extreme).astype(dtype)


def lognormal_inputs(seed: int, count: int, dtype: DTypeLike) -> tuple[Floats, Floats, Floats]:
    """(mean, std, log_best), hard in both directions: mean and std in `dtype`."""
    rng = np.random.default_rng(seed)
    std, free = _deviations(rng, count, dtype), hard_z(rng, count, dtype).astype(np.float64)
    with np.errstate(all="ignore"):
        s = std.astype(np.float64)
        offset = rng.normal(size=count) * 2.0 ** rng.integers(-60, 4, count).clip(-60, 1)
        # Between the two points, at the seam z = std, and where std**2 / 2 cancels the mean.
        z = _one_of(rng, free, free, s * rng.uniform(0, 1.2, count), s + offset, s / 2 + offset)
        z *= rng.choice([-1, 1], count)
        anchor = _one_of(
            rng, np.zeros(count), rng.normal(0, 3, count), rng.uniform(-750, 750, count)
        )
        mean = _one_of(rng, anchor, anchor + z * s, z * s + z * z / 2).astype(dtype)
        log_best = mean - z * s
    wild = (rng.random(count) < 0.08) | ~np.isfinite(log_best)
    mean = np.where(wild, any_float(rng, count, dtype), mean)
    return mean, std, np.where(wild, any_float(rng, count, np.float64), log_best)


def interval_inputs(
    seed: int, count: int, dtype: DTypeLike
) -> tuple[Floats, Floats, Floats, Floats]:
    """(mean, std, lower, upper): narrow, remote, centred and one-sided intervals among them."""
    rng = np.random.default_rng(seed)
    std, z = _deviations(rng, count, dtype), hard_z(rng, count, dtype).astype(np.float64)
    with np.errstate(all="ignore"):
        tiny = 2.0 ** rng.uniform(-100, 0, count)
        z = _one_of(rng, z, z, z, tiny * rng.normal(size=count)).astype(np.float64)
        mean = (z * std * rng.choice([0.0, 0.37, -1.0, -1.0], count)).astype(dtype)
        mean = np.where(np.isfinite(mean), mean, any_float(rng, count, dtype))
        end = mean + z * std
        step = _one_of(
            rng,
            rng.normal(0, 2, count),
            rng.normal(size=count) / z,
            tiny * rng.normal(size=count),
            -2 * z * (1 + tiny),
            rng.choice([-np.inf, np.inf], count),
            any_float(rng, count, np.float64),
        )
        ends = np.array([end, end + step * std])
    wild = (rng.random(count) < 0.08) | np.isnan(ends)
    lower, upper = np.sort(
        np.where(wild, [any_float(rng, count, np.float64) for _ in ends], ends), 0
    )
    return mean, std, lower, upper
