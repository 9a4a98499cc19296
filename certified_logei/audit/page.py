"""The report as one HTML page: inline SVG, no script, nothing fetched."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from html import escape

from certified_logei.audit import terminal
from certified_logei.audit.findings import Finding
from certified_logei.audit.regions import plot_position
from certified_logei.audit.report import SAMPLED, CaseReport, Channel, Report

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem;
       color: #1c2430; background: #fff; overflow-wrap: break-word }
h1 { font-size: 1.5rem } h3 { font-size: 1rem; margin: 1.6rem 0 .3rem }
table { border-collapse: collapse } .scroll, pre { overflow-x: auto }
th, td { text-align: left; vertical-align: top; padding: .2rem .9rem .2rem 0;
         border-bottom: 1px solid #dde2e8 }
.findings td:nth-child(-n+4) { white-space: nowrap } .findings td:nth-child(5) { width: 30% }
pre, .evidence td { font: 13px/1.45 ui-monospace, monospace }
pre { background: #f3f5f8; padding: .7rem }
.passed, .failed { font-weight: 600; padding: .5rem .8rem; background: #e2f4e6; color: #14602a }
.failed { background: #fde7e5; color: #9c1c12 }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(30rem, 100%), 1fr)) }
figure { margin: .5rem } figcaption { font-weight: 600 } svg { width: 100%; max-width: 46rem }
svg text { font-size: 11px; fill: #4a5565 } svg path { fill: none; stroke-linecap: round }
.grid { stroke: #e6eaef } .seam { stroke: #8a55c9; stroke-dasharray: 2 4 }
.limit { stroke: #c96a00; stroke-dasharray: 6 4 } .usual { stroke: #1763c4; stroke-width: 3 }
.elsewhere { stroke: #b9c2cd; stroke-width: 2.5 } .lost { stroke: #d02618; stroke-width: 5 }
"""
_LEFT, _RIGHT, _LOST, _TOP, _BOTTOM = 62, 590, 10, 30, 230
_TICKS = (0, -1e300, 1e300, -1e20, 1e20, -40, -20, 10, -1e6, 1e6, -30, -10, -1e3, 1e3, -5, 5)
_LEGEND = (
    "Blue: the worst error near each z at the usual std. Grey: at other scales. Top row: NaN, a "
    "wrong infinity or an exception. Orange: the limit. Violet: seams. The z axis is "
    "compressed outside -50 to 10."
)


def _text(text: str) -> str:
    return escape(terminal.printable(text))


def _table(columns: Iterable[str], rows: Iterable[Iterable[str]], style: str = "") -> str:
    head = "".join(f"<th>{_text(name)}</th>" for name in columns)
    body = "".join(f"<tr>{''.join(f'<td>{_text(c)}</td>' for c in row)}</tr>\n" for row in rows)
    return f'<div class="scroll {style}"><table><tr>{head}</tr>\n{body}</table></div>'


