"""The error measure: how many ulp a computed value lies from the exact one."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from flint import arb
from numpy.typing import DTypeLike

from certified_logei.reference import functions, precision
from certified_logei.reference.formats import format_of
from certified_logei.reference.precision import DEFAULT_BITS, Number, working_precision
from certified_logei.reference.problems import CONSTRAINT_FIELDS, enclose, incumbent
from certified_logei.reference.signatures import named_arguments

_WORKING_BITS = 192
_BEYOND_ANY_RANGE = 1000  # exp of this is far outside both formats
_NEI_IN_LOGS = 512  # up to this |log_nei|, EIs are summed directly

# From a call's arguments by name and its exact outputs, to the floor of one output's scale.
Floor: TypeAlias = Callable[[Mapping[str, Any], Sequence[arb]], Number]


def ulp_error(computed: Number, exact: arb, dtype: DTypeLike, floor: Number = 0.0) -> float:
    """An upper bound of |computed - exact|, in ulp of max(floor, |exact|) in `dtype`.

    An ulp is never less than the spacing of subnormals. An infinity of the right sign counts as
    the distance from the exact value to the largest finite number, and as 0 beyond that. NaN, or
    a miss of an exact infinity, gives inf.

    Examples
    --------
    >>> ulp_error(1 + 2**-51, arb(1), "float64")
    2.0
    >>> ulp_error(2**-23, arb(0), "float32", floor=1.0)
    1.0
    """
    target, value = format_of(dtype), precision.exact(computed)
    if value.is_nan() or not exact.is_finite():
        return 0.0 if value == exact else math.inf
    with working_precision(_WORKING_BITS):
        if value.is_finite():
            distance = (value - exact).abs_upper()
        elif exact > 0 if value > 0 else exact < 0:
            distance = (target.largest - exact.abs_lower()).upper()
        else:
            return math.inf
        if distance <= 0:
            return 0.0
        least, size = precision.exact(floor).lower(), exact.abs_lower()
        scale = least if least > size else size
        spacing = target.ulp_exponent(*(int(part) for part in scale.man_exp()))
        bound = (distance * arb((1, -spacing))).upper()
    nearest = float(bound)
    return nearest if precision.exact(nearest) >= bound else math.nextafter(nearest, math.inf)


def _plain(arguments: Mapping[str, Any], outputs: Sequence[arb]) -> Number:
    return 0.0


def _one(arguments: Mapping[str, Any], outputs: Sequence[arb]) -> Number:
    return 1.0


def _one_or_log_best(arguments: Mapping[str, Any], outputs: Sequence[arb]) -> Number:
    return incumbent(arguments).max(arb(1))


def _exp_of_log(arguments: Mapping[str, Any], outputs: Sequence[arb]) -> Number:
    """An absolute error in log EI is a relative one in EI, so EI takes on its log's scale."""
    log_size = abs(outputs[0].log())
    if not log_size < _BEYOND_ANY_RANGE:
        return 0.0
    return outputs[0] * log_size.max(_one_or_log_best(arguments, outputs))


def _sum_of_logs(arguments: Mapping[str, Any], outputs: Sequence[arb]) -> Number:
    objective = {label: value for label, value in arguments.items() if label != "constraints"}
    terms = [functions.log_prob_between(*each) for each in arguments["constraints"]]
    total = sum(map(abs, terms), abs(functions.log_ei(**objective)))
    return total.max(arb(1))


def _lognormal_d_std(arguments: Mapping[str, Any], outputs: Sequence[arb]) -> Number:
    """Minimising with z > 0, d_std changes sign. Its negative term is min(z, std) |d_mean|."""
    std, gap = (
        precision.exact(arguments["std"]),
        incumbent(arguments) - precision.exact(arguments["mean"]),
    )
    if arguments["maximize"] or not (gap > 0 and std > 0):
        return 0.0
    return std.min(gap / std) * abs(outputs[1])


def _interval(arguments: Mapping[str, Any]) -> list[arb] | None:
    """(std, mean - lower, upper - mean), unless the interval is a half-line or std is 0."""
    mean, std, lower, upper = (precision.exact(arguments[name]) for name in CONSTRAINT_FIELDS)
    bounded = lower.is_finite() and upper.is_finite() and std > 0
    return [std, mean - lower, upper - mean] if bounded else None


