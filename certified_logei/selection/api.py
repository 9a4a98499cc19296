"""`top_k`: its arguments, containers and result."""

import functools
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from certified_logei import _arguments, _containers, _threads
from certified_logei._arguments import FLOAT32, FLOAT64, Array
from certified_logei._containers.common import relocate
from certified_logei.lognormal import rounded_log
from certified_logei.selection import scan
from certified_logei.selection.ranking import ranked
from certified_logei.selection.rows import Objective, Rows
from certified_logei.selection.stream import Selection
from certified_logei_kernels.float_mode import default_float_mode

_NONE_HIDDEN = np.zeros(0, bool)
_FLOATS = (float, np.float64)  # widening a float32 here could flush it to zero


@dataclass(frozen=True, eq=False, init=False)
class TopK:
    """The best candidates, best first.

    Attributes
    ----------
    indices : ndarray
        Their positions, counted in C order for inputs of several axes, as `numpy.argmax` does.
    scores : ndarray
        Their scores, with the bits of `log_ei`. Being rounded, two may be equal or out of order.
    exact : bool
        False only if refinement reached its cap on some pair, which then counted as a tie.
    labels : pandas.Index or None
        Their labels, if the inputs were Series.
    """

    indices: Array
    scores: Array
    exact: bool
    labels: Any = None

    def __init__(self, indices: Array, scores: Array, exact: bool, labels: Any = None) -> None:
        own = self.__dict__  # a frozen dataclass's own way takes as long as a small selection
        own["indices"], own["scores"], own["exact"], own["labels"] = indices, scores, exact, labels


def top_k(
    mean: ArrayLike,
    std: ArrayLike,
    best: ArrayLike | None = None,
    k: int = 1,
    *,
    maximize: bool | None = None,
    lognormal: bool = False,
    log_best: ArrayLike | None = None,
    nan_policy: Literal["raise", "omit"] = "raise",
    workers: int | None = None,
) -> TopK:
    """The k candidates of highest exact log EI. True ties go to the lower index.

    Parameters
    ----------
    mean, std, best : array_like
        As for `log_ei`. Masked entries are left out, and Dask arrays are computed by chunk.
        For arrays on a GPU, `indices` and `scores` are on that device.
    k : int
        How many to return; fewer come back if there are fewer candidates.
    maximize : bool
        True by default, but it must be given with `lognormal`.
    lognormal : bool
        Rank by `log_ei_lognormal`, which takes either `best` or `log_best`.
    nan_policy : {"raise", "omit"}
        A NaN, an infinity or a negative `std` raises ValueError, or its candidate is left out.
    workers : int, optional
        Threads for large arrays. The default is every available core.

    Examples
    --------
    All three scores round to the same float:

    >>> top = top_k([5.0, 5.0, 5.0], [0.01, 0.03, 0.02], 0.0, k=2)
    >>> top.indices.tolist(), top.scores.round(4).tolist(), top.exact
    ([1, 2], [1.6094, 1.6094], True)
    """
    if (
        type(k) is int
        and lognormal is False
        and log_best is None
        and workers is None
        and (maximize is None or maximize is True or maximize is False)
        and nan_policy in ("raise", "omit")
    ):
        top = _at_once("log_ei", maximize is not False, k, nan_policy == "omit", mean, std, best)
        if top is not None:
            return top
    if not hasattr(k, "__index__"):
        raise TypeError(f"k is {k!r}; it must be an integer.")
    if operator.index(k) < 1:
        raise ValueError(f"k is {k}; it must be at least 1.")
    if nan_policy not in ("raise", "omit"):
        raise ValueError(f'nan_policy is {nan_policy!r}; top_k takes "raise" or "omit".')
    if workers is not None:
        _threads.thread_count(workers)
    objective = _objective(maximize, lognormal, best, log_best)
    given = {"mean": mean, "std": std} | (
        {"log_best": log_best} if best is None else {"best": best}
    )
    given = {name: _containers.stacked(value) for name, value in given.items()}
    select = functools.partial(_select, objective, operator.index(k), nan_policy == "omit", workers)
    with default_float_mode():
        kind = _containers.kind_of(given.values())
        if kind == "gpu":
            from certified_logei.selection import gpu

            return gpu.top(select, objective, operator.index(k), nan_policy == "omit", given)
        if kind == "named_axes":
            return select(_containers.module(kind).aligned(given)[0])
        if kind != "labelled":
            return select(given)
        labelled = _containers.module(kind)
        plain, axes = labelled.aligned(given)
        with labelled.naming_labels(given, axes):
            top = select(plain)
    return TopK(
        top.indices, top.scores, top.exact, axes[0][top.indices] if len(axes) == 1 else None
    )


