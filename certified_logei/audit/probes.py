"""Seeded probes: by value, by bit pattern, and around the numbers where branches tend to meet."""

import contextlib
import functools
import math
from types import CodeType
from typing import Any

import numpy as np

from certified_logei.audit.claims import BEST, MEAN, STD, Array
from certified_logei.audit.settings import Case
from certified_logei.certify.probes import any_float

INCUMBENTS = (0.0, 0.7, -1000.1)
_ROUND = (*range(41), 0.5, 1.5, 2.5, 50, 60, 100, 500, *(10.0**k for k in range(3, 11)))
_MOST_CONSTANTS = 48


def _within(bounds: tuple[float, float], low: float, high: float) -> tuple[float, float]:
    """The part of [low, high] that is claimed, or else the claimed part nearest to it."""
    if bounds[0] >= high:
        return bounds[0], min(bounds[1], 2 * bounds[0])
    if bounds[1] <= low:
        return max(bounds[0], 2 * bounds[1]), bounds[1]
    return max(low, bounds[0]), min(high, bounds[1])


def _even(rng: np.random.Generator, low: float, high: float, count: int) -> Array:
    """One random number in each of `count` equal steps, so that no gap is wide."""
    share = (np.arange(count) + rng.random(count)) / count
    return low * (1 - share) + high * share


def _by_exponent(rng: np.random.Generator, low: float, high: float, count: int) -> Array:
    return np.sinh(_even(rng, math.asinh(low), math.asinh(high), count))


