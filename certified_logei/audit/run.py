"""`audit`: settle the claim, run each case, and compare with the baseline or write it."""

import contextlib
import importlib.metadata
import os
import platform
from concurrent.futures import Executor
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from certified_logei._jobs import process_pool, run_all
from certified_logei.audit import baseline as baselines
from certified_logei.audit import loading, own
from certified_logei.audit.baseline import Baseline, BaselineError
from certified_logei.audit.claims import CLAIMS
from certified_logei.audit.examine import examine
from certified_logei.audit.exhaustive import sweep
from certified_logei.audit.frameworks import AUTOGRAD
from certified_logei.audit.report import CaseReport, Report
from certified_logei.audit.settings import Case, Settings
from certified_logei.audit.target import Target
from certified_logei_kernels.float_mode import exchange_mode


def audit(
    target: loading.Function | str | None = None,
    *,
    function: str | None = None,
    framework: str = "numpy",
    dtype: DTypeLike | None = None,
    grad: bool | None = None,
    variance: bool | None = None,
    maximize: bool | None = None,
    z_range: tuple[float, float] | None = None,
    std_range: tuple[float, float] | None = None,
    max_ulp: float | None = None,
    seed: int | None = None,
    exhaustive: bool = False,
    baseline: str | os.PathLike[str] | None = None,
    update_baseline: bool = False,
    jobs: int | None = 1,
    executor: Executor | None = None,
    progress: bool = False,
) -> Report:
    """Hunt for the errors of an implementation. An option left out is taken from the baseline.

    Parameters
    ----------
    target
        A callable, "MODULE:FUNCTION" or "FILE.py:FUNCTION". None audits this package.
    function
        The function of this package that it claims to be. By default its own name if that is
        one; else "log_h" if it takes one argument; else "log_ei".
    framework
        "numpy" (which covers plain scalars and Numba), "torch" or "jax".
    dtype
        One format. By default both.
    grad
        Audit the derivatives too: autograd's, or those that the target returns after its value.
    variance, maximize
        Whether it takes a variance for std (default no), and maximises (default yes).
    z_range, std_range
        (low, high): claim nothing outside.
    max_ulp
        The largest error that is no finding: 128 by default.
    exhaustive
        Also run every float32 input of a `log_h`.
    baseline, update_baseline
        A file of accepted faults to compare with, or to write.
    jobs, executor
        Processes to use (None: one for each core), or any `concurrent.futures` executor.

    Raises
    ------
    ValueError
        For a claim that cannot be audited, and a missing, damaged or mismatched baseline.

    Examples
    --------
    >>> report = audit("certified_logei.three_branch:log_h", dtype="float32", z_range=(-40, 40))
    >>> report.verdict
    'Passed: no fault found.'
    """
    if update_baseline and baseline is None:
        raise ValueError("There is no baseline to update; name its file.")
    if target is None and max_ulp is not None:
        raise ValueError("This package is held to its proved bounds; max_ulp needs a target.")
    reads = baseline is not None and (not update_baseline or os.path.exists(baseline))
    old = baselines.read(baseline) if baseline is not None and reads else None
    given = {
        "function": function,
        "dtypes": None if dtype is None else (np.dtype(dtype).name,),
        "grad": grad,
        "variance": variance,
        "maximize": maximize,
        "z_range": None if z_range is None else tuple(map(float, z_range)),
        "std_range": None if std_range is None else tuple(map(float, std_range)),
        "max_ulp": None if max_ulp is None else float(max_ulp),
        "seed": seed,
    }
    settings = _settle(target, {k: v for k, v in given.items() if v is not None}, old, exhaustive)
    cases = own.cases(settings) if target is None else [Case(settings, t) for t in settings.dtypes]
    accepted = old.records if old and not update_baseline else {}
    if old and not update_baseline:
        _check_match(old, settings, cases, baseline)

    def examine_target(case: Case) -> CaseReport:
        assert target is not None
        extra = case.place(swept.candidates) if swept and case.dtype == "float32" else None
        limits = np.full(len(case.outputs), settings.max_ulp)
        subject = Target(target, framework, case, callers_mode)
        return examine(subject, limits, accepted.get(case.label), executor=pool, extra=extra)

    with contextlib.ExitStack() as stack:
        callers_mode = exchange_mode(0)
        stack.callback(exchange_mode, callers_mode)
        stack.enter_context(np.errstate(all="ignore"))
        pool = executor or stack.enter_context(process_pool(jobs))
        swept = None
        if exhaustive:
            swept = sweep(
                target or "certified_logei:log_h",
                framework=framework,
                z_range=settings.z_range,
                executor=pool,
                progress=progress,
            )
        label = "audit" if progress else None
        if target is None:
            tasks = [(case, accepted.get(case.label), settings.function == "all") for case in cases]
            reports = run_all(own.examine_own, tasks, pool, label)
        else:
            reports = run_all(examine_target, cases, None, label)

    name = target if isinstance(target, str) else target and loading.name_of(target)
    mode = "compared" if accepted else "none"
    report = Report(name or "certified_logei", settings, reports, _versions(framework), mode)
    holding, broken = own.promises(reports, swept) if target is None else ([], [])
    report = replace(report, checks=holding, broken_promises=broken, sweep=swept)
    if baseline is not None and update_baseline and not broken:
        baselines.write(Baseline(settings, {r.label: r.record for r in reports}), baseline)
        return replace(report, baseline="updated")
    return report


