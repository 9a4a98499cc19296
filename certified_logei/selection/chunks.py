"""Selection across the chunks of Dask arrays: a tree of summaries, each of about k rows."""

import functools
import uuid
from collections.abc import Callable, Mapping
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed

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
    task = functools.partial(_of_chunk, new, layout, workers)
    level = [entry for _, entry in lazy.chunk_tasks(task, arguments, chunks)]
    name, merged = f"top-k-{uuid.uuid4().hex}", functools.partial(_merged, new)
    layer: dict[Any, Any] = {}
    while not layer or len(level) > 1:  # at least one merge, which ranks
        keys = [(name, len(layer) + i) for i in range(len(level))]
        layer.update(zip(keys, level, strict=True))
        level = [(merged, *keys[i : i + FAN_IN]) for i in range(0, len(keys), FAN_IN)]
    graph = lazy.graph_of(name, layer | {name: level[0]}, arguments)
    result: Summary = Delayed(name, graph).compute()
    return result


def _of_chunk(
    new: Callable[[], Selection], layout: Mapping[str, Any], workers: Any, _: Any, *blocks: Any
) -> Summary:
    lazy.check_lengths(dict(zip(layout, blocks, strict=True)), layout)
    selection = new()
    mean, std, best = blocks
    with _threads.single_by_default():
        selection.add(mean, std, best, workers)
    return selection.summary(is_final=False)


def _merged(new: Callable[[], Selection], *summaries: Summary) -> Summary:
    selection = new()
    for each in summaries:
        selection.extend(each)
    return selection.summary()
