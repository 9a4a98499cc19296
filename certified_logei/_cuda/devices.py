"""One GPU as PyTorch or CuPy presents it. That library owns the memory and the stream."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from certified_logei import _containers
from certified_logei._arguments import Array
from certified_logei._cuda import driver

_NOTHING = contextlib.nullcontext()


class Torch:
    def __init__(self, device: Any) -> None:
        self.xp: Any = sys.modules["torch"]
        self.device, self.ordinal = device, device.index
        self.is_nvidia = not self.xp.version.hip
        self._floats = {32: self.xp.float32, 64: self.xp.float64}

    def selected(self) -> Any:
        return _NOTHING  # each of its operations names a device

    def stream(self) -> int:
        return int(self.xp._C._cuda_getCurrentRawStream(self.ordinal))  # as compiled code does

    def plain(self, name: str, x: Any) -> Any:
        if x.requires_grad:
            if self.xp.is_grad_enabled():
                raise TypeError(
                    f"{name} requires a gradient. Use certified_logei.torch, or detach the tensor."
                )
            x = x.detach()
        if x.is_neg():
            x = x.resolve_neg()
        return x.float() if x.itemsize < 4 and x.is_floating_point() else x

    def empty(self, shape: tuple[int, ...], bits: int) -> Any:
        return self.xp.empty(shape, dtype=self._floats[bits], device=self.device)

    def upload(self, array: Any) -> Any:
        return self.xp.from_numpy(np.array(array, order="C")).to(self.device)

    def download(self, x: Any) -> Array:
        return np.asarray(x.numpy(force=True))

    def address(self, x: Any) -> int:
        return int(x.data_ptr())

    def is_contiguous(self, x: Any) -> bool:
        return bool(x.is_contiguous())

    def byte_stride(self, flat: Any) -> int:
        return int(flat.stride(0) * flat.itemsize)

    def kth_largest(self, flat: Any, k: int) -> float:
        return float(flat.topk(k, sorted=False).values.min())


class CuPy:
    def __init__(self, device: Any) -> None:
        self.xp: Any = sys.modules["cupy"]
        self.ordinal = device.id
        self.is_nvidia = not self.xp.cuda.runtime.is_hip

    def selected(self) -> Any:
        return self.xp.cuda.Device(self.ordinal)

    def stream(self) -> int:
        return int(self.xp.cuda.get_current_stream().ptr)

    def plain(self, name: str, x: Any) -> Any:
        return x.astype(np.float32) if x.dtype == np.float16 else x

    def empty(self, shape: tuple[int, ...], bits: int) -> Any:
        return self.xp.empty(shape, f"float{bits}")

    def upload(self, array: Any) -> Any:
        return self.xp.asarray(np.array(array, order="C"), blocking=True)

    def download(self, x: Any) -> Array:
        return np.asarray(x.get())

    def address(self, x: Any) -> int:
        return int(x.data.ptr)

    def is_contiguous(self, x: Any) -> bool:
        return bool(x.flags.c_contiguous)

    def byte_stride(self, flat: Any) -> int:
        return int(flat.strides[0])

    def kth_largest(self, flat: Any, k: int) -> float:
        return -float(self.xp.partition(-flat, k - 1)[k - 1])  # CuPy is quickest at the low end


Device = Torch | CuPy
_of_tensors = functools.cache(Torch)


def visible() -> list[Device]:
    """Every NVIDIA GPU that CuPy, or else PyTorch, can reach."""
    ordinals = range(driver.device_count())
    if not ordinals:
        return []
    with contextlib.suppress(ImportError):
        cupy = importlib.import_module("cupy")
        return [CuPy(cupy.cuda.Device(i)) for i in ordinals]
    with contextlib.suppress(ImportError):
        torch = importlib.import_module("torch")
        return [Torch(torch.device("cuda", i)) for i in ordinals if torch.cuda.is_available()]
    return []


@functools.cache
def float_bits(dtype: Any) -> int:
    """32 or 64 for a native float type of any of the libraries, and else 0."""
    return {"float32": 32, "float64": 64}.get(str(dtype).removeprefix("torch."), 0)


def on_gpu(value: Any) -> bool:
    return type(value) is not float and _containers.on_gpu(value)


def device_of(arguments: Mapping[str, Any]) -> Device:
    """The one device that holds every device array among the arguments."""
    found: dict[str, Device] = {}
    for name, x in arguments.items():
        if on_gpu(x):
            device = found[name] = (
                _of_tensors(x.device) if hasattr(x, "is_cuda") else CuPy(x.device)
            )
        elif type(x) is not float and _containers.kind_of([x]):
            raise TypeError(f"{name} is a {type(x).__name__}, which cannot go beside a GPU array.")
    for other in found.values():
        if type(other) is not type(device) or other.ordinal != device.ordinal:
            listed = ", ".join(
                f"{k}: {type(d).__name__} on GPU {d.ordinal}" for k, d in found.items()
            )
            raise ValueError(f"The arrays must share one library and one device, not {listed}.")
    return device


def plain(device: Device, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Device arrays as bare data, with half precision widened."""
    return {k: device.plain(k, x) if on_gpu(x) else x for k, x in arguments.items()}


def on_host(device: Device, arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {k: device.download(x) if on_gpu(x) else x for k, x in arguments.items()}