def _at_once(
    function: str, maximize: bool, k: int, omit: bool, mean: Any, std: Any, best: Any
) -> TopK | None:
    """One compiled call for plain arrays that need no threads. None for anything unusual."""
    if type(best) is int and abs(best) <= 2**53:
        best = float(best)
    if type(mean) is not np.ndarray or type(best) not in _FLOATS:
        return None
    size, dtype = mean.size, mean.dtype
    if type(std) is float and dtype == FLOAT64 and size < _threads.SPLIT_FROM:
        std, omit = np.full(mean.shape, std), False  # a bad scalar is never omitted
    if not (
        type(std) is np.ndarray
        and k > 0
        and 0 < size < _threads.SPLIT_FROM
        and dtype in (FLOAT64, FLOAT32)
        and std.dtype == dtype
        and std.shape == mean.shape
        and mean.flags.aligned
        and std.flags.aligned
        and math.isfinite(best)
    ):
        return None
    k = k if k < size else size
    table, indices, scores = scan.new_pool(size, k), np.empty(k, np.int64), np.empty(k, dtype)
    step, count, invalid = scan.compiled(function, maximize, dtype, dtype)(
        mean.ravel(), std.ravel(), best, _NONE_HIDDEN, k, -math.inf, 0, table, indices, scores
    )
    if invalid >= 0 and not omit:
        return None
    if step == scan.ORDERED:
        return (
            TopK(indices, scores, True)
            if count == k
            else TopK(indices[:count], scores[:count], True)
        )
    if step != scan.FINISHED:
        return None
    objective = Objective(maximize, function != "log_ei")
    with default_float_mode():
        rows, exact = ranked(objective, Rows(table[:, :count]), k)
        scores = objective.scores(rows.mean.astype(dtype), rows.std.astype(dtype), rows.best)
    return TopK(rows.index, scores, exact)


def _objective(maximize: Any, lognormal: bool, best: Any, log_best: Any) -> Objective:
    if not lognormal:
        if best is None or log_best is not None:
            raise TypeError("top_k needs best, the incumbent; log_best goes with lognormal=True.")
    elif (best is None) == (log_best is None):
        raise TypeError("give exactly one of best= (the incumbent y*) and log_best= (its log).")
    elif maximize is None:
        raise TypeError("With lognormal=True, say whether to maximise: maximize=True or False.")
    return Objective(maximize is None or _arguments.check_direction(maximize), bool(lognormal))


def _select(
    objective: Objective, k: int, omit: bool, workers: Any, arguments: Mapping[str, Any]
) -> TopK:
    arguments = dict(arguments)
    if objective.lognormal and "best" in arguments:
        arguments["log_best"] = _log_best(arguments.pop("best"))
    if top := _at_once(objective.function, objective.maximize, k, omit, *arguments.values()):
        return top
    _check_single_values(arguments)
    new = functools.partial(Selection, objective, k, omit)
    if _containers.kind_of(arguments.values()) == "lazy":
        from certified_logei.selection import chunks  # imports Dask

        summary = chunks.summary(new, arguments, workers)
    else:
        selection = new()
        mean, std, best = (x if np.isscalar(x) else np.asanyarray(x) for x in arguments.values())
        selection.add(mean, std, best, workers)
        summary = selection.summary()
    if len(summary.invalid):
        _refuse(summary.invalid, arguments, summary.size)
    rows, (mean, std, _) = summary.rows, arguments.values()
    dtype = _arguments.result_dtype(
        *(
            np.ones(1, x.dtype) if isinstance(getattr(x, "dtype", None), np.dtype) else x
            for x in (mean, std)
        )
    )
    mean, std = (
        value if _arguments.adapts(value) else column.astype(dtype)
        for value, column in ((mean, rows.mean), (std, rows.std))
    )
    return TopK(rows.index, objective.scores(mean, std, rows.best), summary.exact)


def _log_best(best: Any) -> Any:
    logs = _containers.dispatch(rounded_log, {"best": best})
    return rounded_log(best) if logs is None else logs


def _check_single_values(arguments: Mapping[str, Any]) -> None:
    """A bad scalar is no candidate's fault, so it is never omitted."""
    for name, value in arguments.items():
        if np.isscalar(value):
            number = _arguments.as_floats(name, value)
            _arguments.refuse(name, number, ~np.isfinite(number), "it must be finite")
            _arguments.check_values({name: number})


def _refuse(row: Rows, arguments: Mapping[str, Any], size: int) -> None:
    """Raise for an invalid row, naming the element in its own argument."""
    shapes = [np.shape(x) for x in arguments.values()]
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    trailing = np.broadcast_shapes(*(shape[1:] for shape in padded))  # Dask may not know the first
    place = np.unravel_index(row.index[0], (size // math.prod(trailing), *trailing))
    try:
        _arguments.check_values({name: row.table[i, 0, ...] for i, name in enumerate(arguments)})
    except _arguments.InvalidElement as error:
        shape = np.shape(arguments[error.argument])
        own = zip(place[len(place) - len(shape) :], shape, strict=True)
        relocate(error, tuple(0 if length == 1 else int(i) for i, length in own))
        if advice := str(error).partition("Leave")[2]:
            error.args = (
                str(error).replace(advice, ' that candidate out, or pass nan_policy="omit".'),
            )
        raise
    raise AssertionError(f"The kernel gave NaN for valid input: {row.table[:3, 0].tolist()}")
