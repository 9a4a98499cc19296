"""log_ei on a GPU through the public call, validation included, beside BoTorch's helper."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from botorch.acquisition.analytic import _log_ei_helper
from timing import BEST, predictions, print_header, print_row, seconds_per_call

import certified_logei as cl

SIZES = (1, 2**10, 2**16, 2**20, 2**26)


def botorch_log_ei(mean: torch.Tensor, std: torch.Tensor) -> torch.Tensor:
    return _log_ei_helper((mean - BEST) / std) + std.log()


def milliseconds(count: int, dtype: Any) -> dict[str, float]:
    mean, std = (torch.from_numpy(x).cuda() for x in predictions("realistic", count, dtype))
    torch.compiler.reset()  # or the limit on recompilations would leave it eager
    functions = {
        "ours": lambda mean, std: cl.log_ei(mean, std, BEST),
        "ours, propagate": lambda mean, std: cl.log_ei(mean, std, BEST, nan_policy="propagate"),
        "BoTorch compiled": torch.compile(botorch_log_ei, dynamic=False),
        "BoTorch eager": botorch_log_ei,
        "one addition": torch.add,
    }

    def finished(function: Callable[..., Any]) -> Callable[[], Any]:
        return lambda: (function(mean, std), torch.cuda.synchronize())

    seconds = seconds_per_call({name: finished(each) for name, each in functions.items()})
    return {name: 1e3 * each for name, each in seconds.items()}


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a CUDA device.")
    print(f"{torch.cuda.get_device_name()}, milliseconds per call")
    for dtype in (np.float64, np.float32):
        for count in SIZES:
            times = milliseconds(count, dtype)
            if count == SIZES[0]:
                print_header(dtype.__name__, *times, "compiled / ours")
            print_row(count, *times.values(), times["BoTorch compiled"] / times["ours"])


if __name__ == "__main__":
    main()
