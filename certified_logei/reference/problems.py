"""From a function's name and a caller's arguments to a checked formula, ready to refine."""

import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from flint import arb

from certified_logei.reference import improvement, lognormal, probability
from certified_logei.reference.formats import FLOAT64, Format
from certified_logei.reference.precision import DEFAULT_BITS, Number, exact, refine
from certified_logei.reference.split import Outputs, ball

Formula = Callable[[], Outputs]
CONSTRAINT_FIELDS = ("mean", "std", "lower", "upper")

_MODULES = {
    improvement: ("log_h", "log_ei", "ei", "log_nei"),
    probability: ("log_pi", "log_prob_between", "log_constrained_ei"),
    lognormal: ("log_ei_lognormal", "ei_lognormal"),
}
FORMULAS: dict[str, Callable[..., Outputs]] = {
    name + suffix: getattr(module, name + suffix)
    for module, names in _MODULES.items()
    for name in names
    for suffix in ("", "_grad")
}


def checked(label: str, value: Number, index: Sequence[int] = ()) -> arb:
    """`value` as an exact ball, if it is valid for the argument that `label` ends in."""
    try:
        number = exact(value)
    except TypeError as error:
        raise TypeError(f"{_place(label, index)}: {error}.") from None
    if number.is_nan():
        reason = "it must be a number"
    elif not number.is_exact():
        reason = "a ball must have radius 0"
    elif not number.is_finite() and not label.endswith(("lower", "upper")):
        reason = "it must be finite"
    elif label.endswith("std") and number < 0:
        reason = (
            "a standard deviation cannot be negative. Clip the variance at 0 before its square root"
        )
    else:
        return number
    raise ValueError(f"{_place(label, index)} is {value}; {reason}.")


def rounded_log(best: Number, index: Sequence[int] = ()) -> arb:
    """What `best=` stands for in the lognormal forms: its log, correctly rounded to float64."""
    number = checked("best", best, index)
    if not number > 0:
        raise ValueError(
            f"{_place('best', index)} is {best}; a model of log y needs a positive incumbent. "
            "Shift the objective, or use log_ei."
        )
    (word,) = round_outputs(lambda: (number.log(),), FLOAT64)
    return exact(struct.unpack("<d", word.to_bytes(8, "little"))[0])


def constraint_fields(position: int, constraint: Sequence[Any]) -> dict[str, Any]:
    """One constraint's four entries, by their labels."""
    if not hasattr(constraint, "__len__") or len(constraint) != len(CONSTRAINT_FIELDS):
        raise ValueError(f"constraints[{position}] must be (mean, std, lower, upper).")
    labels = (f"constraints[{position}].{field}" for field in CONSTRAINT_FIELDS)
    return dict(zip(labels, constraint, strict=True))


def incumbent(arguments: Mapping[str, Any]) -> arb:
    """The exact log_best of a lognormal form."""
    best, log_best = arguments.get("best"), arguments.get("log_best")
    if (best is None) == (log_best is None):
        raise TypeError("give exactly one of best= (the incumbent y*) and log_best= (its log).")
    return rounded_log(best) if log_best is None else checked("log_best", log_best)


def bind(name: str, arguments: Mapping[str, Any]) -> Formula:
    """Check the arguments of function `name`, and fix them in its formula."""
    values: list[Any]
    if name.startswith("log_h"):
        return partial(FORMULAS[name], checked("z", arguments["z"]))
    if name.startswith("log_prob_between"):
        return partial(FORMULAS[name], *_interval({f: arguments[f] for f in CONSTRAINT_FIELDS}))
    if name.startswith("log_nei"):
        values = _terms({label: arguments[label] for label in ("mean", "std", "best")})
    else:
        values = [
            checked("mean", arguments["mean"]),
            checked("std", arguments["std"]),
            incumbent(arguments) if "lognormal" in name else checked("best", arguments["best"]),
        ]
    if "constraints" in arguments:
        constraints = enumerate(arguments["constraints"])
        values.append([_interval(constraint_fields(*each)) for each in constraints])
    maximize = arguments["maximize"]
    if not isinstance(maximize, bool | np.bool_):
        raise TypeError(f"maximize is {maximize!r}; it must be True or False.")
    return partial(FORMULAS[name], *values, 1 if maximize else -1)


def enclose(name: str, bits: int, **arguments: Any) -> tuple[arb, ...]:
    """Every output of function `name`, each exact or with `bits` bits of relative accuracy."""
    formula = bind(name, arguments)

    def attempt() -> tuple[arb, ...] | None:
        balls = tuple(map(ball, formula()))
        for each in balls:
            if each.is_nan() or not (each.is_exact() or each.rel_accuracy_bits() >= bits):
                return None
        return balls

    return refine(attempt, bits, lambda: f"{name} of {arguments}")


def round_outputs(formula: Formula, target: Format) -> list[int]:
    """The bits of every output of `formula`, correctly rounded."""

    def attempt() -> list[int] | None:
        words = [target.word(output) for output in formula()]
        return None if None in words else [word for word in words if word is not None]

    return refine(attempt, DEFAULT_BITS, lambda: f"the rounding of {formula}")


def _place(label: str, index: Sequence[int]) -> str:
    return f"{label}{list(index)}" if index else label


def _interval(fields: Mapping[str, Number]) -> list[arb]:
    numbers = [checked(label, value) for label, value in fields.items()]
    if numbers[2] > numbers[3]:
        lower, upper = (f"{label} is {value}" for label, value in list(fields.items())[2:])
        raise ValueError(f"{lower} but {upper}; an interval needs lower <= upper.")
    return numbers


def _terms(arguments: Mapping[str, Any]) -> list[list[arb]]:
    """log_nei's arguments as lists of one length."""
    columns = []
    for label, values in arguments.items():
        rank = np.ndim(values)
        if rank > 1:
            raise ValueError(f"{label} has {rank} axes; give one, or use reference.rounded.")
        columns.append(
            [checked(label, value, (i,)) for i, value in enumerate(values)]
            if rank
            else [checked(label, values)]
        )
    lengths = [len(column) for column in columns]
    count = max(lengths)
    if 0 in lengths or not set(lengths) <= {1, count}:
        raise ValueError(
            f"mean, std and best have lengths {lengths}; log_nei needs the same number of terms "
            "in each, at least one, or a scalar."
        )
    return [column * (count // len(column)) for column in columns]
