"""Seeded hard inputs: what `certify` samples beside each proof, and what the tests run."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike, NDArray

from certified_logei_kernels.simplify import USUAL

Floats = NDArray[np.floating]


def are_usual(names: Iterable[str], columns: Iterable[Floats]) -> NDArray[np.bool_]:
    """The rows that run a kernel's shorter version, if their block holds no others."""
    within = [
        (limits.lower < x) & (x < limits.upper)
        for name, x in zip(names, columns, strict=True)
        if (limits := USUAL.get(name))
    ]
    return np.asarray(np.all(within, axis=0))


def any_float(rng: np.random.Generator, count: int, dtype: DTypeLike) -> Floats:
    """Finite numbers, uniform in their bit pattern, with the extremes and 0 among them."""
    info = np.finfo(np.dtype(dtype).name)
    unsigned = np.dtype(f"uint{info.bits}")
    bits = rng.integers(0, int(info.max.view(unsigned)), count, dtype=unsigned, endpoint=True)
    edges = np.array([0, 1, info.max, info.tiny, info.smallest_subnormal], dtype)
    values = np.where(rng.random(count) < 0.1, rng.choice(edges, count), bits.view(dtype))
    subnormal = (bits % 2**info.nmant >> rng.integers(0, info.nmant, count, unsigned)).view(dtype)
    values = np.where(rng.random(count) < 0.05, subnormal, values)
    return np.where(rng.random(count) < 0.5, values, -values)


def hard_z(rng: np.random.Generator, count: int, dtype: DTypeLike) -> Floats:
    """Ordinary values, both tails, every exponent, and the edge where -z**2 / 2 overflows."""
    edge = np.sqrt(2.0) * np.sqrt(float(np.finfo(np.dtype(dtype).name).max))
    choices = [
        rng.uniform(-1, 1, count),
        rng.uniform(-4, 4, count),
        rng.uniform(-60, 60, count),
        rng.choice([-1, 1], count) * 2.0 ** rng.uniform(-60, 60, count),
        -edge * (1 + rng.integers(-8, 8, count) * float(np.finfo(np.dtype(dtype).name).eps)),
        any_float(rng, count, dtype),
    ]
    chosen = rng.choice(len(choices), count, p=[0.2, 0.3, 0.2, 0.15, 0.03, 0.12])
    return np.choose(chosen, choices).astype(dtype)


def hard_inputs(seed: int, count: int, dtype: DTypeLike) -> tuple[Floats, Floats, Floats]:
    """(mean, std, best): mean and std in `dtype`, best in float64."""
    rng = np.random.default_rng(seed)
    z = hard_z(rng, count, dtype).astype(np.float64)
    with np.errstate(all="ignore"):
        cancelling = np.exp(z * z / 2 + 2 * np.log1p(np.abs(z)) + rng.uniform(-1, 2, count))
        scales = [rng.lognormal(0, 1.5, count), np.abs(any_float(rng, count, dtype)), cancelling]
        std = np.choose(rng.integers(0, 3, count), scales).astype(dtype)
        std = np.where(np.isfinite(std), std, 1).astype(dtype)
        # One side is near -gap / 2 or 0 and the other takes the rest, so the difference rounds.
        mean = (z * std * rng.choice([0.0, 0.37, 0.5, 1.0, 3.3], count)).astype(dtype)
        best = mean - z * (std / 2.0) - z * (std / 2.0)
    wild = (rng.random(count) < 0.1) | ~np.isfinite(best)
    mean = np.where(wild, any_float(rng, count, dtype), mean)
    return mean, std, np.where(wild, any_float(rng, count, np.float64), best)
