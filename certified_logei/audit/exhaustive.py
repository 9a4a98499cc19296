"""Every float32 input of a `log_h`, screened against the float64 kernel and confirmed with Arb."""

import functools
import math
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

import certified_logei as cl
from certified_logei._jobs import run_all
from certified_logei.audit import exact, probes
from certified_logei.audit.claims import Array
from certified_logei.audit.loading import Function
from certified_logei.audit.settings import Case, Settings
from certified_logei.audit.target import SCALARS, Target
from certified_logei_kernels.caching import cached_jit
from certified_logei_kernels.float_mode import default_float_mode

WORDS = 2**32
_TASK, _BLOCK = 2**23, 2**16
_INFINITY, _SIGN = 0x7F800000, 0x80000000
_LARGEST = float(np.finfo(np.float32).max)
_NEAR_OVERFLOW_ULP = 128.0
_CONFIRMED = 32


@dataclass(frozen=True)
class Sweep:
    """The outcome of `sweep`. Errors are in float32 ulp of max(1, |exact|)."""

    count: int  # finite inputs that were run
    bound: float  # on every error: the largest screened, plus the float64 kernel's proved bound
    worst_error: float  # at `worst_z`, from Arb
    worst_z: float
    without_number: int  # NaN, a wrong infinity, or the rest of a block after an exception
    candidates: tuple[float, ...]  # the worst z of the worst stretches

    def __str__(self) -> str:
        text = f"Exhaustive over {self.count:,} float32 inputs: "
        if self.without_number:
            return f"{text}{self.without_number:,} gave no number, such as z = {self.worst_z!r}."
        return (
            f"{text}the largest error is {self.worst_error:.6g} ulp, at z = {self.worst_z!r}; "
            f"none is above {self.bound * (1 + 1e-5):.6g}."
        )


def _fill_errors(results: Any, expected: Any, errors: Any) -> None:
    for i in range(results.size):
        result, value = np.float64(results[i]), expected[i]
        # Shrunk, so that a value just past a power of two takes the smaller ulp.
        size = max(abs(value) * (1 - 2.0**-45), 1.0)
        exponent = np.float64(size).view(np.int64) >> 52
        per_ulp = np.int64((2046 + 23 - exponent) << 52).view(np.float64)
        # An infinity of the right sign is as far from the value as the largest number is.
        overflowed = abs(result) == np.inf and result * value > 0
        error = (max(_LARGEST - abs(value), 0.0) if overflowed else abs(result - value)) * per_ulp
        no_number = error != error or (overflowed and error > _NEAR_OVERFLOW_ULP)
        errors[i] = np.inf if no_number else error


@functools.cache
def _compiled() -> Any:
    return cached_jit(_fill_errors)


def _on_arrays(target: Target) -> Target:
    """A scalar target inside a loop, which is compiled if the target is."""
    if target.style != SCALARS:
        return target
    function = target.function

    def loop(z: Array) -> Array:
        return np.array([function(x) for x in z])

    looped = numba.njit(loop) if numba.extending.is_jitted(function) else loop
    return Target(looped, "numpy", target.case)


def _attempt(target: Target, z: Array) -> Array | None:
    padded = np.resize(z, _BLOCK if target.framework == "jax" else len(z))
    try:
        results = np.asarray(target.invoke([padded]))
        single = results.dtype == np.float32
        results = results if single else results.astype(float, casting="same_kind", copy=False)
    except (Exception, SystemExit):
        return None
    return results[: len(z)] if results.shape == padded.shape else None


def _results(target: Target, z: Array) -> Array:
    """NaN from the first input at which the target raises: to find them all could take days."""
    results = _attempt(target, z)
    if results is not None:
        return results
    results, start, stop = np.full(len(z), np.nan), 0, len(z)
    while stop - start > 1:
        middle = (start + stop) // 2
        half = _attempt(target, z[start:middle])
        if half is None:
            stop = middle
        else:
            results[start:middle], start = half, middle
    return results


