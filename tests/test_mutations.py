"""The prover refuses each faulty kernel of mutants.py where it proves the shipped one."""

import functools
import itertools
import math
from fractions import Fraction

import pytest
from mutants import (
    DROPPED_LOW_WORDS,
    FAULTY_DEVIATIONS,
    FLIPPED_SIGNS,
    MOVED_THRESHOLDS,
    NUDGES,
    SLIGHT,
)
from prover_support import errors_seen, provers_precision, region_around, theorem_of  # noqa: F401

from certified_logei.certify.interpreter import interpret
from certified_logei.certify.interval import Undecided
from certified_logei.certify.search import NARROWEST, ProofFailure, prove_cell, prove_region
from certified_logei.certify.theorems import THEOREMS

REACH = 0.4 * NARROWEST  # a box that the search cannot cut further


@functools.cache
def region_that_holds(family, maximize, bits, witness):
    theorem = theorem_of(family, maximize)
    region = region_around(theorem, bits, witness, REACH, maximize)
    assert prove_region(theorem.program(bits), region, theorem.claims[bits]).bounds
    return region


class Target:
    """One claim of one theorem, and inputs at which a mutant may break it."""

    def __init__(self, family, bits, output, place):
        self.family, self.bits, self.output, self.maximize = family, bits, output, place.maximize
        self.theorem = theorem_of(family, place.maximize)
        self.shipped, self.claim = self.theorem.program(bits), self.theorem.claims[bits][output]
        self.inputs = place.inputs(family, bits)

    def error(self, program, inputs):
        return errors_seen(program, inputs, self.maximize)[self.output]

    def assert_refused(self, program, witness):
        seen = self.error(program, witness)
        assert seen > self.claim >= self.error(self.shipped, witness)

        region = region_that_holds(self.family, self.maximize, self.bits, witness)
        only_this = [math.inf] * self.output + [self.claim]
        with pytest.raises(ProofFailure):
            prove_region(program, region, only_this)
        # Failing is not enough: any bound that the prover does give must hold at the witness.
        try:
            bounds = prove_cell(program, region, region.box)
        except Undecided:
            return
        assert bounds[self.output].ulps >= seen


@pytest.fixture
def target(request):
    return Target(*request.param)


def each_target(mutants):
    rows = [
        pytest.param(
            mutant, (family, bits, int(output), place), id=f"{mutant.name}-{family}{bits}-{output}"
        )
        for mutant in mutants
        for bits in mutant.formats
        for key, place in mutant.targets.items()
        for family, *outputs in [key.split()]
        for output in outputs
    ]
    return pytest.mark.parametrize(("mutant", "target"), rows, indirect=["target"])


def assert_edit_is_refused(mutant, target):
    program = mutant.program(target.shipped, target.maximize)
    witness = next((x for x in target.inputs if target.error(program, x) > target.claim), None)
    assert witness, "Arb does not show this mutant over the claim"
    target.assert_refused(program, witness)


@each_target(DROPPED_LOW_WORDS)
def test_dropped_low_word(mutant, target):
    assert_edit_is_refused(mutant, target)


@each_target(MOVED_THRESHOLDS)
def test_moved_threshold(mutant, target):
    assert_edit_is_refused(mutant, target)


@each_target(FLIPPED_SIGNS)
def test_flipped_sign(mutant, target):
    assert_edit_is_refused(mutant, target)


@each_target(NUDGES)
def test_coefficient_only_just_wrong(mutant, target):
    """Bisection finds a change that takes the result only a float or two past the claim."""
    nudged = functools.partial(mutant.program, target.shipped, target.maximize)
    witness, harmless, harmful = next(target.inputs), -56.0, 0.0
    for _ in range(11):
        middle = (harmless + harmful) / 2
        if target.error(nudged(2**middle), witness) > target.claim:
            harmful = middle
        else:
            harmless = middle
    program = nudged(2**harmful)
    assert target.error(program, witness) < 1.5 * target.claim + 1
    target.assert_refused(program, witness)


@each_target(SLIGHT)
def test_slight_fault_raises_the_bound(mutant, target):
    program = mutant.program(target.shipped, target.maximize)
    inputs = list(itertools.islice(target.inputs, 200))
    region = region_around(target.theorem, target.bits, inputs[0], 2 * NARROWEST, target.maximize)
    shipped, faulty = (
        prove_cell(each, region, region.box)[target.output].ulps
        for each in (target.shipped, program)
    )
    assert faulty > shipped + 0.25
    assert faulty >= max(target.error(program, x) for x in inputs)


@pytest.mark.parametrize("mutant", FAULTY_DEVIATIONS, ids=lambda mutant: mutant.name)
def test_theorem_behind_a_contract_can_fail(mutant):
    """The lognormal and interval theorems take the stage `deviations` from this one."""
    (theorem,) = (theorem for theorem in THEOREMS if theorem.family == "deviations")
    shipped, claims = theorem.program(64), theorem.claims[64]
    program, inputs = mutant.stage(shipped), (0.1, 1.7, 5.3)
    exact = (Fraction(inputs[2]) - Fraction(inputs[0])) / Fraction(inputs[1])
    right, wrong = (
        abs(sum(map(Fraction, interpret(each, inputs))) / exact - 1) * 2**53
        for each in (shipped, program)
    )
    assert right <= claims[1] < wrong

    region = region_around(theorem, 64, inputs, REACH)
    assert prove_region(shipped, region, claims).bounds
    with pytest.raises(ProofFailure):
        prove_region(program, region, claims)
