"""A dense sweep against our float64 kernels. It only nominates probes; Arb judges them."""

from dataclasses import replace

import numpy as np

import certified_logei
from certified_logei.audit import probes, regions
from certified_logei.audit.claims import STD, Array
from certified_logei.audit.settings import Case
from certified_logei.audit.target import SCALARS, Target

_COUNT = 2**17
_SCALAR_COUNT = 2**14
_BINS = 256


def our_results(case: Case, points: Array, **changes: object) -> Array:
    """What this package returns at these probes in float64, with `changes` to the claim."""
    settings = replace(case.settings, **{"variance": False, **changes})  # type: ignore[arg-type]
    name = settings.function.removesuffix("_grad") + "_grad" * settings.grad
    ours = Target(getattr(certified_logei, name), "numpy", Case(settings, "float64"))
    results = ours.evaluate(points, isolate=False)[0]
    if case.settings.variance and settings.grad:
        results[:, 1 + case.claim.terms :] /= 2 * points[:, STD, None]
    return results


def nominate(target: Target, rng: np.random.Generator) -> Array:
    """In each of many short stretches of z, the probes that seem worst."""
    case = target.case
    count = _SCALAR_COUNT if target.style == SCALARS else _COUNT
    points = case.place(np.sort(probes.spread_z(case, rng, count)))
    points = points[case.admits(points)]
    results, failures = target.evaluate(points, isolate=False)
    expected = our_results(case, points)
    floors = np.full(results.shape[1], float(case.info.tiny))
    floors[0] = floors[0] if case.claim.name in ("ei", "ei_lognormal", "log_pi") else 1
    misses = np.abs(results - expected) / np.maximum(np.abs(expected), floors)
    misses[np.isnan(misses)] = np.inf
    misses[results == expected.astype(case.dtype)] = 0
    misses[list(failures)] = 0
    bins = np.arange(len(points)) * _BINS // max(len(points), 1)
    chosen = [regions.worst_of_each(bins, column) for column in misses.T[:3]]
    return np.take(points, np.unique(np.concatenate(chosen)), axis=0)
