"""The result of an audit."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from certified_logei.audit.baseline import plain
from certified_logei.audit.exhaustive import Sweep
from certified_logei.audit.findings import Finding
from certified_logei.audit.regression import Record
from certified_logei.audit.settings import Settings

SAMPLED = (
    "These figures are sampled, not proved: each error is confirmed with Arb at its input, "
    "but a worse input may exist."
)


@dataclass(frozen=True)
class Channel:
    """The value or the gradient over one hunt. `curve` is (z, worst error near it)."""

    name: str
    limit: float
    worst: float  # among the results that are numbers
    without_number: int
    curve: list[tuple[float, float]]  # at the usual std
    curve_elsewhere: list[tuple[float, float]]


@dataclass(frozen=True)
class CaseReport:
    """One function in one format."""

    label: str
    probes: int
    called_with: str
    seams: list[float]
    channels: list[Channel]
    findings: list[Finding]
    regressions: list[Finding]
    record: Record


def _worst_first(findings: list[Finding]) -> list[Finding]:
    def rank(finding: Finding) -> tuple[Any, ...]:
        remote = abs(math.asinh(finding.witness.z)) if finding.witness else 0
        remote += 1000 * (finding.region.std != (0, math.inf))
        return not finding.fails, not finding.kind.startswith("wrong-"), -finding.error, remote

    return sorted(findings, key=rank)


@dataclass(frozen=True)
class Report:
    """What `audit` found. `passed` is the verdict, and `blocking` the reasons against."""

    target: str
    settings: Settings
    cases: list[CaseReport]
    versions: dict[str, str]
    baseline: str = "none"  # or "compared" or "updated"
    checks: list[str] = field(default_factory=list)  # of this package, that hold
    broken_promises: list[Finding] = field(default_factory=list)  # no baseline accepts these
    sweep: Sweep | None = None

    @property
    def findings(self) -> list[Finding]:
        found = [finding for case in self.cases for finding in case.findings]
        return _worst_first([f for f in self.broken_promises if f not in found] + found)

    @property
    def regressions(self) -> list[Finding]:
        return _worst_first([finding for case in self.cases for finding in case.regressions])

    @property
    def blocking(self) -> list[Finding]:
        if self.baseline == "none":
            return [finding for finding in self.findings if finding.fails]
        return self.broken_promises + self.regressions

    @property
    def passed(self) -> bool:
        return not self.blocking

    @property
    def verdict(self) -> str:
        count = len(self.blocking)
        if count:
            against = "new or worse than the baseline" if self.regressions else "found"
            return f"FAILED: {count} fault{'s' * (count > 1)} {against}."
        return {
            "none": "Passed: no fault found.",
            "compared": "Passed: nothing is new or worse than the baseline.",
            "updated": f"Baseline written; findings accepted: {len(self.findings)}.",
        }[self.baseline]

    def to_json(self) -> str:
        """Strict JSON, the same for the same seed, target and machine."""
        cases = [
            {
                "label": case.label,
                "probes": case.probes,
                "called_with": case.called_with,
                "seams": case.seams,
                "channels": [asdict(channel) for channel in case.channels],
            }
            for case in self.cases
        ]
        document = {
            "format": "certified-logei audit report",
            "version": 1,
            "target": self.target,
            "passed": self.passed,
            "verdict": self.verdict,
            "evidence": SAMPLED,
            "settings": asdict(self.settings),
            "versions": self.versions,
            "baseline": self.baseline,
            "checks": self.checks,
            "exhaustive": self.sweep and asdict(self.sweep),
            "regressions": [asdict(finding) for finding in self.regressions],
            "findings": [asdict(finding) for finding in self.findings],
            "cases": cases,
        }
        return json.dumps(plain(document), indent=1, allow_nan=False) + "\n"
