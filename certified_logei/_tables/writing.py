"""Writing CSV, TSV and Parquet. `encode` may run on any thread; `write` runs in order."""

import contextlib
import gzip
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from certified_logei._files import replacing
from certified_logei._tables import cells
from certified_logei._tables.reading import PARQUET, UNSUPPORTED

_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_HARMLESS = r"(?i)^ *[+-](([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?%?|inf|infinity|) *$"
_EMPTY, _QUOTE = cells.from_strings(["", '"'])
_MAY_START_FORMULA = np.isin(np.arange(256), list(b"=+-@ \t\r\n\f"))


def _as_text(column: Any) -> Any:
    try:
        text = pc.cast(column, pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, structs and raw bytes
        text = pa.array([None if x is None else str(x) for x in column.to_pylist()], pa.string())
    return pc.fill_null(text, _EMPTY) if text.null_count else text


def _defused(text: Any) -> Any:
    """With an apostrophe before each cell that a spreadsheet would run as a formula."""
    data, offsets = cells.text_bytes(text), cells.as_numpy(text, np.int32, extra=1)
    if not len(data) or not _MAY_START_FORMULA[data.take(offsets - offsets[0], mode="clip")].any():
        return text
    formula = pc.and_not(
        pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _HARMLESS)
    )
    if not formula.true_count:
        return text
    return pc.if_else(formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _quoted(text: Any, separator: str) -> Any:
    """Quotes only where they are needed: Arrow's writer puts them round all text or none."""
    special = f'"\r\n{separator}'
    if not cells.holds_any(text, special.encode()):
        return text
    inside = pc.binary_join_element_wise(
        _QUOTE, pc.replace_substring(text, '"', '""'), _QUOTE, _EMPTY
    )
    return pc.if_else(pc.match_substring_regex(text, f"[{special}]"), inside, text)


class TextWriter:
    keeps_types = False

    def __init__(self, stream: IO[bytes], separator: str) -> None:
        self._stream, self._separator, self._started = stream, separator, False

    def encode(self, table: pa.Table, numeric: tuple[int, ...] = ()) -> Any:
        """`numeric` lists the text columns that are known to hold only numbers."""
        fields = []
        for i, chunks in enumerate(table.columns):
            column = chunks.combine_chunks()
            safe = pa.types.is_floating(column.type) or pa.types.is_integer(column.type)
            text = _as_text(column)
            fields.append(
                text if safe or i in numeric else _quoted(_defused(text), self._separator)
            )
        fields[-1] = pc.binary_replace_slice(fields[-1], 1 << 30, 1 << 30, "\n")
        lines = pc.binary_join_element_wise(*fields, *cells.from_strings([self._separator]))
        return table.column_names, cells.text_bytes(lines)

    def write(self, encoded: Any) -> None:
        names, lines = encoded
        if not self._started:
            header = _quoted(_defused(cells.from_strings(names)), self._separator).to_pylist()
            self._stream.write(f"{self._separator.join(header)}\n".encode())
            self._started = True
        self._stream.write(memoryview(lines))


def _may_repeat(column: Any) -> bool:
    """Whether a dictionary may pay. On identifiers it takes longer than all the other writing."""
    if cells.is_text(column) or pa.types.is_integer(column.type):
        sample = column.slice(0, 4096)
        return bool(len(pc.unique(sample)) <= 0.99 * len(sample))
    return not pa.types.is_floating(column.type)


class ParquetWriter:
    keeps_types = True

    def __init__(self, stream: IO[bytes], files: contextlib.ExitStack) -> None:
        self._stream, self._files = stream, files
        self._writer: Any = None

    def encode(self, table: pa.Table, numeric: tuple[int, ...] = ()) -> Any:
        return table

    def write(self, table: Any) -> None:
        if self._writer is None:
            repeating = [
                name
                for name, column in zip(table.column_names, table.columns, strict=True)
                if _may_repeat(column)
            ]
            writer = pq.ParquetWriter(self._stream, table.schema, use_dictionary=repeating)
            self._writer = self._files.enter_context(writer)
        self._writer.write_table(table)


Writer = TextWriter | ParquetWriter


@contextlib.contextmanager
def writing(path: str | None) -> Iterator[Writer]:
    """A writer to standard output, or to a file that takes its place only when complete."""
    if path is None:
        yield TextWriter(sys.stdout.buffer, ",")
        return
    name = path.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix in (*UNSUPPORTED, ".npy", ".npz"):
        raise ValueError(f"{suffix} files cannot be written. Use .csv, .tsv or .parquet.")
    with replacing(path) as scratch, contextlib.ExitStack() as files:
        stream: Any = files.enter_context(open(scratch, "wb"))
        if name.endswith(".gz"):
            stream = files.enter_context(gzip.GzipFile(fileobj=stream, mode="wb", compresslevel=3))
        if suffix in PARQUET:
            yield ParquetWriter(stream, files)
        else:
            yield TextWriter(stream, "\t" if suffix in (".tsv", ".tab") else ",")
