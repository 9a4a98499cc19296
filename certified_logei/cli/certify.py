"""`certified-logei certify`: prove the bounds again, and print them."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import certified_logei as cl
from certified_logei import _files, _jobs, bounds
from certified_logei.audit.exhaustive import sweep
from certified_logei.certify.certificate import certify
from certified_logei.certify.search import ProofFailure
from certified_logei.cli import FAILED, HOLDS
from certified_logei.cli.outputs import check_writable
from certified_logei.cli.text import print_table

_HEADINGS = ("branch", "error budget", "bound", "worst seen", "at")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = [family + suffix for family in bounds.FAMILIES for suffix in ("", "_grad")]
    add = parser.add_argument
    only = f"only this, and may be repeated: {', '.join(bounds.FAMILIES)}, or NAME_grad"
    add("--function", action="append", choices=names, metavar="NAME", help=only)
    add("--dtype", choices=("float64", "float32"), help="only this format")
    add("--json", type=Path, metavar="FILE", help="also write the certificate")
    add("--jobs", type=int, metavar="N", help="processes to use (default: one for each core)")
    add("--exhaustive", action="store_true", help="also run float32 log_h on all 2^32 inputs")


def _print_output(title: str, entry: dict[str, Any]) -> None:
    verb = {"sampled": "sampled only, held to", "composed": "composed from proved parts, at most"}
    print(f"\n{title}: {verb.get(entry['kind'], 'proved, at most')} {entry['bound']:g} ulp")
    rows = []
    for branch, row in entry["branches"].items():
        budget = " + ".join(f"{ulps:g} {source}" for source, ulps in row.get("budget", {}).items())
        seen = row.get("seen", {"ulps": "", "at": ""})
        limit = "" if entry["kind"] == "sampled" else f"{row['bound']:g}"
        rows.append((branch, budget, limit, str(seen["ulps"]), seen["at"]))
    print_table(_HEADINGS, rows)


def _print(certificate: dict[str, Any], chosen: list[str] | None) -> None:
    print_table(
        ("check", "bound"), [(c["what"], f"{c['bound']:.3g}") for c in certificate["checks"]]
    )
    summary = []
    for family, formats in certificate["functions"].items():
        value_only = bool(chosen) and family + "_grad" not in (chosen or ())
        for dtype, outputs in formats.items():
            for output, entry in list(outputs.items())[: 1 if value_only else None]:
                _print_output(f"{family}, {dtype}, {output}", entry)
            cells = (f"{name} {e['bound']:g} {e['kind']}" for name, e in outputs.items())
            summary.append((family, dtype, ", ".join(cells)))
    print()
    print_table(("function", "format", "bounds in ulp"), summary)


def _differences(certificate: dict[str, Any]) -> list[str]:
    """Where the shipped certificate says something that this run did not prove."""
    if not bounds.is_current():
        return ["the kernel source"]
    shipped = bounds.certificate()["functions"]
    return [
        f"{family} {dtype} {output}"
        for family, formats in certificate["functions"].items()
        for dtype, outputs in formats.items()
        for output, entry in outputs.items()
        for old in [shipped.get(family, {}).get(dtype, {}).get(output, {})]
        if (old.get("kind"), old.get("bound")) != (entry["kind"], entry["bound"])
    ]


def run(arguments: argparse.Namespace) -> int:
    dtypes = [arguments.dtype] if arguments.dtype else ["float64", "float32"]
    renews = arguments.json and arguments.json.resolve() == bounds.CERTIFICATE.resolve()
    if renews and (arguments.function or arguments.dtype):
        raise ValueError("The shipped certificate must be whole: drop --function and --dtype.")
    if arguments.json:
        check_writable(arguments.json)
    functions = arguments.function
    if arguments.exhaustive:  # the float64 kernel is the yardstick
        functions, dtypes = functions and [*functions, "log_h"], ["float64", "float32"]
    try:
        with _jobs.process_pool(arguments.jobs) as executor:
            certificate = certify(functions, dtypes, executor=executor, progress=True)
            _print(certificate, arguments.function)
            if arguments.exhaustive:
                proved = certificate["functions"]["log_h"]
                wide, narrow = (proved[f"float{n}"]["value"]["bound"] for n in (64, 32))
                swept = sweep(cl.log_h, executor=executor, progress=True, kernel_bound=wide)
                print(f"\n{swept}")
                if swept.without_number or not swept.bound <= narrow:
                    raise ProofFailure("the exhaustive run found an error over the bound")
    except ArithmeticError as failure:
        print(f"NOT PROVED: {failure}")
        return FAILED
    if arguments.json:
        with _files.replacing(arguments.json) as scratch:
            scratch.write_text(json.dumps(certificate, indent=1) + "\n", encoding="utf-8")
    if not renews and (stale := _differences(certificate)):
        print(f"\nThe proofs hold, but the shipped certificate differs in {', '.join(stale)}.")
        print(f"Renew it: certified-logei certify --json {bounds.CERTIFICATE}", file=sys.stderr)
        return FAILED
    print(f"\nAll bounds hold for kernel source {certificate['kernel_source'][:16]}.")
    return HOLDS
