"""One cell of the benchmark matrix: its data, our call, and the peers that it is set against."""

import contextlib
import dataclasses
import functools
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import matrix_peers as theirs  # isort: skip  # first, because it pins one core

import dask
import dask.array as da
import jax
import numba
import numpy as np
from matrix_peers import BASELINE, DRAWS, KEPT, LOWER, UPPER, Call
from scale import SCORE, write_input
from timing import BEST, predictions

import certified_logei as cl
import certified_logei.jax
import certified_logei.torch
from certified_logei import three_branch

FUNCTIONS = [
    name for family in theirs.FORMULAS for name in (family, family + "_grad") if name in cl.__all__
]
assert {*FUNCTIONS, "error_bound"} >= {name for name in cl.__all__ if name.islower()}
DTYPES = ("float64", "float32")
SHAPES = {"log_nei": (16, -1), "q_log_ei": (DRAWS, -1, 4), "q_log_nei": (DRAWS, -1, 4)}
DASK_CHUNKS = 8
SCORE_WITH_SCIPY = f"""
import runpy, sys, numpy as np, pyarrow.parquet as pq
log_ei = runpy.run_path({three_branch.__file__!r})["log_ei"]
table = pq.read_table(sys.argv[1])
scores = log_ei(table["mean"].to_numpy(), table["std"].to_numpy(), {BEST})
table = table.append_column("log_ei", [scores])
kept = np.argpartition(scores, -min({KEPT}, len(scores)))[-{KEPT}:] if sys.argv[3:] else None
pq.write_table(table if kept is None else table.take(kept), sys.argv[2])"""


@dataclasses.dataclass(frozen=True)
class Case:
    function: str
    dtype: str = "float64"
    interface: str = "NumPy"
    size: int = 65536
    layout: str = "contiguous"
    inputs: str = "realistic"
    in_logs: bool = False  # the peers, in place of a textbook formula

    @property
    def family(self) -> str:
        return self.function.removesuffix("_grad")

    @property
    def is_unary(self) -> bool:
        return self.family in ("log_h", "q_log_ei", "q_log_nei")

    @property
    def exists(self) -> bool:
        """False where the function has no such form."""
        python_only = self.family in ("top_k", "log_ei_bounds")
        if self.interface != "NumPy" and self.layout != "contiguous":  # only NumPy keeps strides
            return False
        # With std = 0 the scalar peers raise, and so does BoTorch, an interval's one peer in torch.
        only_botorch = (self.interface, self.family) == ("torch", "log_prob_between")
        if self.inputs == "std = 0" and (self.interface == "scalar" or only_botorch):
            return False
        if self.layout == "broadcast" and self.size < 64:
            return False
        if self.layout == "broadcast" and (self.is_unary or self.family == "top_k"):
            return False
        return self.size >= -np.prod(SHAPES.get(self.family, -1)) and {
            "NumPy": True,
            "scalar": self.size == 1 and self.family not in (*SHAPES, "top_k"),
            "Dask": self.size >= 2048 and not self.family.startswith("q_"),
            "CLI": self.function in ("log_ei", "top_k")
            and (self.dtype, self.inputs) == ("float64", "realistic"),
        }.get(self.interface, not python_only)


_predictions = functools.lru_cache(maxsize=12)(predictions)


def arrays_of(case: Case) -> tuple[Any, ...]:
    mean, std = _predictions(case.inputs, case.size, case.dtype)
    arrays = [mean] if case.is_unary else [mean, std]
    if case.family == "log_h":
        arrays = [(mean - BEST) / np.where(std > 0, std, 1)]
    shape = SHAPES.get(case.family, (-1, 64) if case.layout == "broadcast" else (-1,))
    arrays = [x[: x.size - x.size % -np.prod(shape)].reshape(shape) for x in arrays]
    if case.layout == "broadcast":
        arrays[1] = arrays[1][:1]
    if case.layout == "strided":
        arrays = [x.repeat(2, -1)[..., ::2] for x in arrays]
    if case.interface == "scalar":
        arrays = [x[0].item() if case.dtype == "float64" else x[0] for x in arrays]
    return tuple(arrays)


@functools.cache
def applied(module: Any, name: str) -> Callable[..., Any]:
    """`module.name` as a function of the arrays alone, in a form that Numba can compile."""
    f = getattr(module, name)
    return {
        "log_h": lambda z: f(z),
        "log_prob_between": lambda m, s: f(m, s, LOWER, UPPER),
        "log_ei_lognormal": lambda m, s: f(m, s, log_best=BEST, maximize=True),
        "ei_lognormal": lambda m, s: f(m, s, log_best=BEST, maximize=True),
        "log_constrained_ei": lambda m, s: f(m, s, BEST, ((m, s, LOWER, UPPER),)),
        "q_log_ei": lambda samples: f(samples, BEST),
        "q_log_nei": lambda samples: f(samples, BASELINE),
        "top_k": lambda m, s: f(m, s, BEST, min(KEPT, len(m))),
    }.get(name.removesuffix("_grad"), lambda m, s: f(m, s, BEST))


