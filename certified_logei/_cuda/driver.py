"""Loading and launching PTX through NVIDIA's driver API, which needs no CUDA toolkit."""

import ctypes
import functools
import importlib
from collections.abc import Sequence
from typing import Any

from certified_logei._cuda.module import ENTRY

THREADS = 128
MISSING = (
    "Scoring on a GPU needs the extra `cuda`: pip install '.[cuda]' in the clone. "
    "Or move the arrays to the CPU."
)
_IN_A_GRAPH = (
    ' A CUDA graph cannot wait: pass nan_policy="propagate", and make the call once before capture.'
)
_PORTABLE_AND_MAPPED = 3  # CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP
_C_TYPES = {int: ctypes.c_longlong, float: ctypes.c_double}
# A kernel, its least count of threads, and its parameters after the flag's address.
Job = tuple[Any, int, Sequence[float]]
_idle_flags: list[ctypes.c_uint32] = []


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
    if (bindings := _bindings()) is None:
        raise ImportError(MISSING)
    answer = getattr(bindings, name)(*args)
    if answer[0]:  # CUDA_SUCCESS is 0
        advice = _IN_A_GRAPH if "STREAM_CAPTURE" in answer[0].name else ""
        raise RuntimeError(f"The CUDA driver answered {name} with {answer[0].name}.{advice}")
    return answer[-1]


@functools.cache
def _primary_context(ordinal: int) -> Any:
    """The context that PyTorch and CuPy use."""
    _call("cuInit", 0)
    return _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", ordinal))


def load(ordinal: int, ptx: str) -> Any:
    """The kernel of a module. The driver assembles it, and caches that on disk."""
    _call("cuCtxPushCurrent", _primary_context(ordinal))
    try:
        module = _call("cuModuleLoadData", ptx.encode() + b"\0")
        return _call("cuModuleGetFunction", module, ENTRY.encode())
    finally:
        _call("cuCtxPopCurrent")


def _new_flag() -> ctypes.c_uint32:
    """A word of host memory that every GPU can write, so that reading it takes no copy."""
    address = _call("cuMemHostAlloc", ctypes.sizeof(ctypes.c_uint32), _PORTABLE_AND_MAPPED)
    return ctypes.c_uint32.from_address(int(address))


def launch(ordinal: int, stream: int, jobs: Sequence[Job], watch: bool) -> bool:
    """Queue kernels. To `watch`, wait for them, and say whether one set the flag."""
    _call("cuCtxPushCurrent", _primary_context(ordinal))
    try:
        address = 0
        if watch:
            try:
                flag = _idle_flags.pop()
            except IndexError:
                flag = _new_flag()
            flag.value, address = 0, ctypes.addressof(flag)
        for kernel, threads, words in jobs:
            values = (address, *words)
            parameters = values, tuple([_C_TYPES[type(x)] for x in values])
            blocks = -(-threads // THREADS)
            _call("cuLaunchKernel", kernel, blocks, 1, 1, THREADS, 1, 1, 0, stream, parameters, 0)
        if not watch:
            return False
        _call("cuStreamSynchronize", stream)
        is_set = bool(flag.value)
        _idle_flags.append(flag)  # not after an error, when a kernel may yet write it
        return is_set
    finally:
        _call("cuCtxPopCurrent")
