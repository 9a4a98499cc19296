"""The analytic functions of one normal prediction and one incumbent."""

from typing import Any, Literal

from numpy.typing import ArrayLike

from certified_logei._elementwise import front_of
from certified_logei._jit import compiles_as, of_incumbent, of_z

NanPolicy = Literal["raise", "propagate"]
_LOG_EI, _LOG_EI_GRAD = front_of("log_ei"), front_of("log_ei_grad")
_LOG_H, _LOG_H_GRAD = front_of("log_h"), front_of("log_h_grad")
_EI, _EI_GRAD = front_of("ei"), front_of("ei_grad")
_LOG_PI, _LOG_PI_GRAD = front_of("log_pi"), front_of("log_pi_grad")


@compiles_as(of_incumbent)
def log_ei(
    mean: ArrayLike,
    std: ArrayLike,
    best: ArrayLike,
    *,
    maximize: bool = True,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """The logarithm of Expected Improvement, log(std) + log h((mean - best) / std).

    Parameters
    ----------
    mean, std : array_like
        The posterior of the latent function, without observation noise. They set the result's
        type. `std` may be 0, which gives log(max(mean - best, 0)).
    best : array_like
        The incumbent. It is never rounded to a narrower type.
    maximize : bool
        False counts values below `best` as the improvement.
    out : ndarray, optional
        Where to put the result; a tuple of arrays for a `_grad` function.
    nan_policy : {"raise", "propagate"}
        A NaN, an infinity or a negative `std` raises ValueError, or gives NaN at that element.
    workers : int, optional
        Threads for large arrays. The default is every available core.

    Returns
    -------
    float or ndarray
        Within `error_bound("log_ei", dtype)` ulp of max(1, |exact|).

    Examples
    --------
    >>> log_ei([1.0, -40.0], 1.0, 0.0).round(4).tolist()
    [0.08, -808.2986]
    """
    return _LOG_EI.call(mean, std, best, maximize, out, nan_policy, workers)


@compiles_as(of_incumbent)
def log_ei_grad(
    mean: ArrayLike,
    std: ArrayLike,
    best: ArrayLike,
    *,
    maximize: bool = True,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """(value, d_mean, d_std) of `log_ei`. The value has the same bits.

    Examples
    --------
    >>> [round(x, 4) for x in log_ei_grad(-40.0, 1.0, 0.0)]
    [-808.2986, 40.0499, 1602.9963]
    """
    return _LOG_EI_GRAD.call(mean, std, best, maximize, out, nan_policy, workers)


@compiles_as(of_z)
def log_h(
    z: ArrayLike, *, out: Any = None, nan_policy: NanPolicy = "raise", workers: int | None = None
) -> Any:
    """log(phi(z) + z Phi(z)): `log_ei` of a standard normal, for any finite z.

    Examples
    --------
    >>> round(log_h(-100.0), 4)
    -5010.1296
    """
    return _LOG_H.call(z, True, out, nan_policy, workers)


@compiles_as(of_z)
def log_h_grad(
    z: ArrayLike, *, out: Any = None, nan_policy: NanPolicy = "raise", workers: int | None = None
) -> Any:
    """(value, d_z) of `log_h`.

    Examples
    --------
    >>> [round(x, 4) for x in log_h_grad(0.0)]
    [-0.9189, 1.2533]
    """
    return _LOG_H_GRAD.call(z, True, out, nan_policy, workers)


@compiles_as(of_incumbent)
def ei(
    mean: ArrayLike,
    std: ArrayLike,
    best: ArrayLike,
    *,
    maximize: bool = True,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """Expected Improvement, std * h(z), with the arguments of `log_ei`.

    It keeps its relative accuracy until it underflows, near z = -38 for float64.

    Examples
    --------
    >>> f"{ei(-10.0, 1.0, 0.0):.4e}"
    '7.4746e-25'
    """
    return _EI.call(mean, std, best, maximize, out, nan_policy, workers)


@compiles_as(of_incumbent)
def ei_grad(
    mean: ArrayLike,
    std: ArrayLike,
    best: ArrayLike,
    *,
    maximize: bool = True,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """(value, d_mean, d_std) of `ei`: the derivatives are +-Phi(z) and phi(z).

    Examples
    --------
    >>> [round(x, 4) for x in ei_grad(0.0, 2.0, 0.0)]
    [0.7979, 0.5, 0.3989]
    """
    return _EI_GRAD.call(mean, std, best, maximize, out, nan_policy, workers)


@compiles_as(of_incumbent)
def log_pi(
    mean: ArrayLike,
    std: ArrayLike,
    best: ArrayLike,
    *,
    maximize: bool = True,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """The log probability of improvement, log Phi(z), with the arguments of `log_ei`.

    It keeps its relative accuracy as it nears 0. With `std` = 0 a tie is no improvement.

    Examples
    --------
    >>> f"{log_pi(9.0, 1.0, 0.0):.4e}"
    '-1.1286e-19'
    """
    return _LOG_PI.call(mean, std, best, maximize, out, nan_policy, workers)


@compiles_as(of_incumbent)
def log_pi_grad(
    mean: ArrayLike,
    std: ArrayLike,
    best: ArrayLike,
    *,
    maximize: bool = True,
    out: Any = None,
    nan_policy: NanPolicy = "raise",
    workers: int | None = None,
) -> Any:
    """(value, d_mean, d_std) of `log_pi`.

    Examples
    --------
    >>> [round(x, 4) for x in log_pi_grad(-1.0, 1.0, 0.0)]
    [-1.841, 1.5251, 1.5251]
    """
    return _LOG_PI_GRAD.call(mean, std, best, maximize, out, nan_policy, workers)
