"""The worst errors that the compiled functions show on hard inputs. No proof depends on these."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

import certified_logei
from certified_logei.certify import core_theorems, family_probes, probes
from certified_logei.reference import measure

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


def _hard_z(seed: int, count: int, dtype: Any) -> tuple[Any, ...]:
    return (probes.hard_z(np.random.default_rng(seed), count, dtype),)


def _anywhere(bits: int, **inputs: Any) -> str:
    return EVERYWHERE


class _Family(NamedTuple):
    names: tuple[str, ...]
    inputs: Callable[..., tuple[Any, ...]]
    branch: Callable[..., str] = _anywhere
    directions: tuple[dict[str, bool], ...] = ({"maximize": True}, {"maximize": False})


_INCUMBENT = _Family(("mean", "std", "best"), probes.hard_inputs, _z_branch)
_LOGNORMAL = _Family(("mean", "std", "log_best"), family_probes.lognormal_inputs)
FAMILIES = {
    "log_h": _Family(("z",), _hard_z, lambda bits, z: _z_branch(bits, z, 1.0, 0.0), ({},)),
    "log_ei": _INCUMBENT,
    "ei": _INCUMBENT,
    "log_pi": _INCUMBENT,
    "log_ei_lognormal": _LOGNORMAL,
    "ei_lognormal": _LOGNORMAL,
    "log_prob_between": _Family(
        ("mean", "std", "lower", "upper"), family_probes.interval_inputs, directions=({},)
    ),
}


def worst_seen(family: str, bits: int) -> dict[tuple[int, str], Seen]:
    """The worst error of each output (by its index) in each branch."""
    spec, dtype, name = FAMILIES[family], f"float{bits}", family + "_grad"
    worst: dict[tuple[int, str], Seen] = {}
    for seed, direction in enumerate(spec.directions):
        arrays = dict(zip(spec.names, spec.inputs(seed, COUNT, dtype), strict=True))
        value = getattr(certified_logei, family)(**arrays, **direction)
        slopes = getattr(certified_logei, name)(**arrays, **direction)[1:]
        for i, results in enumerate(zip(value, *slopes, strict=True)):
            inputs = {key: float(array[i]) for key, array in arrays.items()} | direction
            branch = spec.branch(bits, **inputs)
            for output, ulps in enumerate(measure.errors(name, results, dtype=dtype, **inputs)):
                if (output, branch) not in worst or not ulps <= worst[output, branch].ulps:
                    worst[output, branch] = Seen(ulps, inputs)
    return worst
