"""Loading a kernel, which must first show the CPU's bits on its device."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from certified_logei._arguments import Array
from certified_logei._cuda import driver, module
from certified_logei._cuda.devices import Device
from certified_logei._cuda.module import Layout
from certified_logei.certify import family_probes, probes
from certified_logei.certify.interpreter import interpret
from certified_logei_kernels.float_mode import default_float_mode
from certified_logei_kernels.graph import Program

SIZE = 32


class DifferentBits(RuntimeError):
    """The device does not compute what was proved."""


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
    layout: Layout,
    count: int = SIZE,
    on_cpu: Callable[[tuple[Array, ...]], Any] | None = None,
) -> Any:
    """Load the kernel. Raise unless it has the bits of `on_cpu`, by default the interpreter."""
    kernel = driver.load(device.ordinal, module.text(program, layout))
    with default_float_mode(), np.errstate(all="ignore"):
        columns = hard_columns(program, layout.bits, count)
        varies = layout.packed or [True] * len(columns)
        for column, is_array in zip(columns, varies, strict=True):
            if not is_array:
                column[:] = column[-1]
        rows = np.array(columns, np.float64).T.tolist()
        if on_cpu is None:
            expected = np.array([interpret(program, row) for row in rows])
        else:
            expected = np.array(on_cpu(tuple(columns)), np.float64, ndmin=2).T
        # The last thread runs again alone, with its single float64 inputs passed by value.
        for start in (0, count - layout.per_thread):
            arrays, wanted = [device.upload(x[start:]) for x in columns], expected[start:]
            words: list[float] = [len(wanted)]
            for i, bits in enumerate(layout.bits):
                if start and bits == 64 and not (layout.packed and varies[i]):
                    words += 0, rows[-1][i]
                else:
                    words += device.address(arrays[i]), varies[i] * bits // 8
            outputs = [device.empty((len(wanted),), program.format.bits) for _ in program.outputs]
            job = kernel, len(wanted) // layout.per_thread, [*words, *map(device.address, outputs)]
            saw_nan = driver.launch(device.ordinal, device.stream(), [job], True)
            results = np.array([device.download(y) for y in outputs], np.float64).T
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
