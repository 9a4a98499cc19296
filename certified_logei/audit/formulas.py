"""Naming the mistake when a target computes something else, and does so accurately."""

from collections.abc import Iterator

import numpy as np

from certified_logei.audit.claims import BEST, CLAIMS, MEAN, STD, Array
from certified_logei.audit.findings import Finding, witness, witness_at
from certified_logei.audit.sample import Sample
from certified_logei.audit.screen import our_results
from certified_logei.audit.settings import Case


def _agreement(results: Array, expected: Array) -> float:
    return float(np.isclose(results, expected, rtol=1e-4, atol=1e-7).mean())


def _with(points: Array, column: int, values: Array) -> Array:
    changed = points.copy()
    changed[:, column] = values
    return changed


def _mistakes(case: Case, points: Array) -> Iterator[tuple[str, str, Array]]:
    """(kind, description, the values that such a target returns)."""
    claim, maximize, std = case.claim, case.settings.maximize, points[:, STD]

    def values(at: Array = points, **changes: object) -> Array:
        plain = {"function": claim.name, "grad": False}
        return our_results(case, at, **plain | changes)[:, 0]

    opposite = "minimises" if maximize else "maximises"
    if claim.directed:
        yield "wrong-direction", f"it {opposite}", values(maximize=not maximize)
    elif not claim.has_scale:
        yield "wrong-direction", "it takes -z", values(_with(points, MEAN, -points[:, MEAN]))
    yield "wrong-formula", "it returns the negative", -values()
    yield "wrong-formula", "it returns the exponential", np.exp(values())
    yield "wrong-formula", "it returns the logarithm", np.log(values())
    yield "wrong-formula", "it takes the log to base 10", values() / np.log(10)
    if "std" in claim.parameters:
        if case.settings.variance:
            yield (
                "wrong-formula",
                "it takes std, not a variance",
                values(_with(points, STD, std**2)),
            )
        else:
            root = _with(points, STD, np.sqrt(std))
            yield "wrong-formula", "it takes a variance, not std", values(root)
        yield "wrong-formula", "it leaves out log std", values() - np.log(std)
        yield "wrong-formula", "it adds log variance for log std", values() + np.log(std)
        yield "wrong-formula", "it leaves out the factor std", values() / std
    if "log_best" in claim.parameters:
        logged = _with(points, BEST, np.log(points[:, BEST]))
        if np.isfinite(logged).all():
            yield "wrong-formula", "it takes the incumbent, not its log", values(logged)
    if claim.variants == 1:
        for other in CLAIMS.values():
            if other is not claim and other.variants == 1 and other.has_scale:
                for direction in (maximize, not maximize):
                    text = f"it computes {other.name}" + f" and {opposite}" * (
                        direction != maximize
                    )
                    yield "wrong-formula", text, values(function=other.name, maximize=direction)


def _wrong_sign(sample: Sample) -> Finding | None:
    case = sample.case
    for column in np.flatnonzero(np.median(sample.errors, axis=0) * float(case.info.eps) > 1):
        expected = our_results(case, sample.points)[:, column]
        if np.allclose(sample.results[:, column], -expected, rtol=1e-4, atol=0):
            summary = f"wrong direction: {case.outputs[column]} has the opposite sign"
            shown = witness(sample, sample.points[0], int(column), sample.results[0, column])
            error = float(sample.errors[0, column])
            return Finding(case.label, "wrong-direction", "gradient", summary, error, witness=shown)
    return None


def mistaken(sample: Sample) -> Finding | None:
    """From a sample of ordinary probes alone."""
    case, errors = sample.case, sample.errors[:, 0]
    if sample.failures:
        return None
    if np.median(errors) * float(case.info.eps) < 1e-4:
        return _wrong_sign(sample)
    if _agreement(sample.results[:, 0], our_results(case, sample.points)[:, 0]) > 0.5:
        return None
    for kind, text, expected in _mistakes(case, sample.points):
        if _agreement(sample.results[:, 0], expected) >= 0.9:
            row = int(errors.argmax())
            summary = f"{kind.replace('-', ' ')} for {case.claim.name}: {text}"
            shown = witness_at(sample, row)
            return Finding(
                case.label,
                kind,
                "value",
                summary,
                float(errors[row]),
                witness=shown,
                probes=len(sample),
            )
    return None
