"""Dask arrays: a result is a graph, and nothing is computed until it is asked for."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from certified_logei import _arguments, _threads
from certified_logei._containers import kind_of
from certified_logei._containers.common import map_results, placeholder, relocate


def stack(items: Sequence[Any]) -> Any:
    return da.stack(list(chunked_alike({f"item {i}": x for i, x in enumerate(items)})[0].values()))


def chunked_alike(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], tuple[Any, ...]]:
    """The arrays as Dask arrays whose chunks line up, and their result's chunks. Scalars stay."""
    arrays = {}
    for name, value in arguments.items():
        if not isinstance(value, da.Array):
            if dask.is_dask_collection(value) or kind_of([value]) == "labelled":
                raise TypeError(
                    f"{name} has labels, which a Dask array cannot keep. Align the inputs, then "
                    "use .to_dask_array() or .to_numpy(); or score each partition with "
                    "map_partitions."
                )
            if not np.ndim(value):
                continue
            value = da.from_array(np.asanyarray(value).copy(), chunks=-1, name=False)
        arrays[name] = value
    first, *others = (x.chunks for x in arrays.values())
    if all(chunks == first for chunks in others):
        return {**arguments, **arrays}, first
    # A length that Dask does not know yet is checked when its chunks meet.
    unknown = max([2, *(n for x in arrays.values() for n in x.shape if not math.isnan(n))])
    shapes = {
        name: SimpleNamespace(shape=[unknown if math.isnan(n) else n for n in x.shape])
        for name, x in arrays.items()
    }
    rank = len(_arguments.broadcast_shape(shapes))
    pairs = [part for x in arrays.values() for part in (x, tuple(range(rank - x.ndim, rank)))]
    chunks, unified = da.unify_chunks(*pairs)
    lined_up = {**arguments, **dict(zip(arrays, unified, strict=True))}
    return lined_up, tuple(chunks[axis] for axis in range(rank))


def _on_chunk(
    call: Callable[..., Any],
    chunks: Mapping[str, Any],
    axis: int | None,
    block_id: tuple[int, ...],
    *blocks: Any,
) -> Any:
    """The result, or the tuple of results, for one chunk."""
    named = dict(zip(chunks, blocks, strict=True))
    check_lengths(named, chunks)
    try:
        with _threads.single_by_default():  # Dask already has a thread on each core
            results = call(*blocks)
    except _arguments.InvalidElement as error:
        if error.index and chunks.get(error.argument):
            rank = len(error.index)
            places = zip(chunks[error.argument], block_id[-rank:], error.index, strict=False)
            index = tuple(i + (sum(sizes[:n]) if len(sizes) > 1 else 0) for sizes, n, i in places)
            if math.isnan(sum(index)):
                relocate(error, error.index, f".blocks{list(block_id)}{list(error.index)}")
            else:
                relocate(error, index)
        raise
    return map_results(lambda x, _: np.asanyarray(x), results, axis)


def check_lengths(blocks: Mapping[str, Any], chunks: Mapping[str, Any]) -> None:
    """Chunks of unknown length must match: one that happens to hold one row may not broadcast."""
    lengths = {
        (axis - len(sizes_by_axis), blocks[name].shape[axis])
        for name, sizes_by_axis in chunks.items()
        for axis, sizes in enumerate(sizes_by_axis)
        if math.isnan(sizes[0])
    }
    if len(lengths) > len(dict(lengths)):
        raise ValueError("The inputs' chunks differ in length. Call compute_chunk_sizes() first.")


def sample(name: str, value: Any) -> Any:
    """One valid element in place of a Dask array, from which to learn the results' types."""
    if not isinstance(value, da.Array):
        return value
    dtype = value.dtype if math.isfinite(placeholder(name)) else np.float64
    ones = np.full((1,) * value.ndim, placeholder(name), dtype)
    return np.ma.asarray(ones) if np.ma.isMaskedArray(value._meta) else ones


def chunk_tasks(
    task: Callable[..., Any], arguments: Mapping[str, Any], chunks: tuple[Any, ...]
) -> Iterator[tuple[tuple[int, ...], tuple[Any, ...]]]:
    """Each block's index, in C order, and the graph entry for task(that index, *its arguments)."""
    values = list(arguments.values())
    scalars = {i: x for i, x in enumerate(values) if not isinstance(x, da.Array)}
    arrays = [(x.name, x.numblocks) for x in values if isinstance(x, da.Array)]
    for block in itertools.product(*(range(len(sizes)) for sizes in chunks)):
        keys = [
            (name, *map(operator.mod, block[len(block) - len(counts) :], counts))
            for name, counts in arrays
        ]
        yield block, (functools.partial(_with_scalars, task, block, scalars), *keys)


def _with_scalars(
    task: Callable[..., Any], block: tuple[int, ...], scalars: Mapping[int, Any], *arrays: Any
) -> Any:
    """Scalars stay out of the graph, where Dask might take one for a key."""
    values = list(arrays)
    for place, scalar in scalars.items():
        values.insert(place, scalar)
    return task(block, *values)


def graph_of(name: str, layer: dict[Any, Any], arguments: Mapping[str, Any]) -> Any:
    arrays = [x for x in arguments.values() if isinstance(x, da.Array)]
    return HighLevelGraph.from_collections(name, layer, dependencies=arrays)


def apply(call: Callable[..., Any], arguments: Mapping[str, Any], axis: int | None) -> Any:
    arguments, chunks = chunked_alike(arguments)
    examples = call(*(sample(*each) for each in arguments.items()))
    if axis is not None:
        axis %= len(chunks)
        back = axis - len(chunks)
        if len(chunks[axis]) > 1:
            arguments, chunks = chunked_alike(
                {
                    name: x.rechunk({back: -1}) if np.ndim(x) >= -back else x
                    for name, x in arguments.items()
                }
            )
    layout = {name: getattr(x, "chunks", ()) for name, x in arguments.items()}
    first = examples[0] if isinstance(examples, tuple) else examples
    meta = (
        np.asanyarray(first).ravel()[:0].reshape((0,) * len(chunks)) if chunks else np.array(first)
    )
    task = functools.partial(_on_chunk, call, layout, axis)
    # Plain layers: map_blocks and its fusion cost more than the kernel on a chunk of 10^5 rows.
    token = tokenize(call, axis, *arguments.values())
    name = f"logei-{token}"
    entries = dict(chunk_tasks(task, arguments, chunks))

    def kept(per_axis: tuple[Any, ...], reduced: bool) -> tuple[Any, ...]:
        return per_axis[:axis] + per_axis[axis + 1 :] if reduced and axis is not None else per_axis

    alone = not isinstance(examples, tuple)
    keys = {block: (name, *kept(block, alone)) for block in entries}
    graph = graph_of(name, {keys[block]: entry for block, entry in entries.items()}, arguments)
    if alone:
        return da.Array(graph, name, kept(chunks, True), meta=meta)

    def result(position: int) -> Any:
        own, pick = f"logei-result-{position}-{token}", operator.itemgetter(position)
        layer = {(own, *kept(block, not position)): (pick, key) for block, key in keys.items()}
        layers = HighLevelGraph({**graph.layers, own: layer}, {**graph.dependencies, own: {name}})
        return da.Array(layers, own, kept(chunks, not position), meta=meta)

    return tuple(map(result, range(len(examples))))
