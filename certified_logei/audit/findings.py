"""A finding, and the evidence that goes with it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from certified_logei.audit import exact, regions
from certified_logei.audit.claims import BEST, MEAN, STD, Array
from certified_logei.audit.grouping import Group
from certified_logei.audit.regions import Region
from certified_logei.audit.sample import ERROR, KINDS, NON_FINITE, Sample
from certified_logei.audit.target import SCALARS, Failure
from certified_logei.reference.precision import working_precision

_VECTOR = 64  # enough copies of a probe to reach a library's SIMD path


@dataclass(frozen=True)
class Witness:
    """One call that shows a fault. `inputs` maps each argument to (decimal, hex)."""

    probe: tuple[float, ...]
    z: float
    inputs: dict[str, tuple[str, str]]
    output: str
    result: str
    enclosure: str
    reproducer: str


@dataclass(frozen=True)
class Finding:
    """One fault. `error` is in ulp: the largest seen, inf without a number, 0 if none applies."""

    case: str
    kind: str
    channel: str
    summary: str
    error: float = 0.0
    region: Region = Region()  # noqa: RUF009 (it is frozen)
    witness: Witness | None = None
    probes: int = 1
    fails: bool = True  # without a baseline

    def __str__(self) -> str:
        lines = [f"{self.case}, {self.channel}, {self.region}: {self.summary}"]
        if self.witness:
            lines += [f"  {label}: {text}" for label, text in self.evidence()]
            lines += ["  reproducer:", "", self.witness.reproducer, ""]
        return "\n".join(lines)

    def evidence(self) -> list[tuple[str, str]]:
        shown = self.witness
        if shown is None:
            return []
        rows = [(name, f"{text} = {bits}") for name, (text, bits) in shown.inputs.items()]
        rows += [] if "z" in shown.inputs else [("z", f"{shown.z:.10g}")]
        rows += [(f"{shown.output} returned", shown.result), ("exact", shown.enclosure)]
        return [*rows, ("error", f"{self.error:.3g} ulp")] if self.error else rows


def _written(value: Any, form: Any) -> str:
    if isinstance(value, list | tuple) or np.ndim(value):
        return f"[{', '.join(_written(item, form) for item in value)}]"
    return str(form(float(value)))


def witness(
    sample: Sample, point: Array, column: int, result: float | Failure, batch: Array | None = None
) -> Witness:
    """The evidence at one probe. The reproducer calls the target on `batch`."""
    case, target, alone = sample.case, sample.target, point[None]
    if batch is None:
        batch = alone
        again = target.attempt(alone)
        same = (
            type(again) is type(result)
            if isinstance(again, Failure) or isinstance(result, Failure)
            else np.array_equal(again[0, column], result, equal_nan=True)
        )
        if not same and target.style != SCALARS:
            batch = np.repeat(alone, _VECTOR, axis=0)
    given = case.one_of(case.arguments(alone, as_variance=case.settings.variance), 0)
    judged = exact.enclosures(case, case.one_of(case.arguments(alone), 0))[column]
    with working_precision(128):
        enclosure = judged[0].str(22) if judged else "not defined"
    return Witness(
        tuple(point.tolist()),
        float(case.z(alone)[0]),
        {
            name: (_written(value, repr), _written(value, float.hex))
            for name, value in zip(case.parameters, given, strict=True)
        },
        case.outputs[column],
        result.message if isinstance(result, Failure) else repr(float(result)),
        enclosure if len(enclosure) < 200 else "beyond the range of every format",
        target.reproducer(batch),
    )


def witness_at(sample: Sample, row: int, channel: str = "value") -> Witness:
    column = int(sample.columns(channel)[row])
    result = sample.failures.get(row, sample.results[row, column])
    return witness(sample, sample.points[row], column, result)


def describe(sample: Sample, group: Group) -> Finding:
    kind, shown = KINDS[group.kind], witness_at(sample, group.worst, group.channel)
    if group.kind == ERROR:
        summary = f"off by up to {group.error:.3g} ulp"
        clamp = _clamp(sample, group.worst) if group.channel == "value" else None
        if clamp:
            kind, summary = "clamp", f"{clamp}; {summary}"
        elif not math.isfinite(group.error):
            summary = f"returns {shown.result} where the exact value is {shown.enclosure}"
    elif group.kind == NON_FINITE:
        results = sample.results[group.rows, sample.columns(group.channel)[group.rows]]
        names = sorted({"NaN" if math.isnan(x) else f"{x:+}" for x in results})
        summary = f"returns {' or '.join(names)}"
    else:
        summary = ("raises " if kind == "raises" else "") + shown.result
    if group.scale == regions.ZERO:
        kind, summary = "zero-std", f"misses the limit at std = 0: {summary}"
    elif group.scale == regions.DISTANT:
        summary += ", with a large incumbent"
    label, count = sample.case.label, len(group.rows)
    return Finding(label, kind, group.channel, summary, group.error, group.region, shown, count)


def _clamp(sample: Sample, row: int) -> str | None:
    """Name a clamp if the result stands still while an input moves the exact value."""
    case, point, result = sample.case, sample.points[row], sample.results[row, 0]
    if not point[STD]:
        return None

    def ignores(column: int) -> bool:
        moved = np.repeat(point[None], 2, axis=0)
        if column == STD:
            moved[:, STD] *= (1 / 16, 4)
        else:
            moved[:, MEAN] += (
                max(abs(point[MEAN] - point[BEST]), point[STD]) * np.array([-1, 1]) / 4
            )
        moved[:, MEAN] = moved[:, MEAN].astype(case.dtype)
        moved[:, STD] = case.representable_std(moved[:, STD])
        moved = moved[case.admits(moved) & (moved[:, column] != point[column])]
        return bool((sample.target.evaluate(moved)[0][:, 0] == result).any())

    if result == 0:
        return None  # underflow or cancellation, more likely
    scale = regions.scales(case, point[None])[0]
    flat_in_z = scale == regions.USUAL and ignores(MEAN)
    if scale in (regions.SMALL, regions.LARGE) and ignores(STD):
        return "a clamp or jitter on std: the result ignores it"
    return f"a clamp: the result stays at {result:.6g} while z moves" if flat_in_z else None
