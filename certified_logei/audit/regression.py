"""What a baseline keeps of one hunt, and which results of a later hunt are new or worse."""

from dataclasses import dataclass, field, replace

import numpy as np

from certified_logei.audit import grouping, regions
from certified_logei.audit.claims import STD, Array
from certified_logei.audit.findings import Finding, describe
from certified_logei.audit.regions import Region
from certified_logei.audit.sample import ERROR, FINE, NON_FINITE, Sample

Probe = tuple[float, ...]
MARGINAL = 8.0  # an error within this factor of the limit comes and goes with the rounding
UNRECORDED_ULP = 2.0  # a cell that is not listed had at most this error
# Another machine's libm moves an error by a small factor. It also sends the search another way,
# so a probe that the search chose is allowed more than one that both runs share. So is one
# off the usual scale, where a cell has too few probes to show its largest error.
SHARED_FACTOR, HUNTED_FACTOR, SLACK_ULP = 2.0, 16.0, 4.0
BEHAVIOURS = (
    "wrong-formula",
    "wrong-direction",
    "incumbent",
    "changed-input",
    "batch",
    "position",
    "narrow-result",
)


@dataclass(frozen=True)
class Fault:
    channel: str
    kind: int
    scale: int
    region: Region
    probe: Probe


@dataclass(frozen=True)
class Record:
    faults: list[Fault] = field(default_factory=list)
    behaviours: list[str] = field(default_factory=list)
    cells: dict[tuple[str, int], tuple[float, Probe]] = field(default_factory=dict)

    def replays(self) -> Array:
        probes = [fault.probe for fault in self.faults] + [p for _, p in self.cells.values()]
        return np.array(probes, float).reshape(-1, 4)


def _behaviours(findings: list[Finding]) -> list[Finding]:
    # Whether last bits depend on position is a matter of the machine's vector width.
    return [f for f in findings if f.kind in BEHAVIOURS and (f.fails or f.kind != "position")]


def record(sample: Sample, groups: list[grouping.Group], findings: list[Finding]) -> Record:
    def probe(row: int) -> Probe:
        return tuple(sample.points[row].tolist())

    numbers, cells = regions.cells(sample.case, sample.points), {}
    for channel in sample.channels:
        errors = np.nan_to_num(sample.judge(channel)[1], posinf=0)
        for row in regions.worst_of_each(numbers, errors):
            if errors[row] > UNRECORDED_ULP:
                cells[channel, int(numbers[row])] = float(f"{errors[row]:.3g}"), probe(row)
    faults = [Fault(g.channel, g.kind, g.scale, g.region, probe(g.worst)) for g in groups]
    return Record(faults, sorted({f.kind for f in _behaviours(findings)}), cells)


def regressions(sample: Sample, findings: list[Finding], accepted: Record) -> list[Finding]:
    new = [f for f in _behaviours(findings) if f.kind not in accepted.behaviours]
    if any(f.kind.startswith("wrong-") for f in new):
        return new
    replayed = sample.add(accepted.replays())
    shared = np.isin(np.arange(len(sample)), [*range(sample.fixed), *replayed])
    for channel in sample.channels:
        new += _worse(sample, channel, accepted, shared)
    return new


def _worse(sample: Sample, channel: str, accepted: Record, shared: Array) -> list[Finding]:
    case, z, std = sample.case, sample.z, sample.points[:, STD]
    kinds, errors = sample.judge(channel)
    scales, numbers = regions.scales(case, sample.points), regions.cells(case, sample.points)

    known = np.full(len(sample), FINE)  # the gravest outcome accepted at each probe
    near_known = np.zeros(len(sample), bool)
    for fault in accepted.faults:
        if fault.channel == channel or (fault.channel == "value" and fault.kind >= NON_FINITE):
            in_scale = std > 0 if fault.scale == regions.USUAL else scales == fault.scale
            # An error's box ends where it passes the limit, well outside what is judged below.
            inside = fault.region.covers(z, std, tightly=fault.kind == ERROR)
            known = np.maximum(known, fault.kind * (in_scale & inside))
            loose = fault.region if fault.scale == regions.USUAL else Region(std=fault.region.std)
            near_known |= in_scale & loose.covers(z, std)

    table = np.full(len(regions.SCALES) * len(regions.EDGES), UNRECORDED_ULP)
    for (name, number), (error, _) in accepted.cells.items():
        table[number] = error if name == channel else table[number]
    before = table[numbers]
    nearby = np.maximum.reduce([table[numbers - 1], before, table[numbers + 1]])
    usual = scales == regions.USUAL
    allowed = np.where(shared & usual, SHARED_FACTOR * before, HUNTED_FACTOR * nearby) + SLACK_ULP
    no_digits = before * float(case.info.eps) > 0.25  # what is left there is noise
    grown = (errors > allowed) & np.isfinite(errors) & (known < NON_FINITE) & ~no_digits
    far_over = errors > MARGINAL * sample.limits[sample.columns(channel)]
    spread = (kinds > known) & far_over
    # Off the usual scale the probes are sparse, so a box may miss some z of an accepted error.
    spread &= usual | (errors > allowed) | ~near_known

    found = []
    for group in grouping.group(sample, channel, np.maximum(kinds, ERROR) * (grown | spread)):
        if group.kind == NON_FINITE and not group.region.solid and no_digits[group.rows].all():
            continue
        finding, row = describe(sample, group), group.worst
        was = f"{before[row]:.3g} ulp at most" if grown[row] else "no such fault"
        summary = f"{finding.summary}; the baseline has {was} there"
        found.append(replace(finding, summary=summary))
    return found
