"""The audit of this package: its certificate, its compiled bits and its bounds."""

import functools
import itertools
from dataclasses import replace

import numpy as np

import certified_logei as cl
from certified_logei import bounds
from certified_logei._cuda import devices, trial
from certified_logei._cuda.module import Layout
from certified_logei._elementwise import KERNEL
from certified_logei.audit import probes
from certified_logei.audit.claims import CLAIMS, groups
from certified_logei.audit.examine import examine
from certified_logei.audit.exhaustive import Sweep
from certified_logei.audit.findings import Finding
from certified_logei.audit.regression import Record
from certified_logei.audit.report import CaseReport
from certified_logei.audit.settings import Case, Settings
from certified_logei.audit.target import SCALARS, Target
from certified_logei.certify.interpreter import interpret
from certified_logei_kernels import catalog
from certified_logei_kernels.float_mode import default_float_mode

UNPROVED_ULP = 256.0
_EFFORT_OF_ALL, _EFFORT_OF_TERMS = 0.1, 0.03
_INTERPRETED = 48
ON_GPU = 1 << 16  # hard inputs for each kernel


def cases(settings: Settings) -> list[Case]:
    """For all functions: each value form in one direction, and its `_grad` form in the other."""
    if settings.variance:
        raise ValueError("This package's functions take std, not a variance.")
    if settings.function != "all":
        name = settings.function.removesuffix("_grad") + "_grad" * settings.grad
        return [Case(replace(settings, function=name), dtype) for dtype in settings.dtypes]
    forms = [
        replace(
            settings,
            function=claim.name + "_grad" * grad,
            grad=grad,
            maximize=settings.maximize != grad or not claim.directed,
        )
        for claim in CLAIMS.values()
        for grad in (False, True)
    ]
    return [Case(form, dtype) for form in forms for dtype in settings.dtypes]


def _limit(case: Case, output: str) -> float:
    if not bounds.is_current():
        return UNPROVED_ULP
    try:
        return cl.error_bound(
            case.settings.function, np.dtype(case.dtype), output if case.settings.grad else None
        )
    except ValueError:
        return UNPROVED_ULP


def examine_own(task: tuple[Case, Record | None, bool]) -> CaseReport:
    case, accepted, one_of_many = task
    reduced = _EFFORT_OF_TERMS if case.claim.terms > 1 else _EFFORT_OF_ALL
    target = Target(f"certified_logei:{case.settings.function}", "numpy", case)
    limits = np.array([_limit(case, output) for output in case.outputs])
    with default_float_mode(), np.errstate(all="ignore"):
        report = examine(target, limits, accepted, effort=reduced if one_of_many else 1)
        findings = [*report.findings, *_unproved_bits(case)]
    # Within its bound the order may flip; any other finding breaks a promise of ours.
    return replace(report, findings=[replace(f, fails=f.kind != "order") for f in findings])


def _unproved_bits(case: Case) -> list[Finding]:
    """Compare the array and scalar code with an interpreter of the program that was proved."""
    name = case.settings.function
    if name not in catalog.KERNELS:
        return []
    rng = np.random.default_rng(case.settings.seed)
    for maximize in (True, False)[: 1 + case.claim.directed]:
        directed = Case(replace(case.settings, maximize=maximize), case.dtype)
        points = probes.fixed(directed, rng, _EFFORT_OF_ALL)
        points = rng.permutation(points[directed.admits(points)])[:_INTERPRETED]
        program = catalog.program(name, case.info.bits, maximize)
        expected = np.empty((len(points), len(case.outputs)))
        for rows in groups(points):
            arguments = directed.arguments(points[rows])
            for index, row in enumerate(rows):
                expected[row] = interpret(program, directed.one_of(arguments, index))
        arrays = Target(f"certified_logei:{name}", "numpy", directed)
        for target in (arrays, replace(arrays, style=SCALARS)):
            results = target.evaluate(points)[0]
            differ = np.flatnonzero((results.view("u8") != expected.view("u8")).any(axis=1))
            if len(differ):
                row = differ[0]
                summary = (
                    f"the compiled code returns {results[row].tolist()} where the proved program "
                    f"gives {expected[row].tolist()}:\n{target.reproducer(points[row, None])}"
                )
                return [Finding(directed.label, "bits", "value", summary, np.inf)]
    return []


def _gpu_bits(names: set[str]) -> tuple[list[str], list[Finding]]:
    """Compare these kernels on each GPU with the CPU, in both formats and directions."""
    holding: list[str] = []
    broken: list[Finding] = []
    for device in devices.visible() if names else ():
        before = len(broken)
        for name, bits, maximize in itertools.product(sorted(names), (64, 32), (True, False)):
            if not (maximize or catalog.has_direction(name)):
                continue
            program = catalog.program(name, bits, maximize)
            input_bits = (bits, bits, 64, 64)[: len(program.inputs)]
            on_cpu = functools.partial(
                KERNEL[name][maximize], out=None, nan_policy="propagate", workers=None
            )
            try:
                with device.selected():
                    for packed in ((), (True,) * len(input_bits)):
                        layout = Layout(input_bits, packed)
                        trial.tried_kernel(device, program, layout, ON_GPU, on_cpu)
            except trial.DifferentBits as error:
                broken.append(Finding(f"{name} float{bits}", "bits", "value", str(error), np.inf))
        if len(broken) == before:
            holding.append(f"GPU {device.ordinal} gives the CPU's bits (sampled).")
    return holding, broken


def promises(reports: list[CaseReport], swept: Sweep | None) -> tuple[list[str], list[Finding]]:
    """What holds, in words, and what does not."""
    broken = [finding for report in reports for finding in report.findings if finding.fails]
    if swept and not swept.worst_error <= cl.error_bound("log_h", np.float32):
        broken.append(Finding("log_h float32", "error", "value", str(swept), swept.worst_error))
    kinds = {finding.kind for finding in broken}
    holding = []
    if bounds.is_current():
        holding.append("The certificate matches the kernel source.")
    else:
        summary = "the certificate was made for other kernel source; prove this one with `certify`"
        broken.insert(0, Finding("certificate", "certificate", "value", summary, np.inf))
    kernels = {r.label.split()[0] for r in reports} & set(catalog.KERNELS)
    if "bits" not in kinds and kernels:
        holding.append("The compiled kernels give the bits of the proved programs (sampled).")
    if not kinds - {"bits"}:
        holding.append(
            f"No error is above its bound, or above {UNPROVED_ULP:g} ulp where none is proved."
        )
    same, different = _gpu_bits(kernels)
    return holding + same, broken + different
