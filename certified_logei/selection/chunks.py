"""Selection across the chunks of Dask arrays: a tree of summaries, each of k rows."""

from collections.abc import Callable, Mapping
from typing import Any

import dask
import dask.array as da
import numpy as np

from certified_logei import _threads
from certified_logei._containers import lazy
from certified_logei.selection.stream import Selection, Summary

FAN_IN = 16


def summary(new: Callable[[], Selection], arguments: Mapping[str, Any], workers: Any) -> Summary:
    arguments, chunks = lazy.chunked_alike(arguments)
    if any(len(sizes) > 1 for sizes in chunks[1:]):  # make each chunk a run of the flat order
        rows: dict[int, Any] = {0: "auto" if np.isfinite(chunks[0]).all() else None}
        rows |= dict.fromkeys(range(1, len(chunks)), -1)
        for name, x in arguments.items():
            if isinstance(x, da.Array):
                arguments[name] = x[(None,) * (len(chunks) - x.ndim)].rechunk(rows)
        arguments, chunks = lazy.chunked_alike(arguments)
    layout = {name: getattr(x, "chunks", ()) for name, x in arguments.items()}
    # Optimising each array apart would compute what mean and std share twice.
    blocks = [
        x.to_delayed(optimize_graph=False).ravel() if isinstance(x, da.Array) else [x]
        for x in arguments.values()
    ]
    level = [
        dask.delayed(_of_chunk)(new, layout, workers, *(x[i % len(x)] for x in blocks))
        for i in range(max(map(len, blocks)))
    ]
    while len(level) > 1:
        starts = range(0, len(level), FAN_IN)
        level = [dask.delayed(_merged)(new, *level[i : i + FAN_IN]) for i in starts]
    result: Summary = level[0].compute()
    return result


def _of_chunk(
    new: Callable[[], Selection], layout: Mapping[str, Any], workers: Any, *blocks: Any
) -> Summary:
    lazy.check_lengths(dict(zip(layout, blocks, strict=True)), layout)
    selection = new()
    mean, std, best = blocks
    with _threads.single_by_default():
        selection.add(mean, std, best, workers)
    return selection.summary()


def _merged(new: Callable[[], Selection], *summaries: Summary) -> Summary:
    selection = new()
    for each in summaries:
        selection.extend(each)
    return selection.summary()