def _plot(case: CaseReport, channel: Channel) -> str:
    points = channel.curve + channel.curve_elsewhere
    if not points:
        return ""
    low, high = min(z for z, _ in points), max(z for z, _ in points)
    start, span = float(plot_position(low)), float(plot_position(high) - plot_position(low)) or 1.0
    decades = min(max(math.ceil(math.log10(max(channel.worst, channel.limit))), 1), 18)

    def x(z: float) -> float:
        return round(_LEFT + (float(plot_position(z)) - start) / span * (_RIGHT - _LEFT), 1)

    def y(error: float) -> float:
        share = (min(math.log10(max(error, 0.1)), decades) + 1) / (decades + 1)
        return _LOST if error == math.inf else round(_BOTTOM - share * (_BOTTOM - _TOP), 1)

    def path(style: str, moves: Iterable[str]) -> str:
        return f'<path class="{style}" d="{"".join(dict.fromkeys(moves))}"/>'

    def label(across: float, down: float, anchor: str, text: str) -> str:
        return f'<text x="{across}" y="{down}" text-anchor="{anchor}">{_text(text)}</text>'

    ticks: list[float] = []
    for z in (*_TICKS, low, high, low / 2 + high / 2):
        if low <= z <= high and all(abs(x(z) - x(other)) > 44 for other in ticks):
            ticks.append(z)
    powers = range(decades, -2, -math.ceil(decades / 6))
    parts = [
        path("grid", (f"M{x(z)} {_TOP}V{_BOTTOM}" for z in ticks)),
        path("grid", (f"M{_LEFT} {y(10.0**k)}H{_RIGHT}" for k in powers)),
        *(
            label(
                x(z), _BOTTOM + 16, "middle", f"{z:.{1 if abs(z) > 1e6 else 4}g}".replace("+", "")
            )
            for z in ticks
        ),
        *(
            label(
                _LEFT - 6,
                y(10.0**k) + 4,
                "end",
                "≥" * (k == 18) + f"{10.0**k:g} ulp".replace("+", ""),
            )
            for k in powers
        ),
        label(_LEFT - 6, _LOST + 4, "end", "no number"),
        label((_LEFT + _RIGHT) / 2, _BOTTOM + 31, "middle", "z"),
        path("seam", (f"M{x(z)} {_TOP}V{_BOTTOM}" for z in case.seams)),
        path("elsewhere", (f"M{x(z)} {y(e)}h0" for z, e in channel.curve_elsewhere)),
        path("usual", (f"M{x(z)} {y(e)}h0" for z, e in channel.curve if e < math.inf)),
        path("lost", (f"M{x(z)} {_LOST}h0" for z, e in channel.curve if e == math.inf)),
        path("limit", [f"M{_LEFT} {y(channel.limit)}H{_RIGHT}"]),
    ]
    title = _text(f"{case.label}, {channel.name}")
    return (
        f'<figure><figcaption>{title}</figcaption><svg viewBox="-8 0 630 266" role="img" '
        f'aria-label="Error against z: {title}">{"".join(parts)}</svg></figure>'
    )


def _details(number: int, finding: Finding) -> str:
    if finding.witness is None:
        return ""
    title = f"{number}. {finding.case}, {finding.channel}, {finding.region}: {finding.summary}"
    evidence = _table((), finding.evidence(), "evidence")
    return f"<h3>{_text(title)}</h3>{evidence}<pre>{_text(finding.witness.reproducer)}</pre>"


def to_html(report: Report) -> str:
    """One self-contained page, with plots of error against z.

    Examples
    --------
    >>> from certified_logei.audit import audit
    >>> to_html(audit(lambda z: -z, dtype="float32", z_range=(1, 2)))[:15]
    '<!DOCTYPE html>'
    """
    title = _text(f"Audit of {report.target}")
    notes = [*report.checks, SAMPLED, *([str(report.sweep)] if report.sweep else [])]
    plots = (_plot(case, channel) for case in report.cases for channel in case.channels)
    parts = [
        '<!DOCTYPE html>\n<html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">",
        f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
        f'<p class="{"passed" if report.passed else "failed"}">{_text(report.verdict)}</p>',
        *(f"<p>{_text(note)}</p>" for note in notes),
        _table(terminal.SUMMARY_COLUMNS, terminal.summary_rows(report)),
        f'<h2>Error against z</h2><p>{_LEGEND}</p><div class="plots">{"".join(plots)}</div>',
    ]
    for heading, findings in terminal.sections(report):
        numbered = list(enumerate(findings, 1))
        parts.append(f"<h2>{heading}, worst first</h2>")
        rows = (terminal.finding_row(*each) for each in numbered)
        parts.append(_table(terminal.FINDING_COLUMNS, rows, "findings"))
        parts += (_details(*each) for each in numbered)
    facts = asdict(report.settings) | report.versions
    parts += ["<h2>Settings and versions</h2>", _table((), ((k, str(facts[k])) for k in facts))]
    return "\n".join(parts) + "\n</html>\n"
