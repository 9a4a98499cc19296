"""The acquisition functions of one point, from the posterior's mean and deviation."""

import math
from collections.abc import Callable
from typing import Any

import torch
from botorch.acquisition import analytic
from botorch.acquisition.objective import PosteriorTransform
from botorch.exceptions.errors import UnsupportedError
from botorch.models.model import Model
from botorch.posteriors.transformed import TransformedPosterior
from botorch.utils.transforms import average_over_ensemble_models, t_batch_mode_transform
from torch import Tensor

from certified_logei._arguments import check_direction
from certified_logei.botorch._incumbent import KeepsIncumbent, unrounded
from certified_logei.torch import log_constrained_ei, log_ei, log_ei_lognormal, log_pi

_LEAST_VARIANCE = 1e-12  # BoTorch's floor: the square root has no derivative at 0


def _for_single_points(forward: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """BoTorch's checks of shape, and its average over the models of an ensemble."""
    return t_batch_mode_transform(expected_q=1)(average_over_ensemble_models(forward))


class LogExpectedImprovement(KeepsIncumbent, analytic.LogExpectedImprovement):
    """BoTorch's class of this name, computed by `certified_logei.log_ei`."""

    def __init__(
        self,
        model: Model,
        best_f: float | Tensor,
        posterior_transform: PosteriorTransform | None = None,
        maximize: bool = True,
    ) -> None:
        super().__init__(model, unrounded(best_f), posterior_transform, maximize)

    @_for_single_points
    def forward(self, X: Tensor) -> Tensor:
        mean, std = self._mean_and_sigma(X)
        return log_ei(mean, std, self.best_f, maximize=self.maximize).squeeze(-1)


class LogProbabilityOfImprovement(KeepsIncumbent, analytic.LogProbabilityOfImprovement):
    """BoTorch's class of this name, computed by `certified_logei.log_pi`."""

    def __init__(
        self,
        model: Model,
        best_f: float | Tensor,
        posterior_transform: PosteriorTransform | None = None,
        maximize: bool = True,
    ) -> None:
        super().__init__(model, unrounded(best_f), posterior_transform, maximize)

    @_for_single_points
    def forward(self, X: Tensor) -> Tensor:
        mean, std = self._mean_and_sigma(X)
        return log_pi(mean, std, self.best_f, maximize=self.maximize).squeeze(-1)


class LogConstrainedExpectedImprovement(KeepsIncumbent, analytic.LogConstrainedExpectedImprovement):
    """BoTorch's class of this name, computed by `certified_logei.log_constrained_ei`."""

    def __init__(
        self,
        model: Model,
        best_f: float | Tensor,
        objective_index: int,
        constraints: dict[int, tuple[float | None, float | None]],
        maximize: bool = True,
    ) -> None:
        super().__init__(model, unrounded(best_f), objective_index, constraints, maximize)
        # BoTorch's own copies of the limits are float32.
        self._limits = {
            index: (
                -math.inf if lower is None else float(lower),
                math.inf if upper is None else float(upper),
            )
            for index, (lower, upper) in constraints.items()
        }

    @_for_single_points
    def forward(self, X: Tensor) -> Tensor:
        means, stds = self._mean_and_sigma(X)
        assert stds is not None
        mean, std = means.unbind(-1), stds.unbind(-1)
        return log_constrained_ei(
            mean[self.objective_index],
            std[self.objective_index],
            self.best_f,
            [(mean[index], std[index], *limits) for index, limits in self._limits.items()],
            maximize=self.maximize,
        )


class LogExpectedImprovementLognormal(KeepsIncumbent, analytic.AnalyticAcquisitionFunction):
    """Log EI in the objective's own units, for a model of log y.

    Parameters
    ----------
    model
        Trained on log y, or on y with BoTorch's `Log` outcome transform.
    best_f
        The incumbent y itself, not its logarithm. It must be positive.
    posterior_transform
        For a model with several outputs, as in BoTorch. Its result describes log y.
    maximize
        Whether larger y is better.

    Examples
    --------
    >>> from botorch.models import SingleTaskGP
    >>> x = torch.linspace(0, 1, 5, dtype=torch.float64)[:, None]
    >>> cost = 1 + (x - 0.4) ** 2
    >>> model = SingleTaskGP(x, cost.log())
    >>> LogExpectedImprovementLognormal(model, cost.min(), maximize=False)(x[:, None]).shape
    torch.Size([5])
    """

    _log = True

    def __init__(
        self,
        model: Model,
        best_f: float | Tensor,
        posterior_transform: PosteriorTransform | None = None,
        *,
        maximize: bool,
    ) -> None:
        super().__init__(model, posterior_transform)
        self.register_buffer("best_f", unrounded(best_f))
        if not (self.best_f > 0).all():
            raise ValueError(
                f"best_f is {self.best_f.min().item()}; it must be positive. "
                "Pass the best y itself, not its logarithm."
            )
        self.maximize = check_direction(maximize)

    @_for_single_points
    def forward(self, X: Tensor) -> Tensor:
        mean, std = self._moments_of_log(X)
        return log_ei_lognormal(mean, std, best=self.best_f, maximize=self.maximize).squeeze(-1)

    def _moments_of_log(self, X: Tensor) -> tuple[Tensor, Tensor]:
        self.to(X)
        posterior: Any = self.model.posterior(X=X, posterior_transform=self.posterior_transform)
        if isinstance(posterior, TransformedPosterior) and posterior._sample_transform is torch.exp:
            posterior = posterior._posterior  # the `Log` transform wraps the posterior of log y
        if isinstance(posterior, TransformedPosterior):
            raise UnsupportedError(
                "The model's outcome transform leaves log y with a posterior that is not normal. "
                "Train on log y, or use `Log`, alone or followed by `Standardize`."
            )
        mean = posterior.mean.squeeze(-2)
        return mean, posterior.variance.clamp_min(_LEAST_VARIANCE).sqrt().view(mean.shape)
