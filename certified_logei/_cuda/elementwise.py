"""An elementwise call on device arrays, under the rules of the NumPy call."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from certified_logei import _arguments, _containers
from certified_logei._cuda import devices, launch
from certified_logei._cuda.devices import Device, float_bits
from certified_logei.lognormal import rounded_log
from certified_logei_kernels import catalog
from certified_logei_kernels.float_mode import default_float_mode

_OVERLAP = "The arrays in out overlap; each result needs its own."


def evaluate(
    device: Device,
    name: str,
    maximize: bool,
    arguments: Mapping[str, Any],
    nan_policy: str,
    bits: int | None = None,
) -> list[Any]:
    """The results of the kernel `name`, in `bits` bits if the arguments are not to set the type.

    The device is selected, and its arrays are `plain`. A lognormal kernel also takes `best`.
    """
    raises = _arguments.raises_on_nan(nan_policy)
    with default_float_mode():
        if usual := _usual(name, arguments):
            program = catalog.program(name, bits or usual[1], _arguments.check_direction(maximize))
            results, saw_nan = launch.run(device, program, [*arguments.values()], usual[0], raises)
            if not saw_nan:
                return results
        arrays = {label: as_floats(device, label, x) for label, x in arguments.items()}
        shape = _arguments.broadcast_shape(arrays)
        if "lognormal" in name and "best" in arrays:
            arrays["log_best"] = log_of_best(device, arrays.pop("best"), nan_policy)
        bits = bits or result_bits(arguments)
        program = catalog.program(name, bits, _arguments.check_direction(maximize))
        inputs = [_operand(device, x) for x in arrays.values()]
        results, saw_nan = launch.run(device, program, inputs, shape, raises)
        if raises and (saw_nan or not math.prod(shape)):
            _arguments.check_values(devices.on_host(device, arrays), kernel=name)
    return results


def _usual(name: str, arguments: Mapping[str, Any]) -> tuple[tuple[int, ...], int] | None:
    """The result's shape and bits, if the arguments need no conversion and no broadcasting."""
    mean, *others = arguments.values()
    if not devices.on_gpu(mean) or ("lognormal" in name and "best" in arguments):
        return None
    shape, bits = mean.shape, float_bits(mean.dtype)
    for index, x in enumerate(others, 1):
        if type(x) is float:
            if index == 1 and bits == 32 and not _arguments.adapts(x):
                return None
        elif not (devices.on_gpu(x) and x.dtype == mean.dtype and x.shape in (shape, ())):
            return None
    return (shape, bits) if bits and 0 not in shape else None


def log_of_best(device: Device, best: Any, nan_policy: str) -> Any:
    """`rounded_log`, wherever `best` lies."""
    if not _containers.on_gpu(best):
        return np.asarray(rounded_log(best, nan_policy))
    floats, program = as_floats(device, "best", best), catalog.program("rounded_log", 64)
    inputs, raises = [_operand(device, floats)], _arguments.raises_on_nan(nan_policy)
    (logs,), saw_nan = launch.run(device, program, inputs, tuple(best.shape), raises)
    if saw_nan:
        rounded_log(device.download(best))  # raises, naming the element
    return logs


def result_bits(arguments: Mapping[str, Any]) -> int:
    typed = [
        (np.float32(1) if float_bits(x.dtype) == 32 else np.float64(1))
        if _containers.on_gpu(x)
        else x
        for x in list(arguments.values())[:2]
    ]
    return 8 * _arguments.result_dtype(*typed).itemsize


def as_floats(device: Device, name: str, value: Any) -> Any:
    if not _containers.on_gpu(value):
        return _arguments.as_floats(name, value)
    if float_bits(value.dtype):
        return value
    # The host decides whether float64 holds an integer exactly.
    return _arguments.as_floats(name, device.download(value))


def _operand(device: Device, array: Any) -> Any:
    if _containers.on_gpu(array):
        return array
    return array.item() if array.size == 1 else device.upload(array)


def deliver(device: Device, results: list[Any], out: Any) -> Any:
    """In `out` if given, and alone if there is one. Copying last lets `out` overlap the inputs."""
    if out is not None:
        outputs = list(out) if isinstance(out, tuple) else [out]
        if len(outputs) != len(results) or not all(map(_containers.on_gpu, outputs)):
            raise TypeError(f"out must hold {len(results)} array(s) on the inputs' device.")
        devices.device_of(
            {"the result": results[0]} | {f"out[{i}]": y for i, y in enumerate(outputs)}
        )
        dtype, shape = results[0].dtype, tuple(results[0].shape)
        for y in outputs:
            if y.dtype != dtype:
                raise TypeError(f"out has type {y.dtype}, but the result has type {dtype}.")
            if tuple(y.shape) != shape:
                raise ValueError(
                    f"out has shape {tuple(y.shape)}, but the result has shape {shape}."
                )
        if math.prod(shape) and len(set(map(device.address, outputs))) < len(outputs):
            raise ValueError(_OVERLAP)
        for y, result in zip(outputs, results, strict=True):
            y[...] = result
        # Writing one output has spoilt another only if they overlap in part.
        for y, result in zip(outputs[:-1], results, strict=False):
            if ((y != result) & ~device.xp.isnan(result)).any():
                raise ValueError(_OVERLAP)
        results = outputs
    return results[0] if len(results) == 1 else tuple(results)
