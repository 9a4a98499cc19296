"""The prover refuses each faulty kernel of mutants.py where it proves the shipped one."""

import functools
import itertools
import math

import pytest
from mutants import DROPPED_LOW_WORDS, FLIPPED_SIGNS, MOVED_THRESHOLDS, NUDGES, SLIGHT
from prover_support import errors_seen, provers_precision, region_around, theorem_of  # noqa: F401

from certified_logei.certify.interval import Undecided
from certified_logei.certify.search import NARROWEST, ProofFailure, prove_cell, prove_region

REACH = 0.4 * NARROWEST  # a box that the search cannot cut further


def each_target(mutants):
    rows = [
        pytest.param(
            mutant, family, bits, int(output), near, id=f"{mutant.name}-{family}{bits}-{output}"
        )
        for mutant in mutants
        for bits in mutant.formats
        for target, near in mutant.targets.items()
        for family, *outputs in [target.split()]
        for output in outputs
    ]
    return pytest.mark.parametrize(("mutant", "family", "bits", "output", "near"), rows)


@functools.cache
def region_that_holds(family, bits, witness):
    theorem = theorem_of(family)
    region = region_around(theorem, bits, witness, REACH)
    assert prove_region(theorem.program(bits), region, theorem.claims[bits]).bounds
    return region


def assert_refused(program, family, output, witness):
    theorem, bits = theorem_of(family), program.format.bits
    claims, seen = theorem.claims[bits], errors_seen(program, witness)[output]
    assert seen > claims[output] >= errors_seen(theorem.program(bits), witness)[output]

    region = region_that_holds(family, bits, witness)
    only_this = [claim if i == output else math.inf for i, claim in enumerate(claims)]
    with pytest.raises(ProofFailure):
        prove_region(program, region, only_this)
    # Failing is not enough: any bound that the prover does give must hold at the witness.
    try:
        bounds = prove_cell(program, region, region.box)
    except Undecided:
        return
    assert bounds[output].ulps >= seen


def assert_edit_is_refused(mutant, family, bits, output, near):
    program, claim = mutant.program(family, bits), theorem_of(family).claims[bits][output]
    wrong = (x for x in near.inputs(family, bits) if errors_seen(program, x)[output] > claim)
    witness = next(wrong, None)
    assert witness, "Arb does not show this mutant over the claim"
    assert_refused(program, family, output, witness)


@each_target(DROPPED_LOW_WORDS)
def test_dropped_low_word(mutant, family, bits, output, near):
    assert_edit_is_refused(mutant, family, bits, output, near)


@each_target(MOVED_THRESHOLDS)
def test_moved_threshold(mutant, family, bits, output, near):
    assert_edit_is_refused(mutant, family, bits, output, near)


@each_target(FLIPPED_SIGNS)
def test_flipped_sign(mutant, family, bits, output, near):
    assert_edit_is_refused(mutant, family, bits, output, near)


@each_target(NUDGES)
def test_coefficient_only_just_wrong(mutant, family, bits, output, near):
    """Bisection finds a change that takes the result one or two floats past the claim."""
    witness, claim = next(near.inputs(family, bits)), theorem_of(family).claims[bits][output]
    harmless, harmful = -56.0, 0.0
    for _ in range(11):
        middle = (harmless + harmful) / 2
        if errors_seen(mutant.program(family, bits, 2**middle), witness)[output] > claim:
            harmful = middle
        else:
            harmless = middle
    program = mutant.program(family, bits, 2**harmful)
    assert errors_seen(program, witness)[output] < 1.5 * claim + 1
    assert_refused(program, family, output, witness)


@each_target(SLIGHT)
def test_slight_fault_raises_the_bound(mutant, family, bits, output, near):
    theorem, program = theorem_of(family), mutant.program(family, bits)
    inputs = list(itertools.islice(near.inputs(family, bits), 200))
    region = region_around(theorem, bits, inputs[0], 2 * NARROWEST)
    shipped, faulty = (
        prove_cell(each, region, region.box)[output].ulps
        for each in (theorem.program(bits), program)
    )
    assert faulty > shipped + 0.25
    assert faulty >= max(errors_seen(program, x)[output] for x in inputs)
