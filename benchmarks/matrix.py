"""Every function through every interface, beside its fastest peer, on one core.

    python benchmarks/matrix.py [--quick] [--function NAME]... [--section NAME]... [--largest N]

The base case is NumPy, 65,536 contiguous elements and realistic z, and each table varies one or
two axes. A cell is the fastest peer's time over ours. The section "product" is every combination
of the axes. That takes minutes for each function, so it runs only when asked for.
"""

import argparse
import itertools
import json
import math
import os
import platform
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matrix_cases import DTYPES, FUNCTIONS, Case, applied, arrays_of, calls_of, files_of
from matrix_floors import floor_of, peer_error
from matrix_peers import IN_LOGS, Call
from timing import print_header, print_row, seconds_per_call

import certified_logei as cl

SECTIONS = ("functions", "interfaces", "extremes", "sizes", "layouts", "inputs", "growth", "avx2")
INTERFACES = ("scalar", "NumPy", "njit", "torch", "JAX", "Dask", "CLI")
LAYOUTS = ("contiguous", "strided", "broadcast")
INPUTS = ("realistic", "uniform", "far tail", "positive", "subnormal", "std = 0")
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
    """The last four are found only under the target."""

    seconds: float
    peer: str
    ratio: float
    ceiling: float = math.nan  # the ratio with no arithmetic at all
    net: float = math.nan  # the ratio with the interface's own time taken off both
    net_in_logs: float = math.nan  # the same, against a formula that does not underflow
    peer_error: float | None = None

    @property
    def cause(self) -> str:
        if self.ceiling < TARGET:
            return "the interface alone"
        if self.net >= TARGET:
            return "the interface, which both pay for"
        return "a textbook formula" if self.net_in_logs >= TARGET else "our code"


def _net_ratio(times: dict[str, float], peer: str) -> float:
    own = times["ours"] - times["floor"]
    return (times[peer] - times["floor"]) / own if own > 0 else math.inf


