"""Two ways into autograd, which share their numbers and their chain rule."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import gt
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from certified_logei._autodiff.operation import SECOND_DERIVATIVE, Operation
from certified_logei.torch._operator import compute, compute_on_cpu, operator

_ORDINARY = (Tensor, torch.nn.Parameter)
_BITS = {torch.float32: 32, torch.float64: 64}
_is_compiling = torch.compiler.is_compiling
_are_transforms_active = torch._C._are_functorch_transforms_active
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_tracing = torch._C._is_tracing
_unwrap_if_dead = torch._C._functorch.unwrap_if_dead


@dataclass(slots=True)
class _Call:
    operation: Operation
    bits: int
    wanted: Sequence[bool]
    devices: list[Any] | None  # of the operands; None if all are on the CPU
    results: list[Tensor] | None = None  # on their way into `_Eager`, if they are known


def apply_on_cpu(operation: Operation, operands: Iterable[Any]) -> Tensor | None:
    """`apply` in one pass, or None unless all are Python floats or ordinary CPU float tensors."""
    if _is_compiling() or _are_transforms_active() or _dispatch_modes() or _is_tracing():
        return None
    if forward_ad._current_level >= 0:
        return None
    arrays, wanted, tracked = [], [], []
    recording, typed, bits = torch.is_grad_enabled(), operation.typed_operands, 0
    for x in operands:
        if type(x) is float:
            arrays.append(x)
            wanted.append(False)
        elif type(x) in _ORDINARY and x.is_cpu and (own := _BITS.get(x.dtype)):
            if own > bits and len(arrays) < typed:
                bits = own
            arrays.append(x.numpy(force=True))
            wanted.append(want := recording and x.requires_grad)
            if want:
                tracked.append(_unwrap_if_dead(x))
        else:
            return None
    results = compute_on_cpu(operation, bits or 64, arrays, tuple(wanted))
    if not tracked:
        return results[0]
    return _record(_Call(operation, bits, (True,) * len(tracked), None, results), *tracked)


def apply(operation: Operation, bits: int, operands: Sequence[Any]) -> Tensor:
    """The value, joined to the graph of any operand that needs a gradient."""
    if not torch.compiler.is_compiling() and _is_ordinary(operands):
        recording = torch.is_grad_enabled()
        wanted = [recording and type(x) is not float and x.requires_grad for x in operands]
        if not any(wanted) and forward_ad._current_level < 0:  # `_Eager` refuses a tangent
            return compute(operation, bits, operands, wanted)[0]
        value: Tensor = _Eager.apply(_Call(operation, bits, wanted, None), *operands)  # type: ignore[no-untyped-call]
    else:
        tensors = [
            x
            if isinstance(x, Tensor)
            else torch.scalar_tensor(x, dtype=torch.float64, device="cpu")
            for x in operands
        ]
        value = _apply_traceable(tensors, bits, *operation)
    return value


def _is_ordinary(operands: Sequence[Any]) -> bool:
    """Whether the operands are plain data, and no tracer or transform is watching."""
    for x in operands:
        if not (type(x) is float or (type(x) in _ORDINARY and (x.is_cpu or x.is_cuda))):
            return False
    return not (_are_transforms_active() or _dispatch_modes() or _is_tracing())


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _apply_traceable(operands: Sequence[Tensor], bits: int, *options: Any) -> Any:
    wanted = [torch.is_grad_enabled() and _requires_grad(x) for x in operands]
    call = _Call(Operation(*options), bits, wanted, [x.device for x in operands])
    return _Traceable.apply(call, *operands)[0]  # type: ignore[no-untyped-call]


def _requires_grad(x: Tensor) -> bool:
    """At any level of the transforms: under vmap, `x.requires_grad` is always false."""
    while not x.requires_grad and torch._C._functorch.is_functorch_wrapped_tensor(x):
        x = torch._C._functorch.get_unwrapped(x)
    return x.requires_grad


def _may_hold_zero(upstream: Tensor) -> bool:
    """False only for plain data on the CPU, where looking costs far less than masking does."""
    if _is_compiling() or not (upstream.is_cpu and _is_ordinary((upstream,))):
        return True
    if torch._C._functorch.is_legacy_batchedtensor(upstream):  # from is_grads_batched=True
        return True
    array = upstream.numpy(force=True)
    if array.size and not any(array.strides):  # the gradient of a sum repeats one number
        return not array.item(0)
    return bool(np.count_nonzero(array == 0))


def _chain(
    call: _Call, upstream: Tensor, partials: Sequence[Tensor], masked: bool
) -> tuple[Tensor | None, ...]:
    """The gradient of each input. Autograd sums it over the axes that were broadcast.

    A partial may be infinite, so `masked` must hold wherever `upstream` may have a zero.
    """
    for axis in call.operation.reduced_axes if call.operation.axis else ():
        if axis >= -upstream.ndim:  # one in front of the rest is left to broadcasting
            upstream = upstream.unsqueeze(axis)
    if not masked:
        products = [upstream * partial for partial in partials]
    elif torch.is_grad_enabled():  # the product must keep its derivative in `upstream`
        unused = upstream.logical_not()
        products = [upstream * x.masked_fill(unused & ~x.isfinite(), 0) for x in partials]
    else:
        unused = upstream.logical_not()
        products = [(upstream * partial).masked_fill_(unused, 0) for partial in partials]
    if call.devices:
        homes = compress(call.devices, call.wanted)
        products = [x.to(home) for x, home in zip(products, homes, strict=True)]
    if len(products) == len(call.wanted):
        return None, *products
    remaining = iter(products)
    return None, *[next(remaining) if want else None for want in call.wanted]


class _Eager(torch.autograd.Function):
    """For ordinary calls, which it spares the dispatcher and the binding of arguments."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *operands: Any) -> Tensor:
        value, *partials = call.results or compute(call.operation, call.bits, operands, call.wanted)
        call.results = None  # or the value would keep its own graph alive
        if not value.is_cpu:
            call.devices = [getattr(x, "device", None) for x in operands]
        ctx.call = call
        ctx.save_for_backward(*partials, *compress(operands, call.wanted))
        return value

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        saved = ctx.saved_tensors
        partials = saved[: len(saved) // 2]
        if torch.is_grad_enabled():
            operands = saved[len(partials) :]
            partials = [_FirstOrder.apply(partial, *operands) for partial in partials]  # type: ignore[no-untyped-call]
        return _chain(ctx.call, upstream, partials, _may_hold_zero(upstream))


# `_Eager.apply` without its Python layer, which only serves transforms.
_record: Callable[..., Tensor] = super(torch.autograd.Function, _Eager).apply


class _FirstOrder(torch.autograd.Function):
    """Ties a partial derivative to the operands, so that it cannot pass for a constant."""

    @staticmethod
    def forward(partial: Tensor, *operands: Tensor) -> Tensor:
        return partial.view_as(partial)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Any:
        raise NotImplementedError(SECOND_DERIVATIVE)


class _Traceable(torch.autograd.Function):
    """For compilers and transforms. Its outputs are the value and the partial derivatives."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: _Call, *operands: Tensor) -> tuple[Tensor, ...]:
        return tuple(operator(operands, call.wanted, call.bits, *call.operation))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.call = inputs[0]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*output[1:])

    @staticmethod
    def backward(ctx: Any, upstream: Tensor | None, *beyond: Tensor | None) -> Any:
        if any(gradient is not None for gradient in beyond):
            raise NotImplementedError(SECOND_DERIVATIVE)
        if any(map(gt, ctx.needs_input_grad[1:], ctx.call.wanted)):
            raise RuntimeError("A transform hid from certified_logei that it needs a gradient.")
        if upstream is None:
            return (None,) * len(ctx.needs_input_grad)
        return _chain(ctx.call, upstream, ctx.saved_tensors, True)
