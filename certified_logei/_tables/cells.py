"""The numbers in a column, and the message for a cell that holds none."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from certified_logei import _arguments
from certified_logei._arguments import Array

NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"


class BadCell(Exception):
    """A fault in a row that is counted from the start of its block."""

    def __init__(self, row: int, column: str, reason: str) -> None:
        self.row, self.column, self.reason = row, column, reason


def is_text(column: Any) -> bool:
    kind = column.type
    return any(test(kind) for test in (pa.types.is_string, pa.types.is_large_string))


def as_numpy(array: Any, dtype: Any, buffer: int = 1, extra: int = 0) -> Array:
    """A view of a buffer of an array without nulls."""
    count = len(array) + extra
    if not len(array):
        return np.zeros(count, dtype)
    return np.frombuffer(
        array.buffers()[buffer], dtype, count, array.offset * np.dtype(dtype).itemsize
    )


def from_numpy(values: Array) -> Any:
    """An Arrow view of floats or integers. `pa.array` would import pandas to ask what they are."""
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])


def from_strings(values: Sequence[str]) -> Any:
    """An Arrow array of text, again without pandas."""
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def text_bytes(text: Any) -> Array:
    """The bytes of all the cells of a string array, one after another."""
    offsets = as_numpy(text, np.int32, extra=1)
    return np.frombuffer(text.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def holds_any(text: Any, characters: bytes) -> bool:
    data = text_bytes(text).tobytes()
    return any(character in data for character in characters)


def numbers(column: Any, name: str, decimal_mark: str) -> tuple[Array, Any]:
    """Its values as float64, with NaN where there is none, and the column to write for it."""
    if pa.types.is_dictionary(column.type):
        return numbers(column.dictionary_decode(), name, decimal_mark)
    if pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
        return numbers(pc.cast(column, pa.string()), name, ".")[0], column
    if is_text(column):
        if decimal_mark == ",":  # a point is then no part of a number
            column = pc.replace_substring(pc.replace_substring(column, ".", "?"), ",", ".")
        try:
            floats = pc.cast(column, pa.float64())
        except pa.ArrowInvalid:
            column = pc.replace_substring(pc.utf8_trim_whitespace(column), "−", "-")
            readable = pc.match_substring_regex(column, f"^{NUMBER}$")
            floats = pc.cast(pc.if_else(readable, column, None), pa.float64())
    elif pa.types.is_floating(column.type):
        floats = pc.cast(column, pa.float64())
    elif pa.types.is_integer(column.type):
        try:
            floats = pc.cast(column, pa.float64())
        except pa.ArrowInvalid as error:
            raise ValueError(f"Column {name!r} does not fit float64 exactly. {error}.") from None
    else:
        raise ValueError(f"Column {name!r} has type {column.type}; it must hold numbers.")
    if floats.null_count:
        floats = pc.fill_null(floats, np.nan)
    return as_numpy(floats, _arguments.FLOAT64), column


def reason(cell: Any, value: float, decimal_mark: str) -> str:
    """Why this cell, read as `value`, cannot be scored."""
    if cell is None or not str(cell).strip():
        return "the cell is empty"
    shown = repr(cell[:60]) if isinstance(cell, str) else str(cell)
    if np.isfinite(value):
        return f"{shown} is negative, which a deviation or variance cannot be"
    if isinstance(cell, str) and np.isnan(value) and set(cell) & set(",. \xa0") - {decimal_mark}:
        return (
            f"{shown} is not a number with the decimal mark {decimal_mark!r} (see --decimal) and "
            "no thousands separator"
        )
    return f"{shown} is not a finite number"
