"""What an audit claims of its target, and the same for one format."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from certified_logei.audit.claims import BEST, CLAIMS, MEAN, STD, VARIANT, Array, Claim, map_arrays

DEFAULT_MAX_ULP = 128.0
DTYPES = ("float64", "float32")


@dataclass(frozen=True)
class Settings:
    """Everything that decides the probes and the verdict. `audit` describes the fields."""

    function: str = "log_ei"
    dtypes: tuple[str, ...] = DTYPES
    grad: bool = False
    variance: bool = False
    maximize: bool = True
    z_range: tuple[float, float] = (-math.inf, math.inf)
    std_range: tuple[float, float] = (0.0, math.inf)
    max_ulp: float = DEFAULT_MAX_ULP
    seed: int = 0
    own: bool = False  # an audit of this package itself

    def __post_init__(self) -> None:
        if self.function.removesuffix("_grad") not in (*CLAIMS, "all"):
            raise ValueError(f"function is {self.function!r}; choose from {', '.join(CLAIMS)}.")
        if not self.dtypes or not set(self.dtypes) <= set(DTYPES):
            raise ValueError(f"dtype is {self.dtypes}; it must be float32 or float64.")
        for name in ("grad", "variance", "maximize", "own"):
            if not isinstance(getattr(self, name), bool):
                raise ValueError(f"{name} is {getattr(self, name)!r}; it must be True or False.")
        if len(self.z_range) != 2 or not self.z_range[0] < self.z_range[1]:
            raise ValueError(f"z_range is {self.z_range}; give a low end, then a higher one.")
        if len(self.std_range) != 2 or not 0 <= self.std_range[0] <= self.std_range[1] > 0:
            raise ValueError(
                f"std_range is {self.std_range}; it needs 0 <= low <= high and high > 0."
            )
        if not 0 < self.max_ulp < math.inf:
            raise ValueError(f"max_ulp is {self.max_ulp}; it must be positive and finite.")
        if not isinstance(self.seed, int) or self.seed < 0:
            raise ValueError(f"seed is {self.seed!r}; it must be an integer from 0 up.")


@dataclass(frozen=True)
class Case:
    """One function in one format and direction: the subject of one hunt."""

    settings: Settings
    dtype: str

    def __post_init__(self) -> None:
        name = self.claim.name
        if self.settings.variance and "std" not in self.claim.parameters:
            raise ValueError(f"{name} takes no std, so it cannot take a variance in its place.")
        if not (self.settings.maximize or self.claim.directed):
            raise ValueError(f"{name} has no direction, so it cannot minimise.")
        if not self.std_limits[0] <= self.std_limits[1]:
            raise ValueError(f"std_range is {self.settings.std_range}, outside {self.dtype}.")

    @cached_property
    def claim(self) -> Claim:
        return CLAIMS[self.settings.function.removesuffix("_grad")]

    @property
    def label(self) -> str:
        direction = "" if self.settings.maximize else " minimising"
        return f"{self.settings.function} {self.dtype}{direction}"

    @property
    def info(self) -> "np.finfo[Any]":  # NumPy 2.0 cannot subscript it
        return np.finfo(np.dtype(self.dtype))

    @property
    def sign(self) -> float:
        return 1.0 if self.settings.maximize else -1.0

    @property
    def parameters(self) -> list[str]:
        return [self._renamed(name) for name in self.claim.parameters]

    @cached_property
    def outputs(self) -> list[str]:
        """The name of each number that one probe yields."""
        derivatives = self.claim.derivatives if self.settings.grad else ()
        return ["value", *(self._renamed(d) for d in derivatives for _ in range(self.claim.terms))]

    def _renamed(self, name: str) -> str:
        return name.replace("std", "var") if self.settings.variance else name

    @cached_property
    def std_limits(self) -> tuple[float, float]:
        """The least and greatest positive std to probe."""
        if not self.claim.has_scale:
            return 1.0, 1.0
        least, most = float(self.info.smallest_subnormal), float(self.info.max)
        if self.settings.variance:
            least, most = math.sqrt(float(self.info.tiny)), math.sqrt(most) / 2
        return max(least, self.settings.std_range[0]), min(most, self.settings.std_range[1])

    @property
    def usual_std(self) -> float:
        low, high = self.std_limits
        if low <= 1 <= high:
            return 1.0
        middle = math.sqrt(low) * math.sqrt(high)
        return min(middle, 2 * low) if low > 1 else max(middle, high / 2)

    def representable_std(self, std: Any) -> Array:
        rounded: Array = np.asarray(std, self.dtype).astype(float)
        if self.settings.variance:  # half the bits, so that the square is exact
            fraction, exponent = np.frexp(rounded)
            bits = (self.info.nmant + 1) // 2
            rounded = np.ldexp(np.round(np.ldexp(fraction, bits)), exponent - bits)
        return rounded

    def place(self, z: Any, std: Any = None, best: Any = 0.0, variant: Any = 0) -> Array:
        """The representable probes nearest to these. `admits` says which are claimed."""
        std = self.representable_std(
            np.clip(self.usual_std if std is None else std, *self.std_limits)
        )
        best = np.asarray(best if self.claim.has_scale else 0.0, self.dtype).astype(float)
        direct = best + self.sign * np.asarray(z, float) * std
        halved = 2 * (best / 2 + self.sign * np.asarray(z, float) * (std / 2))
        mean = np.where(np.isfinite(direct), direct, halved).astype(self.dtype)
        return np.stack(np.broadcast_arrays(mean, std, best, variant), -1).reshape(-1, 4)

    def z(self, points: Array) -> Array:
        """The standardised improvement. At std = 0 it is inf with an improvement, else -inf."""
        mean, std, best = points[:, MEAN], points[:, STD], points[:, BEST]
        gap = mean - best
        z = self.sign * np.where(np.isfinite(gap), gap / std, (mean / 2 - best / 2) / (std / 2))
        return np.where(np.isnan(z), -np.inf, z)

    def admits(self, points: Array) -> Array:
        z, std = self.z(points), points[:, STD]
        low, high = map(self.representable_std, self.std_limits)
        zero = self.settings.std_range[0] == 0 and "std" in self.claim.parameters
        admitted: Array = (
            np.isfinite(points).all(axis=1)
            & (points[:, MEAN] == points[:, MEAN].astype(self.dtype))
            & (std == self.representable_std(std))
            & (points[:, BEST] <= self.claim.greatest_best)
            & np.isin(points[:, VARIANT], range(self.claim.variants))
            & (self.settings.z_range[0] <= z)
            & (z <= self.settings.z_range[1])
            & ((low <= std) & (std <= high) | zero & (std == 0))
        )
        return admitted

    def arguments(self, points: Array, *, as_variance: bool = False) -> list[Any]:
        """Fresh arguments for probes of one group."""
        mean, std = (points[:, column].astype(self.dtype) for column in (MEAN, STD))
        best, variant = float(points[0, BEST]), int(points[0, VARIANT])
        arguments = self.claim.arguments(mean, std, best, variant)
        if as_variance:
            arguments[1] = arguments[1] ** 2
        return arguments

    def one_of(self, arguments: list[Any], index: int) -> Any:
        """The arguments of one probe alone, without the axis of the probes."""
        return map_arrays(lambda x: x[:, index] if self.claim.axis else x[index], arguments)
