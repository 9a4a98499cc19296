"""Audit the installed peers with no hints, and print the results part of docs/peers.md."""

import importlib.metadata
import platform
from pathlib import Path

from certified_logei.audit import audit

WRAPPERS = Path(__file__).with_name("peer_targets.py")
TORCH, JAX = {"framework": "torch", "grad": True}, {"framework": "jax", "grad": True}
LOGNORMAL = {"function": "ei_lognormal", "maximize": False, "dtype": "float64"}
PEERS = {
    "BoTorch: `_log_ei_helper`": (f"{WRAPPERS}:botorch_log_h", TORCH),
    "Optuna: `standard_logei`": (f"{WRAPPERS}:optuna_log_h", TORCH | {"dtype": "float64"}),
    "JAX: three branches on `erfcx`": (f"{WRAPPERS}:jax_log_h", JAX),
    "SciPy: three branches": ("certified_logei.three_branch:log_ei", {}),
    "The textbook lognormal EI": (f"{WRAPPERS}:textbook_ei_lognormal", LOGNORMAL),
    "This package: `log_ei_grad`": ("certified_logei:log_ei_grad", {}),
}


def main():
    packages = ("botorch", "optuna", "torch", "jax", "scipy", "numpy")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    print(f"Versions: {versions}; Python {platform.python_version()} on {platform.machine()}.")
    for title, (target, options) in PEERS.items():
        report = audit(target, **options)
        print(f"\n### {title}\n")
        if not report.findings:
            worst = (
                f"{case.label} {channel.name} {channel.worst:.2g} ulp"
                for case in report.cases
                for channel in case.channels
            )
            print(f"No finding. Worst seen: {', '.join(worst)}.")
            continue
        print("| Format | Output | Where | What | At z |\n|---|---|---|---|---|")
        for finding in report.findings:
            what = finding.summary.partition("; order")[0]
            if finding.kind == "position":
                what = "last bits depend on position in the array" if not finding.fails else what
            cells = finding.case.split()[1], finding.channel, finding.region, what
            print(f"| {' | '.join(map(str, cells))} | {finding.witness.z:.6g} |")


if __name__ == "__main__":
    main()
