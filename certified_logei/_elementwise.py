"""Calls from Python to an elementwise kernel: two short cuts, and the general way."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from certified_logei import _arguments, _containers, _threads
from certified_logei._arguments import FLOAT32, FLOAT64, Array
from certified_logei._threads import SPLIT_FROM
from certified_logei_kernels import catalog, compiled
from certified_logei_kernels.float_mode import default_float_mode

BLOCK = 8192  # elements that are copied at a time when a layout needs it
# With delay_bufalloc an iterator touches no data until it is reset or given a range.
_BLOCKWISE: Any = ["external_loop", "buffered", "grow_inner", "ranged", "delay_bufalloc"]
_BITS = {FLOAT32: 32, FLOAT64: 64}
_SCALARS = (float, np.float64, np.float32, int)
Route = Callable[[tuple[Any, ...]], Any]


@functools.cache
@default_float_mode()
def array_entry(name: str, maximize: bool, bits: int, input_bits: tuple[int, ...]) -> Route:
    """The compiled loop. It takes a tuple of 1-D arrays, inputs then outputs, unchecked."""
    program = catalog.program(name, bits, maximize)
    return compiled.entry_point(compiled.array_function(program, input_bits))


class Elementwise:
    """One kernel in one direction."""

    @default_float_mode()
    def __init__(self, name: str, maximize: bool) -> None:
        self.name, self.maximize = name, maximize
        program = catalog.program(name, 64, maximize)
        self.argument_names: list[str] = [node.detail for node in program.inputs]
        self.output_count = len(program.outputs)
        self._routes: dict[tuple[type, ...], Route] = {}

    def __call__(self, args: tuple[Any, ...], out: Any, nan_policy: str, workers: Any) -> Any:
        if out is None and workers is None and nan_policy in ("raise", "propagate"):
            kinds = tuple(map(type, args))
            route = self._routes.get(kinds) or self._routes.setdefault(kinds, self._route(args))
            result = route(args)
            if result is not None:
                return result
        call = functools.partial(_call, self.name, self.maximize, out, nan_policy, workers)
        named = dict(zip(self.argument_names, args, strict=True))
        with default_float_mode():
            result = _containers.dispatch(call, named, out)
            return self._general(args, out, nan_policy, workers) if result is None else result

    def _route(self, args: tuple[Any, ...]) -> Route:
        """A short cut for arguments of these types. It returns None for anything unusual."""
        if all(type(x) in _SCALARS for x in args):
            return self._scalar_route(args)
        if type(args[0]) is np.ndarray and all(type(x) in (np.ndarray, *_SCALARS) for x in args):
            return self._array_route
        return lambda args: None

    @default_float_mode()
    def _scalar_route(self, example: tuple[Any, ...]) -> Route:
        bits = _BITS[_arguments.result_dtype(*(type(x)(1) for x in example[:2]))]
        program = catalog.program(self.name, bits, self.maximize)
        entry = compiled.entry_point(compiled.scalar_function(program))
        single = self.output_count == 1
        integers = [i for i, x in enumerate(example) if type(x) is int]

        def route(args: tuple[Any, ...]) -> Any:
            for i in integers:
                if abs(args[i]) > 2**53:
                    return None
            results, done = entry(args)
            if not done:
                return None
            if bits == 32:
                return np.float32(results[0]) if single else tuple(map(np.float32, results))
            return results[0] if single else results

        for i, x in enumerate(example[:2]):
            if bits == 32 and type(x) is not np.float32:  # its value decides the result's type
                return lambda args: route(args) if _arguments.adapts(args[i]) else None
        return route

    def _array_route(self, args: tuple[Any, ...]) -> Any:
        """Arrays of one shape and type, beside scalars that do not affect the result's type."""
        shape, dtype = args[0].shape, args[0].dtype
        bits, flat = _BITS.get(dtype), len(shape) == 1
        if bits is None or not shape:
            return None
        operands, input_bits = [], []
        for x in args:
            if type(x) is np.ndarray:
                if x.dtype != dtype or x.shape != shape or not (flat or x.flags.c_contiguous):
                    return None
                operands.append(x if flat else x.ravel())
                input_bits.append(bits)
            elif type(x) is int and abs(x) > 2**53:
                return None
            elif bits == 64 or len(operands) > 1 or _arguments.adapts(x):
                operands.append(np.array((float(x),)))
                input_bits.append(64)
            else:
                return None
        outputs = [np.empty(shape, dtype) for _ in range(self.output_count)]
        operands += outputs if flat else [array.ravel() for array in outputs]
        entry = array_entry(self.name, self.maximize, bits, tuple(input_bits))
        size = len(operands[0])
        if not (entry(tuple(operands)) if 0 < size < SPLIT_FROM else _split(entry, operands)):
            return None
        return outputs[0] if self.output_count == 1 else tuple(outputs)

    def _general(self, args: tuple[Any, ...], out: Any, nan_policy: str, workers: Any) -> Any:
        raises = _arguments.raises_on_nan(nan_policy)
        if workers is not None:
            _threads.thread_count(workers)
        named = zip(self.argument_names, args, strict=True)
        arrays = {name: _arguments.as_floats(name, value) for name, value in named}
        shape = _arguments.broadcast_shape(arrays)
        dtype = _arguments.result_dtype(*args[:2])
        if out is None:
            missing = (None,) * self.output_count
            outputs, valid = self._run(list(arrays.values()), missing, dtype, workers)
            if raises and not (valid and outputs[0].size):
                _arguments.check_values(arrays, kernel=self.name)
            if not shape:
                outputs = tuple(y.item() if dtype == FLOAT64 else y[()] for y in outputs)
        else:
            outputs = _arguments.check_outputs(out, self.output_count, shape, dtype)
            if raises:  # first, because `out` may hold the inputs
                _check_in_threads(self.name, arrays, workers)
            self._run(list(arrays.values()), outputs, dtype, workers)
        return outputs[0] if self.output_count == 1 else outputs

    def _run(
        self, inputs: list[Array], outputs: tuple[Any, ...], dtype: np.dtype[Any], workers: Any
    ) -> tuple[tuple[Any, ...], bool]:
        """Fill `outputs`, allocating those that are None. Also says whether none is NaN."""
        dtypes = [x.dtype if x.size > 1 else FLOAT64 for x in inputs]
        entry = array_entry(self.name, self.maximize, _BITS[dtype], tuple(map(_BITS.get, dtypes)))
        read: Any = ["readonly", "overlap_assume_elementwise"]
        write: Any = ["writeonly", "allocate", "no_subtype", "overlap_assume_elementwise"]
        blocks = np.nditer(
            [*(x.astype(t, copy=False) for x, t in zip(inputs, dtypes, strict=True)), *outputs],
            [*_BLOCKWISE, "copy_if_overlap", "zerosize_ok"],
            [read] * len(inputs) + [write] * len(outputs),
            dtypes + [dtype] * len(outputs),
            buffersize=BLOCK,
        )
        with blocks:
            if blocks.itersize < SPLIT_FROM:
                blocks.reset()
                valid = sum(not entry(block) for block in blocks) == 0
            else:  # this iterator only allocates and undoes overlap
                piece = functools.partial(_run_range, entry, blocks.operands, len(inputs))
                valid = all(_threads.in_pieces(piece, blocks.itersize, workers))
            return tuple(blocks.operands[len(inputs) :]), valid


