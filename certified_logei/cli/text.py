"""Plain tables, which read the same in a terminal and in a log."""

from collections.abc import Sequence


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, *rows):
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
