"""Cutting a stream into runs of whole lines, so that threads can parse them side by side."""

from collections.abc import Iterator
from typing import IO

import numpy as np

LONGEST_LINE = 1 << 20  # bytes
BLOCK_BYTES = 1 << 21


def _count(data: bytes, character: bytes) -> int:
    found = character in data and np.count_nonzero(np.frombuffer(data, np.uint8) == character[0])
    return int(found)


def line_count(data: bytes) -> int:
    return _count(data, b"\n") or _count(data, b"\r")


def _line_end(data: bytes, start: int, stop: int) -> int:
    """Just past the last line end in the range, or 0."""
    return data.rfind(b"\n", start, stop) + 1 or data.rfind(b"\r", start, stop) + 1


def whole_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Runs of lines, which can be parsed apart because no quoted cell spans two."""
    rest, before = b"", 0
    while fresh := stream.read(BLOCK_BYTES):
        data, start = rest + fresh, 0
        while len(data) - start > LONGEST_LINE:
            if not (end := _line_end(data, start, start + LONGEST_LINE + 1)):
                line = before + line_count(data[:start]) + 1
                raise ValueError(f"Line {line} is longer than the limit of {LONGEST_LINE} bytes.")
            start = end
        cut = last = _line_end(data, 0, len(data))
        inside = (_count(data, b'"') - data.count(b'"', cut)) % 2
        while inside and len(data) - cut <= LONGEST_LINE and cut:
            earlier = _line_end(data, 0, data.rfind(b'"', 0, cut))
            inside, cut = (inside + data.count(b'"', earlier, cut)) % 2, earlier
        if len(data) - cut > LONGEST_LINE:  # that quote was text, such as a sign for inches
            cut = last
        run, rest = data[:cut], data[cut:]
        if run:
            before += line_count(run)
            yield run
    if rest:
        yield rest
