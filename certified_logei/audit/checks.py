"""Faults that are not the error of one result: of order, position, incumbent and inputs."""

from dataclasses import replace

import numpy as np

from certified_logei.audit import exact, hunt, probes
from certified_logei.audit.claims import STD, groups
from certified_logei.audit.findings import Finding, witness, witness_at
from certified_logei.audit.regions import Region
from certified_logei.audit.sample import FINE, Sample
from certified_logei.audit.target import FULL_ARRAYS, SCALARS, Failure

_LEAST_INVERSION_ULP = 16.0


def rounded_incumbent(sample: Sample) -> Finding | None:
    case, target = sample.case, sample.target
    if not {"best", "log_best"} & set(case.claim.parameters):
        return None
    if target.style == FULL_ARRAYS and case.dtype == "float32":
        return None  # the array that it asks for cannot hold a wider incumbent
    wide, narrow = probes.with_wide_incumbent(case)
    results, failures = target.evaluate(wide)
    if failures or not len(wide):
        return None
    errors, if_rounded = (exact.errors_of(case, at, results)[:, 0] for at in (wide, narrow))
    if not np.median(errors) > 16 * max(np.median(if_rounded), 1):
        return None
    row = int(errors.argmax())
    summary = f"rounds the incumbent to float32, which costs up to {errors[row]:.3g} ulp"
    shown = witness(sample, wide[row], 0, results[row, 0])
    # Beside float32 arrays NumPy, torch and JAX all do so by their own rules of promotion.
    fails = case.dtype == "float64"
    return Finding(
        case.label, "incumbent", "value", summary, float(errors[row]), Region(), shown, fails=fails
    )


def changed_input(sample: Sample) -> Finding | None:
    if not sample.target.changed:
        return None
    name, point = sample.target.changed
    shown = witness(sample, point, 0, sample.target.evaluate(point[None])[0][0, 0])
    shown = replace(shown, reproducer=f"{shown.reproducer}\nprint({name})")
    summary = f"writes into its argument {name}"
    return Finding(sample.case.label, "changed-input", "value", summary, witness=shown)


def failing_batch(sample: Sample) -> Finding | None:
    if not sample.target.batch_failure:
        return None
    failure, batch = sample.target.batch_failure
    shown = witness(sample, batch[0], 0, failure, batch)
    summary = f"raises on {len(batch)} inputs together, but on no part of them: {failure.message}"
    return Finding(sample.case.label, "batch", "value", summary, np.inf, witness=shown)


def position(sample: Sample) -> Finding | None:
    """Evaluate probes again, among other neighbours and alone, and compare the values."""
    case, target = sample.case, sample.target
    if target.style == SCALARS:
        return None
    rng = np.random.default_rng(case.settings.seed)
    ran = np.flatnonzero(sample.failed == FINE)
    worst: Finding | None = None
    rows = ran[max(groups(sample.points[ran]), key=len)] if len(ran) else ran
    moderate = rows[np.abs(sample.z[rows]) < 40]
    for size in (1, 1, 2, 3, 5, 8, 17, 33, 67, 131) * 2 if len(moderate) else ():
        batch = rng.choice(moderate if rng.random() < 0.7 else rows, size)
        again = target.attempt(sample.points[batch])
        if isinstance(again, Failure):
            continue
        first, second = sample.results[batch, 0], again[:, 0]
        moved = np.flatnonzero((first != second) & ~(np.isnan(first) & np.isnan(second)))
        if not len(moved):
            continue
        before = sample.errors[batch[moved], 0]
        after = exact.errors_of(case, sample.points[batch[moved]], again[moved])[:, 0]
        # Where the result is poor anyway, another rounding moves it far: that is no new fault.
        better, error = np.minimum(before, after), np.maximum(before, after)
        eps = float(case.info.eps)
        local = np.array([_local_error(sample, row) for row in batch[moved]])
        grave = (better <= sample.limits[0]) & (error > 8 * sample.limits[0])
        grave &= (error > 16 * local) | (error * eps > 1e-3) & (np.abs(sample.z[batch[moved]]) < 5)
        k = int(np.where(grave, error, -1 / (1 + better)).argmax())
        if worst is None or (grave[k] and (not worst.fails or error[k] > worst.error)):
            index, (a, b) = moved[k], (first[moved[k]], second[moved[k]])
            summary = (
                f"depends on position in the array: {float(b)!r} at index {index} of {size}, "
                f"{float(a)!r} elsewhere"
            )
            shown = witness(sample, sample.points[batch[index]], 0, b, sample.points[batch])
            worst = Finding(
                case.label,
                "position",
                "value",
                summary,
                float(error[k]),
                Region(),
                shown,
                fails=bool(grave[k]),
            )
    return worst


def _local_error(sample: Sample, row: int) -> float:
    """The typical error of the probes most like this one."""
    z, scale = np.arcsinh(sample.z), np.log(sample.points[:, STD])
    distance = np.abs(z - z[row]) + np.abs(scale - scale[row])
    return float(np.median(sample.errors[np.argsort(distance)[:9], 0]))


def with_inversions(sample: Sample, findings: list[Finding]) -> list[Finding]:
    """Add where a larger z scores lower, by far more than the target's usual error.

    An inversion inside a known fault joins that finding; the worst of the rest is its own.
    """
    rows = hunt.line(sample)
    rows = rows[np.isfinite(sample.results[rows, 0]) & np.isfinite(sample.errors[rows, 0])]
    if not sample.case.claim.increasing or len(rows) < 2:
        return findings
    values, z, errors = sample.results[rows, 0], sample.z[rows], sample.errors[rows, 0]
    logarithmic = sample.case.claim.name not in ("ei", "ei_lognormal", "log_pi")
    size = np.maximum(np.abs(values[1:]), 1.0 if logarithmic else float(sample.case.info.tiny))
    drops = -np.diff(values) / (size * float(sample.case.info.eps))
    drops = np.where(np.diff(z) > 0, np.minimum(drops, errors[1:] + errors[:-1]), 0)
    usual = np.quantile(errors[rows < sample.fixed], 0.9) if (rows < sample.fixed).any() else 0
    drops[drops <= max(_LEAST_INVERSION_ULP, 4 * min(usual, sample.limits[0]))] = 0

    def text(k: int) -> str:
        pair = f"z = {float(z[k + 1])!r} scores {drops[k]:.3g} ulp below z = {float(z[k])!r}"
        return f"order inversion: {pair}"

    result = []
    for finding in findings:
        if finding.channel == "value" and finding.kind == "error" and not finding.region.std[0]:
            covered = finding.region.covers(z, np.ones_like(z))
            inside = np.where(covered[1:] | covered[:-1], drops, 0)
            if inside.any():
                summary = f"{finding.summary}; {text(int(inside.argmax()))}"
                finding = replace(finding, summary=summary)
                drops[inside > 0] = 0
        result.append(finding)
    if drops.any():
        k = int(drops.argmax())
        row = int(rows[k + (errors[k + 1] > errors[k])])
        region = Region((float(z[k]), float(z[k + 1])))
        error, shown = float(sample.errors[row, 0]), witness_at(sample, row)
        result.append(
            Finding(sample.case.label, "order", "value", text(k), error, region, shown, fails=False)
        )
    return result
