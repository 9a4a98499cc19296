"""Batch log EI beside BoTorch's reduction on one core: `python benchmarks/batch.py [--quick]`.

Each figure is for the value plus its gradient. A ratio is against BoTorch's faster mode.
"""

import itertools
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from botorch.acquisition.logei import TAU_MAX, TAU_RELU, _log_improvement
from botorch.utils.objective import compute_smoothed_feasibility_indicator
from botorch.utils.safe_math import fatmax, logmeanexp, smooth_amax
from timing import BEST, print_header, print_row, seconds_per_call

import certified_logei.torch as on_tensors
from certified_logei import batch

SHAPES = ((512, 10, 4), (512, 512, 4))
CASES = ("fat", "plain", "noisy", "constrained")
BASELINE_POINTS = 20


def botorch_reduction(best: Any, fat: bool, samples: Any, limit: Any = None) -> Any:
    levels = _log_improvement(samples, best, TAU_RELU, fat)
    if limit is not None:
        levels = levels + compute_smoothed_feasibility_indicator(
            [lambda x: x[..., 0]], limit[..., None], 1e-3, log=True, fat=fat
        )
    return logmeanexp((fatmax if fat else smooth_amax)(levels, -1, tau=TAU_MAX), 0)


def with_backward(function: Callable[..., Any], arrays: list[Any]) -> Callable[[], Any]:
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    return lambda: torch.autograd.grad(function(*tensors).sum(), tensors)


def contenders(case: str, shape: tuple[int, ...], dtype: Any) -> dict[str, Callable[[], Any]]:
    rng, fat = np.random.default_rng(0), case != "plain"
    samples, *limits = rng.normal(size=(1 + (case == "constrained"), *shape)).astype(dtype)
    if case == "noisy":  # BoTorch caches each draw's maximum; ours finds it on every call
        name, given = "q_log_nei", rng.normal(-1.5, 1, (shape[0], BASELINE_POINTS)).astype(dtype)
        best = torch.tensor(given.max(1, keepdims=True))
    else:
        name, given = "q_log_ei", np.array(BEST)
        best = torch.tensor(given)
    on_arrays, incumbent = getattr(batch, name + "_grad"), torch.tensor(given)

    def ours(samples: Any, *limits: Any) -> Any:
        return getattr(on_tensors, name)(samples, incumbent, constraints=limits, fat=fat)

    def theirs(*tensors: Any) -> Any:
        return botorch_reduction(best, fat, *tensors)

    torch.compiler.reset()
    return {
        "NumPy": partial(on_arrays, samples, given, constraints=limits, fat=fat, full=bool(limits)),
        "torch": with_backward(ours, [samples, *limits]),
        "BoTorch": with_backward(theirs, [samples, *limits]),
        "BoTorch compiled": with_backward(torch.compile(theirs, dynamic=False), [samples, *limits]),
    }


def main(quick: bool) -> None:
    torch.set_num_threads(1)
    rows = itertools.product(CASES, SHAPES, (np.float64, np.float32))
    for number, (case, shape, dtype) in enumerate(
        [("fat", (8, 2, 4), np.float64)] if quick else rows
    ):
        times = seconds_per_call(contenders(case, shape, dtype))
        if number == 0:
            print_header("ns per element", *times, "NumPy ratio", "torch ratio")
        peer = min(times["BoTorch"], times["BoTorch compiled"])
        print_row(
            f"{case} {shape} {dtype.__name__}",
            *(float(t / np.prod(shape) * 1e9) for t in times.values()),
            *(f"{peer / times[name]:.1f}×" for name in ("NumPy", "torch")),
        )


if __name__ == "__main__":
    main("--quick" in sys.argv)
