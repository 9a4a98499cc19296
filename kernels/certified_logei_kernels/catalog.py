"""Every elementwise kernel, by its public name."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from certified_logei_kernels import (
    between,
    between_grad,
    ei,
    log_ei,
    log_pi,
    lognormal,
    lognormal_grad,
    rounded_log,
    standardise,
    sums,
)
from certified_logei_kernels.coefficients import FORMATS
from certified_logei_kernels.graph import Fork, Program, trace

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
        between.log_prob_between,
        between_grad.log_prob_between_grad,
        lognormal.log_ei_lognormal,
        lognormal_grad.log_ei_lognormal_grad,
        lognormal.ei_lognormal,
        lognormal_grad.ei_lognormal_grad,
    )
}
# Steps of other public functions, for the float64 format only.
STEPS: dict[str, Callable[..., Any]] = {
    step.__name__: step
    for step in (
        rounded_log.rounded_log,
        sums.add_term,
        sums.shifted_exp,
        sums.log_mean,
        sums.term_slopes,
        sums.remote_slopes,
    )
}
# Conditions whose two sides share so little work that it may pay to run them apart.
FORKS: dict[str, Callable[..., Fork]] = {
    "log_pi": lambda *args: Fork(standardise.standardise(*args).improves),
    "log_prob_between": lambda *args: Fork(between.parts(*args).inside),
    "log_ei_lognormal": lambda *args: Fork(lognormal.parts(*args).in_tail),
    "ei_lognormal": lambda *args: Fork(lognormal.parts(*args).in_tail),
    "term_slopes": sums.none_improves,
}


def has_direction(name: str) -> bool:
    """Whether the kernel takes `maximize`."""
    return "maximize" in inspect.signature((KERNELS | STEPS)[name]).parameters


@functools.cache
def program(name: str, bits: int, maximize: bool = True) -> Program:
    """The traced kernel. Its inputs are float64 and its results have `bits` bits."""
    options = {"maximize": maximize} if has_direction(name) else {}
    traced = trace((KERNELS | STEPS)[name], FORMAT_BY_BITS[bits], **options)
    if (family := name.removesuffix("_grad")) not in FORKS:
        return traced
    return replace(traced, fork=FORKS[family](traced.format, *traced.inputs, *options.values()))
