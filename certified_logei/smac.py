"""SMAC's expected improvement and its two wrappers, as logarithms.

SMAC's maximisers call an acquisition function, and get its logarithm from these classes. SMAC's own
wrappers multiply and average the private `_compute` instead, so that stays a plain EI.
"""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from ConfigSpace import Configuration
from numpy.typing import NDArray
from scipy.special import xlogy
from smac.acquisition.function import (
    EI,
    AbstractAcquisitionFunction,
    IntegratedAcquisitionFunction,
    PriorAcquisitionFunction,
)
from smac.utils.configspace import convert_configurations_to_array

from certified_logei import log_ei, log_ei_lognormal

__all__ = ["LogEI", "LogIntegratedAcquisitionFunction", "LogPriorAcquisitionFunction"]

Array = NDArray[np.float64]


class _Logarithmic(AbstractAcquisitionFunction):
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls._compute is not _Logarithmic._compute:
            raise TypeError(
                f"{cls.__name__} overrides _compute, which SMAC's maximisers would never reach. "
                "Override _compute_log, and return logarithms."
            )

    @abstractmethod
    def _compute_log(self, X: Array) -> Array:
        """The logarithm of the score, with shape (len(X), 1)."""

    def _compute(self, X: Array) -> Array:
        with np.errstate(under="ignore"):
            return np.exp(self._compute_log(X))

    def __call__(self, configurations: list[Configuration]) -> Array:
        scores = self._compute_log(np.atleast_2d(convert_configurations_to_array(configurations)))
        # As in SMAC, a model spoilt by a crashed trial does not end the run: NaN ranks last.
        return np.where(np.isnan(scores), -np.finfo(float).max, scores)


def _checked(function: AbstractAcquisitionFunction) -> _Logarithmic:
    if not isinstance(function, _Logarithmic):
        raise TypeError(
            f"{type(function).__name__} does not score in logarithms. Wrap "
            "certified_logei.smac.LogEI, or use SMAC's own wrapper."
        )
    return function


class LogEI(_Logarithmic, EI):
    """The logarithm of SMAC's `EI`, with the same arguments.

    Parameters
    ----------
    xi
        The margin by which a cost must fall below the incumbent's to count.
    log
        Whether the model describes the logarithm of the cost, as in SMAC's
        `HyperparameterOptimizationFacade` and `MultiFidelityFacade`. The score is then
        `certified_logei.log_ei_lognormal`, and otherwise `certified_logei.log_ei`.

    Examples
    --------
    >>> LogEI(log=True).meta
    {'name': 'LogEI', 'xi': 0.0, 'log': True}
    """

    @property
    def name(self) -> str:
        return "Log Expected Improvement"

    def _compute_log(self, X: Array) -> Array:
        if self._model is None or self._eta is None:
            raise ValueError("LogEI has no model or no incumbent. Call update(model, eta=...).")
        mean, variance = self._model.predict_marginalized(X[:, None] if X.ndim == 1 else X)
        mean, std = mean.reshape(-1, 1), np.sqrt(variance).reshape(-1, 1)
        best = self._eta - self._xi
        options: dict[str, Any] = {"maximize": False, "nan_policy": "propagate"}
        if self._log:
            return np.asarray(log_ei_lognormal(mean, std, log_best=best, **options))
        return np.asarray(log_ei(mean, std, best, **options))


class LogIntegratedAcquisitionFunction(_Logarithmic, IntegratedAcquisitionFunction):
    """The logarithm of SMAC's `IntegratedAcquisitionFunction`: the mean of EI over models.

    Examples
    --------
    >>> LogIntegratedAcquisitionFunction(LogEI()).name
    'Integrated Acquisition Function (LogEI)'
    """

    def __init__(self, acquisition_function: AbstractAcquisitionFunction) -> None:
        super().__init__(_checked(acquisition_function))

    def _compute_log(self, X: Array) -> Array:
        if not self._functions:
            raise ValueError("There are no models to average over. Call update(model, eta=...).")
        logs = [_checked(function)._compute_log(X) for function in self._functions]
        with np.errstate(under="ignore", invalid="ignore"):
            return np.asarray(np.logaddexp.reduce(logs) - math.log(len(logs)))


class LogPriorAcquisitionFunction(_Logarithmic, PriorAcquisitionFunction):
    """The logarithm of SMAC's `PriorAcquisitionFunction`: EI times a decaying power of the prior.

    Examples
    --------
    >>> LogPriorAcquisitionFunction(LogEI(), decay_beta=10).name
    'Prior Acquisition Function (LogEI)'
    """

    def __init__(
        self,
        acquisition_function: AbstractAcquisitionFunction,
        decay_beta: float,
        prior_floor: float = 1e-12,
        discretize: bool = False,
        discrete_bins_factor: float = 10.0,
    ) -> None:
        super().__init__(
            _checked(acquisition_function),
            decay_beta,
            prior_floor,
            discretize,
            discrete_bins_factor,
        )

    def _compute_log(self, X: Array) -> Array:
        scores = _checked(self._acquisition_function)._compute_log(X)
        power = self._decay_beta / (self._iteration_number + 1)
        return np.asarray(scores + xlogy(power, self._compute_prior(X) + self._prior_floor))
