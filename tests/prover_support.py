"""What the tests of the prover share: from an input to the cell that holds it."""

import math
from dataclasses import replace
from fractions import Fraction

import pytest
from flint import arb

from certified_logei.certify.contracts import SUMMARIES
from certified_logei.certify.execution import Execution
from certified_logei.certify.interpreter import interpret
from certified_logei.certify.interval import PRECISION, Infeasible, Interval
from certified_logei.certify.theorems import THEOREMS
from certified_logei.reference import measure
from certified_logei.reference.precision import working_precision

CORE = ("log_h", "log_ei", "ei", "log_pi")


@pytest.fixture(autouse=True)
def provers_precision():
    with working_precision(PRECISION):
        yield


def theorem_of(family):
    (theorem,) = (theorem for theorem in THEOREMS if theorem.family == family)
    return theorem


def errors_seen(program, inputs):
    """Each output's error in ulp, by the interpreter and Arb."""
    results = interpret(program, inputs)
    return measure.errors(program.name, results, *inputs, dtype=program.format.name)


def ball(x):
    x = Fraction(x)
    return arb(x.numerator) / x.denominator


def _gap_and_std(inputs):
    mean, std, best = inputs if len(inputs) == 3 else (inputs[0], 1.0, 0.0)
    return Fraction(mean) - Fraction(best), std


def _coordinates(inputs):
    """log2 of each variable that a region may use, where it is positive."""
    gap, std = _gap_and_std(inputs)
    sizes = {"gap": abs(gap), "std": Fraction(std), "a": abs(gap) / Fraction(std) if std else 0}
    return {k: math.log2(x.numerator) - math.log2(x.denominator) for k, x in sizes.items() if x}


def _admits(region, inputs):
    """Whether the inputs that the region hands to the kernel may be these."""
    run = Execution(SUMMARIES, [])
    atoms = {
        name: run.algebra.atom(Interval.of(2 ** arb(low), 2 ** arb(high)))
        for name, (low, high) in region.box.items()
    }
    try:
        given = region.problem(run, **atoms).inputs
    except Infeasible:
        return False
    pairs = [(value.range, ball(x)) for value, x in zip(given, inputs, strict=True)]
    if len(given) == 3:
        pairs.append(((given[0].form - given[2].form).range(), ball(_gap_and_std(inputs)[0])))
        if given[1].known is not None and repr(given[1].known) != repr(inputs[1]):
            return False
    return all(not (x < values.lower or x > values.upper) for values, x in pairs)


def region_around(theorem, bits, inputs, reach):
    """The part of one of the theorem's regions within a factor 2**reach of these inputs."""
    at = _coordinates(inputs)
    for region in theorem.regions(theorem.program(bits).format):
        if all(k in at and low <= at[k] <= high for k, (low, high) in region.box.items()):
            box = {
                name: (max(low, at[name] - reach), min(high, at[name] + reach))
                for name, (low, high) in region.box.items()
            }
            if _admits(part := replace(region, box=box), inputs):
                return part
    raise AssertionError(f"no region of {theorem.family} holds {inputs}")
