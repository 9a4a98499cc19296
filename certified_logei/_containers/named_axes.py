"""xarray: axes are paired by name, and their coordinates must agree."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import xarray as xr

from certified_logei._containers.common import map_results


def stack(items: Sequence[Any]) -> NoReturn:
    raise TypeError("Join a list of DataArrays with xarray.concat first.")


def _same_axes(a: Any, b: Any) -> bool:
    """Whether aligning them, which copies every coordinate, would change nothing."""
    ours, theirs = a.xindexes, b.xindexes
    return bool(
        (a.dims, a.shape, list(ours)) == (b.dims, b.shape, list(theirs))
        and all(type(ours[n]) is type(theirs[n]) and ours[n].equals(theirs[n]) for n in ours)
    )


def aligned(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], Any]:
    """Plain arguments of one shape, and a DataArray with their axes."""
    named = {name: x for name, x in arguments.items() if isinstance(x, xr.DataArray)}
    for name, value in arguments.items():
        if name not in named and np.ndim(value):
            raise TypeError(f"{name} has no named axes to pair with a DataArray's. Make it one.")
    arrays = tuple(named.values())
    if not all(_same_axes(arrays[0], other) for other in arrays[1:]):
        arrays = xr.broadcast(*xr.align(*arrays, join="exact", copy=False))
    return {**arguments, **{name: x.data for name, x in zip(named, arrays, strict=True)}}, arrays[0]


def apply(call: Callable[..., Any], arguments: Mapping[str, Any], axis: int | None) -> Any:
    plain, like = aligned(arguments)

    def wrap(result: Any, reduced: bool) -> Any:
        kept = like.isel({like.dims[axis]: 0}, drop=True) if reduced else like
        return xr.DataArray(result, kept.coords, kept.dims)

    return map_results(wrap, call(*plain.values()), axis)
