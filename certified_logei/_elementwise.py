"""Calls from Python to an elementwise kernel: its compiled front, and the general way there."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from certified_logei import _arguments, _containers, _threads
from certified_logei._arguments import FLOAT64, Array
from certified_logei._front import Front, stages
from certified_logei._front.capi import ONLY_CHECK, ONLY_FILL
from certified_logei._front.recipes import Recipe, Step, result_bits
from certified_logei_kernels import catalog
from certified_logei_kernels.float_mode import default_float_mode


def kernel_step(name: str, bits: int, maximize: bool, reads: Any, writes: Any) -> Step:
    """A kernel as a step. One without a direction has one program, so it is compiled once."""
    upwards = maximize or not catalog.has_direction(name)
    return Step(catalog.program(name, bits, upwards), reads, writes)


def check_step(names: Sequence[str], kernel: str = "", first: int = 0) -> Step:
    """The step that checks the arguments of these names, from position `first` on."""
    program = _arguments.validity(tuple(names), kernel.startswith("ei_lognormal"))
    return Step(program, range(first, first + len(names)), ["valid"])


@functools.cache
def argument_names(name: str) -> tuple[str, ...]:
    parameters = inspect.signature((catalog.KERNELS | catalog.STEPS)[name]).parameters.values()
    return tuple(p.name for p in parameters if p.kind is not p.KEYWORD_ONLY)[1:]


@functools.cache
def front_of(name: str) -> Front:
    """The front of the kernel `name`. Nothing is traced or compiled before its first call."""
    names = argument_names(name)
    inputs, outputs = len(names), 1 + name.endswith("_grad") * len(names[:2])

    def recipe(kinds: Sequence[int], maximize: bool) -> Recipe:
        bits, results = result_bits(kinds[:2]), range(inputs, inputs + outputs)
        return Recipe(bits, [kernel_step(name, bits, maximize, range(inputs), results)])

    def general(*args: Any) -> Any:
        *values, maximize, out, nan_policy, workers = args
        if type(maximize) is not bool:
            return _call(name, _arguments.check_direction(maximize), *args[-3:], *values)
        named = dict(zip(names, values, strict=True))
        call = functools.partial(_call, name, maximize, out, nan_policy, workers)
        check = functools.partial(_arguments.check_values, kernel=name)
        with default_float_mode():
            if (result := _containers.dispatch(call, named, out)) is not None:
                return result
            return evaluate(front_of(name), named, check, maximize, out, nan_policy, workers)

    return Front((inputs, outputs), recipe, lambda: [check_step(names, name)], general)


def _call(name: str, maximize: bool, out: Any, nan_policy: str, workers: Any, *args: Any) -> Any:
    return front_of(name).call(*args, maximize, out, nan_policy, workers)


def evaluate(
    front: Front,
    named: Mapping[str, Any],
    check: Callable[[dict[str, Array]], None],
    maximize: bool,
    out: Any,
    nan_policy: str,
    workers: Any,
    in_place: bool = True,
) -> Any:
    """Refuse the arguments, or put them in a form that `front` cannot decline and run it.

    `check` raises for invalid values. `in_place` says whether an output may be an input.
    """
    raises = _arguments.raises_on_nan(nan_policy)
    if workers is not None:
        _threads.thread_count(workers)
    arrays = {name: _arguments.as_floats(name, value) for name, value in named.items()}
    shape, given = _arguments.broadcast_shape(arrays), list(named.values())
    dtype = _arguments.result_dtype(*given[:2])
    inputs = [x[(None,) * (len(shape) - x.ndim)] if x.ndim else x for x in arrays.values()]
    if out is None:
        order = _memory_order(inputs, shape)
        fresh = [np.empty([shape[i] for i in order], dtype) for _ in range(front.output_count)]
        back = sorted(order, key=order.__getitem__)
        outputs = tuple(fresh if back == sorted(back) else (y.transpose(back) for y in fresh))
        targets = fresh
    else:
        outputs = _arguments.check_outputs(out, front.output_count, shape, dtype)
        targets = [np.asarray(y) for y in outputs]
        inputs = [_clear_of(targets, x, in_place) for x in inputs]
        order = _memory_order(targets, shape)
        targets = [y.transpose(order) for y in targets]
    values = [
        x.transpose(order) if x.ndim else float(value) if _arguments.adapts(value) else x
        for x, value in zip(inputs, given, strict=True)
    ]

    def is_valid(task: object) -> bool:
        where = targets[0] if len(targets) == 1 else tuple(targets)
        return bool(targets[0].size and front.call(*values, maximize, where, task, workers))

    if raises and out is not None and not is_valid(ONLY_CHECK):
        check(arrays)
    if stages.would_repeat(front, values, targets[0].size):
        filled = stages.run_recipe(front, values, maximize, targets, workers)
    else:
        filled = is_valid(ONLY_FILL)
    if not filled and raises and out is None:
        check(arrays)
    if out is None and not shape:
        outputs = tuple(y.item() if dtype == FLOAT64 else y[()] for y in outputs)
    return outputs[0] if len(outputs) == 1 else outputs


def _memory_order(arrays: Sequence[Array], shape: tuple[int, ...]) -> list[int]:
    """The axes from slowest to fastest, in the first array that is not broadcast."""
    axes = list(range(len(shape)))
    for x in arrays:
        if x.shape == shape and all(x.strides[i] or shape[i] == 1 for i in axes):
            return axes if x.flags.c_contiguous else sorted(axes, key=lambda i: -abs(x.strides[i]))
    return axes


def _clear_of(outputs: Sequence[Array], x: Array, in_place: bool) -> Array:
    """`x`, or a copy if writing the outputs could change an element that is still to be read."""

    def layout(array: Array) -> Any:
        return array.ctypes.data, array.shape, array.strides, array.itemsize

    for y in outputs:
        if np.may_share_memory(x, y, 1) and not (in_place and layout(x) == layout(y)):  # type: ignore[arg-type]
            return x.copy("K")
    return x
