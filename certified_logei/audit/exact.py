"""Errors against Arb. Only this runs on an executor, so a target need not be picklable."""

from concurrent.futures import Executor
from typing import Any

import numpy as np
from flint import arb

from certified_logei import reference
from certified_logei._batch_arguments import TAU_MAX
from certified_logei._jobs import run_all
from certified_logei.audit.claims import STD, Array, groups
from certified_logei.audit.settings import Case
from certified_logei.reference import measure
from certified_logei.reference.precision import exact, working_precision
from certified_logei_kernels.float_mode import default_float_mode

_BITS = 192
_CHUNK = 500
_UNRESOLVED = 2.0**-20  # from this spacing of log EI on, its rounding can reorder the terms


def _flat(value: Any) -> list[arb]:
    nested = isinstance(value, list | tuple | np.ndarray)
    return [ball for item in value for ball in _flat(item)] if nested else [value]


def enclosures(case: Case, arguments: list[Any]) -> list[tuple[arb, Any] | None]:
    """For each output of one probe, its exact value and the floor of its ulp; None if unjudged."""
    claim, settings = case.claim, case.settings
    named = dict(zip(claim.parameters, arguments, strict=True))
    if claim.directed:
        named["maximize"] = settings.maximize
    name = claim.name + "_grad" * settings.grad
    balls = _flat(getattr(reference, name)(**named))
    with working_precision(_BITS):
        floors: list[Any] = (
            _floors_of_weights(balls, TAU_MAX)
            if "samples" in named
            else measure._row_floors(name, named, balls)
        )
        if claim.name == "log_nei" and abs(balls[0]) * float(case.info.eps) > _UNRESOLVED:
            floors = _floors_of_weights(balls, 1.0)
        # The derivatives in a constraint's own mean and std are not audited.
        del balls[len(case.outputs) :], floors[len(case.outputs) :]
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


def _floors_of_weights(balls: list[arb], tau: float) -> list[Any]:
    """A term's weight is exp(a difference of logs / tau), which magnifies their rounding."""
    total = sum(map(abs, balls[1:])) * abs(balls[0]).max(arb(1)) / tau
    return [1.0] + [total if total.is_finite() else 0.0] * (len(balls) - 1)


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
