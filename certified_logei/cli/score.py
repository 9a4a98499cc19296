"""`certified-logei score`: add a score to each row of a table, or pick the best rows."""

import argparse
import atexit
import contextlib
import gc
import math
import os
import stat
import sys

from certified_logei.cli import HOLDS

FUNCTIONS = ("log_ei", "ei", "log_pi", "log_ei_lognormal", "ei_lognormal")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="CSV, TSV, Parquet, .npy or .npz; - reads text from a pipe")
    incumbent = parser.add_mutually_exclusive_group(required=True).add_argument
    incumbent("--best", type=float, metavar="B", help="the best value so far")
    incumbent("--log-best", type=float, metavar="L", help="its log, for the lognormal functions")
    direction = parser.add_mutually_exclusive_group().add_argument
    direction("--minimize", action="store_true", help="smaller is better")
    direction("--maximize", action="store_true", help="larger is better: the default")
    add("--top", type=int, metavar="K", help="write only the best K rows, best first")
    add("-o", "--output", metavar="OUT", help=".csv, .tsv or .parquet (default: standard output)")

    add = parser.add_argument_group("what to compute").add_argument
    add("--function", choices=FUNCTIONS, default="log_ei", help="default: log_ei")
    add("--grad", action="store_true", help="add the derivatives in mean and std")
    add("--bounds", action="store_true", help="add proved bounds on the exact score")
    add("--max-ei", action="store_true", help="print the largest EI and its bounds, not the rows")
    add("--prefix", default="", metavar="TEXT", help="put this before the new columns' names")

    group = parser.add_argument_group("how to read")
    add, spread = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add("--mean", metavar="COL", help="the column of means (default: mean, mu, ...)")
    spread("--std", metavar="COL", help="the column of deviations (default: std, sigma, sd, ...)")
    spread("--var", metavar="COL", help="a column of variances instead (default: var, variance)")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark, . or ,")
    add("--encoding", metavar="NAME", help="of a text file (default: UTF-8)")
    add("--skip-invalid", action="store_true", help="leave out and count rows with a bad number")
    add("--workers", type=int, metavar="N", help="threads (default: one for each core)")
    add("-q", "--quiet", action="store_true", help="show no progress")


def _check_options(options: argparse.Namespace) -> None:
    lognormal = options.function.endswith("lognormal")
    incumbent = options.best if options.log_best is None else options.log_best
    for wrong, message in (
        (not math.isfinite(incumbent), f"The incumbent is {incumbent}; it must be finite."),
        (options.top is not None and options.top < 1, "--top must be at least 1."),
        (
            options.log_best is not None and not lognormal,
            "--log-best goes with the lognormal functions; use --best.",
        ),
        (
            lognormal and not (options.minimize or options.maximize),
            f"{options.function} has no default direction; pass --minimize or --maximize.",
        ),
        (
            options.bounds and options.function == "ei_lognormal",
            "--bounds does not cover ei_lognormal; use log_ei_lognormal.",
        ),
        (
            options.max_ei and options.top and not options.output,
            "--max-ei takes standard output, so --top needs -o.",
        ),
    ):
        if wrong:
            raise ValueError(message)


def _refuse_overwriting_input(path: str, output: str | None) -> None:
    with contextlib.suppress(OSError):  # a missing file is reported when it is opened
        source = os.stat(sys.stdin.fileno() if path == "-" else path)
        target = os.stat(sys.stdout.fileno() if output is None else output)
        if stat.S_ISREG(source.st_mode) and os.path.samestat(source, target):
            raise ValueError("The output is the input file. Write to another file.")


def run(options: argparse.Namespace) -> int:
    _check_options(options)
    from certified_logei._tables import job  # only now, so that --help needs no pyarrow

    # Every file is closed by then, so Python need not search Numba's objects for cycles.
    atexit.register(gc.freeze)
    if options.output == "-":
        options.output = None
    _refuse_overwriting_input(options.file, options.output)
    for note in job.score_file(options):
        print(f"certified-logei: {note}", file=sys.stderr)
    return HOLDS
