"""Every elementwise kernel, by its public name."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from certified_logei_kernels import ei, log_ei, log_pi
from certified_logei_kernels.coefficients import FORMATS
from certified_logei_kernels.graph import Program, trace

FORMAT_BY_BITS = {fmt.bits: fmt for fmt in FORMATS}
KERNELS: dict[str, Callable[..., Any]] = {
    kernel.__name__: kernel
    for kernel in (
        log_ei.log_h,
        log_ei.log_h_grad,
        log_ei.log_ei,
        log_ei.log_ei_grad,
        ei.ei,
        ei.ei_grad,
        log_pi.log_pi,
        log_pi.log_pi_grad,
    )
}


def has_direction(name: str) -> bool:
    """Whether the kernel takes `maximize`."""
    return "maximize" in inspect.signature(KERNELS[name]).parameters


@functools.cache
def program(name: str, bits: int, maximize: bool = True) -> Program:
    """The traced kernel. Its inputs are float64 and its results have `bits` bits."""
    options = {"maximize": maximize} if has_direction(name) else {}
    return trace(KERNELS[name], FORMAT_BY_BITS[bits], **options)