def _call(name: str, maximize: bool, out: Any, nan_policy: str, workers: Any, *args: Any) -> Any:
    return KERNEL[name][maximize](args, out, nan_policy, workers)


def _split(entry: Route, operands: list[Array]) -> bool:
    """`entry` on pieces of 1-D operands, in threads. False if they are empty, so unchecked."""

    def piece(start: int, stop: int) -> Any:
        return entry(tuple([x[start:stop] if len(x) > 1 else x for x in operands]))

    return len(operands[0]) > 0 and all(_threads.in_pieces(piece, len(operands[0]), None))


def _run_range(
    entry: Route, operands: tuple[Array, ...], input_count: int, start: int, stop: int
) -> bool:
    """`entry` on a range of the broadcast operands, counted in their order in memory."""
    access: Any = [["readonly" if i < input_count else "writeonly"] for i in range(len(operands))]
    # Each block takes the GIL once, so threads want longer ones.
    with np.nditer(operands, _BLOCKWISE, access, buffersize=4 * BLOCK) as blocks:
        blocks.iterrange = (start, stop)  # type: ignore[misc]
        return sum(not entry(block) for block in blocks) == 0


def _check_in_threads(kernel: str, arrays: dict[str, Array], workers: Any) -> None:
    """`check_values`, spared its passes over large arrays if their extremes are valid."""

    def extremes(array: Array) -> Array:
        if array.size < SPLIT_FROM or not array.flags.forc:
            return array
        flat = array.ravel("K")
        ends = _threads.in_pieces(
            lambda i, j: (flat[i:j].min(), flat[i:j].max()), flat.size, workers
        )
        return np.array(ends)

    try:
        paired = ("lower", "upper")
        _arguments.check_values(
            {k: x if k in paired else extremes(x) for k, x in arrays.items()}, kernel=kernel
        )
    except _arguments.InvalidElement:
        pass
    else:
        return
    _arguments.check_values(arrays, kernel=kernel)


class _Directions(dict[bool, Elementwise]):
    def __init__(self, name: str) -> None:
        self.name = name

    def __missing__(self, maximize: Any) -> Elementwise:
        self[maximize] = Elementwise(self.name, _arguments.check_direction(maximize))
        return self[maximize]


# KERNEL[name][maximize](args, out, nan_policy, workers)
KERNEL = {name: _Directions(name) for name in catalog.KERNELS}
