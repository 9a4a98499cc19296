"""One case from start to end: first calls, the hunt, the other checks and the comparison."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from certified_logei.audit import checks, formulas, grouping, hunt, probes, regions, regression
from certified_logei.audit.claims import Array
from certified_logei.audit.findings import Finding, describe
from certified_logei.audit.regions import Region
from certified_logei.audit.report import CaseReport, Channel
from certified_logei.audit.sample import FINE, Sample
from certified_logei.audit.target import Target

_CURVE_POINTS = 600
_OTHER_FRAMEWORK = " (for a torch or JAX function, name the framework)"


def examine(
    target: Target,
    limits: Array,
    accepted: regression.Record | None,
    *,
    executor: Executor | None = None,
    effort: float = 1.0,
    extra: Array | None = None,
) -> CaseReport:
    sample, first = Sample(target, limits, executor), probes.ordinary(target.case)
    target.choose_style(first)
    sample.add(first)
    mistake = formulas.mistaken(sample)
    seams: list[float] = []
    if mistake:
        groups, findings = [], [mistake]
    elif (sample.failed != FINE).all():  # more calls would only fail again
        groups = [replace(grouping.faults(sample)[0], scale=regions.USUAL, region=Region())]
        findings = [describe(sample, groups[0])]
        if target.framework == "numpy" and findings[0].kind == "raises":
            findings = [replace(findings[0], summary=findings[0].summary + _OTHER_FRAMEWORK)]
    else:
        replays = [accepted.replays() if accepted else first, first if extra is None else extra]
        seams = hunt.hunt(sample, np.concatenate(replays), effort)
        groups = grouping.faults(sample)
        findings = checks.with_inversions(sample, [describe(sample, group) for group in groups])
        others = (checks.rounded_incumbent, checks.position, checks.failing_batch)
        findings += filter(None, (check(sample) for check in (*others, checks.changed_input)))
        if target.narrowed:
            summary = "returns a narrower type than it was given" + _OTHER_FRAMEWORK
            findings.append(Finding(target.case.label, "narrow-result", "value", summary))
    return CaseReport(
        target.case.label,
        len(sample),
        target.style,
        seams,
        [_channel(sample, name) for name in sample.channels],
        findings,
        regression.regressions(sample, findings, accepted) if accepted else [],
        regression.record(sample, groups, findings),
    )


def _channel(sample: Sample, name: str) -> Channel:
    errors, z = sample.judge(name)[1], sample.z
    usual = regions.scales(sample.case, sample.points) == regions.USUAL
    shown = np.isfinite(z)
    if name == "gradient":
        shown &= np.isfinite(sample.judge("value")[1])
    ends = regions.plot_position(z[usual])
    step = float(np.ptp(ends)) / _CURVE_POINTS or 1.0

    def curve(chosen: Array) -> list[tuple[float, float]]:
        rows = np.flatnonzero(chosen & shown)
        keys = 2 * np.floor(regions.plot_position(z[rows]) / step) + np.isinf(errors[rows])
        rows = rows[regions.worst_of_each(keys, errors[rows])]
        return [(float(f"{z[row]:.10g}"), float(f"{errors[row]:.3g}")) for row in rows]

    limit = sample.limits[0] if name == "value" else sample.limits[1:].max()
    numbers = np.isfinite(errors)
    worst = float(errors[numbers].max(initial=0))
    return Channel(name, float(limit), worst, int((~numbers).sum()), curve(usual), curve(~usual))
