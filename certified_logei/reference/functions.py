"""The public functions as Arb enclosures.

Arguments are scalars: floats of any width, integers or exact balls. Every result is exact (0 and
the infinities always are) or has at least `bits` bits of relative accuracy.
"""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from flint import arb

from certified_logei.reference.precision import DEFAULT_BITS, Number
from certified_logei.reference.problems import enclose

Terms: TypeAlias = "Number | Iterable[Number]"
Gradient: TypeAlias = "tuple[arb, arb, arb]"


def log_h(z: Number, *, bits: int = DEFAULT_BITS) -> arb:
    """Enclose log h(z), where h(z) = phi(z) + z Phi(z).

    Examples
    --------
    >>> print(log_h(-40.0).str(12, radius=False))
    -808.298568357
    """
    return enclose("log_h", bits, z=z)[0]


def log_h_grad(z: Number, *, bits: int = DEFAULT_BITS) -> tuple[arb, arb]:
    """Enclose (value, d_z) of `log_h`.

    Examples
    --------
    >>> print(log_h_grad(-40.0)[1].str(12, radius=False))
    40.0499066576
    """
    value, d_z = enclose("log_h_grad", bits, z=z)
    return value, d_z


def log_ei(
    mean: Number, std: Number, best: Number, *, maximize: bool = True, bits: int = DEFAULT_BITS
) -> arb:
    """Enclose log std + log h(z), where z = (mean - best) / std, negated when minimising.

    Examples
    --------
    >>> print(log_ei(-40.0, 1.0, 0.0).str(12, radius=False))
    -808.298568357
    """
    return enclose("log_ei", bits, mean=mean, std=std, best=best, maximize=maximize)[0]


def log_ei_grad(
    mean: Number, std: Number, best: Number, *, maximize: bool = True, bits: int = DEFAULT_BITS
) -> Gradient:
    """Enclose (value, d_mean, d_std) of `log_ei`.

    Examples
    --------
    >>> print(log_ei_grad(-40.0, 1.0, 0.0)[1].str(12, radius=False))
    40.0499066576
    """
    value, d_mean, d_std = enclose(
        "log_ei_grad", bits, mean=mean, std=std, best=best, maximize=maximize
    )
    return value, d_mean, d_std


def ei(
    mean: Number, std: Number, best: Number, *, maximize: bool = True, bits: int = DEFAULT_BITS
) -> arb:
    """Enclose std h(z), the expected improvement.

    Examples
    --------
    >>> print(ei(-40.0, 1.0, 0.0).str(12, radius=False))
    9.12834472291e-352
    """
    return enclose("ei", bits, mean=mean, std=std, best=best, maximize=maximize)[0]


def ei_grad(
    mean: Number, std: Number, best: Number, *, maximize: bool = True, bits: int = DEFAULT_BITS
) -> Gradient:
    """Enclose (value, d_mean, d_std) of `ei`.

    Examples
    --------
    >>> print(ei_grad(-40.0, 1.0, 0.0)[1].str(12, radius=False))
    3.65589354092e-350
    """
    value, d_mean, d_std = enclose(
        "ei_grad", bits, mean=mean, std=std, best=best, maximize=maximize
    )
    return value, d_mean, d_std


def log_pi(
    mean: Number, std: Number, best: Number, *, maximize: bool = True, bits: int = DEFAULT_BITS
) -> arb:
    """Enclose log Phi(z), the log probability of improvement.

    Examples
    --------
    >>> print(log_pi(9.0, 1.0, 0.0).str(12, radius=False))
    -1.12858840595e-19
    """
    return enclose("log_pi", bits, mean=mean, std=std, best=best, maximize=maximize)[0]


def log_pi_grad(
    mean: Number, std: Number, best: Number, *, maximize: bool = True, bits: int = DEFAULT_BITS
) -> Gradient:
    """Enclose (value, d_mean, d_std) of `log_pi`.

    Examples
    --------
    >>> print(log_pi_grad(9.0, 1.0, 0.0)[1].str(12, radius=False))
    1.02797735717e-18
    """
    value, d_mean, d_std = enclose(
        "log_pi_grad", bits, mean=mean, std=std, best=best, maximize=maximize
    )
    return value, d_mean, d_std


def log_prob_between(
    mean: Number, std: Number, lower: Number, upper: Number, *, bits: int = DEFAULT_BITS
) -> arb:
    """Enclose log P(lower <= Y <= upper); either end may be infinite.

    Examples
    --------
    >>> print(log_prob_between(0.0, 1.0, 1.0, 2.0).str(12, radius=False))
    -1.99579826918
    """
    return enclose("log_prob_between", bits, mean=mean, std=std, lower=lower, upper=upper)[0]


def log_prob_between_grad(
    mean: Number, std: Number, lower: Number, upper: Number, *, bits: int = DEFAULT_BITS
) -> Gradient:
    """Enclose (value, d_mean, d_std) of `log_prob_between`.

    Examples
    --------
    >>> print(log_prob_between_grad(0.0, 1.0, 1.0, 2.0)[1].str(12, radius=False))
    1.38316904663
    """
    value, d_mean, d_std = enclose(
        "log_prob_between_grad", bits, mean=mean, std=std, lower=lower, upper=upper
    )
    return value, d_mean, d_std


