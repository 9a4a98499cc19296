"""`certified-logei audit`."""

import argparse
import contextlib
import sys
from pathlib import Path

from rich.console import Console

from certified_logei._files import replacing
from certified_logei.audit import Report, audit, terminal, to_html
from certified_logei.audit.claims import CLAIMS
from certified_logei.audit.frameworks import FRAMEWORKS
from certified_logei.audit.settings import DEFAULT_MAX_ULP, DTYPES
from certified_logei.cli import FAILED, HOLDS
from certified_logei.cli.outputs import check_writable

_WIDTH_IN_A_LOG = 160


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("target", nargs="?", help="MODULE:FUNCTION or FILE.py:FUNCTION (default: this package)")
    add("--framework", choices=FRAMEWORKS, default="numpy", help="what the target is written for")
    add("--exhaustive", action="store_true", help="also run all float32 inputs of a log_h")
    add("--baseline", metavar="FILE", help="fail only on what is new or worse than in FILE")
    add("--update-baseline", action="store_true", help="accept today's faults: write that file")
    add("--json", metavar="FILE", help="write the report as JSON")
    add("--html", metavar="FILE", help="write the report as one page, with plots")
    add("--jobs", type=int, metavar="N", help="processes to use (default: one for each core)")

    claim = parser.add_argument_group("the claim", "What is left out is taken from the baseline.")
    add = claim.add_argument
    add("--function", metavar="NAME", help=f"what the target computes: {', '.join(CLAIMS)}")
    add("--dtype", choices=DTYPES, help="one format (default: both)")
    add("--grad", action="store_const", const=True, help="audit the derivatives too")
    add("--variance", "--var", action="store_const", const=True, help="it takes std squared")
    direction = claim.add_mutually_exclusive_group().add_argument
    direction("--maximize", action="store_const", const=True, help="larger is better (default)")
    direction(
        "--minimize", action="store_const", const=False, dest="maximize", help="smaller is better"
    )
    for name in ("z", "std"):
        ends = "LOW", "HIGH"
        add(f"--{name}-range", nargs=2, type=float, metavar=ends, help=f"claim only this {name}")
    add("--max-ulp", type=float, metavar="U", help=f"error allowed (default: {DEFAULT_MAX_ULP:g})")
    add("--seed", type=int, metavar="N", help="of the probes (default: 0)")


def _check_outputs(arguments: argparse.Namespace) -> None:
    """Refuse before the work is done, and before one file can replace another."""
    written = [arguments.json, arguments.html, arguments.baseline]
    paths = [Path(name).resolve() for name in written if name]
    for path in paths:
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"Cannot use {path}: it is a directory, or lies in none.")
    for name in written if arguments.update_baseline else written[:2]:
        if name:
            check_writable(name)
    paths.append(Path((arguments.target or "").rpartition(":")[0]).resolve())
    if len(set(paths)) < len(paths):
        raise ValueError("--json, --html, --baseline and the target must be different files.")


def run(arguments: argparse.Namespace) -> int:
    _check_outputs(arguments)
    options = {k: v for k, v in vars(arguments).items() if k not in ("run", "json", "html")}
    with contextlib.redirect_stdout(sys.stderr):  # what a target prints is not our result
        report = audit(**options, progress=True)
    for path, render in ((arguments.json, Report.to_json), (arguments.html, to_html)):
        if path:
            with replacing(path) as scratch:
                scratch.write_text(render(report), encoding="utf-8")
    terminal.show(report, Console(width=None if sys.stdout.isatty() else _WIDTH_IN_A_LOG))
    return HOLDS if report.passed else FAILED
