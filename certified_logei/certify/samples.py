"""The worst errors that the compiled functions show on hard inputs. No proof depends on these."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import certified_logei
from certified_logei.certify import (
    composed,
    core_theorems,
    family_probes,
    interval_theorems,
    lognormal_theorems,
    probes,
)
from certified_logei.reference import measure
from certified_logei_kernels.lognormal import LOG_BEST_LIMIT

COUNT = 1500
EVERYWHERE = "all inputs"


class Seen(NamedTuple):
    ulps: float
    inputs: dict[str, Any]


def _z_branch(bits: int, mean: float, std: float, best: float, maximize: bool = True) -> str:
    if std == 0:
        return "std = 0"
    z = (Fraction(mean) - Fraction(best)) / Fraction(std) * (1 if maximize else -1)
    return core_theorems.branch_of(bits, (z > 0) - (z < 0), float(min(abs(z), Fraction(2**1000))))


def _lognormal_branch(bits: int, mean: float, std: float, log_best: float, maximize: bool) -> str:
    if std == 0:
        return "std = 0"
    gap, square = (
        (Fraction(mean) - Fraction(log_best)) * (1 if maximize else -1),
        Fraction(std) ** 2,
    )
    low, high = (-square, 0) if maximize else (0, square)
    regime = "tail" if gap <= low else "middle" if gap <= high else "bulk"
    return lognormal_theorems.branch_name(regime, maximize)


def _interval_branch(bits: int, mean: float, std: float, lower: float, upper: float) -> str:
    if std == 0 or lower == upper:
        return interval_theorems.DEGENERATE
    return interval_theorems.INSIDE if lower <= mean <= upper else interval_theorems.OUTSIDE


def _hard_z(seed: int, count: int, dtype: Any) -> tuple[Any, ...]:
    return (probes.hard_z(np.random.default_rng(seed), count, dtype),)


def _bounded_best(seed: int, count: int, dtype: Any) -> tuple[Any, ...]:
    arrays = family_probes.lognormal_inputs(seed, count, dtype)
    return tuple(array[arrays[2] <= LOG_BEST_LIMIT] for array in arrays)


class _Family(NamedTuple):
    names: tuple[str, ...]
    inputs: Callable[..., tuple[Any, ...]]
    branch: Callable[..., str]
    directions: tuple[dict[str, bool], ...] = ({"maximize": True}, {"maximize": False})


_INCUMBENT = _Family(("mean", "std", "best"), probes.hard_inputs, _z_branch)
_LOGNORMAL = _Family(("mean", "std", "log_best"), family_probes.lognormal_inputs, _lognormal_branch)
_ELEMENTWISE = {
    "log_h": _Family(("z",), _hard_z, lambda bits, z: _z_branch(bits, z, 1.0, 0.0), ({},)),
    "log_ei": _INCUMBENT,
    "ei": _INCUMBENT,
    "log_pi": _INCUMBENT,
    "log_ei_lognormal": _LOGNORMAL,
    "ei_lognormal": _LOGNORMAL._replace(
        inputs=_bounded_best, branch=lambda bits, **inputs: composed.BOUNDED_BEST
    ),
    "log_prob_between": _Family(
        ("mean", "std", "lower", "upper"), family_probes.interval_inputs, _interval_branch, ({},)
    ),
}


def _elementwise(family: str, bits: int) -> Iterator[tuple[str, dict[str, Any], Any]]:
    spec = _ELEMENTWISE[family]
    for seed, direction in enumerate(spec.directions):
        arrays = dict(zip(spec.names, spec.inputs(seed, COUNT, f"float{bits}"), strict=True))
        usual = np.flatnonzero(probes.are_usual(arrays, arrays.values()))
        measured = set()
        # Mixed rows go through the whole program, and the usual ones alone through the shorter.
        for rows in np.arange(len(arrays[spec.names[0]])), usual:
            given = {key: array[rows] for key, array in arrays.items()} | direction
            value = getattr(certified_logei, family)(**given)
            slopes = getattr(certified_logei, family + "_grad")(**given)[1:]
            for i, results in zip(rows, zip(value, *slopes, strict=True), strict=True):
                if (i, results) not in measured:
                    measured.add((i, results))
                    inputs = {key: float(array[i]) for key, array in arrays.items()} | direction
                    yield spec.branch(bits, **inputs), inputs, results


def _constrained(bits: int) -> Iterator[tuple[str, dict[str, Any], Any]]:
    count, dtype = COUNT // 5, f"float{bits}"
    constraints = [family_probes.interval_inputs(seed, count, dtype) for seed in (1, 2)]
    for i, objective in enumerate(zip(*probes.hard_inputs(0, count, dtype), strict=True)):
        limits = [tuple(array[i] for array in constraint) for constraint in constraints]
        inputs: dict[str, Any] = dict(zip(_INCUMBENT.names, objective, strict=True))
        inputs["constraints"] = limits
        yield EVERYWHERE, inputs, certified_logei.log_constrained_ei_grad(**inputs)


def _noisy(bits: int) -> Iterator[tuple[str, dict[str, Any], Any]]:
    columns = (array.reshape(-1, 3) for array in probes.hard_inputs(0, COUNT, f"float{bits}"))
    for terms in zip(*columns, strict=True):
        inputs = dict(zip(_INCUMBENT.names, terms, strict=True))
        yield EVERYWHERE, inputs, certified_logei.log_nei_grad(**inputs)


CALLS = {family: partial(_elementwise, family) for family in _ELEMENTWISE} | {
    "log_constrained_ei": _constrained,
    "log_nei": _noisy,
}


def _plain(x: Any) -> Any:
    """Python's own numbers and lists, which print so that they can be pasted."""
    return [_plain(each) for each in x] if isinstance(x, list | tuple) else np.asarray(x).tolist()


def worst_seen(family: str, bits: int) -> dict[tuple[int, str], Seen]:
    """The worst error in each branch of the value (0) and of each kind of derivative (1, 2)."""
    worst: dict[tuple[int, str], Seen] = {}
    for branch, inputs, results in CALLS[family](bits):
        errors = measure.errors(family + "_grad", results, dtype=f"float{bits}", **inputs)
        terms = len(errors) // 2
        for i, ulps in enumerate(errors):
            # log_nei lists every term's d_mean first; the others alternate.
            key = i and (1 + (i > terms) if family == "log_nei" else 2 - i % 2), branch
            if key not in worst or not ulps <= worst[key].ulps:
                worst[key] = Seen(ulps, {name: _plain(x) for name, x in inputs.items()})
    return worst
