"""Other implementations of log EI, each called as its own users would. Importing pins one core."""

import ctypes
import math
import os
from collections.abc import Callable
from typing import Any

if hasattr(os, "sched_setaffinity"):  # before the frameworks size their thread pools
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

import jax
import jax.numpy as jnp
import numba
import numpy as np
import torch
from botorch.acquisition.analytic import _log_ei_helper
from numba.extending import get_cython_function_address
from optuna._gp.acqf import standard_logei
from scipy.special import cython_special

from certified_logei import three_branch

jax.config.update("jax_enable_x64", True)
torch.set_num_threads(1)
LOG_ROOT_TWO_PI, LOG_ROOT_HALF_PI = math.log(2 * math.pi) / 2, math.log(math.pi / 2) / 2
ROOT_HALF = math.sqrt(0.5)


def _scipy_erfcx() -> Any:
    name = next(
        name
        for name, capsule in cython_special.__pyx_capi__.items()
        if name.endswith("erfcx") and '"double (double' in repr(capsule)
    )
    address = get_cython_function_address("scipy.special.cython_special", name)
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double, ctypes.c_int)(address)


erfcx = _scipy_erfcx()


@numba.njit(error_model="numpy", inline="always")
def numba_log_h(z: float, asymptote: float) -> float:
    log_density = -0.5 * z * z - LOG_ROOT_TWO_PI
    if z > -1:
        return math.log(math.exp(log_density) + 0.5 * z * math.erfc(-z * ROOT_HALF))
    if z > asymptote:
        w = math.log(-z * erfcx(-z * ROOT_HALF, 0)) + LOG_ROOT_HALF_PI
        return log_density + math.log(-math.expm1(w))
    return log_density - 2 * math.log(-z)


@numba.njit(error_model="numpy")
def numba_scalar_log_ei(mean: float, std: float, best: float) -> float:
    return numba_log_h((mean - best) / std, -1e6) + math.log(std)


@numba.njit(error_model="numpy")
def numba_log_ei(mean: Any, std: Any, best: float) -> Any:
    out = np.empty_like(mean)
    asymptote = -1e6 if mean.itemsize == 8 else -1e3
    for i in range(mean.size):
        out[i] = numba_log_h((mean[i] - best) / std[i], asymptote) + math.log(std[i])
    return out


@jax.jit
def jax_log_ei(mean: Any, std: Any, best: float) -> Any:
    z = (mean - best) / std
    log_density = -0.5 * z * z - LOG_ROOT_TWO_PI
    direct = jnp.log(jnp.exp(log_density) + 0.5 * z * jax.lax.erfc(-z * ROOT_HALF))
    w = jnp.log(-z * jax.scipy.special.erfcx(-z * ROOT_HALF)) + LOG_ROOT_HALF_PI
    asymptote = -1e6 if mean.dtype == np.float64 else -1e3
    tail = jnp.where(z > asymptote, jnp.log(-jnp.expm1(w)), -2 * jnp.log(-z))
    return jnp.where(z > -1, direct, log_density + tail) + jnp.log(std)


def botorch_log_ei(mean: torch.Tensor, std: torch.Tensor, best: float) -> torch.Tensor:
    return _log_ei_helper((mean - best) / std) + std.log()


def optuna_log_ei(mean: torch.Tensor, std: torch.Tensor, best: float) -> torch.Tensor:
    return standard_logei((mean - best) / std) + std.log()


def log_ei_peers(mean: Any, std: Any, best: float) -> dict[str, Callable[[], Any]]:
    """A call for each peer, with the data already in its own array type."""
    tensors = torch.from_numpy(mean), torch.from_numpy(std)
    on_device = jnp.asarray(mean), jnp.asarray(std)
    return {
        "BoTorch": lambda: botorch_log_ei(*tensors, best),
        "Optuna": lambda: optuna_log_ei(*tensors, best),
        "JAX": lambda: jax_log_ei(*on_device, best).block_until_ready(),
        "Numba + erfcx": lambda: numba_log_ei(mean, std, best),
        "SciPy": lambda: three_branch.log_ei(mean, std, best),
    }
