"""BoTorch's log acquisition functions, with its signatures and this library's numerics.

Examples
--------
>>> import torch
>>> from botorch.models import SingleTaskGP
>>> from certified_logei.botorch import LogExpectedImprovement
>>> x = torch.linspace(0, 1, 5, dtype=torch.float64)[:, None]
>>> acquisition = LogExpectedImprovement(SingleTaskGP(x, x.sin()), best_f=1000.1)
>>> acquisition.best_f.item()
1000.1
>>> acquisition(x[:, None]).isfinite().all().item()
True
"""

from typing import Any

from botorch.acquisition import input_constructors as _constructors
from botorch.acquisition.objective import PosteriorTransform
from botorch.models.model import Model
from torch import Tensor

from certified_logei.botorch._analytic import (
    LogConstrainedExpectedImprovement,
    LogExpectedImprovement,
    LogExpectedImprovementLognormal,
    LogProbabilityOfImprovement,
)
from certified_logei.botorch._monte_carlo import (
    qLogExpectedImprovement,
    qLogNoisyExpectedImprovement,
)

__all__ = [
    "LogConstrainedExpectedImprovement",
    "LogExpectedImprovement",
    "LogExpectedImprovementLognormal",
    "LogProbabilityOfImprovement",
    "qLogExpectedImprovement",
    "qLogNoisyExpectedImprovement",
]

# Each drop-in takes the constructor of the class that it replaces, which is its last base.
# BoTorch's decorator would wrap that a second time, and then refuse every keyword.
for _drop_in in (
    LogConstrainedExpectedImprovement,
    LogExpectedImprovement,
    LogProbabilityOfImprovement,
    qLogExpectedImprovement,
    qLogNoisyExpectedImprovement,
):
    _constructors.ACQF_INPUT_CONSTRUCTOR_REGISTRY[_drop_in] = (
        _constructors.get_acqf_input_constructor(_drop_in.__bases__[-1])
    )


@_constructors.acqf_input_constructor(LogExpectedImprovementLognormal)
def _construct_lognormal_inputs(
    model: Model,
    best_f: float | Tensor,
    maximize: bool,
    posterior_transform: PosteriorTransform | None = None,
) -> dict[str, Any]:
    """`best_f` has no default: training data do not say whether they hold y or log y."""
    return {
        "model": model,
        "best_f": best_f,
        "maximize": maximize,
        "posterior_transform": posterior_transform,
    }
