"""Why a cell may be out of reach: what its interface costs alone, and how wrong its peer is."""

import subprocess
import sys
from functools import partial
from typing import Any

import matrix_peers as theirs  # isort: skip  # first, because it pins one core

import dask
import numba
import numpy as np
import torch
from matrix_cases import Case, applied, arrays_of, as_dask, result_count
from matrix_peers import Call

import certified_logei as cl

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


def _shifted(count: int, x: Any, *others: Any) -> Any:
    """The least that XLA will not optimise away."""
    return [x + i for i in range(1, count + 1)] or x.ravel()[0]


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
        return theirs.in_jax(partial(_shifted, count), False, arrays)
    if case.interface == "Dask":

        def graph() -> Any:
            return [as_dask(arrays[0]).map_blocks(np.copy, name=f"copy{i}") for i in range(count)]

        return lambda: dask.compute(graph() or as_dask(arrays[0]).sum(), scheduler="synchronous")
    if case.interface == "njit":
        copy = (lambda x, y: x.copy()) if count < 2 else lambda x, y: (x.copy(), y.copy())
        return partial(numba.njit(copy if count else lambda x, y: None), arrays[0], arrays[-1])
    return partial(lambda *x: _copies(x[0], count), *arrays)


def peer_error(case: Case, peer: str) -> float | None:
    """A textbook formula's worst error on the cell's inputs, against our values and in our ulp."""
    if (family := case.family) not in theirs.TEXTBOOK:
        return None
    arrays = arrays_of(Case(family, case.dtype, inputs=case.inputs))
    calls = theirs.peer_calls(family, arrays)
    found = np.asarray(calls.get(peer, calls["SciPy"])()).astype(case.dtype)
    ours = applied(cl, family)(*arrays)
    scale = np.maximum(abs(ours), family.startswith("log_"))
    errors = np.where(found == ours, 0, abs(found - ours) / np.spacing(scale.astype(case.dtype)))
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())
