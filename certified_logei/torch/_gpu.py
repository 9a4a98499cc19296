"""The elementwise operations, on the GPU that holds their operands."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from certified_logei import feasibility
from certified_logei._autodiff.operation import Operation
from certified_logei._cuda import constrained, devices, driver, elementwise
from certified_logei_kernels import catalog

_CONSTRAINED = "log_constrained_ei"
_OF_GAP = ("log_ei", "ei", "log_pi", _CONSTRAINED)  # the derivative in best is minus that in mean


def compute(
    operation: Operation, bits: int, operands: Sequence[Any], wanted: Sequence[bool]
) -> list[Tensor] | None:
    """As `_operator.compute`, or None if this call needs the host."""
    name, maximize, nan_policy, keyword, _ = operation
    if name == _CONSTRAINED:
        names = [prefix + key for prefix, group in feasibility._groups(operands) for key in group]
    elif name in catalog.KERNELS:
        names = [node.detail for node in catalog.program(name, 64).inputs]
    else:
        return None
    if keyword:
        names[2] = keyword
    by_kernel = [label.rpartition(".")[2] in ("z", "mean", "std") for label in names]
    for label, known in compress(zip(names, by_kernel, strict=True), wanted):
        if not (known or (label == "best" and name in _OF_GAP)):
            return None
    arguments = dict(zip(names, operands, strict=True))
    for index, (label, x) in enumerate(arguments.items()):
        if isinstance(x, Tensor) and not x.is_cuda:
            x = x.numpy(force=True)
            # A Python number that had to be wrapped still adapts.
            arguments[label] = x.item() if bits == 32 and index < 2 and not x.ndim else x
    device = devices.device_of(arguments)
    if not (device.is_nvidia and driver.is_installed()):
        return None
    with torch.no_grad(), device.selected():
        suffix, plain = "_grad" * any(wanted), devices.plain(device, arguments)
        if name == _CONSTRAINED:
            value, *slopes = constrained.evaluate(device, suffix, maximize, plain, nan_policy)
        else:
            value, *slopes = elementwise.evaluate(
                device, name + suffix, maximize, plain, nan_policy
            )
        partials = dict(zip(compress(names, by_kernel), slopes, strict=bool(suffix)))
        results = [partials[x] if x in partials else -slopes[0] for x in compress(names, wanted)]
        return [y.to(torch.float32 if bits == 32 else torch.float64) for y in (value, *results)]
