""".npy and .npz files. They are read in order, since a memory map would keep every page."""

import contextlib
import functools
import math
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa

from certified_logei._tables.cells import from_numpy
from certified_logei._tables.source import BLOCK_ROWS, Block, Source, Wanted, listed

BLOCK_BYTES = 1 << 23


class _Stored:
    """One array in .npy format, as columns: its fields, or its second axis."""

    def __init__(self, name: str, reopen: Callable[[], IO[bytes]]) -> None:
        self.name, self.reopen, self.stream = name, reopen, reopen()
        formats = np.lib.format
        first = formats.read_magic(self.stream) == (1, 0)
        read = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
        self.shape, by_column, self.dtype = read(self.stream)
        self.width = math.prod(self.shape[1:])
        self.by_column = by_column and self.width > 1
        self.start = self.stream.tell()

    @property
    def names(self) -> list[str]:
        if self.dtype.names:
            return list(self.dtype.names)
        if self.width == 1 and self.name:
            return [self.name]
        return [f"{self.name}_{i}" if self.name else str(i) for i in range(self.width)]

    def check(self) -> None:
        what = f"Array {self.name!r}" if self.name else "The array"
        if self.dtype.hasobject:
            raise ValueError(
                f"{what} holds Python objects, and loading those can run code. Save numbers or "
                "fixed-width strings, as with .astype(str)."
            )
        if len(self.shape) not in ((1,) if self.dtype.names else (1, 2)) or self.width > 10_000:
            raise ValueError(
                f"{what} has shape {self.shape}. It must have a row for each candidate, and at "
                "most 10000 columns."
            )

    @functools.cached_property
    def _column_streams(self) -> list[IO[bytes]]:
        streams = [self.reopen() for _ in range(self.width)]
        for i, stream in enumerate(streams):
            stream.seek(self.start + i * self.shape[0] * self.dtype.itemsize)
        return streams

    def _read(self, stream: IO[bytes], count: int) -> Any:
        data = stream.read(count * self.dtype.itemsize)
        if len(data) < count * self.dtype.itemsize:
            raise ValueError("The file ends before its last row.")
        return np.frombuffer(data, self.dtype)

    def next_rows(self, count: int) -> list[Any]:
        if self.by_column:
            return [self._read(stream, count) for stream in self._column_streams]
        rows = self._read(self.stream, count * self.width)
        if self.dtype.names:
            return [rows[field] for field in self.dtype.names]
        return list(rows.reshape(count, self.width).T)


def _table(names: list[str], columns: list[Any]) -> pa.Table:
    arrays = []
    for name, column in zip(names, columns, strict=True):
        native = np.ascontiguousarray(column, column.dtype.newbyteorder("="))
        try:
            arrays.append((from_numpy if native.dtype.kind in "iuf" else pa.array)(native))
        except pa.ArrowException as error:
            raise ValueError(
                f"Column {name!r} of type {column.dtype} cannot be read: {error}."
            ) from None
    return pa.table(arrays, names)


def _source(stored: list[_Stored], names: list[str], wanted: Wanted) -> Source:
    total = stored[0].shape[0]
    row_bytes = sum(array.width * array.dtype.itemsize for array in stored)
    step = min(BLOCK_ROWS, BLOCK_BYTES // max(row_bytes, 1) + 1)

    def blocks() -> Iterator[Block]:
        for start in range(0, max(total, 1), step):
            count = min(step, total - start)
            columns = [column for array in stored for column in array.next_rows(count)]
            yield Block(functools.partial(_table, names, columns), (start + count) / max(total, 1))

    return Source(names, wanted.find(names), blocks())


def open_npy(path: str, wanted: Wanted, files: contextlib.ExitStack) -> Source:
    def reopen() -> IO[bytes]:
        return files.enter_context(open(path, "rb"))

    array = _Stored("", reopen)
    array.check()
    names = array.names
    if not array.dtype.names and wanted == Wanted():
        if array.width != 2:
            raise ValueError(
                f"The array has shape {array.shape}. Save one of shape (n, 2), holding mean and "
                "std, or give the columns' numbers, as in --mean 0 --std 1."
            )
        names = ["mean", "std"]
    return _source([array], names, wanted)


def open_npz(path: str, wanted: Wanted, files: contextlib.ExitStack) -> Source:
    archive = files.enter_context(zipfile.ZipFile(path))

    def reopen(member: str) -> IO[bytes]:
        return files.enter_context(archive.open(member))

    members = [member for member in archive.namelist() if member.endswith(".npy")]
    stored = [_Stored(member[:-4], functools.partial(reopen, member)) for member in members]
    owners = [(name, array) for array in stored for name in array.names[:10_000]]
    found = wanted.find([name for name, _ in owners])
    mean, spread = owners[found.mean][1], owners[found.spread][1]
    if mean.shape[:1] != spread.shape[:1]:
        raise ValueError(
            f"Array {mean.name!r} has shape {mean.shape}, "
            f"but {spread.name!r} has shape {spread.shape}."
        )
    kept = [array for array in stored if array.shape[:1] == mean.shape[:1]]
    for array in kept:
        array.check()
    source = _source(kept, [name for array in kept for name in array.names], wanted)
    if others := [array.name for array in stored if array not in kept]:
        source.notes.append(f"Left out {listed(others)}: not one entry for each candidate.")
    return source