def _settle(
    target: loading.Function | str | None,
    given: dict[str, Any],
    old: Baseline | None,
    exhaustive: bool,
) -> Settings:
    """The options given, else the baseline's, else the defaults."""
    chosen: dict[str, Any] = (asdict(old.settings) if old else {}) | given | {"own": target is None}
    if "function" not in chosen:
        chosen["function"] = "log_h" if exhaustive else _guess(target) if target else "all"
    name = chosen["function"]
    if old and old.settings.own != (target is None):
        subject = "this package, so give no target" if target else "another target, so name it"
        raise BaselineError(f"The baseline is of {subject}.")
    if target is not None and name == "all":
        raise ValueError(f"A target claims one function; choose from {', '.join(CLAIMS)}.")
    if name == "all" or name.endswith("_grad"):
        chosen["grad"] = True
    if "lognormal" in name and "maximize" not in chosen:
        raise ValueError(f"{name} has no default direction; say --maximize or --minimize.")
    settings = Settings(**chosen)
    if exhaustive and (name != "log_h" or "float32" not in settings.dtypes):
        raise ValueError("Only a float32 log_h has few enough inputs for an exhaustive audit.")
    return settings


def _guess(target: loading.Function | str) -> str:
    function = loading.load(target) if isinstance(target, str) else target
    name = str(getattr(function, "__name__", ""))
    signature = loading.signature_of(function)
    parameters = signature.parameters.values() if signature else ()
    needed = [p for p in parameters if p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD]
    if len(needed) == 1 or getattr(function, "nin", None) == 1:
        return "log_h_grad" if name == "log_h_grad" else "log_h"
    return name if name.removesuffix("_grad") in CLAIMS else "log_ei"


def _check_match(old: Baseline, settings: Settings, cases: list[Case], path: Any) -> None:
    before, now = asdict(old.settings), asdict(settings)
    differences = [f"{key} {before[key]}, not {now[key]}" for key in now if before[key] != now[key]]
    labels = [case.label for case in cases]
    if not differences and sorted(old.records) != sorted(labels):
        differences = [f"the cases {list(old.records)}, not {labels}"]
    if differences:
        raise BaselineError(
            f"The baseline {path} was recorded with {'; '.join(differences)}. Leave the option "
            "out to use the baseline's, or record a new one."
        )


def _versions(framework: str) -> dict[str, str]:
    packages = ["certified-logei", "python-flint", "numpy", *{framework} & set(AUTOGRAD)]
    versions = {name: importlib.metadata.version(name) for name in packages}
    return {**versions, "python": platform.python_version(), "machine": platform.machine()}
