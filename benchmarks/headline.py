"""`log_ei` beside its peers on one core: `python benchmarks/headline.py`."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from typing import Any

import numba
import numpy as np
from peers import log_ei_peers
from timing import BEST, predictions, print_header, print_row, seconds_per_call

import certified_logei as cl

COUNT = 65536
DTYPES = (np.float64, np.float32)


@numba.njit
def users_loop(mean: Any, std: Any, best: float) -> Any:
    out = np.empty_like(mean)
    for i in range(mean.size):
        out[i] = cl.log_ei(mean[i], std[i], best)
    return out


def against_peers() -> None:
    for dtype in DTYPES:
        for kind in ("uniform", "realistic", "far tail"):
            args = (*predictions(kind, COUNT, dtype), BEST)
            peers = log_ei_peers(*args)
            ours = {"log_ei": partial(cl.log_ei, *args), "njit loop": partial(users_loop, *args)}
            times = seconds_per_call(ours | peers)
            if (dtype, kind) == (np.float64, "uniform"):
                print_header("ns per element", *times, "log_ei ratio", "njit ratio")
            fastest = min(times[name] for name in peers)
            ratios = [f"{fastest / times[name]:.1f}×" for name in ours]
            print_row(
                f"{dtype.__name__} {kind}", *(t / COUNT * 1e9 for t in times.values()), *ratios
            )


def layouts_and_small_calls() -> None:
    print_header(
        "", "scalar, µs", "10 elements, µs", "strided", "(n, 1) with (1, m)", "(n, 4) with (n, 1)"
    )
    for dtype in DTYPES:
        mean, std = predictions("realistic", 2 * COUNT, dtype)
        scalars = [x[0].item() if dtype is np.float64 else x[0] for x in (mean, std)]
        operands = [
            (mean[:COUNT], std[:COUNT]),
            scalars,
            (mean[:10], std[:10]),
            (mean[::2], std[::2]),
            (mean[:256, None], std[None, :256]),
            (mean[:COUNT].reshape(-1, 4), std[: COUNT // 4, None]),
        ]
        calls = {str(i): partial(cl.log_ei, *pair, BEST) for i, pair in enumerate(operands)}
        contiguous, scalar, ten, *others = seconds_per_call(calls).values()
        ratios = [f"{t / contiguous:.2f}× contiguous" for t in others]
        print_row(dtype.__name__, scalar * 1e6, ten * 1e6, *ratios)


def start_up() -> None:
    print_header("import and first call, s", "cold", "warm")
    script = "import numpy as np, certified_logei as cl; cl.log_ei(np.ones(9), np.ones(9), 0.0)"
    with tempfile.TemporaryDirectory() as cache:
        times = []
        for _ in range(2):
            start = time.perf_counter()
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", script], check=True, env=environment)
            times.append(time.perf_counter() - start)
    print_row("log_ei", *times)


if __name__ == "__main__":
    against_peers()
    layouts_and_small_calls()
    start_up()
