"""A simplified program gives the bits of the whole one, wherever its ranges hold."""

import math

import numpy as np
import pytest
from prover_support import hard_inputs
from test_compiled import by_array, interpreted

from certified_logei_kernels import catalog
from certified_logei_kernels.block import BLOCK
from certified_logei_kernels.coefficients import FLOAT64
from certified_logei_kernels.graph import Program, Real, inlined
from certified_logei_kernels.primitives import align, maximum, minimum, power_of_two, select
from certified_logei_kernels.ranges import ANYTHING, Range
from certified_logei_kernels.simplify import USUAL, simplified

NUMBERS = [0.0, 5e-324, 2.0**-1022, 0.1, 1.0, 3.0, 1000.0, 2.0**53, 1.7e308, math.inf]
NUMBERS += [-x for x in NUMBERS]
STEPS = [
    lambda a, b, c: Real("add", a, b),  # not a + b, which would fold a literal 0
    lambda a, b, c: Real("mul", a, b),
    lambda a, b, c: Real("div", a, b),
    lambda a, b, c: Real("fma", a, b, c),
    lambda a, b, c: Real("neg", a),
    lambda a, b, c: abs(a),
    lambda a, b, c: minimum(a, b),
    lambda a, b, c: maximum(a, b),
    lambda a, b, c: select(a <= b, c, a),
    lambda a, b, c: select((a < b) & ~(c <= a), b, c),
    lambda a, b, c: select((a < b) | (b < c), a, c),
    lambda a, b, c: align(a, b)[1],
    lambda a, b, c: power_of_two(a),
]


def random_program(rng):
    inputs = tuple(Real("input", detail=name) for name in "xyz")
    nodes = [*inputs, *(Real("constant", detail=x) for x in rng.choice(NUMBERS, 4).tolist())]
    for _ in range(16):
        operands = (nodes[i] for i in rng.integers(len(nodes), size=3))
        nodes.append(STEPS[rng.integers(len(STEPS))](*operands))
    return Program("random", FLOAT64, inputs, tuple(nodes[7:]))


def test_random_programs():
    rng, removed = np.random.default_rng(0), 0
    for _ in range(600):
        program, ranges, columns = random_program(rng), {}, []
        for name in "xyz":
            ends = sorted(rng.choice(NUMBERS, 2).tolist())
            limits = ranges[name] = Range(*ends) if rng.random() < 0.8 else ANYTHING
            allowed = [x for x in NUMBERS if limits.lower <= x <= limits.upper]
            columns.append(rng.choice([*allowed, *limits[:2], *[math.nan] * limits[2]], 25))
        shorter = simplified(program, ranges)
        np.testing.assert_array_equal(interpreted(shorter, columns), interpreted(program, columns))
        removed += len(inlined(program).nodes) - len(shorter.nodes)
    assert removed > 1000


def usual_columns(program, count):
    """Hard inputs, moved to just within the usual ranges where they lie beyond."""
    columns = []
    for node, column in zip(program.inputs, hard_inputs(program, 9, count), strict=True):
        lower, upper, _ = USUAL.get(node.detail, ANYTHING)
        columns.append(column.clip(lower * (1.00001 if lower > 0 else 0.99999), upper * 0.99999))
    return columns


def each_kernel():
    return [
        pytest.param(catalog.program(name, bits, maximize), id=f"{name}-{bits}-{maximize}")
        for name in catalog.KERNELS
        for bits in (64, 32)
        for maximize in (True, False)[: 1 + catalog.has_direction(name)]
    ]


@pytest.mark.parametrize("program", each_kernel())
def test_kernels_on_usual_inputs(program):
    columns = usual_columns(program, 80)
    shorter = simplified(program, USUAL)
    assert len(shorter.nodes) < len(inlined(program).nodes)
    np.testing.assert_array_equal(interpreted(shorter, columns), interpreted(program, columns))


@pytest.mark.parametrize("bits", [64, 32])
@pytest.mark.parametrize("name", ["log_ei", "log_ei_grad", "log_ei_lognormal_grad"])
def test_a_block_gives_the_same_bits_beside_an_unusual_element(name, bits):
    program = catalog.program(name, bits)
    columns = usual_columns(program, 1600 * BLOCK)
    usual = by_array(program, columns)
    np.testing.assert_array_equal(usual[:50], interpreted(program, [x[:50] for x in columns]))

    # One element of every eighth block leaves the ranges, at every position and in every way.
    rng = np.random.default_rng(1)
    changed = np.arange(0, 1600, 8) * BLOCK + rng.integers(BLOCK, size=200)
    for index in changed:
        columns[rng.integers(3)][index] = rng.choice([1e38, -1e38, math.inf, math.nan])
    columns[1][changed[::5]] = rng.choice([0.0, -0.0, -1.0, 1e-44], 40)
    usual[changed] = interpreted(program, [x[changed] for x in columns])
    np.testing.assert_array_equal(by_array(program, columns), usual)
