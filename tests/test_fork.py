"""Sorting a block by a condition changes no bit, with each kind of vector instruction."""

import dataclasses
import itertools
import math

import numba
import numpy as np
import pytest
from test_compiled import bits_of, by_array, hard_columns, interpreted
from test_simplify import usual_columns

from certified_logei_kernels import batch_terms, catalog, compiled, fork
from certified_logei_kernels.block import BLOCK
from certified_logei_kernels.graph import Fork, trace
from certified_logei_kernels.llvm import Target
from certified_logei_kernels.primitives import select
from certified_logei_kernels.simplify import sides, versions

HOST = compiled._target(numba.core.registry.cpu_target.target_context)
each_target = pytest.mark.parametrize("target", [x for x in Target if x.value <= HOST.value])


def on(target, program, monkeypatch):
    """The program, under a name that keeps its code for this target apart in every cache."""
    monkeypatch.setattr(compiled, "_target", lambda context: target)
    return dataclasses.replace(program, name=f"{program.name}_{target.name}")


def two_ways(fmt, x, y, limit):
    """Either side gives NaN for the other's elements, which must not be reported."""
    below = x < limit
    first = select(below, select(x <= limit, x - y, math.nan), select(x >= limit, x * y, math.nan))
    return first, select(below, y + limit, -limit)


def two_ways_in_numpy(x, y, limit):
    below, (wide_x, wide_y) = x < limit, np.float64([x, y])
    return np.where(below, wide_x - wide_y, wide_x * wide_y), np.where(below, y + limit, -limit)


@each_target
@pytest.mark.parametrize(("bits", "is_lopsided"), [(64, False), (32, False), (64, True)])
def test_every_mixture_length_and_layout(target, bits, is_lopsided, monkeypatch):
    monkeypatch.setattr(fork, "BITS_PER_OPERATION", math.inf)
    traced = trace(two_ways, catalog.FORMAT_BY_BITS[bits])
    condition = Fork(traced.inputs[0] < traced.inputs[2], is_lopsided)
    traced = dataclasses.replace(traced, name=f"two_ways_{is_lopsided}", fork=condition)
    assert fork.pays(traced, traced, target) == (target is not Target.BASIC)
    key = compiled.register(on(target, traced, monkeypatch))
    run = numba.njit(lambda operands: compiled.evaluate_arrays(key, operands))

    rng, dtype = np.random.default_rng(0), traced.format.name
    lengths = [*range(1, 40), BLOCK - 1, BLOCK, BLOCK + 1, 9 * BLOCK + 23]
    for length, share in itertools.product(lengths, (0, 0.004, 0.1, 0.5, 0.9, 0.996, 1)):
        x, y = rng.random((2, length)).astype(dtype)
        for limit in np.full(1, float(share)), rng.permutation(np.linspace(0, 2 * share, length)):
            expected = np.array(two_ways_in_numpy(x, y, limit), dtype)
            results = np.array([x, y])  # in place
            assert not run((*results, limit, *results))
            np.testing.assert_array_equal(results, expected)
        results[:] = x, y
        results[1, rng.integers(length)] = math.nan
        assert run((*results, limit, *results))


@each_target
@pytest.mark.parametrize(("name", "bits"), [("log_pi_grad", 32), ("log_prob_between", 64)])
def test_kernels_on_each_target(target, name, bits, monkeypatch):
    program = on(target, catalog.program(name, bits), monkeypatch)
    for columns in usual_columns(program, 301), hard_columns(program):
        np.testing.assert_array_equal(by_array(program, columns), interpreted(program, columns))


def assert_sides_agree(program, columns):
    test, *both = sides(program)
    holds = interpreted(test, columns)[:, 0] == bits_of(1.0)
    assert min(len(side.nodes) for side in both) < 0.8 * len(versions(program)[0].nodes)
    for side, rows in zip(both, (holds, ~holds), strict=True):
        assert rows.sum() >= 3
        own = [column[rows] for column in columns]
        np.testing.assert_array_equal(interpreted(side, own), interpreted(program, own))


@pytest.mark.parametrize("bits", [64, 32])
@pytest.mark.parametrize("family", sorted(catalog.FORKS.keys() & catalog.KERNELS))
def test_each_side_has_the_bits_of_the_whole(family, bits):
    for maximize in (True, False)[: 1 + catalog.has_direction(family)]:
        program = catalog.program(family + "_grad", bits, maximize)
        columns = usual_columns(program, 80) if versions(program)[1] else hard_columns(program)
        assert_sides_agree(program, columns)


def test_sides_of_a_noisy_terms_slopes():
    mean, std, best = hard_columns(catalog.program("log_ei", 64))
    total, shift = np.random.default_rng(2).lognormal(0, 4, (2, len(mean)))
    assert_sides_agree(catalog.program("term_slopes", 64), [mean, std, best, total, -shift])


@pytest.mark.parametrize("fat", [True, False])
@pytest.mark.parametrize("constrained", [True, False])
def test_sides_of_a_batchs_utility(fat, constrained):
    program = batch_terms.program(batch_terms.utility, fat=fat, constrained=constrained)
    rng = np.random.default_rng(1)
    sample, best, *others = rng.uniform(0.5, 1.5, (len(program.inputs) - 2, 200))
    tau = 10 ** rng.uniform(-20, 20, 200)
    sample = best + rng.normal(size=200) * tau * 10 ** rng.uniform(-2, 4, 200)
    sample[:5] = math.nan, math.inf, -math.inf, 1e31, -1e300
    assert_sides_agree(program, [sample, best, tau, 2 / tau, *others])
