"""The audit of this package: its certificate, its compiled bits and its bounds."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import certified_logei as cl
from certified_logei import bounds
from certified_logei._cuda import devices, trial
from certified_logei._cuda.module import Layout
from certified_logei._elementwise import front_of
from certified_logei.audit import probes
from certified_logei.audit.claims import CLAIMS, MEAN, Array, groups
from certified_logei.audit.examine import examine
from certified_logei.audit.exhaustive import Sweep
from certified_logei.audit.findings import Finding
from certified_logei.audit.regression import Record
from certified_logei.audit.report import CaseReport
from certified_logei.audit.settings import Case, Settings
from certified_logei.audit.target import SCALARS, Target
from certified_logei.certify.interpreter import interpret
from certified_logei.certify.probes import are_usual
from certified_logei_kernels import catalog
from certified_logei_kernels.float_mode import default_float_mode

UNPROVED_ULP = 256.0
_EFFORT_OF_ALL, _EFFORT_OF_TERMS = 0.1, 0.03
_INTERPRETED = 32  # probes within the usual ranges, and as many beyond
_UNUSUAL_MEAN = 2.0**100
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


def _inputs(case: Case, points: Array) -> Array:
    """The kernel's inputs, as a row for each probe."""
    table = np.empty((len(points), len(case.parameters)))
    for rows in groups(points):
        table[rows] = np.transpose(np.broadcast_arrays(*case.arguments(points[rows])))
    return table


def _beside_unusual(points: Array) -> Array:
    """The probes, then for each a neighbour that sends their block through the whole program."""
    neighbours = points.copy()
    neighbours[:, MEAN] = _UNUSUAL_MEAN
    return np.concatenate([points, neighbours])


def _unproved_bits(case: Case) -> list[Finding]:
    """Compare the array and scalar code with an interpreter of the program that was proved.

    Each holds two versions: the whole program, and a shorter one for usual inputs.
    """
    name = case.settings.function
    if name not in catalog.KERNELS:
        return []
    rng = np.random.default_rng(case.settings.seed)
    for maximize in (True, False)[: 1 + case.claim.directed]:
        directed = Case(replace(case.settings, maximize=maximize), case.dtype)
        program = catalog.program(name, case.info.bits, maximize)
        points = probes.fixed(directed, rng, _EFFORT_OF_ALL)
        points = rng.permutation(points[directed.admits(points)])
        inputs = _inputs(directed, points)
        is_usual = are_usual([node.detail for node in program.inputs], inputs.T)
        usual, others = (np.flatnonzero(kind)[:_INTERPRETED] for kind in (is_usual, ~is_usual))
        both = np.concatenate([usual, others])
        expected = np.empty((len(points), len(case.outputs)))
        for row in both:
            expected[row] = interpret(program, inputs[row])
        arrays = Target(f"certified_logei:{name}", "numpy", directed)
        for target, rows, arranged in (
            (arrays, usual, np.asarray),
            (arrays, both, _beside_unusual),
            (replace(arrays, style=SCALARS), both, np.asarray),
        ):
            results = target.evaluate(arranged(points[rows]))[0]
            for row, result in zip(rows, results, strict=False):
                if result.tobytes() != expected[row].tobytes():
                    summary = (
                        f"the compiled code returns {result.tolist()} where the proved program "
                        f"gives {expected[row].tolist()}:\n"
                        + target.reproducer(arranged(points[row, None]))
                    )
                    return [Finding(directed.label, "bits", "value", summary, np.inf)]
    return []


def _on_cpu(name: str, maximize: bool, columns: Sequence[Array]) -> Any:
    return front_of(name).call(*columns, maximize, None, "propagate", None)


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
            on_cpu = functools.partial(_on_cpu, name, maximize)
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
