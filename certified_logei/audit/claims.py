"""The functions that a target may claim to be.

A probe is always a row (mean, std, best, variant). A claim says how rows become arguments:
`variant` picks the other end of an interval, a constraint, or the spread of the terms.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from certified_logei_kernels.lognormal import LOG_BEST_LIMIT

Array: TypeAlias = NDArray[Any]
MEAN, STD, BEST, VARIANT = range(4)

_WIDTHS = (1.0, 2.0**-12, 64.0, math.inf)
_CONSTRAINTS = ((0.5, -math.inf, 0.0), (40.0, -math.inf, 0.0), (-9.0, 1.0, 1.5), (0.0, -8.0, 8.0))
_SPREADS = (1.0, 2.0**-8, 8.0)
_TERMS = np.array([0.0, -0.5, -1.0])[:, None]
_DRAWS = np.array([[0.0, -0.25], [-1.0, -0.5]])[:, None, :]


def _standardised(mean: Array, std: Array, best: float, variant: int) -> list[Any]:
    return [mean]


def _plain(mean: Array, std: Array, best: float, variant: int) -> list[Any]:
    return [mean, std, best]


def _interval(mean: Array, std: Array, best: float, variant: int) -> list[Any]:
    return [mean, std, best, float(mean.dtype.type(best + _WIDTHS[variant]))]


def _constrained(mean: Array, std: Array, best: float, variant: int) -> list[Any]:
    centre, lower, upper = _CONSTRAINTS[variant]
    return [mean, std, best, [(np.full_like(mean, centre), np.ones_like(std), lower, upper)]]


def _around(mean: Array, offsets: Array) -> Array:
    largest = np.finfo(mean.dtype).max
    spread: Array = np.clip(mean + offsets, -largest, largest).astype(mean.dtype)
    return spread


def _terms(mean: Array, std: Array, best: float, variant: int) -> list[Any]:
    return [_around(mean, _TERMS * _SPREADS[variant] * std), np.stack([std] * len(_TERMS)), best]


def _draws(mean: Array, std: Array, best: float, variant: int) -> list[Any]:
    return [_around(mean[:, None], _DRAWS * _SPREADS[variant] * std[:, None]), best]


def _draws_and_baseline(mean: Array, std: Array, best: float, variant: int) -> list[Any]:
    samples = _draws(mean, std, best, variant)[0]
    return [samples, _around(np.full_like(samples, best), np.array([0.0, -1.0]))]


@dataclass(frozen=True)
class Claim:
    """How to call one function. Array arguments hold the probes along `axis`."""

    name: str
    parameters: tuple[str, ...] = ("mean", "std", "best")
    arguments: Callable[[Array, Array, float, int], list[Any]] = _plain
    variants: int = 1
    derivatives: tuple[str, ...] = ("d_mean", "d_std")  # of the leading arguments
    terms: int = 1  # elements of such an argument in one probe
    directed: bool = True
    increasing: bool = True  # in z
    greatest_best: float = np.inf

    @property
    def axis(self) -> int:
        return int(self.terms > 1)

    @property
    def has_scale(self) -> bool:
        return self.name != "log_h"


_LOGNORMAL = ("mean", "std", "log_best")
_BATCH: dict[str, Any] = {"variants": len(_SPREADS), "derivatives": ("d_samples",), "terms": 4}
CLAIMS = {
    claim.name: claim
    for claim in (
        Claim("log_h", ("z",), _standardised, derivatives=("d_z",), directed=False),
        Claim("log_ei"),
        Claim("ei"),
        Claim("log_pi"),
        Claim("log_ei_lognormal", _LOGNORMAL),
        Claim("ei_lognormal", _LOGNORMAL, greatest_best=LOG_BEST_LIMIT),
        Claim(
            "log_prob_between",
            ("mean", "std", "lower", "upper"),
            _interval,
            len(_WIDTHS),
            directed=False,
            increasing=False,
        ),
        Claim(
            "log_constrained_ei",
            ("mean", "std", "best", "constraints"),
            _constrained,
            len(_CONSTRAINTS),
        ),
        Claim("log_nei", arguments=_terms, variants=len(_SPREADS), terms=len(_TERMS)),
        Claim("q_log_ei", ("samples", "best"), _draws, **_BATCH),
        Claim("q_log_nei", ("samples", "baseline"), _draws_and_baseline, **_BATCH),
    )
}


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to each array in it, however nested."""
    if isinstance(value, list | tuple):
        return type(value)(map_arrays(function, item) for item in value)
    return function(value) if isinstance(value, np.ndarray) else value


def groups(points: Array) -> list[Array]:
    """The indices of the probes that can share a call: those of one `best` and `variant`."""
    order = np.lexsort((points[:, VARIANT], points[:, BEST]))
    keys = points[order, BEST:]
    changes = np.flatnonzero((keys[1:] != keys[:-1]).any(axis=1)) + 1
    return np.split(order, changes) if len(points) else []
