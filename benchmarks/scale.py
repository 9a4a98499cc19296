"""top_k, threads and `score`: `python benchmarks/scale.py [--small] [PART ...]`.

Parts: top_k, ties, cores, files, memory. `memory` writes about 5 GB under the temporary directory.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from timing import BEST, predictions, print_header, print_row, seconds_per_call

import certified_logei as cl
from certified_logei._threads import thread_count
from certified_logei.selection import top_k

DTYPES = (np.float64, np.float32)
SCORE = [sys.executable, "-m", "certified_logei", "score", "--best", str(BEST), "--quiet"]
# Each reader streams the file back out in its own format, with its default settings.
COPIES = {
    ".csv": """
import sys, pyarrow.csv as csv
reader = csv.open_csv(sys.argv[1])
with csv.CSVWriter(sys.argv[2], reader.schema) as writer:
    for batch in reader: writer.write(batch)""",
    ".parquet": """
import sys, pyarrow.parquet as pq
reader = pq.ParquetFile(sys.argv[1])
with pq.ParquetWriter(sys.argv[2], reader.schema_arrow) as writer:
    for batch in reader.iter_batches(): writer.write(batch)""",
}
DUCKDB_COPY = "import sys, duckdb; duckdb.sql('COPY (FROM %r) TO %r' % tuple(sys.argv[1:]))"
# A child's peak counts its parent's size at the fork, so a small process starts the command.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024))"""


def selection(count: int) -> None:
    import torch  # not through peers.py, which pins one core
    from botorch.acquisition.analytic import _log_ei_helper

    def botorch(mean: torch.Tensor, std: torch.Tensor) -> object:
        return torch.topk(_log_ei_helper((mean - BEST) / std) + std.log(), 100)

    print_header(f"{count:,} rows, k = 100, ms", "top_k", "log_ei", "BoTorch + topk", "ratios")
    for dtype in DTYPES:
        for kind in ("uniform", "realistic", "far tail"):
            mean, std = predictions(kind, count, dtype)
            ours = {f.__name__: partial(f, mean, std, BEST) for f in (top_k, cl.log_ei)}
            times = seconds_per_call(ours | {"top_k": partial(ours["top_k"], 100)})
            # Apart, because torch's idle threads keep spinning for a while.
            peer = partial(botorch, torch.from_numpy(mean), torch.from_numpy(std))
            first, *others = *times.values(), seconds_per_call({"": peer}, rounds=3)[""]
            ratios = ", ".join(f"{t / first:.1f}×" for t in others)
            print_row(f"{dtype.__name__} {kind}", *(t * 1e3 for t in (first, *others)), ratios)


def ties(count: int) -> None:
    steps, ones = np.random.default_rng(0).permutation(count), np.ones(count)
    print_header(f"top_k of {count:,} rows, k = 100", "s", "exact")
    for name, (mean, std) in {
        "identical": (ones, ones),
        "a grid of neighbouring floats": (
            1 + steps // 1000 * 2.0**-52,
            1 + steps % 1000 * 2.0**-52,
        ),
        "mean traded for std": (1.3 - steps * 0.2876 * 2.0**-52, 1 + steps * 2.0**-52),
        "saturated z": (5 * ones, steps * 1e-20),
    }.items():
        start = time.perf_counter()
        top = top_k(mean, std, BEST, 100)
        print_row(name, time.perf_counter() - start, top.exact)


def cores(count: int) -> None:
    print_header("log_ei, ns per element", "workers=1", "workers=2", "speed-up")
    for dtype in DTYPES:
        for size in (count // 10, count):
            call = partial(cl.log_ei, *predictions("realistic", size, dtype), BEST)
            one, two = seconds_per_call({str(w): partial(call, workers=w) for w in (1, 2)}).values()
            cells = (one / size * 1e9, two / size * 1e9, f"{one / two:.2f}×")
            print_row(f"{dtype.__name__}, {size:,}", *cells)


def write_input(path: Path, count: int) -> None:
    import pyarrow as pa
    import pyarrow.compute
    import pyarrow.csv
    import pyarrow.parquet

    step = min(count, 10**6)
    mean, std = predictions("realistic", step, np.float64)
    schema = pa.schema({"id": pa.string(), "mean": pa.float64(), "std": pa.float64()})
    kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with kind(str(path), schema) as writer:
        for start in range(0, count, step):
            names = pa.compute.binary_join_element_wise(
                "c", pa.array(np.arange(start, start + step)).cast(pa.string()), ""
            )
            writer.write_table(pa.table([names, mean + start * 1e-12, std], schema=schema))


def files(count: int) -> None:
    print_header(
        f"{count:,} rows, s", "score", "pyarrow's copy", "DuckDB's copy", "ratios", "--top"
    )
    for suffix, copy in COPIES.items():
        with tempfile.TemporaryDirectory() as directory:
            source, out = Path(directory, "in" + suffix), Path(directory, "out" + suffix)
            write_input(source, count)
            commands = {
                "score": [*SCORE, source, "-o", out],
                "pyarrow": [sys.executable, "-c", copy, source, out],
                "duckdb": [sys.executable, "-c", DUCKDB_COPY, source, out],
                "top": [*SCORE, source, "-o", out, "--top", "100"],
            }
            run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
            calls = {name: partial(run, command) for name, command in commands.items()}
            ours, *copies, top = seconds_per_call(calls, rounds=1).values()
            print_row(suffix, ours, *copies, ", ".join(f"{ours / t:.2f}×" for t in copies), top)


def memory(count: int) -> None:
    print_header("peak resident memory, MB", "all rows", "--top 100")
    for suffix in COPIES:
        for size in (count // 100, count // 10, count):
            with tempfile.TemporaryDirectory() as directory:
                source, out = Path(directory, "in" + suffix), Path(directory, "out" + suffix)
                write_input(source, size)
                out.symlink_to(os.devnull)
                command = [sys.executable, "-c", PEAK, *SCORE, source, "-o", out]
                peaks = (subprocess.check_output(command + more) for more in ([], ["--top", "100"]))
                print_row(f"{suffix}, {size:,} rows", *map(float, peaks))


if __name__ == "__main__":
    parts = {
        "top_k": (selection, 10**7),
        "ties": (ties, 10**6),
        "cores": (cores, 10**7),
        "files": (files, 10**7),
        "memory": (memory, 10**8),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    parser.add_argument("--small", action="store_true", help="a thousandth of the rows")
    options = parser.parse_args()
    print(f"Threads by default: {thread_count(None)}")
    for part in options.parts:
        benchmark, rows = parts[part]
        benchmark(rows // 1000 if options.small else rows)