def spread_z(case: Case, rng: np.random.Generator, count: int) -> Array:
    """z by value and by exponent, most densely where implementations change their method."""
    bounds, share = case.settings.z_range, max(count // 8, 1)
    largest = float(case.info.max)
    parts = [
        _even(rng, *_within(bounds, -6, 6), share),
        _even(rng, *_within(bounds, -45, 10), 3 * share),
        _even(rng, *_within(bounds, -100, 45), share),
        _by_exponent(rng, *_within(bounds, -1e10, 1e3), 2 * share),
        _by_exponent(rng, *_within(bounds, -largest, largest), share),
    ]
    return np.concatenate(parts)


def _every_exponent(case: Case, rng: np.random.Generator, effort: float) -> Array:
    exponents = np.arange(case.info.minexp - case.info.nmant, case.info.maxexp)
    exponents = exponents[rng.random(len(exponents)) < effort]
    sizes: Array = np.ldexp(1 + rng.random(len(exponents)), exponents)
    return sizes


def ordinary(case: Case, count: int = 32) -> Array:
    """Claimed probes that no implementation should find hard, for one call."""
    rng = np.random.default_rng(0)
    z = _even(rng, *_within(case.settings.z_range, -3, 3), count)
    std = case.usual_std * 2 ** rng.uniform(-1, 1, count)
    for best in (0.75 * case.usual_std, 0.0):
        points = case.place(z, std, best)
        points = points[case.admits(points)]
        if 2 * len(points) > count:
            break
    if not len(points):
        raise ValueError(f"No {case.dtype} input lies within both z_range and std_range.")
    return points


def around(case: Case, centres: Any, steps: int) -> Array:
    """Probes at each centre and on both sides, from one ulp away to a thousandth."""
    distances = np.geomspace(float(case.info.eps), 1e-3, steps)
    offsets = np.concatenate([-distances, [0], distances])
    centres = np.asarray(centres, float)[:, None]
    return case.place((centres + offsets * np.where(centres, np.abs(centres), 1)).ravel())


def fixed(case: Case, rng: np.random.Generator, effort: float) -> Array:
    """The probes that depend on the seed alone."""
    count, largest = int(2400 * effort), float(case.info.max)
    sizes = _every_exponent(case, rng, effort)
    overflows = np.sqrt(largest) * np.array([1, math.sqrt(2)])
    landmarks = [*case.settings.z_range, *overflows, *-overflows, -largest, largest, 0]
    parts = [
        ordinary(case),
        case.place(spread_z(case, rng, count)),
        case.place(np.concatenate([sizes, -sizes])),
        around(case, [x for x in landmarks if math.isfinite(x)], 2),
    ]
    if not case.claim.has_scale:
        return np.concatenate(parts)

    def scattered(z: Array, std: Array, incumbents: Any) -> Array:
        variants = rng.integers(0, case.claim.variants, len(z))
        return case.place(z, std, rng.choice(incumbents, len(z)), variants)

    z = spread_z(case, rng, count // 2)
    parts.append(scattered(z, case.usual_std * 2 ** rng.uniform(-1, 1, len(z)), INCUMBENTS))
    low, high = np.log2(case.std_limits)
    parts.append(scattered(z, 2 ** rng.uniform(*_within((low, high), -20, 20), len(z)), INCUMBENTS))
    std = np.concatenate(
        [_every_exponent(case, rng, effort), 2 ** _even(rng, low, high, count // 3)]
    )
    std = np.concatenate([std[(std >= 2**low) & (std <= 2**high)], np.repeat(case.std_limits, 16)])
    parts.append(scattered(rng.choice(z, len(std)), std, [0.0]))
    # log std cancels log h here, and mean - best overflows there.
    z = -_even(rng, 1, math.sqrt(2 * math.log(largest)), count // 12)
    parts.append(scattered(z, np.exp(z * z / 2) * z * z * 2.5, [0.0]))
    z = rng.uniform(-6, 6, count // 24)
    parts.append(scattered(z, largest / rng.uniform(1, 8, len(z)), [-largest / 2, largest / 2]))
    wild = scattered(
        np.zeros(count // 6), np.abs(any_float(rng, count // 6, case.dtype)), INCUMBENTS
    )
    wild[:, MEAN] = any_float(rng, len(wild), case.dtype)
    certain = case.place(
        np.tile([-30, -1, -1e-3, 0, 1e-3, 0.5, 30], 2), best=np.repeat([0, 0.7], 7)
    )
    certain[:, STD] = 0
    return np.concatenate([*parts, wild, certain])


def suspects(case: Case, function: Any, effort: float) -> Array:
    """Probes around round numbers, and around every constant in the target's Python source."""
    own = np.array(sorted(_constants(function), key=lambda x: abs(math.log(x / 10))))
    own = own[:_MOST_CONSTANTS]
    centres = np.concatenate([own, own * math.sqrt(2), _ROUND[:: round(1 / effort)]])
    return around(case, np.unique([centres, -centres]), 4 if effort >= 1 else 1)


def _constants(function: Any, depth: int = 3) -> set[float]:
    """The sizes of the numbers that a function names, and its helpers in the same package."""
    found: set[float] = set()
    seen: set[int] = set()
    package = str(getattr(function, "__module__", "")).partition(".")[0]

    def visit(item: Any, depth: int, names: dict[str, Any]) -> None:
        if isinstance(item, int | float | np.floating):
            size: Any = abs(item)
            found.update([float(size)] if 1e-300 < size < 1e300 else [])
            return
        if id(item) in seen or depth < 0:
            return
        seen.add(id(item))
        inner: list[Any] = []
        if isinstance(item, CodeType):
            inner = [*item.co_consts, *(names.get(name) for name in item.co_names)]
        elif isinstance(item, tuple | list | dict) and len(item) <= 16:
            inner = list(item.values() if isinstance(item, dict) else item)
        elif isinstance(item, functools.partial):
            inner = [item.func, item.args, item.keywords]
        elif callable(item) and hasattr(item, "__wrapped__"):
            inner = [item.__wrapped__]
        elif callable(item) and hasattr(item, "__code__"):
            depth -= 1 if str(item.__module__).partition(".")[0] == package else 2
            names, inner = item.__globals__, [item.__code__, item.__defaults__, item.__kwdefaults__]
            for cell in item.__closure__ or ():
                with contextlib.suppress(ValueError):  # an empty cell
                    inner.append(cell.cell_contents)
        for each in inner:
            visit(each, depth, names)

    with contextlib.suppress(Exception):  # a proxy among its globals may raise on any look
        visit(function, depth, {})
    return found


def with_wide_incumbent(case: Case) -> tuple[Array, Array]:
    """Probes whose incumbent float32 cannot hold, and the same with it rounded to float32."""
    base = ordinary(case)
    best = 1000.1 * case.usual_std
    narrow = case.place(case.z(base), base[:, STD], np.float32(best))
    wide = narrow.copy()
    wide[:, BEST] = best
    claimed = case.admits(wide) & case.admits(narrow)
    return wide[claimed], narrow[claimed]
