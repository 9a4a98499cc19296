"""Runs the theorems, and gathers what they proved beside the worst errors seen."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from certified_logei import _jobs, bounds
from certified_logei.certify import composed, samples, smoothing, three_branch, thresholds
from certified_logei.certify.interval import PRECISION, rounded_up
from certified_logei.certify.search import Cover, ProofFailure, prove_region
from certified_logei.certify.theorems import THEOREMS
from certified_logei.reference.precision import working_precision
from certified_logei_kernels import catalog
from certified_logei_kernels.caching import source_digest
from certified_logei_kernels.float_mode import default_float_mode

SAMPLED_LIMIT = 256
Json = dict[str, Any]


def _prove(index: int, bits: int, piece: int) -> Cover:
    theorem = THEOREMS[index]
    program = theorem.program(bits)
    with working_precision(PRECISION):
        region = theorem.regions(program.format)[piece]
        return prove_region(program, region, theorem.claims[bits], theorem.polish)


def _checks() -> list[tuple[str, float]]:
    return thresholds.checks() + three_branch.checks() + smoothing.checks()


def _call(task: Callable[[], Any]) -> Any:
    with default_float_mode():
        return task()


def _proved(family: str, bits: int, results: dict[Any, Any]) -> Json:
    """An entry for each output that the family's theorems speak of."""
    outputs: Json = {}
    for index, theorem in enumerate(THEOREMS):
        if theorem.family != family or bits not in theorem.claims:
            continue
        program, branches = theorem.program(bits), dict[str, Cover]()
        theorem.covers(program)
        for piece, region in enumerate(theorem.regions(program.format)):
            cover = results[index, bits, piece]
            branches.setdefault(region.branch, Cover()).include(cover.bounds, cover.cells)
        if not all(cover.bounds for cover in branches.values()):
            raise ProofFailure(f"a branch of {family} holds no input")
        names = theorem.outputs or bounds.output_names(family)
        for output, claim in enumerate(theorem.claims[bits]):
            entry = outputs.setdefault(
                names[output], {"kind": "proved", "bound": 0, "branches": {}}
            )
            entry["bound"] = max(entry["bound"], claim)
            for branch, cover in branches.items():
                ulps, budget = cover.bounds[output]
                ulps = max(ulps, entry["branches"].get(branch, {}).get("bound", 0))
                entry["branches"][branch] = {
                    "bound": min(rounded_up(ulps), claim),
                    "budget": {k: rounded_up(x) for k, x in sorted(budget.items()) if x > 0.005},
                    "cells": cover.cells,
                }
    return outputs


def _add_samples(family: str, outputs: Json, seen: dict[Any, samples.Seen]) -> None:
    """Hold every error seen against its bound."""
    for (index, branch), (ulps, inputs) in sorted(seen.items()):
        name = bounds.output_names(family)[index]
        entry = outputs.setdefault(
            name, {"kind": "sampled", "bound": SAMPLED_LIMIT, "branches": {}}
        )
        row = entry["branches"].setdefault(branch, {"bound": entry["bound"]})
        # The reference's own radius can show as an error where the result is exact.
        if not ulps <= row["bound"] + 2.0**-20:
            raise ProofFailure(
                f"{family}'s {name} is {ulps:.3g} ulp off at {inputs}, "
                f"which is over its bound of {row['bound']}"
            )
        # As text, because JSON has no infinity.
        text = ", ".join(f"{key}={value!r}" for key, value in inputs.items())
        row["seen"] = {"ulps": round(ulps, 2), "at": text}


def _with_parts(families: Iterable[str]) -> list[str]:
    wanted = {part for family in families for part in (family, *composed.PARTS.get(family, ()))}
    return [name for name in (*composed.STEPS, *bounds.FAMILIES) if name in wanted]


def certify(
    functions: Sequence[str] | None = None,
    dtypes: Sequence[DTypeLike] = ("float64", "float32"),
    *,
    executor: Executor | None = None,
    progress: bool = False,
) -> Json:
    """Prove the error bounds of the installed kernels, and return the certificate.

    Parameters
    ----------
    functions
        Names such as "log_ei"; each comes with its gradient and its parts. The default is all.
    executor
        Any `concurrent.futures` executor. Threads gain nothing, since Arb's precision is global.

    Raises
    ------
    ProofFailure
        If a claim is not proved, or an error seen is over its bound.

    Examples
    --------
    >>> certify(["log_h"], ["float32"])["functions"]["log_h"]["float32"]["value"]["kind"]
    'proved'
    """
    families = _with_parts(map(bounds.family_of, functions or bounds.FAMILIES))
    widths = {bounds.format_bits(np.dtype(dtype)) for dtype in dtypes}
    if "log_nei" in families:
        widths.add(64)  # it works in float64 whatever the format
    tasks: dict[Any, Callable[[], Any]] = {"checks": _checks}
    for bits in sorted(widths, reverse=True):
        for index, theorem in reversed(list(enumerate(THEOREMS))):  # the longest first
            if theorem.family in families and bits in theorem.claims:
                for piece in range(len(theorem.regions(catalog.FORMAT_BY_BITS[bits]))):
                    tasks[index, bits, piece] = partial(_prove, index, bits, piece)
        for family in filter(samples.CALLS.__contains__, families):
            tasks[family, bits] = partial(samples.worst_seen, family, bits)
    label = "proving" if progress else None
    results = dict(
        zip(tasks, _jobs.run_all(_call, list(tasks.values()), executor, label), strict=True)
    )

    found: Json = {}
    for family in families:
        found[family] = {}
        for bits in sorted(widths, reverse=True):
            outputs = _proved(family, bits, results)
            if family in composed.FUNCTIONS:
                outputs["value"] = composed.entry(family, bits, found)
            if outputs:
                _add_samples(family, outputs, results.get((family, bits), {}))
                found[family][f"float{bits}"] = outputs
    return {
        "kernel_source": source_digest(),
        "functions": found,
        "checks": [{"what": what, "bound": bound} for what, bound in results["checks"]],
    }
