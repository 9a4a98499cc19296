"""Every method scores the same posterior, so that only its arithmetic differs from Arb's."""

from concurrent.futures import Executor
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from botorch.acquisition.analytic import _ei_helper, _log_ei_helper
from experiment_common import (
    DIMENSION,
    OPTIMUM,
    OURS,
    PROBLEMS,
    STYLES,
    gaussian_process,
    print_table,
)
from flint import arb, arb_mat
from matplotlib.figure import Figure
from optuna._gp.acqf import standard_logei

import certified_logei.torch
from certified_logei import reference
from certified_logei._jobs import run_all
from certified_logei.reference.measure import ulp_error
from certified_logei.reference.precision import working_precision

SIZES = (20, 40, 80, 160)
FORMATS = ("float64", "float32")
FLAT = 1e-5  # SciPy's L-BFGS-B stops where no component of the gradient is larger
METHODS = {
    "Plain EI": lambda mean, std, best: std * _ei_helper((best - mean) / std),
    "BoTorch": lambda mean, std, best: _log_ei_helper((best - mean) / std) + std.log(),
    "Optuna": lambda mean, std, best: standard_logei((best - mean) / std) + std.log(),
    OURS: lambda mean, std, best: certified_logei.torch.log_ei(mean, std, best, maximize=False),
}


class Scored(NamedTuple):
    """One method on one posterior in one format, with an entry for each start."""

    z: Any
    value_error: Any  # in ulp of max(1, |log EI|)
    gradient_error: Any  # of log EI in x, relative, in the Euclidean norm
    dead: Any  # the gradient that the optimiser would get is zero or not finite
    flat: Any  # or too small for it to take a step
    misordered: Any  # an entry for each pair of neighbours in the exact order


