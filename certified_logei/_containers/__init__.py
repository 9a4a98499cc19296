"""Array types that hold more than numbers, or hold them elsewhere: one module for each.

A module has `stack(items)`, for a list of its arrays, and `apply(call, arguments, axis)`, which
unwraps the named arguments, passes them to `call` in order, and wraps each result. `call`
dispatches again, so containers nest, and it can be pickled. If `axis` is not None, the first
result lacks that axis.
"""

import importlib
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

import certified_logei._cuda.scalar  # noqa: F401  (registers the scalar forms with numba-cuda)

# The library's module, its classes, and our module. The first row that matches an argument wins.
CONTAINERS = (
    ("xarray", ("DataArray",), "named_axes"),
    ("dask.array", ("Array",), "lazy"),
    ("dask.dataframe", ("Series", "DataFrame"), "lazy"),
    ("pandas", ("Series", "DataFrame"), "labelled"),
    ("numpy.ma", ("MaskedArray",), "masked"),
)
_PLAIN = {np.ndarray, float, int, np.float64, np.float32}


def kind_of(values: Collection[Any]) -> str | None:
    """The module that handles these values. No library is imported to find out."""
    if types := set(map(type, values)) - _PLAIN:
        if any(issubclass(each, _gpu_types()) for each in types) and any(map(on_gpu, values)):
            return "gpu"
        for library, names, kind in CONTAINERS:
            classes = tuple(getattr(sys.modules.get(library), name, ()) for name in names)
            if any(issubclass(each, classes) for each in types):
                return kind
    return None


def _gpu_types() -> tuple[Any, ...]:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    return getattr(torch, "Tensor", ()), getattr(cupy, "ndarray", ())


def on_gpu(value: Any) -> bool:
    """Whether `value` is a CuPy array or a CUDA tensor."""
    return isinstance(value, _gpu_types()) and getattr(value, "is_cuda", True)


def module(kind: str) -> Any:
    return importlib.import_module(f"{__name__}.{kind}")


def stacked(value: Any) -> Any:
    """A list of containers as one container: NumPy would drop their masks and labels."""
    if not isinstance(value, list | tuple) or not value:
        return value
    items = [stacked(item) for item in value] if isinstance(value[0], list | tuple) else value
    kind = kind_of(items)
    return module(kind).stack(items) if kind else value


def dispatch(
    call: Callable[..., Any], arguments: Mapping[str, Any], out: Any = None, axis: int | None = None
) -> Any:
    """`call(*arguments.values())` through a container's module, or None if all are plain."""
    arguments = {name: stacked(value) for name, value in arguments.items()}
    kind = kind_of(arguments.values())
    if kind is None:
        return None
    if out is not None and kind in ("lazy", "named_axes"):
        raise TypeError("out= does not work with Dask or xarray inputs; use the returned array.")
    return module(kind).apply(call, arguments, axis)
