"""The batch acquisition functions: BoTorch draws the samples, and one kernel reduces them."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from botorch.acquisition import logei
from botorch.acquisition.objective import MCAcquisitionObjective, PosteriorTransform
from botorch.acquisition.utils import repeat_to_match_aug_dim
from botorch.models.model import Model
from botorch.sampling.base import MCSampler
from botorch.utils.safe_math import logmeanexp
from botorch.utils.transforms import concatenate_pending_points, is_ensemble, t_batch_mode_transform
from torch import Tensor

from certified_logei.botorch._incumbent import KeepsIncumbent, unrounded
from certified_logei.torch import q_log_ei

_FUSED_STEPS = ("_non_reduced_forward", "_sample_forward", "_apply_constraints")


class _FusedReduction(logei.LogImprovementMCAcquisitionFunction):
    tau_relu: float
    _overrides_a_step = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        owners = [getattr(cls, step).__module__ for step in _FUSED_STEPS]
        cls._overrides_a_step = not all(owner.startswith("botorch.") for owner in owners)

    @abstractmethod
    def _incumbent(self, objective: Tensor) -> Tensor:
        """What each draw must beat. It broadcasts with `objective` less its last axis."""

    def forward(self, X: Tensor) -> Tensor:
        # A subclass that changes one of BoTorch's steps has another formula than the kernel's.
        value: Tensor = super().forward(X) if self._overrides_a_step else self._fused_forward(X)
        return value

    @concatenate_pending_points
    @t_batch_mode_transform()  # type: ignore[arg-type]
    def _fused_forward(self, X: Tensor) -> Tensor:
        samples, objective = self._get_samples_and_objectives(X)
        best = self._incumbent(objective)
        constraints = []
        if self._constraints:
            samples = repeat_to_match_aug_dim(samples, objective)
            constraints = [constraint(samples) for constraint in self._constraints]
        objective, per_point, *constraints = (
            x.flatten(0, len(self.sample_shape) - 1)
            for x in torch.broadcast_tensors(objective, best.unsqueeze(-1), *constraints)  # type: ignore[no-untyped-call]
        )
        value = q_log_ei(
            objective,
            per_point[..., 0] if best.ndim else best,
            constraints=constraints,
            fat=self._fat,  # type: ignore[arg-type]
            tau_relu=self.tau_relu,
            tau_max=self.tau_max,
            eta=self._eta if constraints else (),
        )
        return logmeanexp(value, dim=-1) if is_ensemble(self.model) else value


class qLogExpectedImprovement(KeepsIncumbent, _FusedReduction, logei.qLogExpectedImprovement):
    """BoTorch's class of this name, reduced by `certified_logei.q_log_ei`."""

    def __init__(
        self,
        model: Model,
        best_f: float | Tensor,
        sampler: MCSampler | None = None,
        objective: MCAcquisitionObjective | None = None,
        posterior_transform: PosteriorTransform | None = None,
        X_pending: Tensor | None = None,
        constraints: list[Callable[[Tensor], Tensor]] | None = None,
        eta: Tensor | float = 1e-3,
        fat: bool = True,
        tau_max: float = logei.TAU_MAX,
        tau_relu: float = logei.TAU_RELU,
    ) -> None:
        super().__init__(
            model=model,
            best_f=unrounded(best_f),
            sampler=sampler,
            objective=objective,
            posterior_transform=posterior_transform,
            X_pending=X_pending,
            constraints=constraints,
            eta=eta,
            fat=fat,
            tau_max=tau_max,
            tau_relu=tau_relu,
        )

    def _incumbent(self, objective: Tensor) -> Tensor:
        return self.best_f


class qLogNoisyExpectedImprovement(_FusedReduction, logei.qLogNoisyExpectedImprovement):
    """BoTorch's class of this name, with its incumbents, reduced by `certified_logei.q_log_ei`."""

    def _incumbent(self, objective: Tensor) -> Tensor:
        return self.compute_best_f(objective)
