"""Every function through every interface, beside its fastest peer, on one core.

    python benchmarks/matrix.py [--quick] [--function NAME]... [--section NAME]...

The base case is NumPy, 65,536 contiguous elements and realistic z; each table varies one axis.
Every function runs in both formats in the base case. Elsewhere float32 is run for `log_ei`, its
gradient, and functions chosen with --function. A cell is the fastest peer's time over ours.
"""

import argparse
import functools
import json
import os
import platform
import subprocess
import sys
import tempfile
import tracemalloc
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matrix_cases import FUNCTIONS, Case, applied, arrays_of, calls_of
from timing import print_header, print_row, seconds_per_call

import certified_logei as cl

SECTIONS = ("functions", "interfaces", "sizes", "layouts", "inputs", "growth", "avx2")
DTYPES = ("float64", "float32")
TARGET = 2.0
# The most that a function may take, as a multiple of `log_ei`.
ALLOWANCE = dict.fromkeys(("log_ei_grad", "log_h_grad", "ei", "log_pi", "log_pi_grad"), 1.7)
ALLOWANCE |= {"log_ei_lognormal": 4.0, "log_prob_between": 4.0}
# NumPy and SciPy keep their own instruction sets, which can only help those peers.
AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


class Timing(NamedTuple):
    seconds: float
    peer: str
    ratio: float


class Matrix:
    def __init__(self, options: argparse.Namespace) -> None:
        self.quick, self.chosen = options.quick, options.function
        self.large = 10**5 if self.quick else 10**7
        self.names = self.chosen or (["log_ei", "log_ei_grad"] if self.quick else FUNCTIONS)
        self.rows = [
            Case(name, dtype)
            for name in self.names
            for dtype in DTYPES
            if dtype == "float64" or self.chosen or name in ("log_ei", "log_ei_grad")
        ]
        self.timings: dict[Case, Timing] = {}
        self.cells: dict[str, Timing] = {}

    def measure(self, case: Case) -> Timing:
        if case not in self.timings:
            slow = case.size > 10**5
            with calls_of(case) as calls:
                if slow and case.interface != "CLI":  # only the winner of the base case
                    winner = self.measure(Case(case.function, case.dtype)).peer
                    calls = {name: calls[name] for name in ("ours", winner)}
                times = seconds_per_call(calls, 1 if slow or self.quick else 4, burst=0.004)
            ours = times.pop("ours")
            peer = min(times, key=times.__getitem__)
            self.timings[case] = timing = Timing(ours, peer, times[peer] / ours)
            changed = [v for k, v in vars(case).items() if v != getattr(Case, k, None)]
            self.cells[", ".join(map(str, changed))] = timing
        return self.timings[case]

    def vary(self, title: str, columns: dict[str, dict[str, Any]]) -> None:
        print_header(title, *columns)
        for row in self.rows:
            cases = [replace(row, **change) for change in columns.values()]
            cells = [f"{self.measure(case).ratio:.2f}×" if case.exists else "–" for case in cases]
            print_row(f"{row.function} {row.dtype}", *cells)

    def functions(self) -> None:
        titles = ("{}: ns per element", "against its peer", "time over log_ei's")
        print_header("function", *(title.format(dtype) for dtype in DTYPES for title in titles))
        for name in self.names:
            cells: list[Any] = []
            for case in (Case(name, dtype) for dtype in DTYPES):
                timing = self.measure(case)
                arrays = arrays_of(Case("log_ei", case.dtype))
                pair = {
                    "own": functools.partial(applied(cl, name), *arrays_of(case)),
                    "log_ei": functools.partial(applied(cl, "log_ei"), *arrays),
                }
                own, log_ei = seconds_per_call(pair, 1 if self.quick else 5, 0.004).values()
                limit = ALLOWANCE.get(name)
                note = f" ({'OVER' if own > limit * log_ei else '≤'} {limit:g})" if limit else ""
                cells += [timing.seconds / case.size * 1e9, f"{timing.ratio:.2f}× {timing.peer}"]
                cells += [f"{own / log_ei:.2f}{note}"]
            print_row(name, *cells)

    def interfaces(self) -> None:
        sizes = {"scalar": 1, "Dask": max(self.large // 10, 2**16), "CLI": self.large // 10}
        names = ("scalar", "njit", "torch", "JAX", "Dask", "CLI")
        self.vary("interface", {i: {"interface": i, "size": sizes.get(i, 65536)} for i in names})

    def sizes(self) -> None:
        self.vary("elements", {f"{n:,}": {"size": n} for n in (1, 10, 2048, 65536, self.large)})

    def layouts(self) -> None:
        self.vary("layout", {x: {"layout": x} for x in ("contiguous", "strided", "broadcast")})

    def inputs(self) -> None:
        kinds = ("uniform", "far tail", "positive", "subnormal", "std = 0")
        self.vary("z", {kind: {"inputs": kind} for kind in kinds})

    def growth(self) -> None:
        sizes = (self.large // 10, self.large)
        print_header(f"{sizes[0]:,} to {sizes[1]:,} elements", "time", "peak memory", "MB at last")
        for row in self.rows:
            times, peaks = [], []
            for case in (replace(row, size=size) for size in sizes):
                call = functools.partial(applied(cl, case.function), *arrays_of(case))
                known = self.timings.get(case)
                times.append(known.seconds if known else seconds_per_call({"": call}, 2)[""])
                tracemalloc.start()
                call()
                peaks.append(tracemalloc.get_traced_memory()[1])
                tracemalloc.stop()
            ratios = (f"{last / first:.1f}×" for first, last in (times, peaks))
            print_row(f"{row.function} {row.dtype}", *ratios, peaks[1] / 1e6)

    def avx2(self) -> None:
        if platform.machine().lower() not in ("x86_64", "amd64"):
            print("\nAVX2 is left out: this is not an x86-64 machine.")
            return
        print("\nCompiled for AVX2 only:", flush=True)
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "cells.json")
            command = [sys.executable, __file__, "--section=functions", f"--json={path}"]
            command += [f"--function={name}" for name in self.names] + ["--quick"] * self.quick
            subprocess.run(command, check=True, env=os.environ | AVX2)
            cells = json.loads(path.read_text())
        self.cells |= {f"{label}, AVX2": Timing(*cell) for label, cell in cells.items()}

    def print_worst(self) -> None:
        worst = sorted((t.ratio, label) for label, t in self.cells.items() if t.ratio < TARGET)
        title = f"{len(worst)} of {len(self.cells)} cells are under {TARGET:g}×"
        print_header(title, "ratio", "peer", "our call, µs")
        for ratio, label in worst:
            timing = self.cells[label]
            print_row(label, f"{ratio:.2f}×", timing.peer, f"{timing.seconds * 1e6:,.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--function", action="append", choices=FUNCTIONS, metavar="NAME")
    parser.add_argument("--section", action="append", choices=SECTIONS)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    parser.add_argument("--json", type=Path, help="write every cell here, in place of the summary")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    matrix = Matrix(options)
    with np.errstate(all="ignore"):  # the peers warn
        for section in options.section or SECTIONS:
            getattr(matrix, section)()
    if options.json:
        options.json.write_text(json.dumps(matrix.cells))
    else:
        matrix.print_worst()


if __name__ == "__main__":
    main()
