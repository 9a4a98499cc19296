"""What every function accepts, and the messages for what it does not."""

import functools
import itertools
import math
import numbers
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certified_logei_kernels.catalog import FORMAT_BY_BITS
from certified_logei_kernels.graph import Program, Real, real
from certified_logei_kernels.lognormal import LOG_BEST_LIMIT
from certified_logei_kernels.primitives import is_finite, nan_unless

Array = NDArray[Any]
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_PROPAGATE = 'or pass nan_policy="propagate" to get NaN there'
_INEXACT = "float64 cannot hold it exactly. Convert it to float64 yourself"


def as_floats(name: str, value: Any) -> Array:
    """`value` as a native float32 or float64 array, exactly."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a regular array: {error}") from None
    if array.dtype == FLOAT64 and isinstance(value, list | tuple):
        _refuse_rounded(name, value, array)  # NumPy rounds the integers of a mixed list
    if array.dtype in (FLOAT32, FLOAT64):
        return array
    if array.dtype.kind == "O":
        for element in array.flat:
            if not isinstance(element, numbers.Real):
                raise TypeError(f"{name} must hold real numbers, not {type(element).__name__}.")
    elif array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, but its type is {array.dtype}.")
    if array.dtype.kind == "f" and array.itemsize <= 8:
        return array.astype(FLOAT64 if array.itemsize == 8 else FLOAT32)
    with np.errstate(all="ignore"):
        try:
            floats = array.astype(FLOAT64)
        except OverflowError:
            raise ValueError(f"{name} is an integer beyond the range of float64.") from None
        if array.dtype.kind in "fO":
            refuse(name, array, np.asarray((floats != array) & ~np.isnan(floats)), _INEXACT)
    _refuse_rounded(name, array, floats)
    return floats


def _refuse_rounded(name: str, given: Any, floats: Array) -> None:
    """Raise if an integer in `given` differs from its place in `floats`."""
    large = np.asarray(np.abs(floats) >= 2.0**53)
    if large.any():
        exact = np.asarray(given, object)
        pairs = zip(exact[large], floats[large].tolist(), strict=True)
        large[large.copy()] = [isinstance(x, numbers.Integral) and int(x) != y for x, y in pairs]
        refuse(name, exact, large, _INEXACT)


def adapts(value: Any) -> bool:
    """Whether `value`, as a mean or std, leaves the result's type to the other."""
    return type(value) in (float, int, bool) and not (
        0 < abs(value) < 2.0**-149 or 2.0**128 <= abs(value) < math.inf
    )


def result_dtype(*values: Any) -> np.dtype[Any]:
    """NumPy's rule, float32 at the least: a Python number within its range adapts to an array."""
    typed = [np.asarray(x).dtype for x in values if not adapts(x)]
    narrow = typed and all(dtype.kind == "f" and dtype.itemsize <= 4 for dtype in typed)
    return FLOAT32 if narrow else FLOAT64


def broadcast_shape(arrays: Mapping[str, Any]) -> tuple[int, ...]:
    """The common shape. Refuses the outer product that a forgotten squeeze would give."""
    shapes = {name: tuple(array.shape) for name, array in arrays.items()}
    if len(distinct := set(shapes.values()) - {()}) < 2:
        return distinct.pop() if distinct else ()
    try:
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"These shapes do not broadcast together: {listed}.") from None
    for (a, shape_a), (b, shape_b) in itertools.combinations(shapes.items(), 2):
        if len(shape_a) != len(shape_b):
            both = np.broadcast_shapes(shape_a, shape_b)
            if math.prod(both) > max(math.prod(shape_a), math.prod(shape_b)):
                raise ValueError(
                    f"{a} has shape {shape_a} and {b} has shape {shape_b}, which would broadcast "
                    f"to {both}. Squeeze the extra axis, or give both the same number of axes "
                    "if every pairing is meant."
                )
    return shape


