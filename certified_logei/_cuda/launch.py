"""Running a program on a device, once it has shown the CPU's bits there."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from certified_logei._arguments import Array
from certified_logei._cuda import driver, ptx
from certified_logei._cuda.devices import Device, float_bits
from certified_logei.certify import family_probes, probes
from certified_logei.certify.interpreter import interpret
from certified_logei_kernels.float_mode import default_float_mode
from certified_logei_kernels.graph import Program

TRIAL_SIZE = 32
_trusted: dict[tuple[int, Program, tuple[int, ...]], Any] = {}


class DifferentBits(RuntimeError):
    """The device does not compute what was proved."""


def run(
    device: Device, program: Program, inputs: Sequence[Any], shape: tuple[int, ...], watch: bool
) -> tuple[list[Any], bool]:
    """The results, and whether a NaN was seen. Only to `watch` for one waits for the device.

    An input is a Python float, or a float32 or float64 array on the device.
    """
    input_bits = tuple(32 if type(x) is not float and float_bits(x) == 32 else 64 for x in inputs)
    key = device.ordinal, program, input_bits
    if key not in _trusted:
        _trusted[key] = tried_kernel(device, program, input_bits)
    return _launch(device, _trusted[key], program, inputs, shape, watch)


def _launch(
    device: Device,
    kernel: Any,
    program: Program,
    inputs: Sequence[Any],
    shape: tuple[int, ...],
    watch: bool,
) -> tuple[list[Any], bool]:
    count = math.prod(shape)
    outputs = [device.empty(shape, program.format.bits) for _ in program.outputs]
    if not count:
        return outputs, False
    # These stay alive until the launch is queued; after that the stream orders any reuse.
    flat = [x if type(x) is float else flattened(device, x, shape) for x in inputs]
    words: list[float] = [count]
    for x in flat:
        words += (0, x) if type(x) is float else (device.address(x), device.byte_stride(x))
    words += map(device.address, outputs)
    blocks = -(-count // ptx.THREADS)
    return outputs, driver.launch(device.ordinal, device.stream(), kernel, blocks, words, watch)


def flattened(device: Device, x: Any, shape: tuple[int, ...]) -> Any:
    """`x`, broadcast, in C order. It is copied on the device only if no one stride describes it."""
    if math.prod(x.shape) == 1:
        return device.xp.broadcast_to(x.reshape(1), (math.prod(shape),))
    if tuple(x.shape) != shape:
        x = device.xp.broadcast_to(x, shape)
    return x if len(shape) == 1 else x.reshape(-1)


def hard_columns(program: Program, input_bits: Sequence[int], count: int) -> list[Array]:
    """Hard inputs for this program. The first row is invalid, and the second subnormal."""
    dtype = np.dtype(f"float{input_bits[0]}")
    columns: Sequence[Array]
    if len(input_bits) == 1:
        columns = [probes.hard_z(np.random.default_rng(0), count, dtype)]
    elif len(input_bits) == 4:
        columns = family_probes.interval_inputs(0, count, dtype)
    elif "lognormal" in program.name:
        columns = family_probes.lognormal_inputs(0, count, dtype)
    else:
        columns = probes.hard_inputs(0, count, dtype)[: len(input_bits)]
    columns = [x.astype(f"float{bits}") for x, bits in zip(columns, input_bits, strict=True)]
    columns[0][0] = math.nan
    for column, multiple in zip(columns, (300, 200, 100, 400), strict=False):
        column[1] = multiple * np.finfo(column.dtype).smallest_subnormal
    return columns


def tried_kernel(
    device: Device,
    program: Program,
    input_bits: tuple[int, ...],
    count: int = TRIAL_SIZE,
    on_cpu: Callable[[tuple[Array, ...]], Any] | None = None,
) -> Any:
    """Load the kernel. Raise unless it has the bits of `on_cpu`, by default the interpreter."""
    kernel = driver.load(device.ordinal, ptx.module(program, input_bits))
    with default_float_mode(), np.errstate(all="ignore"):
        columns = hard_columns(program, input_bits, count)
        rows = np.array(columns, np.float64).T.tolist()
        if on_cpu is None:
            expected = np.array([interpret(program, row) for row in rows])
        else:
            expected = np.array(on_cpu(tuple(columns)), np.float64, ndmin=2).T
        arrays = [device.upload(x) for x in columns]
        # The last row runs again alone, with its float64 inputs passed by value.
        last = [
            value if bits == 64 else x[-1:]
            for value, x, bits in zip(rows[-1], arrays, input_bits, strict=True)
        ]
        for inputs, start in ((arrays, 0), (last, count - 1)):
            outputs, saw_nan = _launch(device, kernel, program, inputs, (count - start,), True)
            results = np.array([device.download(y) for y in outputs], np.float64).T
            wanted = expected[start:]
            same = (results.view("u8") == wanted.view("u8")) | np.isnan(results) & np.isnan(wanted)
            if not same.all():
                row = int(same.all(axis=1).argmin())
                found = f"{results[row].tolist()} at {rows[start + row]}"
                raise _different(device, program, found, wanted[row].tolist())
            if saw_nan != np.isnan(wanted[:, 0]).any():
                raise _different(device, program, f"the NaN flag {saw_nan}", not saw_nan)
    return kernel


def _different(device: Device, program: Program, found: str, wanted: Any) -> DifferentBits:
    return DifferentBits(
        f"On GPU {device.ordinal}, {program.name} in float{program.format.bits} gives {found}, "
        f"where the CPU gives {wanted}. The error bounds do not apply there: score on the CPU."
    )