def posterior(problem: str, size: int, starts: int) -> tuple[Any, Any, float, Any]:
    """Mean, std and incumbent at random starts, and the Jacobian of (mean, std) in x."""
    torch.manual_seed(0)
    x = torch.rand(size, DIMENSION, dtype=torch.float64)
    x[: size // 5] = OPTIMUM + 0.05 * torch.randn(size // 5, DIMENSION, dtype=torch.float64)
    y = PROBLEMS[problem](x)
    points = torch.rand(starts, 1, DIMENSION, dtype=torch.float64, requires_grad=True)
    normal = gaussian_process(x, y, None, fit=True).posterior(points)
    moments = normal.mean.flatten(), normal.variance.sqrt().flatten()
    rows = [torch.autograd.grad(each.sum(), points, retain_graph=True)[0] for each in moments]
    mean, std = (each.detach().numpy() for each in moments)
    return mean, std, y.min().item(), torch.cat(rows, 1).numpy()


def relative_error(computed: Any, exact: arb_mat) -> float:
    if not np.isfinite(computed).all():
        return np.inf
    miss = arb_mat([computed.tolist()]) - exact
    return float((miss * miss.transpose())[0, 0] / (exact * exact.transpose())[0, 0]) ** 0.5


def score(mean: Any, std: Any, best: Any, jacobian: Any) -> dict[str, Scored]:
    pairs = zip(mean.tolist(), std.tolist(), strict=True)
    exact = [reference.log_ei_grad(*pair, float(best), maximize=False) for pair in pairs]
    gradients = [
        arb_mat([row[1:]]) * arb_mat(rows.tolist())
        for row, rows in zip(exact, jacobian, strict=True)
    ]
    values: list[arb] = [row[0] for row in exact]
    order = sorted(range(len(values)), key=lambda index: values[index].mid())
    results = {}
    for name, method in METHODS.items():
        if name == "Optuna" and mean.dtype != np.float64:  # which is all that it uses
            continue
        moments = [torch.tensor(each, requires_grad=True) for each in (mean, std)]
        output = method(*moments, float(best))
        partials = torch.stack(torch.autograd.grad(output.sum(), moments), 1).double().numpy()
        scores = output.detach().double().numpy()
        with np.errstate(all="ignore"):
            slope = (partials[:, :, None] * jacobian).sum(1)
            plain = name == "Plain EI"
            logs, log_slope = (
                (np.log(scores), slope / scores[:, None]) if plain else (scores, slope)
            )
        steepest = np.nan_to_num(np.abs(slope).max(1), posinf=0)
        errors = [ulp_error(*pair, mean.dtype, 1.0) for pair in zip(logs, values, strict=True)]
        results[name] = Scored(
            (best - mean) / std,
            np.where(np.isfinite(logs), errors, np.inf),
            np.array(list(map(relative_error, log_slope, gradients))),
            steepest == 0,
            steepest <= FLAT,
            ~(scores[order][1:] > scores[order][:-1]),
        )
    return results


def examine(task: tuple[str, int, int]) -> dict[tuple[str, str], Scored]:
    mean, std, best, jacobian = posterior(*task)
    results = {}
    with working_precision(192):
        for dtype in FORMATS:
            rounded = (np.asarray(each, dtype) for each in (mean, std, best))
            results |= {(dtype, name): each for name, each in score(*rounded, jacobian).items()}
    return results


def spread(errors: Any) -> str:
    """The median and the largest."""
    return " / ".join(f"{x:.2g}" for x in np.sort(errors)[[len(errors) // 2, -1]])


def run(starts: int, pool: Executor | None, plot: Path) -> None:
    tasks = list(product(PROBLEMS, SIZES, [starts]))
    found = run_all(examine, tasks, pool, "Frozen posteriors")
    results = {task[:2]: each for task, each in zip(tasks, found, strict=True)}
    pooled = {
        key: Scored(*map(np.concatenate, zip(*(each[key] for each in found), strict=True)))
        for key in found[0]
    }
    print_table(
        [
            "Format",
            "Method",
            "Value error, ulp",
            "Gradient error",
            "Misordered",
            "Zero or NaN gradient",
            "Flat",
        ],
        [
            [
                *key,
                spread(each.value_error),
                spread(each.gradient_error),
                f"{each.misordered.sum():,} of {each.misordered.size:,}",
                f"{each.dead.mean():.1%}",
                f"{each.flat.mean():.1%}",
            ]
            for key, each in pooled.items()
        ],
    )
    print_table(
        ["Problem", "Observations", "Median z", "Least z", *METHODS],
        [
            [
                problem,
                str(size),
                *(f"{f(each['float64', OURS].z):.1f}" for f in (np.median, np.min)),
                *(f"{each['float64', name].dead.mean():.1%}" for name in METHODS),
            ]
            for (problem, size), each in results.items()
        ],
    )
    draw(pooled, plot)


def draw(pooled: dict[tuple[str, str], Scored], path: Path) -> None:
    figure = Figure(figsize=(12, 6.5), layout="constrained")
    panels = {
        "value_error": ("Largest error of log EI, ulp", np.max),
        "gradient_error": ("Largest relative error of the gradient in x", np.max),
        "dead": ("Starts with a zero or NaN gradient, %", lambda dead: 100 * dead.mean()),
    }
    rows = dict(zip(FORMATS, figure.subplots(2, 3, sharex=True), strict=True))
    for (dtype, name), scored in pooled.items():
        bins = np.floor(4 * np.log2(np.maximum(-scored.z, 1)))
        filled = np.unique(bins)
        for axes, (field, (title, summary)) in zip(rows[dtype], panels.items(), strict=True):
            heights = [summary(getattr(scored, field)[bins == each]) for each in filled]
            axes.plot(2 ** ((filled + 0.5) / 4), heights, label=name, **STYLES[name])
            axes.set(xscale="log", yscale="linear" if field == "dead" else "log")
            axes.set_title(f"{title} ({dtype})", fontsize=10)
            axes.grid(True, alpha=0.3)
    figure.supxlabel(
        "−z: deviations short of the incumbent. An error's line ends where it becomes infinite.",
        fontsize=10,
    )
    figure.legend(
        *rows["float64"][0].get_legend_handles_labels(), loc="outside upper center", ncols=4
    )
    figure.savefig(path, dpi=100)
