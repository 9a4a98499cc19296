"""Errors against Arb. Only this runs on an executor, so a target need not be picklable."""

from concurrent.futures import Executor
from typing import Any

import numpy as np
from certified_logei_kernels.float_mode import default_float_mode
from flint import arb

from certified_logei import reference
from certified_logei._jobs import run_all
from certified_logei.audit.claims import STD, Array, groups
from certified_logei.audit.settings import Case
from certified_logei.reference import measure
from certified_logei.reference.precision import exact, working_precision

_BITS = 192
_CHUNK = 500
_DEFAULT_TAU_MAX = 1e-2


def _flat(value: Any) -> list[arb]:
    nested = isinstance(value, list | tuple | np.ndarray)
    return [ball for item in value for ball in _flat(item)] if nested else [value]


def enclosures(case: Case, arguments: list[Any]) -> list[tuple[arb, Any] | None]:
    """For each output of one probe, its exact value and the floor of its ulp; None if unjudged."""
    claim, settings = case.claim, case.settings
    named = dict(zip(claim.parameters, arguments, strict=True))
    if claim.directed:
        named["maximize"] = settings.maximize
    function = getattr(reference, claim.name + "_grad" * settings.grad)
    balls = _flat(function(**named))[: len(case.outputs)]
    rules = measure.FLOORS.get(claim.name, measure.FLOORS["log_ei"])
    with working_precision(_BITS):
        floors: list[Any] = [rule(named, balls) for rule in rules[: len(balls)]]
        floors += [0.0] * (len(balls) - len(floors))
        if claim.terms > 1 and settings.grad:
            floors[1:] = _floors_of_terms(claim.terms, balls, "samples" in named)
        point_mass = "std" in named and not np.all(named["std"])
        if settings.variance and settings.grad and not point_mass:
            twice_std = 2 * exact(np.ravel(named["std"])[0])
            for k in range(1 + claim.terms, len(balls)):
                balls[k], floors[k] = balls[k] / twice_std, exact(floors[k]) / twice_std
    judged: list[tuple[arb, Any] | None] = list(zip(balls, floors, strict=True))
    if point_mass:  # an infinite or one-sided limit of a derivative is a convention
        smooth = all(ball.is_finite() for ball in balls) and not settings.variance
        if not smooth or any(np.any(named["mean"] == x) for x in arguments[2:] if type(x) is float):
            judged[1:] = [None] * (len(judged) - 1)
    return judged


def _floors_of_terms(terms: int, balls: list[arb], smoothed: bool) -> list[Any]:
    """A term's weight is the exp of a difference of logs, so it takes on their absolute error."""
    scale = abs(balls[0]).max(arb(1)) / (_DEFAULT_TAU_MAX if smoothed else 1)
    floors: list[Any] = []
    for start in range(1, len(balls), terms):
        total = sum(map(abs, balls[start : start + terms])) * scale
        floors += [total if total.is_finite() else 0.0] * terms
    return floors


def _errors(task: tuple[Case, Array, Array]) -> Array:
    case, points, results = task
    errors = np.zeros(results.shape)
    with default_float_mode(), np.errstate(all="ignore"):
        for rows in groups(points):
            arguments = case.arguments(points[rows])
            for index, row in enumerate(rows):
                for k, judged in enumerate(enclosures(case, case.one_of(arguments, index))):
                    if judged:
                        ball, floor = judged
                        errors[row, k] = measure.ulp_error(results[row, k], ball, case.dtype, floor)
    # A number, however wrong, must not read as a NaN or an infinity does.
    finite = np.isfinite(results) & (points[:, STD, None] > 0)
    return np.where(finite, np.minimum(errors, 1e300), errors)


def errors_of(case: Case, points: Array, results: Array, executor: Executor | None = None) -> Array:
    """Upper bounds on the error of each result, in ulp."""
    if executor is None or len(points) < 2 * _CHUNK:
        return _errors((case, points, results))
    cuts = range(0, len(points), _CHUNK)
    tasks = [(case, points[k : k + _CHUNK], results[k : k + _CHUNK]) for k in cuts]
    return np.concatenate(run_all(_errors, tasks, executor))
