"""What the batch functions accept. The rules for shapes also run in compiled code."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numba.extending import register_jitable

from certified_logei import _arguments, _containers
from certified_logei._arguments import FLOAT32, FLOAT64, Array
from certified_logei_kernels.batch_terms import TEMPERATURES

Shape = tuple[int, ...]
_FLOATS = {FLOAT32, FLOAT64}
TAU_RELU, TAU_MAX, ETA = 1e-6, 1e-2, 1e-3
COLDEST, HOTTEST = TEMPERATURES
TEMPERATURE_RULE = f"it must lie between {COLDEST:g} and {HOTTEST:g}"
SAMPLES_RULE = "it needs the shape (draws, ..., q), with at least one draw and one point"
BEST_RULE = (
    "it must be a scalar or have every axis of samples but the last, so that it cannot "
    "pair with the wrong one. Use best[None] for one a batch, and best[:, None] for one a draw"
)
BASELINE_RULE = (
    "it needs the same draws as samples, in the shape (draws, n) or with every axis of samples"
)
CONSTRAINT_RULE = "it needs the axes of the samples that it constrains, each of that length or 1"
ETA_RULE = "it must be one number, or one for each constraint"


def fits(shape: Shape, target: Shape) -> bool:
    """Whether `shape` has the rank of `target` and broadcasts to it."""
    if len(shape) != len(target):
        return False
    for length, wanted in zip(shape, target):  # noqa: B905, SIM110  (Numba has neither)
        if length != 1 and length != wanted:
            return False
    return True


register_jitable(fits)


def aligned_floats(name: str, value: Any) -> Array:
    """`as_floats`, in memory that compiled code can read."""
    if type(value) is float:
        return np.array(value)
    if type(value) is not np.ndarray or value.dtype not in _FLOATS:
        value = _arguments.as_floats(name, value)
    array: Array = value if value.flags.aligned else value.copy()
    return array


def plain_floats(name: str, value: Any) -> Array:
    """`as_floats` for a result that cannot carry a mask, so a masked element is refused."""
    if type(value) is np.ndarray:
        if (value.dtype is FLOAT64 or value.dtype is FLOAT32) and value.flags.aligned:
            return value
    elif type(value) is not float:
        value = _containers.stacked(value)
        kind = _containers.kind_of([value])
        if kind == "gpu":
            raise TypeError(
                f"{name} is on a GPU, where this function cannot read it. Pass tensors to the same "
                "function in certified_logei.torch, or copy it to the host with .cpu() or .get()."
            )
        if kind == "masked":
            reason = "a masked element has no value. Fill it or leave it out"
            _arguments.refuse(name, value, np.ma.getmaskarray(value), reason)
    return aligned_floats(name, value)


def _require(holds: bool, name: str, shape: Shape, rule: str, beside: str = "") -> None:
    if not holds:
        raise ValueError(f"{name} has shape {tuple(shape)}{beside}; {rule}.")


def check_samples(shape: Shape) -> None:
    _require(len(shape) >= 2 and shape[0] > 0 and shape[-1] > 0, "samples", shape, SAMPLES_RULE)


@functools.lru_cache(maxsize=256)
def checked_baseline(samples: Shape, shape: Shape) -> Shape:
    check_samples(samples)
    return baseline_shape(shape, samples)


def check_best(name: str, shape: Shape, samples: Shape, of: str = "samples") -> None:
    if shape and not fits(shape, samples[:-1]):
        rule = BEST_RULE.replace("best", name).replace("samples", of)
        _require(False, name, shape, rule, f" and {of} {tuple(samples)}")


def baseline_shape(shape: Shape, samples: Shape) -> Shape:
    """The baseline's shape with every axis of the samples."""
    full = (shape[0], *[1] * (len(samples) - 2), shape[1]) if len(shape) == 2 else shape
    if not (fits(full[:-1], samples[:-1]) and full[0] == samples[0]):
        _require(False, "baseline", shape, BASELINE_RULE, f" and samples {tuple(samples)}")
    return full


def listed(name: str, constraints: Any, shape: Shape, convert: Any) -> dict[str, Any]:
    """Each constraint's samples under the name that messages give it."""
    named = {}
    for k, each in enumerate(() if constraints is None else constraints):
        label = f"{name}[{k}]"
        named[label] = array = convert(label, each)
        if not fits(tuple(array.shape), shape):
            rule = f"{CONSTRAINT_RULE}, here {tuple(shape)}. Put a single constraint in a list"
            _require(False, label, array.shape, rule)
    return named


def check_same_constraints(count: int, baseline_count: int) -> None:
    if count != baseline_count:
        raise ValueError(
            f"constraints has {count} entries and baseline_constraints has {baseline_count}; "
            "give each constraint's samples at both the candidates and the baseline points."
        )


def stacked(constraints: Mapping[str, Array], shape: Shape) -> Array:
    """The constraints in float64, with the axes (constraint, row, point)."""
    stack = np.empty((len(constraints), *shape))
    for layer, array in zip(stack, constraints.values(), strict=True):
        layer[...] = array
    return stack.reshape(len(stack), math.prod(shape[:-1]), shape[-1])


def temperature(name: str, value: Any) -> float:
    if type(value) is not float:
        array = _arguments.as_floats(name, value)
        _require(array.size == 1, name, array.shape, "it must be one number")
        value = array.item()
    if not COLDEST <= value <= HOTTEST:
        raise ValueError(f"{name} is {value}; {TEMPERATURE_RULE}.")
    return float(value)


def etas(eta: Any, count: int) -> list[float]:
    """One temperature for each constraint."""
    if type(eta) is float or np.ndim(eta) == 0:
        return [temperature("eta", eta)] * count
    _require(np.shape(eta) == (count,), "eta", np.shape(eta), f"{ETA_RULE}, here {count}")
    return [temperature(f"eta[{k}]", each) for k, each in enumerate(eta)]


def check_fat(fat: Any) -> bool:
    if not isinstance(fat, (bool, np.bool_)):
        raise TypeError(f"fat is {fat!r}; it must be True or False.")
    return bool(fat)