def _screen(task: tuple[Target, int, int]) -> tuple[float, float, int, int]:
    """(largest error, its z, inputs run, inputs without a number) over a range of words."""
    target, start, stop = _on_arrays(task[0]), task[1], task[2]
    low, high = map(np.float64, target.case.settings.z_range)
    worst, count, without_number = (-1.0, 0.0), 0, 0
    with default_float_mode(), np.errstate(all="ignore"):
        for first in range(start, stop, _BLOCK):
            z = np.arange(first, min(first + _BLOCK, stop), dtype=np.uint32).view(np.float32)
            if not (low <= z[0] <= high and low <= z[-1] <= high):
                z = z[(low <= z) & (z <= high)]
            if not len(z):
                continue
            errors = np.empty(len(z))
            _compiled()(_results(target, z), cl.log_h(z.astype(float), workers=1), errors)
            index = errors.argmax()
            count += len(z)
            if errors[index] == np.inf:
                without_number += int(np.isinf(errors).sum())
            if errors[index] > worst[0]:
                worst = float(errors[index]), float(z[index])
    return *worst, count, without_number


def sweep(
    function: Function | str,
    *,
    framework: str = "numpy",
    start: int = 0,
    stop: int = WORDS,
    z_range: tuple[float, float] = (-math.inf, math.inf),
    executor: Executor | None = None,
    progress: bool = False,
    kernel_bound: float | None = None,
) -> Sweep:
    """Run a float32 `log_h` on every finite input whose bits lie in range(start, stop).

    Parameters
    ----------
    function
        A callable, or MODULE:FUNCTION. For an executor of processes it must be one that pickles.
    framework, z_range, executor, progress
        As in `audit`.
    kernel_bound
        The float64 `log_h`'s proved bound in ulp. By default the shipped certificate's.

    Examples
    --------
    >>> result = sweep(cl.log_h, start=0xC2200000, stop=0xC2201000)  # from z = -40 down
    >>> result.count, result.worst_error <= result.bound < 1
    (4096, True)
    """
    if not 0 <= start < stop <= WORDS:
        raise ValueError(
            f"start is {start} and stop is {stop}; they need 0 <= start < stop <= 2**32."
        )
    if kernel_bound is None:
        kernel_bound = cl.error_bound("log_h", np.float64)
    case = Case(Settings("log_h", ("float32",), z_range=z_range), "float32")
    target = Target(function, framework, case)
    with default_float_mode(), np.errstate(all="ignore"):
        target.choose_style(probes.ordinary(case))
        spans = [(max(start, sign), min(stop, sign + _INFINITY)) for sign in (0, _SIGN)]
        tasks = [
            (target, first, min(first + _TASK, end))
            for begin, end in spans
            for first in range(begin, end, _TASK)
        ]
        parts = run_all(_screen, tasks, executor, "float32 inputs" if progress else None)
        parts = sorted((part for part in parts if part[2]), key=lambda p: (-p[0], abs(p[1])))
        if not parts:
            raise ValueError("No finite float32 input lies between start and stop and in z_range.")
        looped = _on_arrays(target)
        z = np.array([part[1] for part in parts[:_CONFIRMED]], np.float32)
        results = np.array([_results(looped, x) for x in z[:, None]], float)
        confirmed = exact.errors_of(case, case.place(z), results)[:, 0]
    confirmed[[part[0] == math.inf for part in parts[:_CONFIRMED]]] = math.inf
    # A float64 ulp is 2**-29 of a float32 one, or twice that across a power of two.
    slack = kernel_bound * 2.0**-28
    return Sweep(
        sum(part[2] for part in parts),
        max(parts[0][0] * (1 + 2.0**-50) + slack, float(confirmed.max())),
        float(confirmed.max()),
        float(z[confirmed.argmax()]),
        sum(part[3] for part in parts),
        tuple(z.tolist()),
    )
