"""Calling a function on NumPy arrays in its own framework, and writing that call as source."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from certified_logei.audit.claims import map_arrays

FRAMEWORKS = ("numpy", "scalar", "numba", "torch", "jax")
AUTOGRAD = ("torch", "jax")
Call = Callable[..., Any]


def require(framework: str) -> None:
    if framework not in FRAMEWORKS:
        raise ValueError(f"framework is {framework!r}; choose from {', '.join(FRAMEWORKS)}.")
    if framework in AUTOGRAD:
        importlib.import_module(framework)


def call(framework: str, function: Call, arguments: list[Any], differentiate: int) -> Any:
    """The result, followed by autograd's derivatives in the first `differentiate` arguments.

    What the function writes into its arguments shows in `arguments` afterwards.
    """
    if framework == "torch":
        return _call_torch(function, arguments, differentiate)
    if framework == "jax":
        return _call_jax(function, arguments, differentiate)
    return function(*arguments)


def _call_torch(function: Call, arguments: list[Any], differentiate: int) -> Any:
    torch = importlib.import_module("torch")
    tensors = map_arrays(torch.from_numpy, arguments)
    with torch.set_grad_enabled(bool(differentiate)):
        leaves = [tensor.requires_grad_() for tensor in tensors[:differentiate]]
        copies = [leaf.clone() for leaf in leaves]  # writing into a leaf would raise
        result = function(*copies, *tensors[differentiate:])
        if differentiate:
            seed = torch.ones_like(result)
            result = result, *torch.autograd.grad(result, leaves, seed, materialize_grads=True)
    for array, copy in zip(arguments, copies, strict=False):
        array[...] = copy.detach().numpy()

    def plain(x: Any) -> Any:
        return x.detach().cpu().numpy() if torch.is_tensor(x) else x

    return tuple(map(plain, result)) if isinstance(result, tuple) else plain(result)


def _call_jax(function: Call, arguments: list[Any], differentiate: int) -> Any:
    jax = importlib.import_module("jax")
    with jax.enable_x64() if arguments[0].dtype == np.float64 else contextlib.nullcontext():
        arrays = map_arrays(jax.numpy.asarray, arguments)
        if not differentiate:
            return jax.device_get(function(*arrays))
        value, pull_back = jax.vjp(
            lambda *leading: function(*leading, *arrays[differentiate:]), *arrays[:differentiate]
        )
        return jax.device_get((value, *pull_back(jax.numpy.ones_like(value))))


def literal(value: Any, framework: str = "numpy") -> str:
    """Source that rebuilds an argument exactly."""
    if isinstance(value, list | tuple):
        inner = ", ".join(
            literal(item) if np.isscalar(item) else literal(item, framework) for item in value
        )
        return f"[{inner}]" if isinstance(value, list) else f"({inner})"
    if isinstance(value, np.ndarray):
        module = {"torch": "torch", "jax": "jnp"}.get(framework, "np")
        build = "torch.tensor" if framework == "torch" else f"{module}.array"
        items = value.tolist()
        repeated = value.ndim == 1 and value.size > 1 and (value == value[0]).all()
        text = f"{items[:1]} * {value.size}" if repeated else str(items)
        return f"{build}({text}, dtype={module}.{value.dtype})"
    if isinstance(value, np.float32):
        return f"np.float32({float(value)!r})"
    return repr(value) if np.isfinite(value) else f"float('{value}')"


def call_source(framework: str, dtype: str, call: str, differentiated: list[str]) -> list[str]:
    """The first line of a reproducer, then those that make `call` and print its result."""
    names = ", ".join(differentiated)
    if framework == "torch":
        if not differentiated:
            return ["import torch", f"print({call}.tolist())"]
        return [
            "import torch",
            f"leaves = [x.requires_grad_() for x in [{names}]]",
            f"[{names}] = [x.clone() for x in leaves]",
            f"value = {call}",
            "print(value.tolist(), [d.tolist() for d in torch.autograd.grad(value.sum(), leaves)])",
        ]
    if framework == "jax":
        header = "import jax, jax.numpy as jnp"
        header += "\njax.config.update('jax_enable_x64', True)" * (dtype == "float64")
        if not differentiated:
            return [header, f"print({call}.tolist())"]
        return [
            header,
            f"value, pull_back = jax.vjp(lambda {names}: {call}, {names})",
            "print(value.tolist(), [d.tolist() for d in pull_back(jnp.ones_like(value))])",
        ]
    return ["import numpy as np", "with np.printoptions(floatmode='unique'):", f"    print({call})"]
