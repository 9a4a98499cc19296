"""`log_ei` with its gradient in PyTorch and JAX: `python benchmarks/frameworks.py [--quick]`."""

import os
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from botorch.acquisition.analytic import _log_ei_helper, _scaled_improvement
from timing import BEST, predictions, print_header, print_row, seconds_per_call

import certified_logei.jax
import certified_logei.torch

COUNTS = (10, 65536)


def botorch_log_ei(mean: Any, std: Any, best: Any) -> Any:
    """The lines of `LogExpectedImprovement.forward` after the posterior."""
    return _log_ei_helper(_scaled_improvement(mean, std, best, True)) + std.log()


def with_backward(function: Callable[..., Any], arrays: Any, *fixed: Any) -> Callable[[], Any]:
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    upstream = torch.ones_like(tensors[0])
    return lambda: torch.autograd.grad(function(*tensors, *fixed), tensors, upstream)


def contenders(count: int, dtype: Any) -> dict[str, Callable[[], Any]]:
    mean, std = predictions("realistic", count, dtype)
    z, best = (mean - BEST) / std, torch.tensor(BEST, dtype=torch.float64)
    arrays = jax.device_put((mean, std))
    jitted = jax.jit(jax.value_and_grad(lambda x: certified_logei.jax.log_ei(*x, BEST).sum()))
    return {
        "torch log_h": with_backward(certified_logei.torch.log_h, [z]),
        "BoTorch helper": with_backward(_log_ei_helper, [z]),
        "torch log_ei": with_backward(certified_logei.torch.log_ei, [mean, std], best),
        "BoTorch log EI": with_backward(botorch_log_ei, [mean, std], best),
        "JAX log_ei": lambda: jax.block_until_ready(jitted(arrays)),
    }


def main(quick: bool) -> None:
    if hasattr(os, "sched_setaffinity"):  # large arrays would otherwise use every core
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    jax.config.update("jax_enable_x64", True)
    for dtype in (np.float64, np.float32):
        for count in COUNTS[:1] if quick else COUNTS:
            times = seconds_per_call(contenders(count, dtype))
            if (dtype, count) == (np.float64, COUNTS[0]):
                print_header("µs, value and gradient", *times, "log_h ratio", "log_ei ratio")
            print_row(
                f"{count} {dtype.__name__}",
                *(t * 1e6 for t in times.values()),
                f"{times['BoTorch helper'] / times['torch log_h']:.1f}×",
                f"{times['BoTorch log EI'] / times['torch log_ei']:.1f}×",
            )


if __name__ == "__main__":
    main("--quick" in sys.argv)