@functools.cache
def _in_njit(case: Case) -> Callable[..., Any]:
    """A user's elementwise loop, or the array form of a function that reduces."""
    call = applied(cl, case.function)
    if case.family in SHAPES:
        return numba.njit(call)
    inner = numba.njit(call, inline="always")
    score = numba.njit((lambda m, s: inner(m)) if case.is_unary else call, inline="always")
    last = 1 if case.is_unary else 2

    def values(mean: Any, std: Any) -> Any:
        out = np.empty_like(mean)
        for i in range(mean.size):
            out[i] = score(mean[i], std[i])
        return out

    def gradients(mean: Any, std: Any) -> Any:
        value, first, second = np.empty_like(mean), np.empty_like(mean), np.empty_like(mean)
        for i in range(mean.size):
            results = score(mean[i], std[i])
            value[i], first[i], second[i] = results[0], results[1], results[last]
        return value, first, second

    return numba.njit(values if case.function == case.family else gradients)


def result_count(case: Case) -> int:
    """How many results are as large as an input."""
    has_gradient = case.function != case.family
    values = 0 if case.family in (*SHAPES, "top_k") else 1 + (case.family == "log_ei_bounds")
    return values + has_gradient * (1 if case.is_unary else 2)


def as_dask(x: Any) -> Any:
    return da.from_array(x, (*x.shape[:-1], x.shape[-1] // DASK_CHUNKS), name=False)


def _in_dask(case: Case, arrays: Any) -> dict[str, Call]:
    """A peer runs as one task for each chunk, and a last one joins the results."""
    length = arrays[0].shape[-1] // DASK_CHUNKS
    lazy = [as_dask(x) for x in arrays]
    chunks = [
        theirs.peer_calls(case.function, [x[..., i : i + length] for x in arrays], case.in_logs)
        for i in range(0, DASK_CHUNKS * length, length)
    ]

    def run(graph: Callable[[], Any]) -> Any:
        with dask.config.set(scheduler="synchronous"):
            return dask.compute(graph())

    def join(parts: list[Any]) -> Any:
        results = zip(*map(jax.tree.leaves, parts), strict=True)
        return [np.concatenate(pieces, -1) for pieces in results]

    def tasks(peer: str) -> Any:
        parts = [dask.delayed(lambda calls=calls: calls[peer]())() for calls in chunks]
        return dask.delayed(join)(parts)

    ours = partial(run, partial(applied(cl, case.function), *lazy))
    return {"ours": ours} | {peer: partial(run, partial(tasks, peer)) for peer in chunks[0]}


@contextlib.contextmanager
def files_of(case: Case) -> Iterator[list[Any]]:
    """For the command line: the input, the output and any options."""
    if case.interface != "CLI":
        yield []
        return
    with tempfile.TemporaryDirectory() as directory:
        source, out = Path(directory, "in.parquet"), Path(directory, "out.parquet")
        write_input(source, case.size)
        yield [source, out, *(["--top", str(KEPT)] if case.function == "top_k" else [])]


def calls_of(case: Case, files: list[Any]) -> dict[str, Call]:
    """Our call, under "ours", and those of the peers that serve the same interface."""
    if case.interface == "CLI":
        run = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
        return {
            "ours": partial(run, [*SCORE, files[0], "-o", *files[1:]]),
            "SciPy": partial(run, [sys.executable, "-c", SCORE_WITH_SCIPY, *files]),
        }
    arrays, grad = arrays_of(case), case.function != case.family
    if case.interface == "Dask":
        return _in_dask(case, arrays)
    calls = theirs.peer_calls(case.function, arrays, case.in_logs)
    if case.interface == "torch":
        calls = {peer: call for peer, call in calls.items() if peer in ("BoTorch", "Optuna")}
        ours = theirs.in_torch(applied(certified_logei.torch, case.family), grad, arrays)
    elif case.interface == "JAX":
        calls = {"JAX": calls["JAX"]}
        ours = theirs.in_jax(applied(certified_logei.jax, case.family), grad, arrays)
    elif case.interface == "njit":
        given = arrays if case.family in SHAPES else (arrays[0], arrays[-1])
        ours = partial(_in_njit(Case(case.function)), *given)
    else:
        ours = partial(applied(cl, case.function), *arrays)
    return {"ours": ours} | calls
