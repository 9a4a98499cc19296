"""Whole optimisation runs that differ only in the acquisition function."""

import time
import warnings
from concurrent.futures import Executor
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from botorch.acquisition import analytic
from botorch.exceptions import NumericsWarning, OptimizationWarning
from botorch.optim import optimize_acqf
from experiment_common import DIMENSION, OURS, PROBLEMS, STYLES, gaussian_process, print_table
from matplotlib.figure import Figure
from torch import Tensor
from torch.quasirandom import SobolEngine

import certified_logei.botorch
from certified_logei._jobs import run_all

INITIAL_POINTS, RAW_POINTS, RESTARTS, ITERATIONS, REFIT_EVERY = 20, 256, 4, 50, 5
METHODS = {
    "Plain EI": analytic.ExpectedImprovement,
    "BoTorch": analytic.LogExpectedImprovement,
    OURS: certified_logei.botorch.LogExpectedImprovement,
}


class Run(NamedTuple):
    best: Any  # after the initial data, then after each step
    seconds: float  # in acquisition
    calls: int  # of the acquisition function


def propose(acquisition: Any, raw: Tensor) -> Tensor:
    """Climb from the raw points that the acquisition function likes best."""
    with torch.no_grad():
        starts = raw[acquisition(raw).argsort(descending=True, stable=True)[:RESTARTS]]
    candidate, _ = optimize_acqf(
        acquisition,
        bounds=torch.tensor([[0.0] * DIMENSION, [1.0] * DIMENSION], dtype=torch.float64),
        q=1,
        num_restarts=RESTARTS,
        batch_initial_conditions=starts,
        options={"maxiter": ITERATIONS},
        retry_on_optimization_warning=False,  # which would give one method more restarts
    )
    return candidate


def optimise(task: tuple[str, int, str, int]) -> Run:
    problem, seed, method, steps = task
    torch.manual_seed(seed)
    sobol = SobolEngine(DIMENSION, scramble=True, seed=seed)
    x = sobol.draw(INITIAL_POINTS, dtype=torch.float64)
    y, model, seconds, calls = PROBLEMS[problem](x), None, 0.0, []
    for step in range(steps):
        model = gaussian_process(x, y, model, fit=step % REFIT_EVERY == 0)
        raw = sobol.draw(RAW_POINTS, dtype=torch.float64)[:, None]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NumericsWarning)  # its advice is to use log EI
            warnings.simplefilter("ignore", OptimizationWarning)
            acquisition = METHODS[method](model, best_f=y.min(), maximize=False)
            if step == 0:
                propose(acquisition, raw)  # untimed: loads the compiled kernels
            acquisition.register_forward_pre_hook(lambda *_: calls.append(None))
            began = time.perf_counter()
            candidate = propose(acquisition, raw)
            seconds += time.perf_counter() - began
        x, y = torch.cat([x, candidate]), torch.cat([y, PROBLEMS[problem](candidate)])
    return Run(
        np.minimum.accumulate(y.flatten().numpy())[INITIAL_POINTS - 1 :], seconds, len(calls)
    )


def spread(values: Any) -> str:
    return f"{np.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def run(seeds: int, steps: int, pool: Executor | None, plot: Path) -> None:
    tasks = list(product(PROBLEMS, range(seeds), METHODS, [steps]))
    runs: dict[tuple[str, str], list[Run]] = {key: [] for key in product(PROBLEMS, METHODS)}
    for task, result in zip(tasks, run_all(optimise, tasks, pool, "Closed loops"), strict=True):
        runs[task[0], task[2]].append(result)
    rows = []
    for (problem, method), group in runs.items():
        final = np.array([each.best[-1] for each in group])
        theirs = np.array([each.best[-1] for each in runs[problem, "BoTorch"]])
        seconds, calls = [each.seconds for each in group], [each.calls for each in group]
        rows.append(
            [
                problem,
                method,
                spread(final),
                "" if method == "BoTorch" else f"{(final < theirs).sum()} of {seeds}",
                spread(seconds),
                f"{np.median(calls):,.0f}",
                f"{1000 * sum(seconds) / sum(calls):.2f}",
            ]
        )
    header = ["Problem", "Method", "Best value", "Seeds below BoTorch", "Acquisition, s"]
    print_table([*header, "Calls", "ms a call"], rows)
    draw(runs, plot)


def draw(runs: dict[tuple[str, str], list[Run]], path: Path) -> None:
    figure = Figure(figsize=(12, 4), layout="constrained")
    *curves, times = figure.subplots(1, len(PROBLEMS) + 1)
    for (problem, method), group in runs.items():
        place, colour = list(PROBLEMS).index(problem), STYLES[method]["color"]
        axes, best = curves[place], np.array([each.best for each in group])
        evaluations = INITIAL_POINTS + np.arange(best.shape[1])
        axes.plot(evaluations, np.median(best, 0), label=method, **STYLES[method])
        axes.fill_between(evaluations, best.min(0), best.max(0), color=colour, alpha=0.15, lw=0)
        axes.set(title=problem, xlabel="Evaluations", ylabel="Best value: median and range")
        offset = place + (list(METHODS).index(method) - 1) / 4
        times.plot([offset] * len(group), [each.seconds for each in group], "o", color=colour)
    curves[0].set_yscale("log")
    times.set_xticks(range(len(PROBLEMS)), list(PROBLEMS))
    times.set(title="Time in acquisition", ylabel="Seconds, for each seed", ylim=(0, None))
    figure.legend(*curves[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    figure.savefig(path, dpi=100)
