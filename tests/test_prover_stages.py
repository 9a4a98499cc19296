"""Seeded properties of the fits, contracts and theorems, against the interpreter and Arb."""

import itertools
import math
import random
import sys
from contextlib import suppress
from dataclasses import replace

import pytest
from flint import arb, arb_poly
from prover_support import (  # noqa: F401
    BETWEEN,
    CORE,
    LOGNORMAL,
    errors_seen,
    hard_inputs,
    provers_precision,
    region_around,
    theorem_of,
)

from certified_logei.certify import fits, lemmas, slope_lemma, special, thresholds
from certified_logei.certify.contracts import SUMMARIES
from certified_logei.certify.execution import Execution
from certified_logei.certify.interpreter import interpret
from certified_logei.certify.interval import Interval, Undecided, power
from certified_logei.certify.search import ProofFailure, prove_cell, prove_region
from certified_logei.certify.theorem import require_same
from certified_logei.certify.theorems import THEOREMS
from certified_logei.reference.precision import working_precision
from certified_logei_kernels import catalog, exp, log, log_ei, primitives, tail
from certified_logei_kernels.coefficients import FLOAT64, FORMATS
from certified_logei_kernels.graph import body_of, trace
from certified_logei_kernels.mills import mills_slope_from_zero

LARGEST = sys.float_info.max
DIFFERENCES = [(LOGNORMAL, True), (LOGNORMAL, False), (BETWEEN, True)]
each_format = pytest.mark.parametrize("fmt", FORMATS, ids=lambda fmt: fmt.name)


def mills(a):
    """By another route than the prover's, which is the confluent hypergeometric function."""
    return (a / arb(2).sqrt()).erfc() * (a * a / 2).exp() * (arb.pi() / 2).sqrt()


def excess(a):
    if a < 32:
        return 1 / (1 / mills(a) - a) - a
    ratio = arb(0).union(100 / a)  # Arb's erfc is too coarse out here
    for k in range(99, 1, -1):
        ratio = k / (a + ratio)
    return ratio


def cells_and_points(rng, grid, cells, points):
    for low, high in rng.sample(list(itertools.pairwise(grid)), cells):
        inner = (rng.uniform(low, high) for _ in range(points))
        yield Interval.of(low, high), [low, high, *inner]


@each_format
def test_tail_fit_and_its_slope(fmt):
    p, q = arb_poly(list(fmt.tail_numerator)), arb_poly(list(fmt.tail_denominator))
    closest = 0
    for cell, points in cells_and_points(random.Random(0), lemmas.TAIL.grid, 60, 2):
        bounds = fits.tail_error(fmt, cell), fits.tail_slope_error(fmt, cell)
        with working_precision(1200):
            for a in map(arb, points):
                v = excess(a)
                slope = (p.derivative()(a) - p(a) / q(a) * q.derivative()(a)) / q(a)
                errors = p(a) / q(a) - v, slope - ((a + v) * v - 2)
                assert all(abs(e) / (a + v) <= b for e, b in zip(errors, bounds, strict=True))
                closest = max(closest, float(abs(errors[0]) / (a + v) / bounds[0]))
    assert closest > 0.9


@each_format
def test_exp_and_log_fits(fmt):
    rng, grid = random.Random(1), [i / 100 for i in range(-34, 35)]
    for cell, points in cells_and_points(rng, grid, 40, 3):
        for x in map(arb, filter(None, points)):
            error = x + x * x * arb_poly(list(fmt.expm1))(x) - x.expm1()
            assert abs(error / x) <= fits.expm1_error(fmt, cell)
            error = x + x * x * x * arb_poly(list(fmt.atanh))(x * x) - x.atanh()
            assert abs(error / x) <= fits.atanh_error(fmt, cell)


