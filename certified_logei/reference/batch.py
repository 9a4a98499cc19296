"""Arb enclosures of the smoothed batch formulas, for one batch: samples of shape (S, q).

They are written as the formulas read, in logarithms, and share nothing with the kernels.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from flint import arb

from certified_logei.reference.precision import DEFAULT_BITS, exact, refine

Table = list[list[arb]]


def q_log_ei(samples: Any, best: Any, *, bits: int = DEFAULT_BITS, **options: Any) -> arb:
    """The value, to `bits` bits of max(1, |exact|). `options` are those of the fast function.

    Examples
    --------
    >>> round(float(q_log_ei([[1.0, 3.0], [-2.0, -1.0]], 0.0)), 4)
    0.4055
    """
    return q_log_ei_grad(samples, best, bits=bits, **options)[0]


def q_log_ei_grad(
    samples: Any,
    best: Any,
    *,
    constraints: Any = None,
    maximize: bool = True,
    fat: bool = True,
    tau_relu: float = 1e-6,
    tau_max: float = 1e-2,
    eta: Any = 1e-3,
    full: bool = False,
    bits: int = DEFAULT_BITS,
) -> tuple[Any, ...]:
    """(value, d_samples) as nested lists of balls; with `full`, then d_best and d_constraints.

    Each derivative is enclosed to `bits` bits of the largest in its draw. `best` is a scalar or
    has an entry for each draw. Points that tie for a draw's maximum share its kink equally.
    """
    y = _table("samples", samples)
    shape, sign = (len(y), len(y[0])), 1 if maximize else -1
    incumbents = _table("best", [np.broadcast_to(best, shape[:1])])[0]
    limits = _constraints("constraints", constraints, shape)
    relu, tau = _temperature("tau_relu", tau_relu), _temperature("tau_max", tau_max)
    etas = [_temperature("eta", each) for each in np.broadcast_to(eta, len(limits))]

    def attempt() -> tuple[Any, ...] | None:
        draws, partials = [], []
        for i, row in enumerate(y):
            points = [(sample, *(c[i][j] for c in limits)) for j, sample in enumerate(row)]
            terms = [
                [
                    log_improvement(sign * (sample - incumbents[i]), relu, fat),
                    *(log_feasibility(*pair, fat) for pair in zip(values, etas, strict=True)),
                ]
                for sample, *values in points
            ]
            levels = [sum(log for log, _ in point) for point in terms]
            # Equal constraint values in another order give the same level.
            keys = [(p[0], *sorted(zip(etas, p[1:], strict=True))) for p in points]
            leaders = _leaders(levels, keys) if fat else []
            if leaders is None:
                return None
            level, weights = smoothed_maximum(levels, tau, leaders)
            draws.append(level)
            partials.append(
                [
                    [w * point[k][1] for w, point in zip(weights, terms, strict=True)]
                    for k in range(1 + len(limits))
                ]
            )
        total, shares = smoothed_maximum(draws, arb(1), [])
        value = total - arb(len(y)).log()
        d_samples, *d_constraints = (
            [
                [share * d * (sign if k == 0 else 1) for d in draw[k]]
                for share, draw in zip(shares, partials, strict=True)
            ]
            for k in range(1 + len(limits))
        )
        rows = [[value, arb(1)], *d_samples, *(row for table in d_constraints for row in table)]
        if not all(_accurate(row, bits) for row in rows):
            return None
        others = ([-sum(row) for row in d_samples], d_constraints) if full else ()
        return value, d_samples, *others

    return refine(attempt, bits, lambda: "q_log_ei")


def q_log_nei(samples: Any, baseline: Any, **options: Any) -> arb:
    """`q_log_ei` against each draw's best feasible point of `baseline`, of shape (S, n).

    Examples
    --------
    >>> round(float(q_log_nei([[3.0]], [[0.0, 1.0]])), 4)
    0.6931
    """
    return q_log_nei_grad(samples, baseline, **options)[0]


def q_log_nei_grad(
    samples: Any,
    baseline: Any,
    *,
    baseline_constraints: Any = None,
    fallback: Any = None,
    **options: Any,
) -> tuple[Any, ...]:
    """(value, d_samples); with `full`, then d_baseline and d_constraints."""
    observed = _table("baseline", baseline)
    shape = len(observed), len(observed[0])
    if shape[0] != len(samples):
        raise ValueError(f"baseline has {shape[0]} draws and samples has {len(samples)}.")
    limits = _constraints("baseline_constraints", baseline_constraints, shape)
    pick = max if options.get("maximize", True) else min  # of exact numbers, so it is decided
    best, leaders = [], []
    for i, row in enumerate(observed):
        feasible = [j for j in range(shape[1]) if all(c[i][j] <= 0 for c in limits)]
        if not feasible and fallback is None:
            raise ValueError(f"Draw {i} has no feasible baseline point, and there is no fallback.")
        spare = np.broadcast_to(fallback, shape[:1])[i]
        best.append(pick((row[j] for j in feasible), default=spare))
        leaders.append([j for j in feasible if row[j] == best[-1]])
    value, d_samples, *others = q_log_ei_grad(samples, np.array(best, object), **options)
    if others:

        def d_baseline() -> Table:
            return [
                [d / len(lead) if j in lead else arb(0) for j in range(shape[1])]
                for d, lead in zip(others[0], leaders, strict=True)
            ]

        others[0] = refine(d_baseline, options.get("bits", DEFAULT_BITS), lambda: "q_log_nei")
    return value, d_samples, *others


def log_improvement(x: arb, tau: arb, fat: bool) -> tuple[arb, arb]:
    """log P(x) and its derivative."""
    t = x / tau
    softplus = t + (-t).exp().log1p() if t > 0 else t.exp().log1p()
    rise = 1 / (1 + (-t).exp())
    if fat:
        cauchy = 1 / (1 + t * t)
        softplus, rise = softplus + cauchy / 10, rise - t * cauchy * cauchy / 5
    return (tau * softplus).log(), rise / softplus / tau


def log_feasibility(c: arb, eta: arb, fat: bool) -> tuple[arb, arb]:
    """log F(-c / eta) and its derivative in c."""
    x = -c / eta
    if not fat:
        log = x - x.exp().log1p() if c > 0 else -(-x).exp().log1p()
        return log, -1 / (1 + x.exp()) / eta
    u = abs(x) + 1 / arb(3).sqrt()
    tail = 2 / (3 * (1 + u * u))
    smooth = tail if c > 0 else 1 - tail
    return tail.log() if c > 0 else (-tail).log1p(), -3 * u * tail * tail / smooth / eta


def smoothed_maximum(
    levels: Sequence[arb], tau: arb, leaders: Sequence[int]
) -> tuple[arb, list[arb]]:
    """M and its derivatives: the fat form given the indices of the maximum, else the plain one."""
    top = levels[leaders[0]] if leaders else reduce(arb.max, levels).mid()
    gaps = [arb(0) if j in leaders else (top - level) / tau for j, level in enumerate(levels)]
    terms = [2 / (2 + 2 * d + d * d) if leaders else (-d).exp() for d in gaps]
    total = sum(terms, arb(0))
    if not leaders:
        return top + tau * total.log(), [term / total for term in terms]
    weights = [term * term * (1 + d) / total for term, d in zip(terms, gaps, strict=True)]
    rest = 1 - sum(w for j, w in enumerate(weights) if j not in leaders)
    weights = [rest / len(leaders) if j in leaders else w for j, w in enumerate(weights)]
    return top + tau * total.log(), weights


def _leaders(levels: Sequence[arb], keys: Sequence[Any]) -> list[int] | None:
    """The indices of the largest level, or None while that is undecided."""
    first = max(range(len(levels)), key=lambda j: levels[j].mid())
    leaders = [j for j, key in enumerate(keys) if key == keys[first]]
    decided = all(j in leaders or level < levels[first] for j, level in enumerate(levels))
    return leaders if decided else None


def _accurate(row: Sequence[arb], bits: int) -> bool:
    if not all(x.is_finite() for x in row):
        return False
    allowed = max(x.abs_lower() for x in row) * arb((1, -bits))
    return all(x.rad() <= allowed for x in row)


def _table(name: str, values: Any) -> Table:
    if np.ndim(values) != 2 or not len(values):
        raise ValueError(f"{name} has shape {np.shape(values)}; give one batch, (draws, points).")
    table = [[exact(x) for x in row] for row in values]
    if not all(x.is_finite() for row in table for x in row):
        raise ValueError(f"{name} holds a NaN or an infinity; it must be finite.")
    return table


def _constraints(name: str, constraints: Any, shape: tuple[int, int]) -> list[Table]:
    return [
        _table(f"{name}[{k}]", np.broadcast_to(each, shape))
        for k, each in enumerate(() if constraints is None else constraints)
    ]


def _temperature(name: str, value: Any) -> arb:
    ball = exact(value)
    if not (ball.is_finite() and ball > 0):
        raise ValueError(f"{name} is {value}; it must be positive and finite.")
    return ball
