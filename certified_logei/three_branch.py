"""The published three-branch formula for log EI, on SciPy: the baseline to compare with.

It is equation 9 of Ament et al. 2023 (arXiv:2310.20708), with the thresholds that BoTorch uses.
Its rounding error is not bounded here, and its input is neither checked nor rescaled: for real
work use `certified_logei.log_ei`. See proofs/three-branch.md.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import erfcx, ndtr

DIRECT_ABOVE = -1.0
ASYMPTOTE_BELOW = {"float64": -1e6, "float32": -1e3}

_LOG_SQRT_2PI = math.log(2 * math.pi) / 2
_LOG_SQRT_HALF_PI = math.log(math.pi / 2) / 2


def log_h(z: ArrayLike) -> Any:
    """log(phi(z) + z Phi(z)), in float32 for float32 input and otherwise in float64.

    Examples
    --------
    >>> log_h([0.0, -40.0, -1e7]).round(4).tolist()
    [-0.9189, -808.2986, -50000000000033.16]
    """
    scores = np.asarray(z, _result_type(z))
    direct = scores > DIRECT_ABOVE
    far = scores <= ASYMPTOTE_BELOW[scores.dtype.name]
    middle = ~(direct | far)
    result = np.empty_like(scores)
    with np.errstate(all="ignore"):
        result[direct] = _direct(scores[direct])
        result[middle] = _through_erfcx(scores[middle])
        result[far] = _asymptote(scores[far])
    return result[()]


def log_ei(mean: ArrayLike, std: ArrayLike, best: ArrayLike, *, maximize: bool = True) -> Any:
    """log std + log_h((mean - best) / std), for std > 0. The type follows `mean` and `std`.

    Examples
    --------
    >>> log_ei(np.float32([0, -80]), 2.0, 0.0).round(2)
    array([-2.3000e-01, -8.0761e+02], dtype=float32)
    """
    dtype = _result_type(mean, std)
    with np.errstate(all="ignore"):
        centre, spread, incumbent = (np.asarray(x, dtype) for x in (mean, std, best))
        gap = centre - incumbent if maximize else incumbent - centre
        return log_h(gap / spread) + np.log(spread)


def _result_type(*values: Any) -> type[np.floating[Any]]:
    common = np.result_type(*(x if type(x) in (int, float) else np.asarray(x) for x in values))
    return np.float32 if common == np.float32 else np.float64


def _log_density(z: NDArray[Any]) -> Any:
    return -0.5 * z * z - _LOG_SQRT_2PI


def _direct(z: NDArray[Any]) -> Any:
    return np.log(np.exp(_log_density(z)) + z * ndtr(z))


def _through_erfcx(z: NDArray[Any]) -> Any:
    exponent = np.log(erfcx(-z * math.sqrt(0.5)) * -z) + _LOG_SQRT_HALF_PI
    return _log_density(z) + _log1mexp(exponent)


def _asymptote(z: NDArray[Any]) -> Any:
    return _log_density(z) - 2 * np.log(-z)


def _log1mexp(x: NDArray[Any]) -> Any:
    """log(1 - exp(x)) for x < 0."""
    return np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))
