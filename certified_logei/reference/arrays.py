"""Correctly rounded values on arrays."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certified_logei.reference.formats import FLOAT32, FLOAT64, Format
from certified_logei.reference.problems import (
    bind,
    checked,
    constraint_fields,
    round_outputs,
    rounded_log,
)
from certified_logei.reference.signatures import named_arguments

Arrays = Mapping[str, NDArray[Any]]


def rounded(name: str, *arrays: Any, nan_policy: str = "raise", **keywords: Any) -> Any:
    """Evaluate function `name` on arrays, correctly rounded (to nearest, ties to even).

    Parameters
    ----------
    name
        A function of this package, such as "log_ei" or "log_pi_grad".
    *arrays, **keywords
        That function's arguments, which broadcast; `log_nei` also takes `axis`.
    nan_policy
        "raise" refuses invalid input with a ValueError; "propagate" gives NaN there.

    Returns
    -------
    An array whose type follows `mean` and `std`, or a NumPy scalar for scalar input. A name that
    ends in `_grad` gives the same tuple as the fast function.

    Examples
    --------
    >>> rounded("log_ei", np.float32([0, -40]), 1.0, 0.0)
    array([  -0.9189385, -808.2986   ], dtype=float32)
    """
    if nan_policy not in ("raise", "propagate"):
        raise ValueError(f"nan_policy is {nan_policy!r}; it must be 'raise' or 'propagate'.")
    axis = keywords.pop("axis", 0) if name.startswith("log_nei") else None
    arguments = named_arguments(name, arrays, keywords)
    target = _result_format(arguments)
    fixed = {"maximize": arguments.pop("maximize")} if "maximize" in arguments else {}
    constraints = [constraint_fields(*each) for each in enumerate(arguments.pop("constraints", ()))]
    for fields in constraints:
        arguments.update(fields)
    if "lognormal" in name:
        arguments = {label: value for label, value in arguments.items() if value is not None}
    inputs = {label: np.asarray(value) for label, value in arguments.items()}
    shape = _broadcast_shape(inputs)
    if nan_policy == "raise":
        _check_elements(name, inputs)

    views = {label: np.broadcast_to(array, shape) for label, array in inputs.items()}
    count = 2 if name == "log_h_grad" else 3 + 2 * len(constraints) if "_grad" in name else 1
    if axis is not None:
        _check_terms(inputs["best"], shape, axis)
        views = {label: np.moveaxis(view, axis, -1) for label, view in views.items()}
        shape, terms = views["mean"].shape[:-1], shape[axis]
        count = 1 + 2 * terms if "_grad" in name else 1

    words = np.empty((*shape, count), f"uint{target.width}")
    for index in np.ndindex(shape):
        element: dict[str, Any] = {label: view[index] for label, view in views.items()} | fixed
        if name.startswith("log_constrained_ei"):
            element["constraints"] = [[element[label] for label in each] for each in constraints]
        try:
            formula = bind(name, element)
        except ValueError as error:
            if nan_policy == "raise":
                raise ValueError(f"at index {list(index)}, {error}" if index else error) from None
            words[index] = target.nan_word
        else:
            words[index] = round_outputs(formula, target)
    return _arrange(name, words.view(f"float{target.width}"), axis)


def _result_format(arguments: Mapping[str, Any]) -> Format:
    leading = [arguments[label] for label in ("z", "mean", "std") if label in arguments]
    # As in NumPy, a Python number takes the type of the other argument.
    dtype = np.result_type(*(x if type(x) in (int, float) else np.asarray(x) for x in leading))
    return FLOAT32 if dtype in (np.float16, np.float32) else FLOAT64


def _broadcast_shape(inputs: Arrays) -> tuple[int, ...]:
    for (first, a), (second, b) in combinations(inputs.items(), 2):
        shapes = f"{first} has shape {a.shape} and {second} has shape {b.shape}"
        try:
            size = np.broadcast(a, b).size
        except ValueError:
            raise ValueError(f"{shapes}; they do not broadcast.") from None
        if a.ndim != b.ndim and size > max(a.size, b.size):
            raise ValueError(
                f"{shapes}, which would pair every element with every other. "
                "Squeeze the extra axis, or give both the same rank if that is meant."
            )
    return np.broadcast_shapes(*(array.shape for array in inputs.values()))


def _check_elements(name: str, inputs: Arrays) -> None:
    """Refuse before any work is done, with the index into the caller's own array."""
    for label, array in inputs.items():
        for index, value in np.ndenumerate(array):
            if label == "best" and "lognormal" in name:
                rounded_log(value, index)
            else:
                checked(label, value, index)


def _check_terms(best: NDArray[Any], shape: tuple[int, ...], axis: int) -> None:
    if best.ndim not in (0, len(shape)):
        raise ValueError(
            f"best has shape {best.shape}; log_nei needs a scalar or all {len(shape)} axes, "
            "so that it cannot pair with the wrong one."
        )
    if shape[np.lib.array_utils.normalize_axis_index(axis, len(shape))] == 0:
        raise ValueError(f"axis {axis} is empty; log_nei needs at least one term.")


def _arrange(name: str, table: NDArray[Any], axis: int | None) -> Any:
    """Turn the last axis of `table` into the function's outputs."""
    if axis is not None and name.endswith("_grad"):
        d_mean, d_std = (np.moveaxis(half, -1, axis) for half in np.split(table[..., 1:], 2, -1))
        return table[..., 0].copy()[()], d_mean.copy(), d_std.copy()
    row = [table[..., k].copy()[()] for k in range(table.shape[-1])]
    if name == "log_constrained_ei_grad":
        return *row[:3], list(zip(row[3::2], row[4::2], strict=True))
    return tuple(row) if name.endswith("_grad") else row[0]
