"""Steps across the kernels' thresholds, and order between neighbouring inputs. All sampled.

`pytest tests/test_seams.py -s` prints the table of proofs/branch-boundaries.md.
"""

import itertools
import math

import numpy as np
import pytest
from flint import arb
from prover_support import provers_precision, theorem_of  # noqa: F401
from support import DTYPES

import certified_logei as cl
from certified_logei import reference
from certified_logei.certify.interpreter import interpret
from certified_logei.reference import measure
from certified_logei_kernels import catalog, density, log_ei, log_pi, standardise, tail

STDS = [1.0, *np.random.default_rng(0).lognormal(0, 2, 15).astype(np.float32).tolist()]


def around(x):
    below, above = math.nextafter(x, -math.inf), math.nextafter(x, math.inf)
    return math.nextafter(below, -math.inf), below, x, above, math.nextafter(above, math.inf)


def across_z(z):
    """Runs of neighbouring inputs. `best` moves, because it is a float64 in both formats."""
    return [[(0.0, std, best) for best in around(-z * std)] for std in STDS]


def across_gap(gap, scale):
    return [[(0.0, std * scale, best) for best in around(-gap)] for std in STDS]


def across_std(std):
    return [[(z * std, s, 0.0) for s in around(std)] for z in np.linspace(-4, 4, 16).tolist()]


# name -> (format, runs of inputs)
SEAMS = {
    "z = 0": [(bits, across_z(0.0)) for bits in (64, 32)],
    "LIKELY": [(bits, across_z(log_pi.LIKELY)) for bits in (64, 32)],
    "CERTAIN": [(64, across_z(log_ei.CERTAIN))],
    "DENSITY_VANISHES": [
        (bits, across_z(z) + across_z(-z)) for bits, z in density.DENSITY_VANISHES.items()
    ],
    "TAIL_CAP": [(bits, across_z(-tail.TAIL_CAP)) for bits in (64, 32)],
    "LOG_OVERFLOWS": [(64, across_z(-density.LOG_OVERFLOWS))],
    "TINY": [
        (64, across_std(standardise.TINY) + across_gap(standardise.TINY, standardise.TINY / 64))
    ],
    "HUGE": [
        (64, across_std(standardise.HUGE) + across_gap(standardise.HUGE, standardise.HUGE / 64)),
        (32, across_gap(standardise.HUGE, 1.0)),
    ],
}


def value_step(family, bits, points, values):
    """How far the step between two results is from the exact one, in ulp of the larger."""
    if not all(map(math.isfinite, values)):
        assert values[0] == values[1]
        return 0.0
    first, second = (getattr(reference, family)(*point) for point in points)
    scale = abs(first).max(abs(second)).max(arb(family == "log_ei"))
    miss = (arb(values[1]) - values[0]) - (second - first)
    return measure.ulp_error(0.0, miss, f"float{bits}", scale)


@pytest.mark.parametrize("seam", SEAMS)
def test_both_sides_and_the_step_across(seam):
    for (bits, runs), family in itertools.product(SEAMS[seam], ("log_ei", "ei", "log_pi")):
        program, claims = catalog.program(family + "_grad", bits), theorem_of(family).claims[bits]
        largest = 0.0
        for points in runs:
            results = [interpret(program, point) for point in points]
            for point, result in zip(points, results, strict=True):
                errors = measure.errors(program.name, result, *point, dtype=f"float{bits}")
                assert all(e <= claim for e, claim in zip(errors, claims, strict=True)), point
            for i in range(len(points) - 1):
                values = results[i][0], results[i + 1][0]
                largest = max(largest, value_step(family, bits, points[i : i + 2], values))
        print(f"\n{seam}, {family}, float{bits}: {largest:.2f} ulp", end="")
        assert largest <= 2 * claims[0]


def neighbours(start, count, dtype):
    integer = np.dtype(f"int{np.finfo(dtype).bits}")
    return np.sort((dtype(start).view(integer) + np.arange(count, dtype=integer)).view(dtype))


def test_inversions_exist_and_stay_within_twice_the_bound():
    inversions = 0
    for start in (-30.0, -2.0, -0.1, 0.1, 3.0):
        y = cl.log_h(neighbours(start, 50_000, np.float64))
        fall = (np.maximum.accumulate(y) - y) / np.spacing(np.maximum(np.abs(y), 1))
        assert fall.max() <= 2 * theorem_of("log_h").claims[64][0]
        inversions += np.count_nonzero(fall)
    assert inversions


def test_correctly_rounded_values_are_monotone_where_the_kernel_is_not():
    z = neighbours(0.1, 500, np.float64)
    assert (np.diff(cl.log_h(z)) < 0).any()
    assert (np.diff(reference.rounded("log_h", z)) >= 0).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_ei_without_noise_is_the_rounded_gap(dtype):
    mean = np.sort(np.random.default_rng(1).normal(0, 3, 2000)).astype(dtype)
    expected = np.maximum(mean.astype(np.float64) - 0.1, 0).astype(dtype)
    np.testing.assert_array_equal(cl.ei(mean, dtype(0), 0.1), expected)
