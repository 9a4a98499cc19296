"""Optuna's Gaussian-process sampler, with this library's log EI and log PI.

Optuna has no public hook for its acquisition function. The sampler overrides one private method, so
it accepts only the releases that it is tested with. Nothing in Optuna is patched.
"""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import optuna
import torch
from torch import Tensor

from certified_logei.torch import log_ei, log_pi

__all__ = ["TESTED_VERSIONS", "GPSampler"]

TESTED_VERSIONS = ("5.0", "5.1")


def _unsupported(cause: str) -> str:
    return (
        f"certified_logei.optuna relies on private parts of Optuna {', '.join(TESTED_VERSIONS)}, "
        f"but {cause}. Install one of those releases, or use optuna.samplers.GPSampler."
    )


if ".".join(optuna.__version__.split(".")[:2]) not in TESTED_VERSIONS:
    raise ImportError(_unsupported(f"this is Optuna {optuna.__version__}"))

from optuna._gp import acqf as theirs  # noqa: E402  (other releases may not have it)

_STATE = {"_gpr", "_stabilizing_noise", "_threshold", "length_scales", "search_space"}
# These average over samples, by formulas of Optuna's own.
_SAMPLED = {"qLogEI", "qLogCEI", "LogEHVI", "qLogEHVI", "qLogCEHVI"}


class _Certified(theirs.BaseAcquisitionFunc):
    """Optuna's LogEI or LogPI, with the same posterior and threshold."""

    def __init__(self, original: Any, score: Callable[[Tensor, Tensor, float], Tensor]) -> None:
        if vars(original).keys() != _STATE:
            raise RuntimeError(_unsupported(f"its {type(original).__name__} has changed"))
        super().__init__(original.length_scales, original.search_space)
        self._original, self._score = original, score

    def eval_acqf(self, x: Tensor) -> Tensor:
        mean, variance = self._original._gpr.posterior(x)
        std = torch.sqrt(variance + self._original._stabilizing_noise)
        return self._score(mean, std, float(self._original._threshold))


def _certified(acqf: Any) -> Any:
    """`acqf` with its closed-form parts replaced."""
    name = type(acqf).__name__
    if name == "LogEI":
        nothing_feasible = getattr(acqf, "_threshold", None) == -math.inf  # Optuna then scores 0
        return acqf if nothing_feasible else _Certified(acqf, log_ei)
    if name == "LogPI":
        return _Certified(acqf, log_pi)
    if name in _SAMPLED or acqf is None:
        return acqf
    if name in ("LogCEI", "LogCEHVI") and {"_acqf", "_constraints_acqf_list"} <= vars(acqf).keys():
        acqf = copy.copy(acqf)
        acqf._acqf = _certified(acqf._acqf)
        acqf._constraints_acqf_list = [_certified(each) for each in acqf._constraints_acqf_list]
        return acqf
    raise RuntimeError(_unsupported(f"its acquisition function {name} is new or has changed"))


class GPSampler(optuna.samplers.GPSampler):
    """`optuna.samplers.GPSampler`, with the same arguments.

    Its closed-form log EI and log probability of feasibility come from this library. Optuna's
    sampled forms, for several objectives or while other trials run, stay as they are.

    Examples
    --------
    >>> study = optuna.create_study(sampler=GPSampler(seed=0, n_startup_trials=3))
    >>> study.optimize(lambda trial: trial.suggest_float("x", -1, 1) ** 2, n_trials=4)
    >>> len(study.trials)
    4
    """

    @functools.wraps(optuna.samplers.GPSampler.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not hasattr(optuna.samplers.GPSampler, "_optimize_acqf"):
            raise RuntimeError(_unsupported("its GPSampler has no _optimize_acqf"))
        super().__init__(*args, **kwargs)

    def _optimize_acqf(self, acqf: theirs.BaseAcquisitionFunc, best_params: Any) -> Any:
        return super()._optimize_acqf(_certified(acqf), best_params)
