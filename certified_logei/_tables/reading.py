"""Opening an input by its suffix."""

import codecs
import contextlib
import functools
import gzip
import os
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from certified_logei._tables import arrays, text
from certified_logei._tables.source import BLOCK_ROWS, Block, Source, Wanted

PARQUET = (".parquet", ".pq")
UNSUPPORTED = (".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather", ".arrow", ".pkl", ".h5")


@contextlib.contextmanager
def opened(
    path: str, wanted: Wanted, decimal: str | None, encoding: str | None
) -> Iterator[Source]:
    """The table at `path`, or on standard input for "-"."""
    suffix = Path(path).suffix.lower()
    if suffix in UNSUPPORTED:
        raise ValueError(f"{suffix} files cannot be read. Save the table as CSV or Parquet.")
    try:
        with contextlib.ExitStack() as files:
            if suffix in PARQUET:
                yield _parquet(path, wanted, files)
            elif suffix in (".npy", ".npz"):
                yield (arrays.open_npy if suffix == ".npy" else arrays.open_npz)(
                    path, wanted, files
                )
            else:
                yield _text(path, wanted, decimal, encoding, files)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValueError(f"{path} is damaged: {error}.") from None


def _text(
    path: str,
    wanted: Wanted,
    decimal: str | None,
    encoding: str | None,
    files: contextlib.ExitStack,
) -> Source:
    raw = sys.stdin.buffer if path == "-" else files.enter_context(open(path, "rb"))  # noqa: SIM115
    size = os.path.getsize(path) if path != "-" and os.path.isfile(path) else 0
    stream: Any = gzip.GzipFile(fileobj=raw) if path.lower().endswith(".gz") else raw
    if encoding:
        try:
            stream = codecs.EncodedFile(stream, "utf-8", encoding)
        except LookupError:
            raise ValueError(f"There is no encoding named {encoding!r}.") from None
    return text.open_text(stream, lambda: raw.tell() / size if size else None, wanted, decimal)


def _parquet(path: str, wanted: Wanted, files: contextlib.ExitStack) -> Source:
    # An open file, because Arrow would take a name such as s3://... for an address.
    stream = files.enter_context(pa.OSFile(path))
    file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    total, names = file.metadata.num_rows, file.schema_arrow.names
    # Arrow cannot pick rows from its view types. Parquet stores them as it does the plain ones.
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    fields = [field.with_type(plain.get(field.type, field.type)) for field in file.schema_arrow]
    schema = pa.schema(fields, file.schema_arrow.metadata)

    def blocks() -> Iterator[Block]:
        if not total:
            yield Block(schema.empty_table, 1.0)
        done = 0
        for batch in file.iter_batches(max(1024, min(BLOCK_ROWS, 16 * BLOCK_ROWS // len(names)))):
            done += len(batch)
            yield Block(
                functools.partial(pa.Table.from_batches([batch]).cast, schema), done / total
            )

    return Source(names, wanted.find(names), blocks())
