"""Keeping `best_f` as the caller gave it."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor


def unrounded(best_f: float | Tensor) -> Tensor:
    """`best_f` as a tensor. Left to itself, torch makes a Python float a float32."""
    if isinstance(best_f, Tensor) and best_f.is_floating_point():
        return best_f
    return torch.as_tensor(best_f, dtype=torch.float64, device="cpu")


class KeepsIncumbent(torch.nn.Module):
    """No cast of the module narrows `best_f`. BoTorch casts to the type of X on every call."""

    best_f: Tensor

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        before = self.best_f
        super()._apply(fn, *args, **kwargs)  # type: ignore[no-untyped-call]
        if self.best_f.itemsize < before.itemsize:
            self.best_f = before.cpu()  # some devices have no float64
        return self
