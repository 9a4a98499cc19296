"""The shipped certificate, and enclosures of exact values that follow from it."""

import functools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from certified_logei import _arguments, _containers
from certified_logei._elementwise import evaluate, kernel_step
from certified_logei._front import Front
from certified_logei._front.recipes import Recipe, Step, result_bits
from certified_logei._front.stages import run_program
from certified_logei.analytic import NanPolicy
from certified_logei_kernels.caching import source_digest
from certified_logei_kernels.catalog import FORMAT_BY_BITS
from certified_logei_kernels.float_mode import default_float_mode
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Program, Real, trace
from certified_logei_kernels.primitives import ONE, maximum, minimum, nan_unless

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


@functools.cache
def enclosure(bits: int, ulps: float, floored: bool) -> Program:
    """The program of `enclose`: (value, floor) -> (lower, upper). Unless `floored`, floor is 1."""
    info = np.finfo(f"float{bits}")
    largest = float(info.max)
    # The factor covers |exact| > |value| and the margin's rounding; the extra ulp, the last.
    relative = float(info.dtype.type((ulps * (1 + 2**-10) + 1) * float(info.eps)))

    def ends(fmt: Format, value: Real, floor: Real) -> tuple[Real, ...]:
        finite = minimum(maximum(value, -largest), largest)
        margin = maximum(abs(finite), floor) * relative
        if bits == 32:  # Veltkamp's split rounds it to 24 bits
            scaled = margin * (2.0**29 + 1)
            margin = scaled + (margin - scaled)
        return nan_unless(value <= value, finite - margin, finite + margin)

    def ends_from_one(fmt: Format, value: Real) -> tuple[Real, ...]:
        return ends(fmt, value, ONE)

    return trace(ends if floored else ends_from_one, FORMAT_BY_BITS[bits])


def enclose(values: Any, ulps: float, floor: Any = 1.0) -> tuple[Any, Any]:
    """Bounds on exact values, from results within `ulps` ulp of max(floor, |exact|) of them.

    An infinite result stands for anything from near the edge of the format outwards.
    """
    dtype = values.dtype
    with default_float_mode(), np.errstate(all="ignore"):
        least = np.maximum(floor, np.finfo(dtype).tiny, dtype=dtype)
        lower, upper = np.empty_like(values), np.empty_like(values)
        program = enclosure(format_bits(dtype), ulps, True)
        run_program(program, [np.asarray(values), np.asarray(least)], [lower, upper], 1)
    return lower[()], upper[()]


def _recipe(kinds: Sequence[int], maximize: bool) -> Recipe:
    bits = result_bits(kinds[:2])
    ends = Step(enclosure(bits, error_bound("log_ei", f"float{bits}"), False), ["value"], [3, 4])
    return Recipe(bits, [kernel_step("log_ei", bits, maximize, range(3), ["value"]), ends])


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
    ends: tuple[Any, Any] = _BOUNDS.call(mean, std, best, maximize, None, nan_policy, workers)
    return ends


def _log_ei_bounds(
    maximize: bool, nan_policy: NanPolicy, workers: int | None, mean: Any, std: Any, best: Any
) -> tuple[Any, Any]:
    """The general way."""
    named = {"mean": mean, "std": std, "best": best}
    call = functools.partial(_log_ei_bounds, maximize, nan_policy, workers)
    if (ends := _containers.dispatch(call, named)) is not None:
        return ends[0], ends[1]
    options = _arguments.check_direction(maximize), None, nan_policy, workers
    with default_float_mode():
        lower, upper = evaluate(_BOUNDS, named, _arguments.check_values, *options)
    return (np.float64(lower), np.float64(upper)) if isinstance(lower, float) else (lower, upper)


def _general(*args: Any) -> tuple[Any, Any]:
    mean, std, best, maximize, _, nan_policy, workers = args
    return _log_ei_bounds(maximize, nan_policy, workers, mean, std, best)


def _new_front() -> Front:
    """It reads the certificate once, as the kernel source cannot change within a process."""
    return Front((3, 2), _recipe, list, _general, numpy_scalars=True)  # no `out`, so no checks


_BOUNDS = _new_front()
