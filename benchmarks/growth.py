"""How time and memory grow from a tenth of a size to all of it. `matrix.py` runs this.

    python benchmarks/growth.py SIZE FUNCTION...

A repeated small call finds its data in the cache, and glibc gives it the same pages again; a large
call has neither. So both are also timed on equal terms: the small one on ten copies of its data
in turn, and both with pages that are kept.
"""

import ctypes
import platform
import sys
import tracemalloc
from dataclasses import replace
from functools import partial

from matrix_cases import DTYPES, Case, applied, arrays_of
from matrix_peers import Call
from timing import print_header, print_row, seconds_per_call

import certified_logei as cl

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # of mallopt(3)


def peak_bytes(call: Call) -> int:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def repeated(large: Case) -> list[float]:
    """The ratios of time and of memory."""
    cases = replace(large, size=large.size // 10), large
    calls = [partial(applied(cl, case.function), *arrays_of(case)) for case in cases]
    seconds = [seconds_per_call({"": call}, 5)[""] for call in calls]
    return [last / first for first, last in (seconds, map(peak_bytes, calls))]


def on_equal_terms(large: Case) -> float:
    function, small = applied(cl, large.function), arrays_of(replace(large, size=large.size // 10))
    copies = [[x.copy() for x in small] for _ in range(10)]
    calls = {
        "large": partial(function, *arrays_of(large)),
        "ten small": lambda: [function(*arrays) for arrays in copies],
    }
    seconds = seconds_per_call(calls)
    return 10 * seconds["large"] / seconds["ten small"]


def main(size: int, names: list[str]) -> None:
    cases = [Case(name, dtype, size=size) for name in names for dtype in DTYPES]
    plain = [repeated(case) for case in cases]
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((M_TRIM_THRESHOLD, -1), (M_MMAP_MAX, 0)):
            ctypes.CDLL(None).mallopt(option, value)
    print_header(f"{size // 10:,} to {size:,} elements", "time", "memory", "time on equal terms")
    for case, ratios in zip(cases, plain, strict=True):
        cells = (f"{ratio:.1f}×" for ratio in (*ratios, on_equal_terms(case)))
        print_row(f"{case.function} {case.dtype}", *cells)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