def log_ei_lognormal(
    mean: Number,
    std: Number,
    *,
    best: "Number | None" = None,
    log_best: "Number | None" = None,
    maximize: bool,
    bits: int = DEFAULT_BITS,
) -> arb:
    """Enclose log EI in the units of y, where `mean` and `std` describe log y.

    Examples
    --------
    >>> print(log_ei_lognormal(0.0, 1.0, best=1.0, maximize=False).str(12, radius=False))
    -1.43371429032
    """
    return enclose(
        "log_ei_lognormal",
        bits,
        mean=mean,
        std=std,
        best=best,
        log_best=log_best,
        maximize=maximize,
    )[0]


def log_ei_lognormal_grad(
    mean: Number,
    std: Number,
    *,
    best: "Number | None" = None,
    log_best: "Number | None" = None,
    maximize: bool,
    bits: int = DEFAULT_BITS,
) -> Gradient:
    """Enclose (value, d_mean, d_std) of `log_ei_lognormal`.

    Examples
    --------
    >>> gradient = log_ei_lognormal_grad(0.0, 1.0, best=1.0, maximize=False)
    >>> print(gradient[1].str(12, radius=False))
    -1.09712447709
    """
    value, d_mean, d_std = enclose(
        "log_ei_lognormal_grad",
        bits,
        mean=mean,
        std=std,
        best=best,
        log_best=log_best,
        maximize=maximize,
    )
    return value, d_mean, d_std


def ei_lognormal(
    mean: Number,
    std: Number,
    *,
    best: "Number | None" = None,
    log_best: "Number | None" = None,
    maximize: bool,
    bits: int = DEFAULT_BITS,
) -> arb:
    """Enclose EI in the units of y, where `mean` and `std` describe log y.

    Examples
    --------
    >>> print(ei_lognormal(0.0, 1.0, best=1.0, maximize=False).str(12, radius=False))
    0.238421708135
    """
    return enclose(
        "ei_lognormal", bits, mean=mean, std=std, best=best, log_best=log_best, maximize=maximize
    )[0]


def ei_lognormal_grad(
    mean: Number,
    std: Number,
    *,
    best: "Number | None" = None,
    log_best: "Number | None" = None,
    maximize: bool,
    bits: int = DEFAULT_BITS,
) -> Gradient:
    """Enclose (value, d_mean, d_std) of `ei_lognormal`.

    Examples
    --------
    >>> print(ei_lognormal_grad(0.0, 1.0, best=1.0, maximize=False)[1].str(12, radius=False))
    -0.261578291865
    """
    value, d_mean, d_std = enclose(
        "ei_lognormal_grad",
        bits,
        mean=mean,
        std=std,
        best=best,
        log_best=log_best,
        maximize=maximize,
    )
    return value, d_mean, d_std


def log_constrained_ei(
    mean: Number,
    std: Number,
    best: Number,
    constraints: Iterable[Sequence[Number]],
    *,
    maximize: bool = True,
    bits: int = DEFAULT_BITS,
) -> arb:
    """Enclose log EI plus the log probability of each constraint (mean, std, lower, upper).

    Examples
    --------
    >>> print(log_constrained_ei(0.0, 1.0, 0.0, [(0.0, 1.0, 1.0, 2.0)]).str(12, radius=False))
    -2.91473680239
    """
    return enclose(
        "log_constrained_ei",
        bits,
        mean=mean,
        std=std,
        best=best,
        maximize=maximize,
        constraints=constraints,
    )[0]


def log_constrained_ei_grad(
    mean: Number,
    std: Number,
    best: Number,
    constraints: Iterable[Sequence[Number]],
    *,
    maximize: bool = True,
    bits: int = DEFAULT_BITS,
) -> tuple[arb, arb, arb, list[tuple[arb, arb]]]:
    """Enclose (value, d_mean, d_std, [(d_mean_k, d_std_k), ...]) of `log_constrained_ei`.

    Examples
    --------
    >>> gradient = log_constrained_ei_grad(0.0, 1.0, 0.0, [(0.0, 1.0, 1.0, 2.0)])
    >>> print(gradient[1].str(12, radius=False))
    1.25331413732
    """
    row = enclose(
        "log_constrained_ei_grad",
        bits,
        mean=mean,
        std=std,
        best=best,
        maximize=maximize,
        constraints=constraints,
    )
    return row[0], row[1], row[2], list(zip(row[3::2], row[4::2], strict=True))


def log_nei(
    mean: Terms, std: Terms, best: Terms, *, maximize: bool = True, bits: int = DEFAULT_BITS
) -> arb:
    """Enclose the log of the mean of EI over 1-D sequences; a scalar stands for every term.

    Examples
    --------
    >>> print(log_nei([0.0, 1.0], 1.0, 0.5).str(12, radius=False))
    -0.803416262651
    """
    return enclose("log_nei", bits, mean=mean, std=std, best=best, maximize=maximize)[0]


def log_nei_grad(
    mean: Terms, std: Terms, best: Terms, *, maximize: bool = True, bits: int = DEFAULT_BITS
) -> tuple[arb, tuple[arb, ...], tuple[arb, ...]]:
    """Enclose (value, d_mean, d_std), with one derivative per term, of `log_nei`.

    Examples
    --------
    >>> print(log_nei_grad([0.0, 1.0], 1.0, 0.5)[1][0].str(12, radius=False))
    0.344506376418
    """
    row = enclose("log_nei_grad", bits, mean=mean, std=std, best=best, maximize=maximize)
    middle = 1 + len(row) // 2
    return row[0], row[1:middle], row[middle:]
