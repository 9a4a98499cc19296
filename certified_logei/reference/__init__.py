"""Arb enclosures of the exact functions, and their correctly rounded values.

Examples
--------
>>> from certified_logei import reference
>>> float(reference.log_ei(-40.0, 1.0, 0.0))
-808.29856835662
"""

from certified_logei.reference.arrays import rounded
from certified_logei.reference.batch import q_log_ei, q_log_ei_grad, q_log_nei, q_log_nei_grad
from certified_logei.reference.functions import (
    ei,
    ei_grad,
    ei_lognormal,
    ei_lognormal_grad,
    log_constrained_ei,
    log_constrained_ei_grad,
    log_ei,
    log_ei_grad,
    log_ei_lognormal,
    log_ei_lognormal_grad,
    log_h,
    log_h_grad,
    log_nei,
    log_nei_grad,
    log_pi,
    log_pi_grad,
    log_prob_between,
    log_prob_between_grad,
)
from certified_logei.reference.precision import PrecisionError

__all__ = [
    "PrecisionError",
    "ei",
    "ei_grad",
    "ei_lognormal",
    "ei_lognormal_grad",
    "log_constrained_ei",
    "log_constrained_ei_grad",
    "log_ei",
    "log_ei_grad",
    "log_ei_lognormal",
    "log_ei_lognormal_grad",
    "log_h",
    "log_h_grad",
    "log_nei",
    "log_nei_grad",
    "log_pi",
    "log_pi_grad",
    "log_prob_between",
    "log_prob_between_grad",
    "q_log_ei",
    "q_log_ei_grad",
    "q_log_nei",
    "q_log_nei_grad",
    "rounded",
]
