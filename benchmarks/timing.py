"""Side-by-side timing, and the inputs that the benchmarks share."""

import time
import timeit
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

BEST = 0.3


def seconds_per_call(
    calls: Mapping[str, Callable[[], Any]], rounds: int = 9, burst: float = 0.01
) -> dict[str, float]:
    """The best burst of each call. They take turns, so that drift touches all alike."""
    repeats, best = {}, dict.fromkeys(calls, float("inf"))
    for name, call in calls.items():
        call()  # compiles
        once = timeit.timeit(call, number=1)
        if once < 0.05:  # or one pause would leave a quick call with bursts too short to time
            once = min(once, timeit.timeit(call, number=1))
        repeats[name] = max(1, int(burst / once))
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(repeats[name]):
                call()
            best[name] = min(best[name], (time.perf_counter() - start) / repeats[name])
    return best


def predictions(kind: str, count: int, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
    """(mean, std) whose z against BEST has the named distribution."""
    rng = np.random.default_rng(0)
    std = rng.lognormal(-1, 0.7, count)
    z = {
        "uniform": lambda: rng.uniform(-4, 4, count),
        "realistic": lambda: 1 - rng.lognormal(np.log(4), 1, count),  # median -3
        "far tail": lambda: -(10 ** rng.uniform(1, 6, count)),
        "positive": lambda: rng.uniform(0, 12, count),
        "subnormal": lambda: rng.choice([-1, 1], count) * rng.uniform(37, 39, count),
        "std = 0": lambda: rng.uniform(-4, 4, count),
    }[kind]()
    mean = BEST + z * std
    if kind == "std = 0":
        std[::2] = 0
    return mean.astype(dtype), std.astype(dtype)


def print_row(*cells: object) -> None:
    """One row of a Markdown table."""
    print("| " + " | ".join(f"{x:.3g}" if isinstance(x, float) else str(x) for x in cells) + " |")


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
