"""The short way to a launch, for arguments that need no conversion, copy or broadcasting."""

import math
from collections.abc import Mapping
from typing import Any

from certified_logei import _arguments
from certified_logei._cuda import launch
from certified_logei._cuda.devices import Device, float_bits
from certified_logei_kernels import catalog


def evaluate(
    device: Device,
    name: str,
    maximize: bool,
    arguments: Mapping[str, Any],
    raises: bool,
    bits: int | None = None,
) -> list[Any] | None:
    """As `elementwise.evaluate`, or None if that must convert the arguments or refuse them.

    The device is selected, and the floating-point mode is the default.
    """
    first, *others = arguments.values()
    if not device.is_ready(first) or ("best" in arguments and "lognormal" in name):
        return None
    shape, dtype = first.shape, first.dtype
    width, count = float_bits(dtype), math.prod(shape)
    if not (width and count):
        return None
    widths = [width]
    sources: list[Any] = [device.address(first), width // 8]
    for x in others:
        if isinstance(x, float):
            if width == 32 and len(widths) == 1 and not _arguments.adapts(x):
                return None  # this std makes the result float64
            widths.append(64)
            sources += 0, x
        elif device.is_ready(x) and x.dtype == dtype and (own := x.shape) in (shape, ()):
            widths.append(width)
            sources += device.address(x), width // 8 if own else 0
        else:
            return None
    program = catalog.program(name, bits := bits or width, maximize)
    if bits == width:
        outputs = [device.xp.empty_like(first) for _ in program.outputs]
    else:
        outputs = [device.empty(shape, bits) for _ in program.outputs]
    saw_nan = launch.queue(device, program, tuple(widths), count, sources, outputs, raises)
    return None if saw_nan else outputs