SPECIAL = {
    "TAIL_EXCESS": (excess, [(0, 12)]),
    "EXPM1_RATIO": (lambda x: x.expm1() / x, [(-9, 9)]),
    "LOG1P_RATIO": (lambda x: x.log1p() / x, [(-0.75, 3)]),
    "MILLS_SLOPE": (lambda x, y: (mills(x) - mills(y)) / (y - x), [(0, 9), (0, 9)]),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_ranges_and_slopes_of_the_special_functions(name):
    function, (true, domain), rng = getattr(special, name), SPECIAL[name], random.Random(2)
    for _ in range(80):
        lows = [low + (high - low) * rng.random() ** 3 for low, high in domain]
        box = [(low, low + rng.choice([1e-14, 1e-3, 2])) for low in lows]
        cells = [Interval.of(*ends) for ends in box]
        values, elasticities = function.range(*cells), function.elasticities(*cells)
        steady = function.times_last(*cells)
        with working_precision(600):
            point = [arb(rng.choice([*ends, rng.uniform(*ends)])) for ends in box]
            assert values.lower <= true(*point) <= values.upper
            assert not steady or steady.lower <= true(*point) * point[-1] <= steady.upper
            for i, elasticity in enumerate(elasticities):
                moved = [x + power(-200) * (i == j) for j, x in enumerate(point)]
                slope = (true(*moved) / true(*point)).log() * power(200)
                assert function.slope.contains(slope) and elasticity.contains(slope * point[i])


def _exp_arguments(rng):
    high = rng.uniform(-1, 1) * rng.choice([1, 40, 4000])
    return high, rng.uniform(-1, 1) * 2**-21, rng.randrange(-(2**38), 2**38) / 2**38


def _log_arguments(rng):
    d = 2 ** rng.uniform(-990, 990)
    return d * rng.uniform(0.67, 1.49), d


def _small(limit):
    return lambda rng: (rng.uniform(-limit, limit) * rng.choice([1, 1, 1e-9, 1e-310]),)


# stage -> (its arguments, and what vanishes if it is exact, given functions and its results)
CONTRACTS = {
    tail.tail_excess: (
        lambda rng: (2 ** rng.choice([rng.uniform(-4, 4), rng.uniform(-90, 79)]),),
        lambda f, a, v: v - f.excess(a),
    ),
    exp.expm1_small: (_small(0.34), lambda f, r, y: y - r * f.expm1_ratio(r)),
    log.log1p_small: (_small(0.33), lambda f, x, y: y - x * f.log1p_ratio(x)),
    exp.reduce_exp: (_exp_arguments, lambda f, a, b, c, r, k: r + k * arb.const_log2() - a - b - c),
    log.log_near_one: (_log_arguments, lambda f, n, d, t, e: 2 * t * (1 + e) - f.log(n) + f.log(d)),
}


class OnBalls:
    excess, log = staticmethod(excess), staticmethod(arb.log)
    expm1_ratio = staticmethod(SPECIAL["EXPM1_RATIO"][0])
    log1p_ratio = staticmethod(SPECIAL["LOG1P_RATIO"][0])


class OnForms:
    def __init__(self, algebra):
        self.log = algebra.log
        self.excess = lambda a: algebra.apply(special.TAIL_EXCESS, [a])
        self.expm1_ratio = lambda x: algebra.apply(special.EXPM1_RATIO, [x])
        self.log1p_ratio = lambda x: algebra.apply(special.LOG1P_RATIO, [x])


@each_format
@pytest.mark.parametrize("stage", CONTRACTS, ids=lambda stage: stage.__name__)
def test_contract_encloses_the_stage_and_its_error(stage, fmt):
    (draw, residual), body, rng = CONTRACTS[stage], body_of(stage, fmt), random.Random(3)
    closest = 0
    for _ in range(150):
        inputs, run = draw(rng), Execution(SUMMARIES, [])
        given = [run.constant(x) for x in inputs]
        said, results = SUMMARIES[body.name](run, body, *given), interpret(body, inputs)
        for value, result in zip(said, results, strict=True):
            assert value.range.lower <= result <= value.range.upper
        allowed = residual(OnForms(run.algebra), *(x.form for x in (*given, *said))).range()
        with working_precision(1400):
            error = residual(OnBalls, *map(arb, (*inputs, *results)))
            assert allowed.lower <= error <= allowed.upper
        closest = max(closest, float(abs(error) / allowed.greatest))
    assert closest > 0.15  # the bound is near enough to the truth for this test to have teeth


@each_format
def test_slope_lemma(fmt):
    rng, closest = random.Random(4), 0
    for _ in range(120):
        y = 2 ** rng.choice([rng.uniform(-5, 5), rng.uniform(-60, 70)])
        x = y * rng.choice([0, 0, rng.random(), 1 - 2**-50, 1.005])
        body = body_of(tail.mills_slope if x else mills_slope_from_zero, fmt)
        (result,) = interpret(body, (x, y)[-len(body.inputs) :])
        bound = slope_lemma.relative_error(body, Interval.of(x), Interval.of(y))
        with working_precision(1000):
            near, far = (1 / (a + 1 / (a + excess(a))) for a in (arb(x), arb(y)))
            error = abs(result * (arb(y) - x) / (near - far) - 1)
        assert error <= bound
        closest = max(closest, float(error / bound))
    assert closest > 0.15


def test_slope_lemma_refuses_another_function():
    body = body_of(tail.mills_slope, FLOAT64)
    other = replace(body, outputs=(body.outputs[0] * (1 + 2**-52),))
    with pytest.raises(Undecided, match="not the slope"):
        slope_lemma.relative_error(other, Interval.of(1), Interval.of(2))


@each_format
@pytest.mark.parametrize(("family", "maximize"), [*((name, True) for name in CORE), *DIFFERENCES])
def test_no_error_exceeds_the_bound_of_its_own_cell(family, maximize, fmt):
    """A small cell's bound is far below the claim, so this is sharper than testing the claim."""
    theorem, decided = theorem_of(family, maximize), 0
    program, reaches = theorem.program(fmt.bits), itertools.cycle([1e-9, 1e-9, 0.05, 3])
    columns = hard_inputs(program, 7, 40)
    for inputs in zip(*(column.tolist() for column in columns), strict=True):
        region = region_around(theorem, fmt.bits, inputs, next(reaches), maximize)
        with suppress(Undecided):
            bounds = prove_cell(program, region, region.box)
            seen = errors_seen(program, inputs, maximize)
            assert bounds, inputs
            # The reference's own radius counts in `seen`.
            assert all(e <= b.ulps + 1e-6 for e, b in zip(seen, bounds, strict=False)), inputs
            decided += 1
    assert decided > 25


@each_format
@pytest.mark.parametrize(("family", "maximize"), [("log_h", True), ("log_ei", True), *DIFFERENCES])
def test_regions_hold_the_extreme_inputs(family, maximize, fmt):
    least, most = (5e-324, LARGEST) if fmt.bits == 64 else (2.0**-149, 2.0**128 - 2.0**104)
    means, stds = [0.0, least, -1.0, most, -most], [0.0, -0.0, least, 1.0, most]
    ends = [-LARGEST, 0.0, 5e-324, LARGEST]
    if family == "log_h":
        cases = [(sign * z,) for z in means for sign in (1, -1)]
    elif family == BETWEEN:
        intervals = itertools.combinations_with_replacement([-math.inf, *ends, math.inf], 2)
        cases = [(m, s, *i) for m, s, i in itertools.product(means, stds, intervals)][::11]
    else:
        cases = list(itertools.product(means, stds, ends))
    if family == "log_ei":  # as when minimising
        cases += [(best, std, mean) for mean, std, best in cases[::3]]
    for inputs in cases:
        region_around(theorem_of(family, maximize), fmt.bits, inputs, 0.01, maximize)


@each_format
@pytest.mark.parametrize("family", CORE)
def test_regions_leave_no_gap_in_z(family, fmt):
    """For each sign the pieces of |z| share their ends, and each takes every positive std."""
    least, most = (-1074, 1024) if fmt.bits == 64 else (-149, 128)
    regions = [region for region in theorem_of(family).regions(fmt) if "a" in region.box]
    if family != "log_h":
        assert all(region.box["std"] == (least, most) for region in regions)
        least, most = -1074 - most, 1025 - least
    for negative in (False, True):
        pieces = sorted(r.box["a"] for r in regions if ("-" in r.branch) == negative)
        assert pieces[0][0] <= least and pieces[-1][1] >= most
        assert all(left[1] == right[0] for left, right in itertools.pairwise(pieces))


def test_search_fails_a_claim_that_is_false_in_a_sliver():
    def spiked(fmt, z):
        value, slope = log_ei.log_h_grad(fmt, z)
        return primitives.select((z > 3.0) & (z < 3 + 2**-40), value + 2**-48, value), slope

    theorem = theorem_of("log_h")
    region = region_around(theorem, 64, (3.1,), 0.5)
    assert prove_region(theorem.program(64), region, theorem.claims[64]).bounds
    with pytest.raises(ProofFailure):
        prove_region(trace(spiked, FLOAT64), region, theorem.claims[64])


def test_rules_refuse_another_body():
    body, run = body_of(primitives.two_sum, FLOAT64), Execution(SUMMARIES, [])
    broken = replace(body, outputs=(body.outputs[0], -body.outputs[1]))
    assert SUMMARIES["two_sum"](run, body, run.constant(1.0), run.constant(0.1))
    with pytest.raises((Undecided, ProofFailure)):
        SUMMARIES["two_sum"](run, broken, run.constant(1.0), run.constant(0.1))


def test_theorems_cover_the_shipped_programs():
    for theorem in THEOREMS:
        for bits in theorem.claims:
            theorem.covers(theorem.program(bits))


@each_format
def test_require_same_rejects_a_different_program(fmt):
    proved = catalog.program("log_ei_grad", fmt.bits)
    mirror = catalog.program("log_ei_grad", fmt.bits, False)
    require_same(proved, proved)
    require_same(proved, mirror, mirrored=True)
    value, d_mean, d_std = proved.outputs
    nudged = replace(fmt, atanh=(math.nextafter(fmt.atanh[0], 1), *fmt.atanh[1:]))
    others = [
        mirror,
        catalog.program("ei_grad", fmt.bits),
        catalog.program("log_ei_grad", 96 - fmt.bits),
        trace(log_ei.log_ei_grad, nudged, maximize=True),
        replace(proved, outputs=(value, -d_mean, d_std)),
        replace(proved, outputs=(value, d_std, d_mean)),
        replace(proved, inputs=proved.inputs[::-1]),
    ]
    for other in others:
        with pytest.raises(ProofFailure):
            require_same(proved, other)
    unsigned = replace(mirror, outputs=(mirror.outputs[0], -mirror.outputs[1]))
    for other in (proved, unsigned):
        with pytest.raises(ProofFailure):
            require_same(proved, other, mirrored=True)


def test_threshold_checks_can_fail(monkeypatch):
    assert thresholds.checks()
    monkeypatch.setattr(log_ei, "CERTAIN", 8.0)
    with pytest.raises(ProofFailure, match="z >= 8"):
        thresholds.checks()
