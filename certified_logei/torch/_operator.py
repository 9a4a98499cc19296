"""The numbers, as a plain function and as an operator that compilers and vmap can handle."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from certified_logei._autodiff.direct import front_for
from certified_logei._autodiff.operation import Operation, padded
from certified_logei._autodiff.partials import evaluate
from certified_logei._containers import on_gpu


def compute(
    operation: Operation, bits: int, operands: Sequence[Any], wanted: Sequence[bool]
) -> list[Tensor]:
    """The value and the wanted partial derivatives. On any device."""
    device = _device(operands)
    if device is not None and any(map(on_gpu, operands)):
        from certified_logei.torch import _gpu

        if (on_device := _gpu.compute(operation, bits, operands, wanted)) is not None:
            return on_device
    arrays = [x.numpy(force=True) if isinstance(x, Tensor) else x for x in operands]
    results = list(map(torch.from_numpy, evaluate(operation, bits, arrays, wanted)))
    return results if device is None else [result.to(device) for result in results]


def compute_on_cpu(
    operation: Operation, bits: int, arrays: Sequence[Any], wanted: tuple[bool, ...]
) -> list[Tensor]:
    """`compute`, from the arrays of CPU tensors and from Python floats."""
    if type(operation.nan_policy) is str and (found := front_for(operation, wanted)):
        front, kept = found
        results = front.call(*arrays, operation.maximize, None, operation.nan_policy, None)
        several = type(results) is tuple
        value = results[0] if several else results
        if type(value) is not np.ndarray:
            results = tuple(map(np.asarray, results)) if several else np.asarray(results)
            value = np.asarray(value)
        if 8 * value.itemsize == bits:  # unless a Python number is beyond float32
            return [*map(torch.from_numpy, compress(results, kept) if several else (results,))]
    return [*map(torch.from_numpy, evaluate(operation, bits, arrays, wanted))]


def _device(operands: Sequence[Any]) -> torch.device | None:
    """Where the results belong, if not on the CPU."""
    for x in operands:
        if isinstance(x, Tensor) and not x.is_cpu:
            return x.device
    return None


# It may read its operands or their validity on the host, which a CUDA graph cannot replay.
@torch.library.custom_op(
    "certified_logei::evaluate", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def operator(
    operands: Sequence[Tensor],
    wanted: Sequence[bool],
    bits: int,
    name: str,
    maximize: bool,
    nan_policy: str,
    variant: str,
    axis: int,
) -> list[Tensor]:
    operation = Operation(name, maximize, nan_policy, variant, axis)
    return [result.contiguous() for result in compute(operation, bits, operands, wanted)]


@operator.register_fake
def _result_types(
    operands: Sequence[Tensor], wanted: Sequence[bool], bits: int, *options: Any
) -> list[Tensor]:
    shapes = [tuple(x.shape) for x in operands]
    dtype, device = torch.float32 if bits == 32 else torch.float64, _device(operands) or "cpu"
    results = Operation(*options).result_shapes(shapes, wanted, torch.broadcast_shapes)
    return [torch.empty(shape, dtype=dtype, device=device) for shape in results]


def _mapped(
    info: Any,
    in_dims: Any,
    operands: Sequence[Tensor],
    wanted: Sequence[bool],
    bits: int,
    *options: Any,
) -> tuple[list[Tensor], list[int]]:
    dims = list(zip(operands, in_dims[0], strict=True))
    leading = [x[None] if dim is None else x.movedim(dim, 0) for x, dim in dims]
    Operation(*options).check_shapes([tuple(x.shape[1:]) for x in leading])
    rank = max(x.ndim for x in leading) - 1
    aligned = [
        x if dim is None and not x.ndim else y.reshape(padded(tuple(y.shape), 1, rank))
        for (x, dim), y in zip(dims, leading, strict=True)
    ]
    results = operator(aligned, wanted, bits, *options)
    return results, [0] * len(results)


operator.register_vmap(_mapped)
