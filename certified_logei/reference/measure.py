"""The error measure: how many ulp a computed value lies from the exact one."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from flint import arb
from numpy.typing import DTypeLike

from certified_logei.reference import functions, precision
from certified_logei.reference.formats import format_of
from certified_logei.reference.precision import DEFAULT_BITS, Number, working_precision
from certified_logei.reference.problems import enclose, incumbent
from certified_logei.reference.signatures import named_arguments

_WORKING_BITS = 192
_BEYOND_ANY_RANGE = 1000  # exp of this is far outside both formats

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


# For each function: the floor of its value, then of each derivative of NAME_grad.
FLOORS: dict[str, tuple[Floor, ...]] = {
    "log_h": (_one, _plain),
    "log_ei": (_one, _plain, _plain),
    "ei": (_plain, _plain, _plain),
    "log_pi": (_plain, _plain, _plain),
    "log_prob_between": (_one, _plain, _plain),
    "log_ei_lognormal": (_one_or_log_best, _plain, _plain),
    "ei_lognormal": (_exp_of_log, _plain, _plain),
    "log_constrained_ei": (_sum_of_logs,),
    "log_nei": (_one,),
}


def errors(
    name: str, computed: Any, *scalar_inputs: Any, dtype: DTypeLike, **keywords: Any
) -> tuple[float, ...]:
    """The error of each output of one call to function `name`, in that output's own measure.

    `computed` is what the call returned: a number, or a tuple for a name that ends in `_grad`.

    Examples
    --------
    >>> errors("log_ei_grad", (2**-52, 1.0, 0.0), 1.0, 0.0, 0.0, dtype="float64")
    (1.0, 0.0, 0.0)
    >>> errors("log_h", -808.29856835662, -40.0, dtype="float64")[0] <= 0.5
    True
    """
    arguments = named_arguments(name, scalar_inputs, keywords)
    floors = FLOORS[name.removesuffix("_grad")]
    if name.endswith("_grad") and len(floors) == 1:
        raise ValueError(f"{name} has no fixed number of outputs; call ulp_error on each.")
    outputs = enclose(name, keywords.get("bits", DEFAULT_BITS), **arguments)
    values = tuple(computed) if isinstance(computed, tuple | list) else (computed,)
    if len(values) != len(outputs):
        raise ValueError(f"{name} has {len(outputs)} outputs, but computed has {len(values)}.")
    with working_precision(_WORKING_BITS):
        return tuple(
            ulp_error(value, output, dtype, floor(arguments, outputs))
            for value, output, floor in zip(values, outputs, floors, strict=False)
        )
