"""Running a program on a device: which kernels, on which memory."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from certified_logei._cuda import driver, trial
from certified_logei._cuda.devices import Device, float_bits
from certified_logei._cuda.module import PACK, VECTOR_BYTES, Layout
from certified_logei_kernels.graph import Program, inlined

PACK_FROM = 1 << 22  # fewer elements finish sooner with a thread for each
_LONGEST_PACKED = 400  # operations; log_ei gains by packing, and log_prob_between_grad loses
_trusted: dict[tuple[int, Program, tuple[int, ...], tuple[bool, ...]], Any] = {}


def run(
    device: Device, program: Program, inputs: Sequence[Any], shape: tuple[int, ...], watch: bool
) -> tuple[list[Any], bool]:
    """The results, and whether a NaN was seen. Only to `watch` for one waits for the device.

    An input is a Python float, or a float32 or float64 array on the device.
    """
    count = math.prod(shape)
    outputs = [device.empty(shape, program.format.bits) for _ in program.outputs]
    if not count:
        return outputs, False
    # These stay alive until the launch is queued; after that the stream orders any reuse.
    copies = []
    widths: list[int] = []
    sources: list[Any] = []  # an address and a stride for each input, or 0 and a float
    for x in inputs:
        if type(x) is float:
            widths.append(64)
            sources += 0, x
            continue
        widths.append(width := float_bits(x.dtype))
        if x.shape == shape and device.is_contiguous(x):
            sources += device.address(x), width // 8
        elif math.prod(x.shape) == 1:
            sources += device.address(x), 0
        else:
            copies.append(flat := flattened(device, x, shape))
            sources += device.address(flat), device.byte_stride(flat)
    bits, targets = tuple(widths), list(map(device.address, outputs))

    jobs: list[driver.Job] = []
    if count >= PACK_FROM and _is_short(program) and (packed := _packing(bits, sources, targets)):
        most = count - count % PACK
        kernel = _kernel(device, program, bits, packed)
        jobs.append((kernel, most // PACK, [most, *sources, *targets]))
        if count := count - most:
            for i, width in enumerate(bits):
                sources[2 * i] += packed[i] * most * width // 8
            targets = [address + most * program.format.bits // 8 for address in targets]
    if count:
        jobs.append((_kernel(device, program, bits, ()), count, [count, *sources, *targets]))
    return outputs, driver.launch(device.ordinal, device.stream(), jobs, watch)


@functools.cache
def _is_short(program: Program) -> bool:
    return len(inlined(program).nodes) <= _LONGEST_PACKED


def _packing(bits: Sequence[int], sources: list[Any], targets: list[int]) -> tuple[bool, ...]:
    """`Layout.packed`, which is empty if these arrays do not allow it."""
    packed = []
    for width, address, stride in zip(bits, sources[::2], sources[1::2], strict=True):
        packed.append(bool(address and stride))
        if packed[-1] and (stride != width // 8 or address % VECTOR_BYTES):
            return ()
    return () if math.gcd(*targets) % VECTOR_BYTES else tuple(packed)


def _kernel(
    device: Device, program: Program, bits: tuple[int, ...], packed: tuple[bool, ...]
) -> Any:
    key = device.ordinal, program, bits, packed
    if (kernel := _trusted.get(key)) is None:
        kernel = _trusted[key] = trial.tried_kernel(device, program, Layout(bits, packed))
    return kernel


def flattened(device: Device, x: Any, shape: tuple[int, ...]) -> Any:
    """`x`, broadcast, in C order. It is copied on the device only if no one stride describes it."""
    if math.prod(x.shape) == 1:
        return device.xp.broadcast_to(x.reshape(1), (math.prod(shape),))
    if tuple(x.shape) != shape:
        x = device.xp.broadcast_to(x, shape)
    return x if len(shape) == 1 else x.reshape(-1)
