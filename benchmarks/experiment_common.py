"""What both layers of the experiment share: the problems, the model and the look of the output."""

import warnings
from collections.abc import Iterable, Sequence

from botorch.exceptions import OptimizationWarning
from botorch.models import SingleTaskGP
from botorch.optim.fit import fit_gpytorch_mll_scipy
from botorch.test_functions import Ackley
from gpytorch.mlls import ExactMarginalLogLikelihood
from torch import Tensor

DIMENSION = 10
OPTIMUM = 0.4  # in every coordinate of the unit cube; a GP can find the centre by accident
OURS = "certified_logei"
STYLES = {  # lines that coincide stay visible
    "Plain EI": {"color": "#E69F00", "linewidth": 3},
    "BoTorch": {"color": "#0072B2"},
    "Optuna": {"color": "#7A1F5C", "linestyle": ":"},
    OURS: {"color": "#009E73", "linestyle": "--", "linewidth": 2},
}


def sum_of_squares(x: Tensor) -> Tensor:
    return (x - OPTIMUM).square().sum(-1, keepdim=True)


def ackley(x: Tensor) -> Tensor:
    """On a box of the customary width, 65.536."""
    function = Ackley(DIMENSION, bounds=[(-40.0, 40.0)] * DIMENSION)
    return function(65.536 * (x - OPTIMUM)).unsqueeze(-1)


PROBLEMS = {"Sum of squares": sum_of_squares, "Ackley": ackley}


def gaussian_process(x: Tensor, y: Tensor, earlier: SingleTaskGP | None, fit: bool) -> SingleTaskGP:
    """BoTorch's default GP. Its hyperparameters start from those of `earlier`."""
    model = SingleTaskGP(x, y)
    if earlier is not None:
        model.load_state_dict(dict(earlier.named_parameters()), strict=False)
    if fit:
        with warnings.catch_warnings(action="ignore", category=OptimizationWarning):
            likelihood = ExactMarginalLogLikelihood(model.likelihood, model.train())
            fit_gpytorch_mll_scipy(likelihood, options={"maxiter": 50})
    return model.eval().requires_grad_(False)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print(flush=True)
