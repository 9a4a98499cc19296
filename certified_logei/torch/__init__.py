"""The functions on PyTorch tensors, with analytic first derivatives.

They work under `torch.compile`, `torch.vmap` and `torch.func.grad`. CPU tensors are read in place.
With the extra `cuda`, the elementwise functions score CUDA tensors on their device. Anything else
is scored on the CPU, and the result goes back to its device.

Examples
--------
>>> import torch
>>> from certified_logei.torch import log_ei
>>> mean = torch.tensor([-40.0], dtype=torch.float64, requires_grad=True)
>>> log_ei(mean, 1.0, 0.0).backward()
>>> round(mean.grad.item(), 4)
40.0499
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from certified_logei._autodiff.functions import Functions
from certified_logei._autodiff.operation import Operation
from certified_logei._batch_arguments import plain_floats
from certified_logei.torch import _autograd


class _TorchFunctions(Functions[Tensor]):
    def operand(self, name: str, value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.float() if value.itemsize < 4 and value.is_floating_point() else value
        if type(value) is float or (type(value) is int and abs(value) <= 2**53):
            return float(value)
        if torch.compiler.is_compiling():  # which cannot trace `plain_floats`
            return self.operand(name, torch.as_tensor(np.asarray(value)))
        return torch.from_numpy(plain_floats(name, value).copy())

    def without_gradient(self, value: Any) -> Any:
        return value.detach()

    def _apply(self, operation: Operation, names: Sequence[str], *values: Any) -> Tensor:
        value = _autograd.apply_on_cpu(
            operation, values
        )  # it takes what `operand` would not change
        return super()._apply(operation, names, *values) if value is None else value

    def apply(self, operation: Operation, operands: Sequence[Any]) -> Tensor:
        if (value := _autograd.apply_on_cpu(operation, operands)) is not None:
            return value
        types = {x.dtype for x in operands[: operation.typed_operands] if isinstance(x, Tensor)}
        return _autograd.apply(operation, 32 if types == {torch.float32} else 64, operands)


_functions = _TorchFunctions()

ei = _functions.ei
ei_lognormal = _functions.ei_lognormal
log_constrained_ei = _functions.log_constrained_ei
log_ei = _functions.log_ei
log_ei_lognormal = _functions.log_ei_lognormal
log_h = _functions.log_h
log_nei = _functions.log_nei
log_pi = _functions.log_pi
log_prob_between = _functions.log_prob_between
q_log_ei = _functions.q_log_ei
q_log_nei = _functions.q_log_nei

__all__ = [
    "ei",
    "ei_lognormal",
    "log_constrained_ei",
    "log_ei",
    "log_ei_lognormal",
    "log_h",
    "log_nei",
    "log_pi",
    "log_prob_between",
    "q_log_ei",
    "q_log_nei",
]
