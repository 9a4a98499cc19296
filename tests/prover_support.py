"""What the tests of the prover share: from an input to the cell that holds it."""

import functools
import itertools
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from flint import arb

from certified_logei import reference
from certified_logei.certify import family_probes, probes
from certified_logei.certify.contracts import SUMMARIES
from certified_logei.certify.execution import Execution
from certified_logei.certify.interpreter import interpret
from certified_logei.certify.interval import PRECISION, Infeasible, Interval
from certified_logei.certify.interval_theorems import RELATIVE_FLOOR
from certified_logei.certify.theorems import THEOREMS
from certified_logei.reference import measure
from certified_logei.reference.precision import working_precision
from certified_logei_kernels import catalog

CORE = ("log_h", "log_ei", "ei", "log_pi")
LOGNORMAL, BETWEEN = "log_ei_lognormal", "log_prob_between"


@pytest.fixture(autouse=True)
def provers_precision():
    with working_precision(PRECISION):
        yield


def theorem_of(family, maximize=True):
    for theorem in (theorem for theorem in THEOREMS if theorem.family == family):
        program = theorem.program(64)
        if program.digest == catalog.program(program.name, 64, maximize).digest:
            return theorem
    raise AssertionError(f"no theorem is about {family} with maximize={maximize}")


def hard_inputs(program, seed, count):
    """A column for each input of a kernel; ordinary numbers for a step of a composed function."""
    names, dtype = tuple(node.detail for node in program.inputs), program.format.name
    rng = np.random.default_rng(seed)
    if names == ("z",):
        return [probes.hard_z(rng, count, dtype)]
    probe = {
        ("mean", "std", "best"): probes.hard_inputs,
        ("mean", "std", "log_best"): family_probes.lognormal_inputs,
        ("mean", "std", "lower", "upper"): family_probes.interval_inputs,
    }.get(names)
    return probe(seed, count, dtype) if probe else [rng.normal(0, 30, count) for _ in names]


def errors_seen(program, inputs, maximize=True):
    """Each output's error in ulp, by the interpreter and Arb."""
    named = {node.detail: x for node, x in zip(program.inputs, inputs, strict=True)}
    named |= {"maximize": maximize} if catalog.has_direction(program.name) else {}
    results = interpret(program, inputs)
    errors = measure.errors(program.name, results, dtype=program.format.name, **named)
    if program.name == BETWEEN and program.format.bits == 64:  # the second claim is relative
        exact = reference.log_prob_between(*inputs)
        errors += (measure.ulp_error(results[0], exact, program.format.name, RELATIVE_FLOOR),)
    return errors


def ball(x):
    x = Fraction(x)
    return arb(x.numerator) / x.denominator


def _variables(family, maximize, mean, std=1.0, *ends):
    """The exact value of each variable that a region of this family may use."""
    std = Fraction(std)
    gaps = [Fraction(mean) - Fraction(end) for end in ends or [0] if math.isfinite(end)]
    if family == BETWEEN:
        lower, upper = ends
        lengths = [(mean, lower), (upper, mean)]
        if not lower <= mean <= upper:
            lengths = [(lower, mean) if mean < lower else (mean, upper), (upper, lower)]
        return {
            name: (Fraction(pair[0]) - Fraction(pair[1])) / (std or 1)
            for name, pair in zip("ab", lengths, strict=True)
            if all(map(math.isfinite, pair))
        }
    (gap,) = gaps
    if not std:
        return {"gap": abs(gap), "g": abs(gap)}
    if family == LOGNORMAL:
        y = -gap / std if maximize else gap / std + std
        return {"x": y - std, "p": std - y, "q": abs(y), "g": -y * std, "s": std}
    return {"a": abs(gap) / std, "std": std}


def _admits(region, inputs):
    """Whether the inputs that the region hands to the kernel may be these."""
    run = Execution(SUMMARIES, [])
    atoms = {
        name: run.algebra.atom(Interval.of(2 ** arb(low), 2 ** arb(high)))
        for name, (low, high) in region.box.items()
    }
    try:
        given = list(zip(region.problem(run, **atoms).inputs, inputs, strict=True))
    except Infeasible:
        return False
    if any(repr(v.known) != repr(x) for v, x in given if v.known is not None or math.isinf(x)):
        return False
    pairs = [(v.range, ball(x)) for v, x in given if math.isfinite(x)]
    places = [(v, x) for v, x in given[:1] + given[2:] if math.isfinite(x)]  # all but std
    for (v, x), (w, y) in itertools.combinations(places, 2):
        pairs.append(((v.form - w.form).range(), ball(Fraction(x) - Fraction(y))))
    return not any(x < values.lower or x > values.upper for values, x in pairs)


@functools.cache
def _regions(regions, bits):
    return regions(catalog.FORMAT_BY_BITS[bits])


def _cut(region, at, reach):
    box = {k: (max(a, at[k] - reach), min(b, at[k] + reach)) for k, (a, b) in region.box.items()}
    return replace(region, box=box)


def region_around(theorem, bits, inputs, reach, maximize=True):
    """The part of one of the theorem's regions within a factor 2**reach of these inputs."""
    sizes = _variables(theorem.family, maximize, *inputs)
    at = {k: math.log2(x.numerator) - math.log2(x.denominator) for k, x in sizes.items() if x > 0}
    # Regions with more variables come first: one that is left out must be exactly 0.
    for region in sorted(_regions(theorem.regions, bits), key=lambda region: -len(region.box)):
        inside = all(k in at and low <= at[k] <= high for k, (low, high) in region.box.items())
        if inside and _admits(_cut(region, at, 1e-10), inputs):
            return _cut(region, at, reach)
    raise AssertionError(f"no region of {theorem.family} holds {inputs}")
