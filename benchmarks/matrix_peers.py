"""A peer for every function: the usual formula, on each library's special functions.

No peer checks its input or bounds its error. Those of `ei` and the lognormal forms are the
textbook formulas, which lose all accuracy in the tail; `IN_LOGS` has forms that do not underflow.
Data is already in the peer's array type.
"""

import functools
import math
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import peers  # isort: skip  # first, because it pins one core

import jax
import jax.numpy as jnp
import numpy as np
import torch
from batch import TAU_MAX, TAU_RELU, botorch_reduction
from botorch.utils.probability.utils import log_prob_normal_in
from peer_targets import botorch_log_h, jax_log_h, optuna_log_h
from scipy import special
from timing import BEST

from certified_logei import three_branch

Call = Callable[[], Any]
LOWER, UPPER, KEPT, DRAWS = -0.5, 1.0, 100, 128
BASELINE = np.random.default_rng(0).normal(-1.5, 1, (DRAWS, 20))


def _log_between(lib: Any, a: Any, b: Any) -> Any:
    """Reflected into the lower tail, then a difference of CDFs in logs."""
    high = lib.log_ndtr(lib.xp.minimum(b, -a))
    return high + lib.xp.log(-lib.xp.expm1(lib.log_ndtr(lib.xp.minimum(a, -b)) - high))


def _fat_batch(lib: Any, samples: Any, best: Any) -> Any:
    xp, t = lib.xp, (samples - lib.xp.asarray(best, samples.dtype)[..., None]) / TAU_RELU
    levels = xp.log(TAU_RELU * (xp.logaddexp(t, 0) + 0.1 / (1 + t * t)))
    top = levels.max(-1)
    d = (top[..., None] - levels) / TAU_MAX
    smoothed = top + TAU_MAX * xp.log((2 / (2 + d * (2 + d))).sum(-1))
    return lib.logsumexp(smoothed, 0) - math.log(len(samples))


def _library(xp: Any, functions: Any, log_h: Any, **own: Any) -> Any:
    lib = SimpleNamespace(xp=xp, log_h=log_h, ndtr=functions.ndtr, log_ndtr=functions.log_ndtr)
    lib.logsumexp = functions.logsumexp
    lib.between, lib.batch = partial(_log_between, lib), partial(_fat_batch, lib)
    lib.baseline = lambda: BASELINE
    vars(lib).update(own)
    return lib


SCIPY = _library(np, special, three_branch.log_h, top=lambda x, k: np.argpartition(x, -k)[-k:])
JAX = _library(
    jnp,
    jax.scipy.special,
    jax_log_h,
    top=jax.lax.top_k,
    baseline=lambda: jax.lax.optimization_barrier(BASELINE),  # or its maxima are found only once
)
OPTUNA = _library(torch, torch.special, optuna_log_h, top=torch.topk)
BOTORCH = _library(
    torch,
    torch.special,
    botorch_log_h,
    top=torch.topk,
    between=log_prob_normal_in,
    batch=lambda x, best: botorch_reduction(torch.as_tensor(best, dtype=x.dtype), True, x),
)


def _density(lib: Any, z: Any) -> Any:
    return lib.xp.exp(-0.5 * z * z - peers.LOG_ROOT_TWO_PI)


def _log_ei(lib: Any, mean: Any, std: Any) -> Any:
    return lib.log_h((mean - BEST) / std) + lib.xp.log(std)


def _ei(lib: Any, mean: Any, std: Any) -> Any:
    z = (mean - BEST) / std
    return std * (_density(lib, z) + z * lib.ndtr(z))


def _between(lib: Any, mean: Any, std: Any) -> Any:
    return lib.between((LOWER - mean) / std, (UPPER - mean) / std)


def _ei_lognormal(lib: Any, mean: Any, std: Any) -> Any:
    z = (mean - BEST) / std
    return lib.xp.exp(mean + std * std / 2) * lib.ndtr(z + std) - math.exp(BEST) * lib.ndtr(z)


def _log_ei_lognormal(lib: Any, mean: Any, std: Any) -> Any:
    z = (mean - BEST) / std
    larger = mean + std * std / 2 + lib.log_ndtr(z + std)
    return larger + lib.xp.log(-lib.xp.expm1(BEST + lib.log_ndtr(z) - larger))


