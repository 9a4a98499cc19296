"""From failing probes to faults: runs of z at the usual std, then what other scales add."""

import math
from dataclasses import dataclass

import numpy as np

from certified_logei.audit import regions
from certified_logei.audit.claims import STD, Array
from certified_logei.audit.regions import Region
from certified_logei.audit.sample import ERROR, FINE, NON_FINITE, RAISES, SHAPE, Sample

_GAP = 0.35  # in `regions.stretch`: a clean gap this wide parts two faults
_CLEAN_PROBES = 12
_FAR = -1e5, 40  # beyond these z, rounding makes one fault strike here and there
_SAME_FAULT = 16.0


@dataclass(frozen=True)
class Group:
    channel: str
    kind: int
    scale: int
    rows: Array
    worst: int  # the row to show
    error: float
    region: Region


def faults(sample: Sample) -> list[Group]:
    """The probes over the limit, one group for each fault, worst first."""
    found = [g for name in sample.channels for g in group(sample, name, sample.judge(name)[0])]
    return sorted(found, key=lambda g: (-g.kind, -g.error))


def group(sample: Sample, channel: str, kinds: Array) -> list[Group]:
    """Group the probes whose entry in `kinds` is not FINE."""
    z, std, errors = sample.z, sample.points[:, STD], sample.judge(channel)[1]
    scales = regions.scales(sample.case, sample.points)
    usual = scales == regions.USUAL
    void = (sample.judge("value")[0] >= NON_FINITE) & (channel == "gradient")
    clean = np.sort(z[usual & (kinds == FINE) & ~void])
    by_position = np.sort(z[usual & ~void])
    groups, left = [], kinds != FINE

    def add(kind: int, scale: int, rows: Array, region: Region) -> None:
        # Of failures without a size, the one nearest to ordinary input tells most.
        remote = np.abs(regions.stretch(z[rows])) + np.abs(np.log(std[rows] + 5e-324))
        worst = int(rows[errors[rows].argmax() if kind == ERROR else remote.argmin()])
        groups.append(Group(channel, kind, scale, rows, worst, float(errors[worst]), region))

    for kind in (SHAPE, RAISES, NON_FINITE, ERROR):
        chosen = left & (kinds == kind)
        for rows in _runs(np.flatnonzero(chosen & usual), z, clean):
            low, high = float(z[rows[0]]), float(z[rows[-1]])
            inside = np.count_nonzero((low <= by_position) & (by_position <= high))
            solid = bool(len(rows) >= max(0.98 * inside, _CLEAN_PROBES))
            region = Region(_opened(low, high, by_position), solid=solid)
            add(kind, regions.USUAL, rows, region)
            # Other scales show the same fault, unless they are far worse.
            alike = (errors <= _SAME_FAULT * groups[-1].error) & (kinds <= kind)
            left &= ~(region.covers(z, std) & alike & (std > 0) & ~usual)
        left &= ~(chosen & usual)
    for scale in (regions.OTHER, regions.SMALL, regions.LARGE, regions.DISTANT):
        for kind in (SHAPE, RAISES, NON_FINITE, ERROR):
            rows = np.flatnonzero(left & (scales == scale) & (kinds == kind))
            if len(rows):
                spans = [(float(x[rows].min()), float(x[rows].max())) for x in (z, std)]
                add(kind, scale, rows, Region(_opened(*spans[0], by_position), spans[1]))
    rows = np.flatnonzero(left & (scales == regions.ZERO))
    if len(rows):
        kind, region = int(kinds[rows].max()), Region((z[rows].min(), z[rows].max()), (0.0, 0.0))
        add(kind, regions.ZERO, rows[kinds[rows] == kind], region)
    return groups


def _opened(low: float, high: float, probed: Array) -> tuple[float, float]:
    """An end at the edge of the format stands for everything beyond."""
    return (
        -math.inf if low <= probed.min(initial=0) < -1e30 else low,
        math.inf if high >= probed.max(initial=0) > 1e30 else high,
    )


def _runs(rows: Array, z: Array, clean: Array) -> list[Array]:
    """`rows` in order of z, cut wherever a wide stretch of clean probes lies between two."""
    rows = rows[np.argsort(z[rows], kind="stable")]
    wide = np.diff(regions.stretch(np.clip(z[rows], *_FAR))) > _GAP
    parted = np.diff(np.searchsorted(clean, z[rows])) >= _CLEAN_PROBES
    return np.split(rows, np.flatnonzero(wide & parted) + 1) if len(rows) else []
