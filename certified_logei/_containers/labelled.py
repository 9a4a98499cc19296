"""pandas: inputs are paired by label, and results keep the labels."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from certified_logei._arguments import InvalidElement
from certified_logei._containers.common import map_results, relocate

_LABELLED = (pd.Series, pd.DataFrame)


def stack(items: Sequence[Any]) -> Any:
    if not all(isinstance(item, pd.Series) for item in items):
        raise TypeError("A list that holds pandas objects must hold only Series.")
    rows, axes = aligned({f"item {i} of the list": item for i, item in enumerate(items)})
    return pd.DataFrame(np.stack(list(rows.values())), columns=axes[0])


def _numbers(value: Any) -> Any:
    """The values, with NaN for pandas' NA."""
    if value.ndim == 1 and isinstance(value.dtype, np.dtype):
        return value.to_numpy()
    dtypes = list(value.dtypes) if value.ndim == 2 else [value.dtype]
    if not dtypes or not all(dtype.kind in "biuf" for dtype in dtypes):
        return value.to_numpy()
    common = np.result_type(
        *(getattr(dtype, "numpy_dtype", None) or dtype.type for dtype in dtypes)
    )
    if all(isinstance(dtype, np.dtype) for dtype in dtypes) or not value.isna().any(axis=None):
        return value.to_numpy(common)
    return value.to_numpy(np.result_type(common, np.float32), na_value=np.nan)


def aligned(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """Plain arguments in the order of the first one's labels, and those labels for each axis.

    As in pandas' own arithmetic, a Series beside a DataFrame runs along its columns.
    """
    labelled = {name: x for name, x in arguments.items() if isinstance(x, _LABELLED)}
    plain = {name: x for name, x in arguments.items() if name not in labelled}
    leader = max(labelled, key=lambda name: labelled[name].ndim)
    axes = labelled[leader].axes
    for name, value in labelled.items():
        for axis, (own, wanted) in enumerate(zip(value.axes, axes[-value.ndim :], strict=True)):
            if own.equals(wanted):
                continue
            if own.nlevels > 1 and len(set(own.names)) > 1 and set(own.names) == set(wanted.names):
                own = own.reorder_levels(wanted.names)
            comparable = len(own) == len(wanted) and own.is_unique and wanted.is_unique
            order = own.get_indexer(wanted) if comparable else np.array([-1])
            if (order < 0).any():
                raise ValueError(
                    f"The labels of {name} and {leader} disagree, or repeat in different orders. "
                    "Align them first, or use .to_numpy() if pairing by position is meant."
                )
            if unlabelled := [other for other, x in plain.items() if np.size(x) > 1]:
                raise ValueError(
                    f"The labels of {name} and {leader} are in different orders, and "
                    f"{unlabelled[0]} has none to tell which it follows. Give it labels too."
                )
            value = value.take(order, axis=axis)
        labelled[name] = value
    shape = labelled[leader].shape
    for name, value in plain.items():
        lengths = zip(np.shape(value)[::-1], shape[::-1], strict=False)
        if np.ndim(value) > len(shape) or any(n not in (1, wanted) for n, wanted in lengths):
            raise ValueError(
                f"{name} has shape {np.shape(value)}, which does not fit the labels of {leader}, "
                f"of shape {shape}."
            )
    return {
        name: plain[name] if name in plain else _numbers(labelled[name]) for name in arguments
    }, axes


@contextlib.contextmanager
def naming_labels(arguments: Mapping[str, Any], axes: Sequence[Any]) -> Iterator[None]:
    """Name an invalid element by its label, since alignment may have moved it."""
    try:
        yield
    except InvalidElement as error:
        if error.index and isinstance(arguments.get(error.argument), _LABELLED):
            places = zip(axes[-len(error.index) :], error.index, strict=True)
            labels = [axis[i : i + 1].tolist()[0] for axis, i in places]
            relocate(error, error.index, f".loc{labels}")
        raise


def apply(call: Callable[..., Any], arguments: Mapping[str, Any], axis: int | None) -> Any:
    plain, axes = aligned(arguments)

    def wrap(result: Any, reduced: bool) -> Any:
        kept = list(axes)
        if reduced and axis is not None:
            del kept[axis]
        if not kept:
            return result
        return _LABELLED[len(kept) - 1](np.ma.filled(result, np.nan), *kept, copy=False)

    with naming_labels(arguments, axes):
        return map_results(wrap, call(*plain.values()), axis)