def check_direction(maximize: Any) -> bool:
    # 1 and 0 pass, because a table keyed by True and False cannot tell them apart.
    if not (isinstance(maximize, numbers.Number | np.bool_) and maximize in (True, False)):
        raise TypeError(f"maximize is {maximize!r}; it must be True or False.")
    return bool(maximize)


def raises_on_nan(nan_policy: str) -> bool:
    if nan_policy not in ("raise", "propagate"):
        raise ValueError(f'nan_policy is {nan_policy!r}; it must be "raise" or "propagate".')
    return nan_policy == "raise"


class InvalidElement(ValueError):
    """A ValueError that also gives the argument and the index of the element at fault."""

    argument: str
    index: tuple[int, ...]


def refuse(name: str, array: Array, bad: Array, reason: str) -> None:
    """Raise for the first element where `bad` holds, if there is one."""
    if bad.any():
        index = tuple(int(i) for i in np.unravel_index(bad.argmax(), bad.shape))
        place = f"[{', '.join(map(str, index))}]" if index else ""
        error = InvalidElement(f"{name}{place} is {array[index]!s}; {reason}.")
        error.argument, error.index = name, index
        raise error


def check_values(arrays: Mapping[str, Array], prefix: str = "", kernel: str = "") -> None:
    """Raise ValueError for the first invalid element. An argument's name sets its rule."""
    for name, array in arrays.items():
        if array.size == 0:
            continue
        least, label = array.min(), prefix + name
        if name in ("lower", "upper"):
            if np.isnan(least):
                refuse(label, array, np.isnan(array), "a limit is a number or an infinity")
        elif not (np.isfinite(least) and np.isfinite(array.max())):
            reason = f"it must be finite. Leave that candidate out, {_PROPAGATE}"
            refuse(label, array, ~np.isfinite(array), reason)
        if name == "log_best" and kernel.startswith("ei_lognormal"):
            reason = f"ei_lognormal is accurate up to {LOG_BEST_LIMIT:g}. Use log_ei_lognormal"
            refuse(label, array, array > LOG_BEST_LIMIT, reason)
        if name == "std" and least < 0:
            reason = "Clip the variance at 0 before its square root"
            refuse(label, array, array < 0, f"a standard deviation cannot be negative. {reason}")
    if "lower" in arrays:
        lower, upper = np.broadcast_arrays(arrays["lower"], arrays["upper"])
        refuse(prefix + "lower", lower, lower > upper, "it is above upper. Swap the two limits")


@functools.cache
def validity(names: tuple[str, ...], limited: bool) -> Program:
    """A program that is NaN where `check_values` refuses. `limited` is for ei_lognormal."""
    x = {name: Real("input", detail=name) for name in names}
    rules = [is_finite(x[name]) for name in names if name not in ("lower", "upper")]
    if "std" in x:
        rules.append(x["std"] >= 0.0)
    if "lower" in x:
        rules.append(x["lower"] <= x["upper"])
    if limited:
        rules.append(x["log_best"] <= LOG_BEST_LIMIT)
    outputs = nan_unless(functools.reduce(operator.and_, rules), real(0.0))
    return Program("validity", FORMAT_BY_BITS[64], tuple(x.values()), outputs)


def check_outputs(
    out: Any, count: int, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[Array, ...]:
    """`out=` as a tuple of `count` arrays that can take the result."""
    outputs = out if isinstance(out, tuple) else (out,)
    if len(outputs) != count or not all(isinstance(array, np.ndarray) for array in outputs):
        wanted = "a NumPy array" if count == 1 else f"a tuple of {count} NumPy arrays"
        raise TypeError(f"out must be {wanted}.")
    for array in outputs:
        if array.dtype != dtype:
            raise TypeError(f"out has type {array.dtype}, but the result has type {dtype}.")
        if array.shape != shape:
            raise ValueError(f"out has shape {array.shape}, but the result has shape {shape}.")
        if not array.flags.writeable:
            raise ValueError("out is read-only.")
    if any(np.shares_memory(a, b) for a, b in itertools.combinations(outputs, 2)):
        raise ValueError("The arrays in out overlap; each result needs its own.")
    return outputs
