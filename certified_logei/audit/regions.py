"""Coordinates of probes: bands of z, classes of scale, and boxes around faults."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from certified_logei.audit.claims import BEST, STD, VARIANT, Array
from certified_logei.audit.settings import Case

# Baselines name these bands, so a change needs a new format version.
_BELOW = (1, 2, 4, 8, 12, 16, 24, 32, 48, 64, 128, 256, 1e3, 1e4, 1e6, 1e8, 1e12, 1e19, 1e40, 1e154)
EDGES = (-math.inf, *(-float(x) for x in reversed(_BELOW)), 0, 1, 4, 16, 64, 1e8, math.inf)
SCALES = ("usual std", "other variants", "small std", "large std", "large incumbent", "std = 0")
USUAL, OTHER, SMALL, LARGE, DISTANT, ZERO = range(len(SCALES))


def stretch(z: Any) -> Any:
    """A coordinate that is linear near 0, logarithmic beyond, and doubly so far out."""
    return np.arcsinh(np.arcsinh(np.clip(z, -1e308, 1e308)) / 8) * 8


def plot_position(z: Any) -> Any:
    """`stretch`, with more room for the z where most faults lie."""
    return stretch(z) + 0.8 * np.clip(z, -50, 10)


def scales(case: Case, points: Array) -> Array:
    ratio = points[:, STD] / case.usual_std
    distant = np.abs(points[:, BEST]) > 100
    tests = [points[:, STD] == 0, distant, ratio < 0.5, ratio > 2, points[:, VARIANT] != 0]
    return np.select(tests, [ZERO, DISTANT, SMALL, LARGE, OTHER], USUAL)


def cells(case: Case, points: Array) -> Array:
    """The number of each probe's band of z and class of scale."""
    bands = np.searchsorted(EDGES[1:-1], case.z(points), side="right")
    numbers: Array = scales(case, points) * len(EDGES) + bands
    return numbers


def cell_name(number: int) -> str:
    scale, band = divmod(number, len(EDGES))
    return f"{EDGES[band]:g} <= z < {EDGES[band + 1]:g}, {SCALES[scale]}"


def worst_of_each(keys: Array, sizes: Array, count: int = 1) -> Array:
    """For each key, the indices of the `count` largest sizes."""
    order = np.lexsort((-sizes, keys))
    rank = np.arange(len(order)) - np.searchsorted(keys[order], keys[order])
    chosen: Array = order[rank < count]
    return chosen


@dataclass(frozen=True)
class Region:
    """The box in which a fault was seen. It is `solid` if nearly every probe there shows it."""

    z: tuple[float, float] = (-math.inf, math.inf)
    std: tuple[float, float] = (0.0, math.inf)
    solid: bool = False

    def covers(self, z: Array, std: Array, *, tightly: bool = False) -> Array:
        """Whether probes lie in the box, with a margin for an onset that rounding moves."""
        margin = 0.01 if self.solid or tightly else 0.5
        low, high = stretch(self.z)
        position = stretch(z)
        inside: Array = (low - margin <= position) & (position <= high + margin)
        return inside & (self.std[0] / 4 <= std) & (std <= self.std[1] * 4)

    def __str__(self) -> str:
        if self.std[1] == 0:
            return "std = 0"
        parts = []
        for name, (low, high), least in (("z", self.z, -math.inf), ("std", self.std, 0)):
            digits = 4 if high - low > 1e-2 * abs(high) else 10
            if f"{low:.10g}" == f"{high:.10g}":
                parts.append(f"{name} = {low:.10g}")
            elif low > least and high < math.inf:
                parts.append(f"{low:.{digits}g} <= {name} <= {high:.{digits}g}")
            elif low > least or high < math.inf:
                parts.append(f"{name} >= {low:.4g}" if low > least else f"{name} <= {high:.4g}")
        return ", ".join(parts) or "anywhere"
