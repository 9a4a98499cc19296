"""Why a cell may be out of reach: what its interface costs alone, and how wrong its peer is."""

import functools
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import matrix_peers as theirs  # isort: skip  # first, because it pins one core

import dask
import dask.array as da
import jax
import numba
import numpy as np
import torch
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from matrix_cases import DASK_CHUNKS, SHAPES, Case, applied, arrays_of, as_dask, result_count
from matrix_peers import Call

import certified_logei as cl
from certified_logei._autodiff import jax_buffers

COPY_WITH_PYARROW = """
import sys, pyarrow.parquet as pq
table = pq.read_table(sys.argv[1])
table = table.append_column("log_ei", table["mean"])
pq.write_table(table[:100] if sys.argv[3:] else table, sys.argv[2])"""


def _copies(x: Any, count: int) -> Any:
    return [x.copy() for _ in range(count)]


class _Identity(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Any) -> Any:
        ctx.save_for_backward(*tensors)
        return torch.from_numpy(tensors[0].detach().numpy().copy())

    @staticmethod
    def backward(ctx: Any, upstream: Any) -> Any:
        return tuple(upstream * x for x in ctx.saved_tensors)


@functools.cache
def _empty_callback(count: int, reduces: bool) -> Callable[..., Any]:
    """JAX's quickest way into Python, with `count` large results and any reduced value."""

    def call(*arrays: Any) -> Any:
        results = [arrays[0]] * count + [jax.ShapeDtypeStruct((), arrays[0].dtype)] * reduces
        dtypes = [x.dtype for x in (*arrays, *results)]
        return jax_buffers.call_back(f"nothing {dtypes}", lambda *_: None, dtypes, results, arrays)

    assert jax_buffers.is_available()
    return call


def _copied_chunks(x: Any, count: int) -> list[Any]:
    """As for any kernel: a task for each chunk, and one to pick each of several results."""
    keys = list(flatten(x.__dask_keys__()))
    copy = np.copy if count == 1 else partial(_copies, count=count)
    layer = {("copies", *key[1:]): (copy, key) for key in keys}
    copies = da.Array(
        HighLevelGraph.from_collections("copies", layer, [x]), "copies", x.chunks, meta=x._meta
    )

    def pick(i: int) -> Any:
        picks = {(f"copy{i}", *key[1:]): (itemgetter(i), key) for key in layer}
        graph = HighLevelGraph.from_collections(f"copy{i}", picks, [copies])
        return da.Array(graph, f"copy{i}", x.chunks, meta=x._meta)

    return [copies] if count == 1 else list(map(pick, range(count)))


@functools.cache
def _compiled_copy(count: int) -> Any:
    copies = (
        lambda x, y: None,
        lambda x, y: x.copy(),
        lambda x, y: (x.copy(), y.copy()),
        lambda x, y: (x.copy(), x.copy(), y.copy()),
    )
    return numba.njit(copies[count])


def floor_of(case: Case, files: list[Any]) -> Call:
    """The same interface around no arithmetic: results of the right size are merely copied."""
    if case.interface == "CLI":
        return partial(
            subprocess.run, [sys.executable, "-c", COPY_WITH_PYARROW, *files], check=True
        )
    arrays, count = arrays_of(case), result_count(case)
    if case.interface == "scalar":

        def nothing(*args: Any, maximize: bool = True, out: Any = None) -> Any:
            return args[0]

        return partial(lambda *x: nothing(*x, 0.0), *arrays)
    if case.interface == "torch":
        return theirs.in_torch(_Identity.apply, case.function != case.family, arrays)
    if case.interface == "JAX":
        return theirs.in_jax(_empty_callback(count, case.family in SHAPES), False, arrays)
    if case.interface == "Dask":
        lazy = as_dask(arrays[0] if count else arrays[0].ravel()[:DASK_CHUNKS])
        results = max(count + (case.family in SHAPES), 1)
        return lambda: dask.compute(_copied_chunks(lazy, results), scheduler="synchronous")
    if case.interface == "njit":
        return partial(_compiled_copy(count), arrays[0], arrays[-1])
    return partial(lambda *x: _copies(x[0], count), *arrays)


def peer_error(case: Case, peer: str) -> float | None:
    """A textbook formula's worst error on the cell's inputs, against our values and in our ulp."""
    if (family := case.family) not in theirs.IN_LOGS:
        return None
    arrays = arrays_of(Case(family, case.dtype, inputs=case.inputs))
    calls = theirs.peer_calls(family, arrays)
    found = np.asarray(calls.get(peer, calls["SciPy"])()).astype(case.dtype)
    ours = applied(cl, family)(*arrays)
    scale = np.maximum(abs(ours), family.startswith("log_"))
    errors = np.where(found == ours, 0, abs(found - ours) / np.spacing(scale.astype(case.dtype)))
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())
