"""Loading and launching PTX through NVIDIA's driver API, which needs no CUDA toolkit."""

import contextlib
import ctypes
import functools
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

from certified_logei._cuda.ptx import ENTRY

THREADS = 256
MISSING = (
    "Scoring on a GPU needs the extra `cuda`: pip install '.[cuda]' in the clone. "
    "Or move the arrays to the CPU."
)


@functools.cache
def _bindings() -> Any:
    try:
        return importlib.import_module("cuda.bindings.driver")
    except ImportError:
        return None


def is_installed() -> bool:
    return _bindings() is not None


def device_count() -> int:
    """0 without the extra, a driver or a GPU."""
    try:
        _call("cuInit", 0)
        return int(_call("cuDeviceGetCount"))
    except (ImportError, RuntimeError):
        return 0


def _call(name: str, *args: Any) -> Any:
    if not is_installed():
        raise ImportError(MISSING)
    status, *results = getattr(_bindings(), name)(*args)
    if status != _bindings().CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"The CUDA driver answered {name} with {status.name}.")
    return results[0] if results else None


@functools.cache
def _primary_context(ordinal: int) -> Any:
    """The context that PyTorch and CuPy use."""
    _call("cuInit", 0)
    return _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", ordinal))


@contextlib.contextmanager
def _current(ordinal: int) -> Iterator[None]:
    _call("cuCtxPushCurrent", _primary_context(ordinal))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent")


def load(ordinal: int, ptx: str) -> Any:
    """The kernel of a module. The driver assembles it, and caches that on disk."""
    with _current(ordinal):
        module = _call("cuModuleLoadData", ptx.encode() + b"\0")
        return _call("cuModuleGetFunction", module, ENTRY.encode())


def launch(ordinal: int, stream: int, kernel: Any, count: int, words: Sequence[float]) -> None:
    """Queue at least `count` threads. Each parameter is a Python int or float."""
    kinds = tuple(ctypes.c_double if type(x) is float else ctypes.c_longlong for x in words)
    grid, block = (-(-count // THREADS), 1, 1), (THREADS, 1, 1)
    with _current(ordinal):
        _call("cuLaunchKernel", kernel, *grid, *block, 0, stream, (tuple(words), kinds), 0)