IN_LOGS: dict[str, Callable[..., Any]] = {
    "ei": lambda lib, *x: lib.xp.exp(_log_ei(lib, *x)),
    "ei_lognormal": lambda lib, *x: lib.xp.exp(_log_ei_lognormal(lib, *x)),
    "log_ei_lognormal": _log_ei_lognormal,
}
FORMULAS: dict[str, Callable[..., Any]] = {
    "log_h": lambda lib, z: lib.log_h(z),
    "log_ei": _log_ei,
    "log_ei_bounds": _log_ei,
    "ei": _ei,
    "log_pi": lambda lib, mean, std: lib.log_ndtr((mean - BEST) / std),
    "log_prob_between": _between,
    "ei_lognormal": _ei_lognormal,
    "log_ei_lognormal": lambda lib, *x: lib.xp.log(_ei_lognormal(lib, *x)),
    "log_constrained_ei": lambda lib, *x: _log_ei(lib, *x) + _between(lib, *x),
    "log_nei": lambda lib, *x: lib.logsumexp(_log_ei(lib, *x), 0) - math.log(len(x[0])),
    "q_log_ei": lambda lib, samples: lib.batch(samples, BEST),
    "q_log_nei": lambda lib, samples: lib.batch(samples, lib.baseline().max(1, keepdims=True)),
    "top_k": lambda lib, *x: lib.top(_log_ei(lib, *x), min(KEPT, len(x[0]))),
}


def _log_h_grad(z: Any) -> Any:
    value = three_branch.log_h(z)
    return value, np.exp(special.log_ndtr(z) - value)


def _log_ei_grad(mean: Any, std: Any) -> Any:
    z = (mean - BEST) / std
    value, slope = _log_h_grad(z)
    return value + np.log(std), slope / std, (1 - z * slope) / std


def _ei_grad(mean: Any, std: Any) -> Any:
    z = (mean - BEST) / std
    density, cdf = _density(SCIPY, z), special.ndtr(z)
    return std * (density + z * cdf), cdf, density


def _log_pi_grad(mean: Any, std: Any) -> Any:
    z = (mean - BEST) / std
    value = special.log_ndtr(z)
    slope = np.exp(-0.5 * z * z - peers.LOG_ROOT_TWO_PI - value) / std
    return value, slope, -z * slope


BY_HAND = {f.__name__[1:]: f for f in (_log_h_grad, _log_ei_grad, _ei_grad, _log_pi_grad)}


def in_torch(function: Callable[..., Any], grad: bool, arrays: Any) -> Call:
    tensors = [torch.from_numpy(x).requires_grad_(grad) for x in arrays]
    if not grad:
        return partial(function, *tensors)
    return lambda: torch.autograd.grad(function(*tensors).sum(), tensors)


@functools.cache
def _jitted(function: Callable[..., Any], grad: bool) -> Any:
    def with_gradient(*arrays: Any) -> Any:
        value, pull_back = jax.vjp(function, *arrays)
        return value, pull_back(jnp.ones_like(value))

    return jax.jit(with_gradient if grad else function)


def in_jax(function: Callable[..., Any], grad: bool, arrays: Any) -> Call:
    jitted, on_device = _jitted(function, grad), jax.device_put(arrays)
    return lambda: jax.block_until_ready(jitted(*on_device))


_JAX_FORMULAS = {each: partial(each, JAX) for each in (*FORMULAS.values(), *IN_LOGS.values())}
# Without a gradient, the branches need no guards.
_JAX_VALUE_ONLY = {"log_ei": partial(peers.jax_log_ei, best=BEST)}


def peer_calls(name: str, arrays: Any, in_logs: bool = False) -> dict[str, Call]:
    """Each peer of the function `name`, on arrays or on scalars."""
    family, grad = name.removesuffix("_grad"), name.endswith("_grad")
    formula, calls = (IN_LOGS if in_logs else FORMULAS)[family], {}
    if not grad or (name in BY_HAND and not in_logs):
        calls["SciPy"] = partial(BY_HAND[name] if grad else partial(formula, SCIPY), *arrays)
    if name == "log_ei" and np.ndim(arrays[0]) < 2:
        compiled = peers.numba_log_ei if np.ndim(arrays[0]) else peers.numba_scalar_log_ei
        calls["Numba"] = partial(compiled, *arrays, BEST)
    arrays = tuple(map(np.atleast_1d, arrays))
    if family not in ("log_prob_between", "log_constrained_ei") or arrays[1].all():
        calls["BoTorch"] = in_torch(partial(formula, BOTORCH), grad, arrays)  # it refuses std = 0
    if family in ("log_h", "log_ei", "log_nei", "log_constrained_ei", "log_ei_bounds", "top_k"):
        calls["Optuna"] = in_torch(partial(formula, OPTUNA), grad, arrays)
    calls["JAX"] = in_jax(_JAX_VALUE_ONLY.get(name, _JAX_FORMULAS[formula]), grad, arrays)
    return calls
