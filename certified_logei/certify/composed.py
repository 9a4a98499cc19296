"""Bounds of the functions that are built from certified parts. See proofs/composites.md."""

from typing import Any

import numpy as np

from certified_logei.certify.interval import rounded_up
from certified_logei.certify.search import ProofFailure
from certified_logei_kernels.lognormal import LOG_BEST_LIMIT

BOUNDED_BEST = f"log_best <= {LOG_BEST_LIMIT:g}"
FUNCTIONS = ("ei_lognormal", "log_constrained_ei", "log_nei")
STEPS = ("deviations", "exp", "log_mean")  # theorems that are not about a public function
# What must be proved along with each function.
PARTS = {
    "log_prob_between": ("deviations",),
    "log_ei_lognormal": ("deviations",),
    "ei_lognormal": ("deviations", "exp", "log_ei_lognormal"),
    "log_constrained_ei": ("deviations", "log_ei", "log_prob_between"),
    "log_nei": ("exp", "log_mean", "log_ei", "ei"),
}


def entry(family: str, bits: int, found: dict[str, Any]) -> dict[str, Any]:
    """The bound on a composed function's value, from the entries of its parts."""

    def bound(part: str, width: int = bits, output: str = "value") -> float:
        return float(found[part][f"float{width}"][output]["bound"])

    branch = "all inputs"
    last_rounding = 1.0 if bits == 32 else 0.0  # a relative bound stops before it
    if family == "ei_lognormal":
        # The log's error d becomes a factor exp(d), which is within 1.002 d of 1 for a small d.
        if not bound("log_ei_lognormal") * LOG_BEST_LIMIT * np.finfo(f"float{bits}").eps <= 0.003:
            raise ProofFailure("the error of log_ei_lognormal is too large to exponentiate")
        branch = BOUNDED_BEST
        budget = {
            "log EI": 2.004 * bound("log_ei_lognormal"),
            "exp": 1.004 * bound("exp", output="relative value"),
        }
        budget["last rounding"] = 1.004 * last_rounding
    elif family == "log_constrained_ei":
        relative = bound("log_prob_between", output="relative value") + last_rounding
        budget = {"log EI": bound("log_ei"), "constraints": relative, "sum": 1.01}
    else:
        if not bound("exp", 64, "relative value") <= 8:
            raise ProofFailure("log_nei's argument needs its exponential within 4 eps")
        direct = bound("ei", 64) + 2 + bound("log_mean", 64)
        wide = max(direct, 2.3 * bound("log_ei", 64) + 1) + 1
        budget = {
            "terms and sum": wide * 2.0 ** (-29 * (bits == 32)),
            "last rounding": last_rounding / 2,
        }
    total = rounded_up(sum(budget.values()))
    parts = {source: rounded_up(ulps) for source, ulps in budget.items() if ulps}
    return {
        "kind": "composed",
        "bound": total,
        "branches": {branch: {"bound": total, "budget": parts}},
    }
