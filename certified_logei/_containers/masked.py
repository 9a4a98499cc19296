"""NumPy's masked arrays: a result is masked wherever an input that it depends on is."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from certified_logei import _arguments
from certified_logei._containers.common import map_results, placeholder


def stack(items: Sequence[Any]) -> Any:
    return np.ma.stack(items)


def apply(call: Callable[..., Any], arguments: Mapping[str, Any], axis: int | None) -> Any:
    masks = {name: np.ma.getmaskarray(value) for name, value in arguments.items()}
    hidden = np.zeros(_arguments.broadcast_shape(masks), bool)
    for mask in masks.values():
        hidden |= mask
    if axis is not None:
        hidden |= hidden.any(axis, keepdims=True)

    def visible(name: str, value: Any) -> Any:
        if not (np.ndim(value) or np.ma.isMaskedArray(value)):
            return value
        # What lies under a mask, or beside one, may be invalid.
        unused = hidden if masks[name].shape == hidden.shape else masks[name]
        data = np.asarray(np.ma.getdata(value))
        filler = placeholder(name)
        if data.dtype.kind != "f" and np.isinf(filler):
            data = _arguments.as_floats(name, np.where(unused, 0, data))
        return np.where(unused, np.asarray(filler, data.dtype), data)

    def wrap(result: Any, reduced: bool) -> Any:
        mask = np.array(hidden.any(axis) if reduced else hidden)
        result = np.ma.asanyarray(result)
        np.copyto(result.data, np.nan, where=mask)  # in case the mask is dropped later
        result.mask, result.fill_value = mask, np.nan
        return result if result.ndim else result[()]

    return map_results(wrap, call(*(visible(*each) for each in arguments.items())), axis)