class Matrix:
    def __init__(self, options: argparse.Namespace) -> None:
        self.quick, self.chosen = options.quick, options.function
        self.large = 10**5 if self.quick else options.largest
        self.names = self.chosen or (["log_ei", "log_ei_grad"] if self.quick else FUNCTIONS)
        self.rows = [Case(name, dtype) for name in self.names for dtype in DTYPES]
        self.counts = sorted({1, 10, 2048, 65536, self.large})
        self.timings: dict[Case, Timing] = {}
        self.cells: dict[str, Timing] = {}

    def measure(self, case: Case) -> Timing:
        if case not in self.timings:
            slow = case.size > 10**5
            rounds = 1 if self.quick else 2 if slow else 5
            with files_of(case) as files:
                calls = calls_of(case, files)
                if slow and case.interface != "CLI":  # only the winner of a smaller case
                    winner = self.measure(replace(case, size=65536, interface="NumPy")).peer
                    calls = {k: calls[k] for k in ("ours", winner)} if winner in calls else calls
                times = seconds_per_call(calls, rounds, burst=0.003)
                peer = min(calls.keys() - {"ours"}, key=times.__getitem__)
                timing = Timing(times["ours"], peer, times[peer] / times["ours"])
                if timing.ratio < TARGET:
                    timing = self._explained(case, timing, calls, files, rounds)
            self.timings[case] = timing
            changed = [v for k, v in vars(case).items() if v != getattr(Case, k, None)]
            self.cells[", ".join(map(str, changed))] = timing
        return self.timings[case]

    def _explained(
        self, case: Case, timing: Timing, calls: dict[str, Call], files: list[Any], rounds: int
    ) -> Timing:
        """The two calls again, in turn with the bare interface and any formulas in logs."""
        calls = {"ours": calls["ours"], "floor": floor_of(case, files), "peer": calls[timing.peer]}
        in_logs = calls_of(replace(case, in_logs=True), files) if case.family in IN_LOGS else {}
        in_logs.pop("ours", None)
        if case.size > 10**5:
            in_logs = {name: call for name, call in in_logs.items() if name in (timing.peer, "JAX")}
        times = seconds_per_call(calls | in_logs, rounds, burst=0.003)
        return timing._replace(
            ceiling=times["peer"] / times["floor"],
            net=_net_ratio(times, "peer"),
            net_in_logs=min((_net_ratio(times, name) for name in in_logs), default=math.nan),
            peer_error=peer_error(case, timing.peer),
        )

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
                    "own": partial(applied(cl, name), *arrays_of(case)),
                    "log_ei": partial(applied(cl, "log_ei"), *arrays),
                }
                own, log_ei = seconds_per_call(pair, 1 if self.quick else 5, 0.004).values()
                limit = ALLOWANCE.get(name)
                note = f" ({'OVER' if own > limit * log_ei else '≤'} {limit:g})" if limit else ""
                cells += [timing.seconds / case.size * 1e9, f"{timing.ratio:.2f}× {timing.peer}"]
                cells += [f"{own / log_ei:.2f}{note}"]
            print_row(name, *cells)

    def interfaces(self) -> None:
        sizes = {"scalar": 1, "Dask": max(self.large // 10, 2**16), "CLI": self.large // 10}
        columns = {i: {"interface": i, "size": sizes.get(i, 65536)} for i in INTERFACES}
        self.vary("interface", columns)

    def extremes(self) -> None:
        pairs = [*itertools.product(("njit", "torch", "JAX"), (10, 2048, self.large))]
        pairs.append(("Dask", self.large))
        self.vary(
            "small and large calls", {f"{i}, {n:,}": {"interface": i, "size": n} for i, n in pairs}
        )

    def product(self) -> None:
        sizes = {f"{n:,}": n for n in self.counts}
        for rest in itertools.product(INTERFACES, LAYOUTS, INPUTS):
            fixed = dict(zip(("interface", "layout", "inputs"), rest, strict=True))
            columns = {title: fixed | {"size": n} for title, n in sizes.items()}
            if any(replace(row, **x).exists for row in self.rows for x in columns.values()):
                self.vary(", ".join(rest), columns)

    def sizes(self) -> None:
        self.vary("elements", {f"{n:,}": {"size": n} for n in self.counts})

    def layouts(self) -> None:
        self.vary("layout", {x: {"layout": x} for x in LAYOUTS})

    def inputs(self) -> None:
        self.vary("z", {kind: {"inputs": kind} for kind in INPUTS})

    def growth(self) -> None:
        """In a process of its own, because it changes how memory is allocated."""
        script = Path(__file__).with_name("growth.py")
        subprocess.run([sys.executable, script, str(self.large), *self.names], check=True)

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
        titles = "ceiling", "net", "net, against logs"
        print_header(title, "ratio", "peer", "our call, µs", *titles, "peer's ulp", "cause")
        for ratio, label in worst:
            t = self.cells[label]
            ratios = (f"{x:.2f}×" if x > 0 else "–" for x in (t.ceiling, t.net, t.net_in_logs))
            figures = f"{t.seconds * 1e6:,.2f}", *ratios, t.peer_error or "–"
            print_row(label, f"{ratio:.2f}×", t.peer, *figures, t.cause)
        print_header("cause", "cells", "of them under 1×", "least ratio")
        for cause in sorted({self.cells[label].cause for _, label in worst}):
            ratios = [ratio for ratio, label in worst if self.cells[label].cause == cause]
            print_row(cause, len(ratios), sum(ratio < 1 for ratio in ratios), min(ratios))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--function", action="append", choices=FUNCTIONS, metavar="NAME")
    parser.add_argument("--section", action="append", choices=(*SECTIONS, "product"))
    parser.add_argument("--largest", type=int, default=10**7, help="elements; the default is 10^7")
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
