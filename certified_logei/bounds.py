"""The shipped certificate, and enclosures of exact values that follow from it."""

import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from certified_logei import _containers
from certified_logei.analytic import NanPolicy, log_ei
from certified_logei_kernels.caching import source_digest
from certified_logei_kernels.float_mode import default_float_mode

CERTIFICATE = Path(__file__).with_name("certificate.json")
FAMILIES = (
    "log_h",
    "log_ei",
    "ei",
    "log_pi",
    "log_prob_between",
    "log_ei_lognormal",
    "ei_lognormal",
    "log_constrained_ei",
    "log_nei",
)


@functools.cache
def certificate() -> Any:
    return json.loads(CERTIFICATE.read_text(encoding="utf-8"))


def is_current() -> bool:
    """Whether the shipped certificate is that of the installed kernel source."""
    return bool(certificate()["kernel_source"] == source_digest())


def family_of(function: str) -> str:
    """A function's name without `_grad`."""
    if function.removesuffix("_grad") not in FAMILIES:
        known = ", ".join(FAMILIES)
        raise ValueError(f"No bound is proved for {function!r}. There are bounds for {known}.")
    return function.removesuffix("_grad")


def output_names(family: str) -> tuple[str, ...]:
    return ("value", "d_z") if family == "log_h" else ("value", "d_mean", "d_std")


def format_bits(dtype: np.dtype[Any]) -> int:
    if dtype not in (np.float64, np.float32):
        raise ValueError(f"The kernels are float64 and float32, not {dtype}.")
    return dtype.itemsize * 8


def error_bound(function: str, dtype: DTypeLike = np.float64, output: str | None = None) -> float:
    """The proved bound on a function's error over all finite inputs, in ulp of its own scale.

    For `ei_lognormal`, `log_constrained_ei` and `log_nei` it is composed from proved parts, by the
    written argument in proofs/composites.md.

    Parameters
    ----------
    function : str
        A public function's name, such as "log_ei" or "log_ei_grad".
    output : {"value", "d_mean", "d_std", "d_z"}, optional
        One result of a `_grad` function. The default is the largest bound of them all.

    Raises
    ------
    ValueError
        If that error is only sampled.
    RuntimeError
        If the kernel source has changed since the certificate was made.

    Examples
    --------
    >>> error_bound("log_ei", np.float32) < 1 < error_bound("log_ei", np.float64) <= 4
    True
    """
    family, bits = family_of(function), format_bits(np.dtype(dtype))
    names = output_names(family)[: 1 if function == family else None]
    if output not in (None, *names):
        raise ValueError(f"{function} has no output {output!r}; it has {', '.join(names)}.")
    if not is_current():
        raise RuntimeError(
            "The kernel source has changed since its bounds were proved. Prove them again: "
            f"certified-logei certify --json {CERTIFICATE}"
        )
    entries = certificate()["functions"][family][f"float{bits}"]
    bounds = []
    for name in [output] if output else names:
        if name not in entries or entries[name]["kind"] == "sampled":
            raise ValueError(f"No bound is proved for {name} of {function}: it is only sampled.")
        bounds.append(float(entries[name]["bound"]))
    return max(bounds)


def enclose(values: Any, ulps: float, floor: Any = 1.0) -> tuple[Any, Any]:
    """Bounds on exact values, from results within `ulps` ulp of max(floor, |exact|) of them.

    An infinite result stands for anything from near the edge of the format outwards.
    """
    info = np.finfo(values.dtype)
    with default_float_mode(), np.errstate(all="ignore"):
        finite = np.array(values)
        np.minimum(np.maximum(finite, -info.max, out=finite), info.max, out=finite)
        margin = np.abs(finite, out=np.empty_like(finite))
        np.maximum(margin, np.maximum(floor, info.tiny, dtype=finite.dtype), out=margin)
        # The factor covers |exact| > |value| and the margin's rounding; the extra ulp, the last.
        margin *= (ulps * (1 + 2**-10) + 1) * float(info.eps)
        return finite - margin, np.add(finite, margin, out=finite)[()]


def log_ei_bounds(
    mean: ArrayLike,
    std: ArrayLike,
    best: ArrayLike,
    *,
    maximize: bool = True,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> tuple[Any, Any]:
    """(lower, upper), which provably enclose the exact value of `log_ei`.

    Examples
    --------
    >>> lower, upper = log_ei_bounds(-40.0, 1.0, 0.0)
    >>> bool(lower < -808.29856835661996 < upper < lower + 1e-11)
    True
    """
    return _log_ei_bounds(maximize, nan_policy, workers, mean, std, best)


def _log_ei_bounds(
    maximize: bool, nan_policy: NanPolicy, workers: int | None, mean: Any, std: Any, best: Any
) -> tuple[Any, Any]:
    call = functools.partial(_log_ei_bounds, maximize, nan_policy, workers)
    if (ends := _containers.dispatch(call, {"mean": mean, "std": std, "best": best})) is not None:
        return ends[0], ends[1]
    values = log_ei(mean, std, best, maximize=maximize, nan_policy=nan_policy, workers=workers)
    if isinstance(values, float):
        values = np.float64(values)
    return enclose(values, error_bound("log_ei", values.dtype))
