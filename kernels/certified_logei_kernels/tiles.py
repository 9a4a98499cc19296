"""Moving columns of terms between arrays of three axes and flat tiles, in compiled code.

The terms lie along the middle axis. Columns are numbered through the first and the last. A tile
holds one row of columns for each term.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

Array = Any
SHORT_RUN = 8  # columns; where fewer lie side by side, it is quicker to go along the terms
helper: Callable[[Any], Any] = register_jitable(fastmath=False, error_model="numpy")


def _borrow(typing_context: Any, array: Any) -> Any:
    """borrowed(array): contiguous data, as a view whose slices cost no atomic count of references.

    The array must be an argument of the function, or be passed to `release` after the last use.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return array.copy(layout="C")(array), generate


def _spread(typing_context: Any, array: Any, shape: Any) -> Any:
    """spread(argument, shape): a borrowed view that repeats each axis of length 1 to fit."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        lengths, steps = (cgutils.unpack_tuple(builder, x) for x in (view.shape, view.strides))
        strides = [
            builder.select(builder.icmp_signed(">", length, length.type(1)), step, step.type(0))
            for length, step in zip(lengths, steps, strict=True)
        ]
        view.shape, view.strides = args[1], cgutils.pack_array(builder, strides)
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return array.copy(layout="A")(array, shape), generate


borrowed, spread = intrinsic(_borrow), intrinsic(_spread)
# Numba frees an array after its last use, and this is one.
release = intrinsic(lambda _, owners: (types.none(owners), lambda c, *_: c.get_dummy_value()))


@helper
def scratch(count: int, width: int) -> Array:
    """Rows of float64, not yet set. The first starts on a cache line."""
    memory = np.empty(count * width + 8)
    start = -np.int64(memory.ctypes.data) % 64 // 8
    return memory[start : start + count * width].reshape(count, width)


@helper
def fill(lane: Array, value: float) -> None:
    for i in range(len(lane)):
        lane[i] = value


@helper
def row_of(source: Array, outer: int, term: int, inner: int, spare: Array) -> Array:
    """As many columns of one term as `spare` has: in place, unless they repeat one element."""
    if source.strides[2]:
        return source[outer, term, inner : inner + len(spare)]
    fill(spare, source[outer, term, 0])
    return spare


@helper
def gather(source: Array, start: int, columns: int, tile: Array) -> None:
    count, length = source.shape[1:]
    outer, inner = divmod(start, length)
    column = 0
    while column < columns:
        run = min(length - inner, columns - column) if length >= SHORT_RUN else 1
        if run == 1:
            for term in range(count):
                tile[np.uintp(term * columns + column)] = source[outer, term, inner]
        else:
            for term in range(count):
                row, target = source[outer, term, inner:], tile[term * columns + column :]
                if source.strides[2] == source.itemsize:
                    dense = borrowed(row)
                    for k in range(run):
                        target[k] = dense[k]
                else:
                    for k in range(run):
                        target[k] = row[k]
        column += run
        outer, inner = (outer, inner + run) if inner + run < length else (outer + 1, 0)


@helper
def scatter_scaled(tile: Array, first: Array, second: Array, start: int, target: Array) -> None:
    """The reverse of `gather`, with each column multiplied by its two factors in turn."""
    columns, (count, length) = len(first), target.shape[1:]
    outer, inner = divmod(start, length)
    column = 0
    while column < columns:
        run = min(length - inner, columns - column) if length >= SHORT_RUN else 1
        a, b = first[column:], second[column:]
        if run == 1:
            for term in range(count):
                target[outer, term, inner] = tile[np.uintp(term * columns + column)] * a[0] * b[0]
        else:
            for term in range(count):
                row, source = borrowed(target)[outer, term][inner:], tile[term * columns + column :]
                for k in range(run):
                    row[k] = source[k] * a[k] * b[k]
        column += run
        outer, inner = (outer, inner + run) if inner + run < length else (outer + 1, 0)
