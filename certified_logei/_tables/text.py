"""CSV and its relatives. Arrow parses; this file finds the header and words the errors."""

import codecs
import contextlib
import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from certified_logei._tables import cells
from certified_logei._tables.lines import BLOCK_BYTES, line_count, whole_lines
from certified_logei._tables.source import Block, Columns, MissingColumn, Source, Wanted

SEPARATORS = ",;\t|"
HEADER_WITHIN = 100  # lines
_NOT_UTF8 = "is not UTF-8 text. Name its encoding with --encoding, such as cp1252 or utf-16."


def open_text(
    stream: IO[bytes], progress: Callable[[], float | None], wanted: Wanted, decimal: str | None
) -> Source:
    csv.field_size_limit(max(csv.field_size_limit(), 4 * BLOCK_BYTES))
    runs = whole_lines(stream)
    head = b"".join(itertools.islice(runs, 2)).removeprefix(codecs.BOM_UTF8)
    layout, lines = _find_header(head, wanted)
    body = head[sum(map(len, lines)) :]
    above = [line for line in lines[: layout.title_lines] if line.strip(b' \r\n"' + layout.mark)]
    notes = [f"Left out {len(above)} line(s) above the header."] if above else []

    def blocks() -> Iterator[Block]:
        first = len(lines) + 1
        for data in itertools.chain([body], runs):
            line_of = functools.partial(layout.line_of, data, first)
            yield Block(functools.partial(layout.parse, data, first), progress(), line_of)
            first += line_count(data)

    with contextlib.suppress(cells.BadCell):  # it is reported when the block is read again
        decimal = decimal or _decimal_mark(layout.parse(body, len(lines) + 1), layout)
    return Source(layout.names, layout.columns, blocks(), decimal or ".", notes)


@dataclass(frozen=True)
class _Layout:
    separator: str
    names: list[str]
    columns: Columns
    title_lines: int

    @property
    def mark(self) -> bytes:
        return self.separator.encode()

    def parse(self, data: bytes, first_line: int) -> pa.Table:
        """Every cell as text. Rows that hold nothing are left out."""
        if not data.strip():
            return pa.schema([(name, pa.string()) for name in self.names]).empty_table()
        try:
            data.isascii() or data.decode()
        except UnicodeDecodeError as error:
            line = first_line + line_count(data[: error.start])
            raise ValueError(f"Line {line} {_NOT_UTF8}") from None
        keys = [str(i) for i in range(len(self.names))]
        blank = f' \t"{self.separator}'
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=keys
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(keys, pa.string())
                ),
            )
        except pa.ArrowInvalid as error:
            raise ValueError(self._uneven_row(data, first_line) or str(error)[:300]) from None
        table = _without_blank_rows(table.combine_chunks(), self.columns.mean)
        if b'"' in data:
            self._refuse_swallowed_rows(table)
        return table.rename_columns(self.names)

    def _records(self, data: bytes, first_line: int) -> Iterator[tuple[int, list[str]]]:
        """The rows again with their line numbers, which Arrow does not give. Only for messages."""
        reader = csv.reader(io.StringIO(data.decode(), newline=""), delimiter=self.separator)
        line = first_line
        for record in reader:
            if any(cell.strip() for cell in record):
                yield line, record
            line = first_line + reader.line_num

    def line_of(self, data: bytes, first_line: int, row: int) -> int:
        return next(itertools.islice(self._records(data, first_line), row, None), (0,))[0]

    def _uneven_row(self, data: bytes, first_line: int) -> str | None:
        for line, record in self._records(data, first_line):
            if len(record) != len(self.names):
                return (
                    f"Line {line} has {len(record)} cell(s), but the header has {len(self.names)}: "
                    f"{self.separator.join(record)[:80]!r}. Look for text that is not a row, a "
                    f"stray quote, or an unquoted {self.separator!r} in a cell."
                )
        return None

    def _refuse_swallowed_rows(self, table: pa.Table) -> None:
        """Arrow lets a quote that is never closed take the next rows into its cell."""
        for position, chunks in enumerate(table.columns):
            column = chunks.combine_chunks()
            if not cells.holds_any(column, b"\r\n"):
                continue
            crowded = cells.as_numpy(pc.count_substring(column, self.separator), np.int32)
            for row in np.flatnonzero(crowded >= len(self.names) - 1).tolist():
                lines = (self.separator * position + column[row].as_py()).splitlines()
                records = [line.split(self.separator) for line in lines]
                found = [r[i] for r in records for i in self.columns[:2] if i < len(r)]
                numeric = [re.fullmatch(cells.NUMBER, x.strip().replace(",", ".")) for x in found]
                if len(lines) > 1 and sum(map(bool, numeric)) >= 2:
                    why = "the cell opens a quote that takes in the rows below. Close the quote"
                    raise cells.BadCell(row, self.names[position], why)


def _without_blank_rows(table: pa.Table, likeliest: int) -> pa.Table:
    blank = np.ones(len(table), bool)
    for column in [table.column(likeliest), *table.columns]:
        trimmed = pc.ascii_trim_whitespace(column.combine_chunks())
        blank &= np.diff(cells.as_numpy(trimmed, np.int32, extra=1)) == 0
        if not blank.any():
            return table
    return table.filter(~blank)


def _find_header(head: bytes, wanted: Wanted) -> tuple[_Layout, list[bytes]]:
    """The first row that names both columns, and the lines up to its end."""
    if not head.strip():
        raise ValueError("The input is empty.")
    lines = head.splitlines(keepends=True)[:HEADER_WITHIN]
    try:
        texts = [line.decode() for line in lines]
    except UnicodeDecodeError:
        raise ValueError(f"The input {_NOT_UTF8}") from None
    candidates = []
    for separator in SEPARATORS:
        reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
        start = 0
        for record in reader:
            names = [name.strip() for name in record]
            named = sum(map(bool, wanted.matches(names)))
            rank = (-named, start, -len(names)) if named else (0, len(names) < 2, start)
            candidates.append((rank, separator, names, start, reader.line_num))
            start = reader.line_num
    _, separator, names, start, stop = min(candidates)
    try:
        columns = wanted.find(names)
    except MissingColumn as error:
        raise ValueError(
            f"{error} The header must be within the first {HEADER_WITHIN} lines, and separated "
            "by commas, semicolons, tabs or |."
        ) from None
    return _Layout(separator, names, columns, start), lines[:stop]


def _decimal_mark(table: pa.Table, layout: _Layout) -> str:
    """The commoner mark in the first block. Any number with the other is a bad cell."""
    usual = "," if layout.separator == ";" else "."
    both: Any = pa.chunked_array(
        [c for i in layout.columns[:2] for c in table.column(i).chunks], pa.string()
    )
    marked = {mark: both.filter(pc.match_substring(both, mark)) for mark in ".,"}
    if not any(map(len, marked.values())):
        return usual
    mark = max(marked, key=lambda each: (len(marked[each]), each == usual))
    thousands = rf"^\s*[+-]?[1-9][0-9]{{0,2}}(\{mark}[0-9]{{3}})+\s*$"
    if mark != usual and pc.all(pc.match_substring_regex(marked[mark], thousands)).as_py():
        raise ValueError(
            f"In numbers such as {marked[mark][0].as_py()!r}, {mark!r} could mark decimals or "
            f"thousands. Pass --decimal '{mark}' if decimals; otherwise remove it."
        )
    return mark
