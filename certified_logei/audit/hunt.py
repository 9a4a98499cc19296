"""The search: sample, bisect the seams and onsets that show, and climb to local worst cases."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from certified_logei.audit import grouping, probes, regions, screen
from certified_logei.audit.claims import BEST, STD, VARIANT, Array
from certified_logei.audit.sample import NON_FINITE, Sample

_WINDOW = 8  # probes on each side of a seam that show its two levels of error
_JUMP = 8.0
_NOISE_ULP = 2.0
_MOST_SEAMS = 10
_MOST_ONSETS = 16
_SIDE = 12
_CUTS = 7
_ROUNDS = 20


@dataclass
class Edge:
    """Between two probes that differ in z or in std, the error passes `level`."""

    good: Array
    bad: Array
    channel: str
    level: float


def hunt(sample: Sample, replays: Array, effort: float = 1.0) -> list[float]:
    """Fill `sample`. Returns the z of each seam: a place where the target's error jumps."""
    case = sample.case
    rng = np.random.default_rng([case.settings.seed, case.info.bits])
    sample.add(probes.fixed(case, rng, effort))
    sample.fixed = len(sample)
    sample.add(probes.suspects(case, sample.target.function, effort))
    if effort >= 1:
        sample.add(screen.nominate(sample.target, rng))
    sample.add(replays)
    seams = [edge for channel in sample.channels for edge in _seams(sample, channel)]
    _bisect(sample, seams)
    located = sorted(_confirmed(sample, seams))
    _climb(sample, rng, effort)
    _bisect(sample, _onsets(sample))
    apart = np.diff(regions.stretch(np.array([-np.inf, *located]))) > 1e-3
    return [z for z, distinct in zip(located, apart, strict=True) if distinct]


def line(sample: Sample) -> Array:
    """The rows of the probes that differ in z alone, in order of z."""
    on_line = (sample.points[:, STD:] == sample.case.place(0.0)[0, STD:]).all(axis=1)
    rows = np.flatnonzero(on_line)
    ordered: Array = rows[np.argsort(sample.z[rows], kind="stable")]
    return ordered


def _seams(sample: Sample, channel: str) -> list[Edge]:
    rows = line(sample)
    if len(rows) <= 2 * _WINDOW:
        return []
    levels = np.log(np.clip(sample.judge(channel)[1][rows], _NOISE_ULP, 1e30))
    windows = sliding_window_view(levels, _WINDOW)
    peaks, typical = windows.max(axis=1), np.median(windows, axis=1)
    rises, falls = typical[_WINDOW:] - peaks[:-_WINDOW], typical[:-_WINDOW] - peaks[_WINDOW:]
    jumps, edges = np.maximum(rises, falls), []
    for _ in range(_MOST_SEAMS):
        start = int(jumps.argmax())
        if jumps[start] < np.log(_JUMP / 2):
            break
        span = np.arange(start, start + 2 * _WINDOW)[:: 1 if rises[start] > falls[start] else -1]
        level = levels[span[:_WINDOW]].max() + jumps[start] / 2
        first = int((levels[span] > level).argmax())
        good, bad = sample.points[rows[span[[max(first - 2, 0), first]]]]
        edges.append(Edge(good, bad, channel, float(np.exp(level))))
        jumps[max(start - 2 * _WINDOW, 0) : start + 2 * _WINDOW] = 0
    return edges


def _confirmed(sample: Sample, seams: list[Edge]) -> set[float]:
    """Probe both sides of each seam closely, and keep the z of those whose sides differ."""
    centres = sample.case.z(np.array([edge.bad for edge in seams]).reshape(-1, 4))
    rows = sample.add(probes.around(sample.case, centres, _SIDE)).reshape(-1, 2 * _SIDE + 1)
    confirmed = set()
    for edge, centre, near in zip(seams, centres, rows, strict=True):
        over = (sample.judge(edge.channel)[1][near] > edge.level) & (near >= 0)
        if abs(over[:_SIDE].mean() - over[-_SIDE:].mean()) >= 0.5:
            confirmed.add(float(centre))
    return confirmed


def _onsets(sample: Sample) -> list[Edge]:
    """The ends of each fault: along z, or along std from the usual one."""
    case, rows, edges = sample.case, line(sample), []
    z = sample.z
    for group in grouping.faults(sample)[:_MOST_ONSETS]:
        limit = float(sample.limits[sample.columns(group.channel)[group.worst]])
        level = 1e300 if group.kind >= NON_FINITE else limit
        if group.scale == regions.USUAL:
            low, high = z[group.rows].min(), z[group.rows].max()
            for end, outside in ((low, rows[z[rows] < low][-1:]), (high, rows[z[rows] > high][:1])):
                edges += [
                    Edge(sample.points[row], case.place(end)[0], group.channel, level)
                    for row in outside
                ]
        elif group.scale in (regions.SMALL, regions.LARGE):
            distance = np.abs(np.log(sample.points[group.rows, STD] / case.usual_std))
            for row in {group.worst, int(group.rows[distance.argmin()])}:
                bad = sample.points[row]
                good = case.place(z[row], None, bad[BEST], bad[VARIANT])[0]
                edges.append(Edge(good, bad, group.channel, level))
    return edges


def _between(low: float, high: float) -> Array:
    shares = np.arange(1, _CUTS + 1) / (_CUTS + 1)
    if low != 0 and high / low > 0 and not 0.5 < high / low < 2:
        return np.asarray(np.sign(low) * abs(low) ** (1 - shares) * abs(high) ** shares)
    return low + (high - low) * shares


def _bisect(sample: Sample, edges: list[Edge]) -> None:
    """Narrow all edges together, several cuts at a time, so that the target is called seldom."""
    case = sample.case
    for _ in range(_ROUNDS if edges else 0):
        cuts = []
        for edge in edges:
            z = case.z(np.stack([edge.good, edge.bad]))
            std = _between(edge.good[STD], edge.bad[STD])
            cuts.append(case.place(_between(*z), std, edge.bad[BEST], edge.bad[VARIANT]))
        known = len(sample)
        rows = sample.add(np.concatenate(cuts)).reshape(len(edges), _CUTS)
        if len(sample) == known:
            return
        errors = {channel: sample.judge(channel)[1] for channel in sample.channels}
        for edge, claimed in zip(edges, (row[row >= 0] for row in rows), strict=True):
            first = int(np.append(errors[edge.channel][claimed] > edge.level, True).argmax())
            path = [edge.good, *sample.points[claimed], edge.bad]
            edge.good, edge.bad = path[first], path[first + 1]


def _climb(sample: Sample, rng: np.random.Generator, effort: float) -> None:
    """Try ever nearer neighbours of the worst probe in each region."""
    case, tries = sample.case, 6
    for radius in np.geomspace(0.2, 1e-5, 8 if effort >= 1 else 4):
        starts = []
        for channel in sample.channels:
            errors = sample.judge(channel)[1]
            errors = np.where(np.isfinite(errors) & (sample.points[:, STD] > 0), errors, 0)
            peaks = regions.worst_of_each(regions.cells(case, sample.points), errors)
            starts.append(peaks[np.argsort(-errors[peaks], kind="stable")][: int(80 * effort)])
        centres = np.repeat(sample.points[np.unique(np.concatenate(starts))], tries, axis=0)
        z_step, std_step = 1 + radius * rng.uniform(-1, 1, (2, len(centres)))
        std = centres[:, STD] * np.where(centres[:, STD] == case.usual_std, 1, std_step)
        sample.add(case.place(case.z(centres) * z_step, std, centres[:, BEST], centres[:, VARIANT]))
