"""log_ei on a GPU through the public call, validation included, beside BoTorch's helper."""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from botorch.acquisition.analytic import _log_ei_helper
from timing import BEST, predictions, print_header, print_row, seconds_per_call

import certified_logei as cl
from certified_logei.torch import log_ei

Function = Callable[[torch.Tensor, torch.Tensor], Any]


def botorch_log_ei(mean: torch.Tensor, std: torch.Tensor) -> torch.Tensor:
    return _log_ei_helper((mean - BEST) / std) + std.log()


def with_backward(function: Function) -> Function:
    def call(mean: torch.Tensor, std: torch.Tensor) -> Any:
        leaves = mean.detach().requires_grad_(), std.detach().requires_grad_()
        return torch.autograd.grad(function(*leaves).sum(), leaves)

    return call


def values() -> dict[str, Function]:
    torch.compiler.reset()  # or the limit on recompilations would leave it eager
    return {
        "ours": lambda mean, std: cl.log_ei(mean, std, BEST),
        "BoTorch compiled": torch.compile(botorch_log_ei, dynamic=False),
        "BoTorch eager": botorch_log_ei,
        "one addition": torch.add,
    }


def gradients() -> dict[str, Function]:
    return {
        "ours": with_backward(lambda mean, std: log_ei(mean, std, BEST)),
        "BoTorch eager": with_backward(botorch_log_ei),
    }


def print_table(title: str, functions: Callable[[], dict[str, Function]], sizes: Any) -> None:
    def finished(function: Function, *arrays: torch.Tensor) -> Callable[[], Any]:
        return lambda: (function(*arrays), torch.cuda.synchronize())

    for row, (dtype, count) in enumerate(itertools.product((np.float64, np.float32), sizes)):
        arrays = [torch.from_numpy(x).cuda() for x in predictions("realistic", count, dtype)]
        calls = {name: finished(each, *arrays) for name, each in functions().items()}
        times = {name: 1e3 * each for name, each in seconds_per_call(calls).items()}
        peers = [name for name in times if name.startswith("BoTorch")]
        if not row:
            print_header(title, "elements", *times, *(f"{name} / ours" for name in peers))
        ratios = [times[name] / times["ours"] for name in peers]
        print_row(dtype.__name__, count, *times.values(), *ratios)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, milliseconds per call")
    print_table("value", values, (1, 2**10, 2**20, 2**26))
    print_table("value and backward", gradients, (2**10, 2**26))


if __name__ == "__main__":
    main()
