"""`log_constrained_ei` on device arrays: a launch for each term, and the CPU's compensated sum."""

import functools
import math
from collections.abc import Mapping
from typing import Any

from certified_logei import _arguments, feasibility
from certified_logei._cuda import devices, elementwise, launch
from certified_logei._cuda.devices import Device
from certified_logei_kernels import catalog
from certified_logei_kernels.float_mode import default_float_mode
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Program, Real, trace
from certified_logei_kernels.primitives import nan_unless


@functools.cache
def last_step(bits: int) -> Program:
    """A result in the total's shape and type, and NaN where the total is."""

    def spread(fmt: Format, total: Real, result: Real) -> tuple[Real, ...]:
        return nan_unless(total <= total, result)

    return trace(spread, catalog.FORMAT_BY_BITS[bits])


def evaluate(
    device: Device, suffix: str, maximize: bool, arguments: Mapping[str, Any], nan_policy: str
) -> list[Any]:
    """The value and, with the suffix "_grad", each term's two derivatives."""
    raises = _arguments.raises_on_nan(nan_policy)
    with default_float_mode():
        arrays = {label: elementwise.as_floats(device, label, x) for label, x in arguments.items()}
        shape = _arguments.broadcast_shape(arrays)
        bits = elementwise.result_bits(arguments)
        high, low, slopes = 0.0, 0.0, []
        for prefix, group in feasibility._groups(list(arguments.values())):
            name = ("log_prob_between" if prefix else "log_ei") + suffix
            least = 64 if bits == 64 else None  # a float32 constraint must not limit the accuracy
            term, *gradient = elementwise.evaluate(
                device, name, maximize, group, "propagate", least
            )
            add_term = catalog.program("add_term", 64)
            (high, low), _ = launch.run(device, add_term, (low, high, term), shape, False)
            slopes += gradient
        results, saw_nan = launch.run(device, last_step(bits), (high, high), shape, raises)
        if raises and (saw_nan or not math.prod(shape)):
            on_host = list(devices.on_host(device, arrays).values())
            for prefix, group in feasibility._groups(on_host):
                _arguments.check_values(group, prefix)
        for slope in slopes:
            results += launch.run(device, last_step(bits), (high, slope), shape, False)[0]
    return results