def _interval_d_mean(arguments: Mapping[str, Any], outputs: Sequence[arb]) -> Number:
    """It changes sign at the centre. There, moving an end by one ulp of its distance a from the
    mean moves d_mean by about an ulp of a |d_std|, with a in deviations.
    """
    if (interval := _interval(arguments)) is None or not (interval[1] > 0 and interval[2] > 0):
        return 0.0
    return (interval[1].min(interval[2]) / interval[0]).min(arb(1)) * abs(outputs[2])


def _interval_d_std(arguments: Mapping[str, Any], outputs: Sequence[arb]) -> Number:
    """It is (E[Z**2] - 1) / std over the interval, which changes sign if the mean is outside."""
    if (interval := _interval(arguments)) is None or (interval[1] >= 0 and interval[2] >= 0):
        return 0.0
    return 1 / interval[0]


def _row_floors(name: str, arguments: Mapping[str, Any], outputs: Sequence[arb]) -> list[Number]:
    """The floor of every output, in the order of `enclose`."""
    floors = [
        floor(arguments, outputs) for floor in FLOORS[name.removesuffix("_grad")][: len(outputs)]
    ]
    if name == "log_nei_grad":
        # Where the sum of EIs leaves float64, each weight is the exponential of a rounded log.
        size = abs(outputs[0])
        floors += [
            abs(each) * size if size.is_finite() and size > _NEI_IN_LOGS else 0.0
            for each in outputs[1:]
        ]
    elif name == "log_constrained_ei_grad":
        floors += [0.0, 0.0]
        for k, constraint in enumerate(arguments["constraints"]):
            fields = dict(zip(CONSTRAINT_FIELDS, constraint, strict=True))
            own = [outputs[0], *outputs[3 + 2 * k : 5 + 2 * k]]
            floors += [floor(fields, own) for floor in FLOORS["log_prob_between"][1:]]
    return floors


def _flattened(computed: Any) -> list[Any]:
    if isinstance(computed, tuple | list) or np.ndim(computed):
        return [number for part in computed for number in _flattened(part)]
    return [computed]


# For each function: the floor of its value, then of each derivative of NAME_grad.
FLOORS: dict[str, tuple[Floor, ...]] = {
    "log_h": (_one, _plain),
    "log_ei": (_one, _plain, _plain),
    "ei": (_plain, _plain, _plain),
    "log_pi": (_plain, _plain, _plain),
    "log_prob_between": (_one, _interval_d_mean, _interval_d_std),
    "log_ei_lognormal": (_one_or_log_best, _plain, _lognormal_d_std),
    "ei_lognormal": (_exp_of_log, _plain, _lognormal_d_std),
    "log_constrained_ei": (_sum_of_logs,),
    "log_nei": (_one,),
}


def errors(
    name: str, computed: Any, *scalar_inputs: Any, dtype: DTypeLike, **keywords: Any
) -> tuple[float, ...]:
    """The error of each output of one call to function `name`, in that output's own measure.

    `computed` is what the call returned: a number, or a tuple for a name that ends in `_grad`.
    The errors of nested or array-valued derivatives follow one another in one tuple.

    Examples
    --------
    >>> errors("log_ei_grad", (2**-52, 1.0, 0.0), 1.0, 0.0, 0.0, dtype="float64")
    (1.0, 0.0, 0.0)
    >>> errors("log_h", -808.29856835662, -40.0, dtype="float64")[0] <= 0.5
    True
    """
    arguments = named_arguments(name, scalar_inputs, keywords)
    outputs = enclose(name, keywords.get("bits", DEFAULT_BITS), **arguments)
    values = _flattened(computed)
    if len(values) != len(outputs):
        raise ValueError(f"{name} has {len(outputs)} outputs, but computed has {len(values)}.")
    with working_precision(_WORKING_BITS):
        return tuple(
            ulp_error(value, output, dtype, floor)
            for value, output, floor in zip(
                values, outputs, _row_floors(name, arguments, outputs), strict=True
            )
        )
