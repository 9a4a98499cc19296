"""The report as tables for a terminal."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from certified_logei.audit.findings import Finding
from certified_logei.audit.report import SAMPLED, Report

SUMMARY_COLUMNS = ("Case", "Output", "Probes", "Worst ulp", "Limit", "No number", "Seams at z")
FINDING_COLUMNS = ("#", "Case", "Output", "Kind", "Where", "What")


def printable(text: str) -> str:
    """A target's own words, with control characters spelled out."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def summary_rows(report: Report) -> list[tuple[str, ...]]:
    return [
        (
            case.label,
            channel.name,
            str(case.probes),
            f"{channel.worst:.3g}",
            f"{channel.limit:.3g}",
            str(channel.without_number),
            ", ".join(f"{z:.5g}" for z in case.seams) if channel.name == "value" else "",
        )
        for case in report.cases
        for channel in case.channels
    ]


def finding_row(number: int, finding: Finding) -> tuple[str, ...]:
    kind = finding.kind + " (warning)" * (not finding.fails)
    return str(number), finding.case, finding.channel, kind, str(finding.region), finding.summary


def sections(report: Report) -> list[tuple[str, list[Finding]]]:
    compared = [("New or worse than the baseline", report.regressions)]
    return [(t, found) for t, found in [*compared, ("Findings", report.findings)] if found]


def show(report: Report, console: Console) -> None:
    def say(text: str, style: str = "") -> None:
        console.print(Text(printable(text), style), soft_wrap=True)

    def table(columns: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> None:
        drawn = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        for name in columns:
            drawn.add_column(name, overflow="fold")
        for row in rows:
            drawn.add_row(*(Text(printable(cell)) for cell in row))
        console.print(drawn)

    say(f"Audit of {report.target}", "bold")
    table(SUMMARY_COLUMNS, summary_rows(report))
    for title, findings in sections(report):
        say(f"{title}, worst first", "bold")
        table(FINDING_COLUMNS, (finding_row(*each) for each in enumerate(findings, 1)))
        # Beside a baseline, the evidence for accepted faults would bury the news.
        if report.baseline == "none" or title != "Findings":
            for number, finding in enumerate(findings, 1):
                say(f"{number}. {finding}")
    for line in [*report.checks, SAMPLED, *([str(report.sweep)] if report.sweep else [])]:
        say(line)
    say(report.verdict, "bold green" if report.passed else "bold red")
