"""Fast log Expected Improvement with proved error bounds."""

import importlib
from typing import Any

from certified_logei_kernels.float_mode import default_float_mode

# Constants are computed on import and kept, so they must not feel a caller's rounding mode.
with default_float_mode():
    from certified_logei.analytic import (
        ei,
        ei_grad,
        log_ei,
        log_ei_grad,
        log_h,
        log_h_grad,
        log_pi,
        log_pi_grad,
    )
    from certified_logei.batch import q_log_ei, q_log_ei_grad, q_log_nei, q_log_nei_grad
    from certified_logei.bounds import error_bound, log_ei_bounds
    from certified_logei.feasibility import (
        log_constrained_ei,
        log_constrained_ei_grad,
        log_prob_between,
        log_prob_between_grad,
    )
    from certified_logei.lognormal import (
        ei_lognormal,
        ei_lognormal_grad,
        log_ei_lognormal,
        log_ei_lognormal_grad,
    )
    from certified_logei.noisy import log_nei, log_nei_grad
    from certified_logei.selection import TopK, top_k

__all__ = [
    "TopK",
    "ei",
    "ei_grad",
    "ei_lognormal",
    "ei_lognormal_grad",
    "error_bound",
    "log_constrained_ei",
    "log_constrained_ei_grad",
    "log_ei",
    "log_ei_bounds",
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
    "top_k",
]
# These import FLINT or SciPy, which scoring does not need.
_ON_DEMAND = ("audit", "certify", "reference", "testing", "three_branch")


def __getattr__(name: str) -> Any:
    if name in _ON_DEMAND:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
