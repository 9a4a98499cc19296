"""Each trusted rule of proofs/rounding-model.md, on every number of a toy format.

The shipped stages' own graphs are run, with their constants translated to the toy format.
"""

import itertools
import math

import numpy as np
import pytest

from certified_logei.certify.interpreter import Interpreter
from certified_logei.certify.rules import RULES
from certified_logei_kernels import graph, primitives
from certified_logei_kernels.coefficients import FLOAT64

# Small enough that binary64 holds every a * b + c exactly.
DIGITS, LEAST, GREATEST = 6, -6, 7
FINEST = LEAST - DIGITS + 1
LARGEST = (2 - 2.0 ** (1 - DIGITS)) * 2.0**GREATEST
ROUNDOFF = 2.0**-DIGITS


def ulp(x):
    return 2.0 ** (np.frexp(np.maximum(np.abs(x), 2.0**LEAST))[1] - DIGITS)


def rounded(x):
    """To nearest, with no limit on how large the result may be."""
    return np.rint(x / ulp(x)) * ulp(x)


def stored(x):
    return np.where(np.abs(rounded(x)) > LARGEST, np.copysign(np.inf, x), rounded(x))


FLOATS = np.unique(rounded(np.arange(-LARGEST, LARGEST + 2.0**FINEST, 2.0**FINEST)))
A, B = (each.ravel() for each in np.meshgrid(FLOATS, FLOATS))


class Toy:
    neg, less, select = np.negative, np.less, staticmethod(np.where)

    def constant(self, x):
        return {
            1.5 * 2.0**52: 1.5 * 2.0 ** (DIGITS - 1),
            -1.5 * 2.0**52: -1.5 * 2.0 ** (DIGITS - 1),
            2.0 * 1023: 2.0 * GREATEST,
            2.0 * -1022: 2.0 * LEAST,
            0.5: 0.5,
        }[x]

    def add(self, a, b):
        return stored(a + b)

    def mul(self, a, b):
        return stored(a * b)

    def fma(self, a, b, c):
        return stored(a * b + c)

    def power_of_two(self, k):
        assert np.all((k == np.rint(k)) & (k >= LEAST) & (k <= GREATEST))
        return 2.0**k


def run_stage(name, a, b):
    results = getattr(primitives, name)(FLOAT64, 0.0, 0.0)
    body = (results[0] if isinstance(results, tuple) else results).args[0].detail
    with np.errstate(all="ignore"):
        return graph.run(body, Toy(), (a, b))


def grain(x):
    """The largest power of two that divides x; infinite at 0."""
    units = np.abs(x / 2.0**FINEST).astype(np.int64)
    return np.where(units, (units & -units) * 2.0**FINEST, np.inf)


def test_toy_format_is_complete():
    assert len(FLOATS) == (GREATEST - LEAST + 2) * 2**DIGITS - 1


def test_every_rule_is_tested_here():
    assert all(f"test_{name}" in globals() for name in RULES)


def test_two_sum():
    total, error = run_stage("two_sum", A, B)
    exact = total + error == A + B
    # No overflow on the way, except with the largest float and a sum of at least its half ulp.
    safe = np.isfinite(total) & (np.maximum(np.abs(A), np.abs(B)) < LARGEST)
    safe |= np.abs(A + B) < 2.0 ** (GREATEST - DIGITS - 1)
    assert exact[safe].all()
    assert (np.abs(error) <= ROUNDOFF * np.abs(A + B))[safe].all()
    assert (
        np.minimum(grain(total[safe]), grain(error[safe])) >= np.minimum(grain(A), grain(B))[safe]
    ).all()
    assert not exact[np.isfinite(total)].all()


def test_fast_two_sum():
    total, error = run_stage("fast_two_sum", A, B)
    with np.errstate(invalid="ignore"):
        exact = total + error == A + B
    small = np.abs(A + B) < 2.0**GREATEST
    assert exact[small & ((grain(A) >= ulp(B)) | (np.abs(A) >= np.abs(B)) | (B == 0))].all()
    assert not exact[small & (grain(A) >= ulp(B) / 2)].all()


def test_nearest_integer():
    (result,) = run_stage("nearest_integer", A, B)
    right = (result == np.rint(result)) & (np.abs(result - A * B) <= 0.5)
    assert right[np.abs(A * B) <= 2.0 ** (DIGITS - 3)].all()
    assert not right[np.abs(A * B) <= 2.0 ** (DIGITS - 1)].all()


def test_scale():
    x, k = (each.ravel() for each in np.meshgrid(FLOATS, np.arange(-40.0, 41)))
    (result,) = run_stage("scale", x, k)
    product = x * 2.0**k
    size = np.abs(product)
    harmless = (k >= 2 * LEAST) | (np.abs(x) <= 2.0 ** (FINEST - 2 - 2 * LEAST))
    harmless &= (k <= 2 * GREATEST) | (np.abs(x) >= 2.0**LEAST) | (x == 0)
    right = np.where(
        size >= 2.0**LEAST,
        result == stored(product),
        (np.abs(result - product) <= 2.0**FINEST) & (np.signbit(result) == np.signbit(x)),
    )
    assert right[harmless].all()
    assert not right.all()


def test_sterbenz():
    exact = rounded(A + B) == A + B
    opposite = A * B < 0
    assert exact[opposite & ((2 * A + B) * A > 0) & ((A + 2 * B) * B > 0)].all()
    assert not exact[opposite & ((3 * A + B) * A > 0) & ((A + 3 * B) * B > 0)].all()


@pytest.mark.parametrize(
    ("result", "step"),
    [(A + B, np.minimum(grain(A), grain(B))), (A * B, grain(A) * grain(B))],
    ids=["sum", "product"],
)
def test_grain(result, step):
    exact, coarse = rounded(result) == result, step >= 2.0**FINEST
    assert exact[coarse & (np.abs(result) <= step * 2**DIGITS)].all()
    assert not exact[coarse & (np.abs(result) <= step * 2 ** (DIGITS + 1))].all()
    assert (grain(rounded(result)) >= step).all()


def test_one_rounding():
    for result in (A + B, A * B, (A / np.where(B, B, 1))):
        error, size = np.abs(rounded(result) - result), np.abs(result)
        half_ulp = 2.0 ** (np.frexp(result)[1] - 1 - DIGITS)
        assert (half_ulp <= ROUNDOFF * size)[size > 0].all()
        assert (error <= np.where(size >= 2.0**LEAST, half_ulp, 2.0 ** (FINEST - 1))).all()


@pytest.mark.parametrize("floor", [0.0, 1.0])
def test_last_rounding(floor):
    """It adds half an ulp of the exact value to an error of at most 1 ulp, and 1 to a larger."""
    exact = (FLOATS[:, None] + ulp(FLOATS)[:, None] * np.arange(8) / 8).reshape(-1, 1)
    unit, before = ulp(np.maximum(np.abs(exact), floor)), np.arange(-64, 65) / 8
    added = np.abs(rounded(exact + before * unit) - exact) / unit - np.abs(before)
    assert (added <= np.where(np.abs(before) <= 1, 0.5, 1)).all()
    assert (added > 0.5).any()


def test_power_of_two():
    for k in range(-1022, 1024):
        assert Interpreter().power_of_two(float(k)) == math.ldexp(1, k)


def test_align():
    """Every pair of 6-bit mantissas and their neighbours, at the extreme exponents too."""
    mantissas = [m for i in range(32) for m in (1 + i / 32, math.nextafter(1 + (i + 1) / 32, 0))]
    ratios = []
    for m, n, (e, f) in itertools.product(mantissas, mantissas, [(-1022, 1021), (1023, -1020)]):
        x, target = math.ldexp(m, e), math.ldexp(n, f)
        aligned, k = Interpreter().align(x, target)
        assert math.ldexp(aligned, int(k)) == x and k == int(k)
        ratios.append(aligned / target)
    assert 2 / 3 <= min(ratios) < 0.67 and 1.49 < max(ratios) <= 1.5

    for x, n in itertools.product([0.0, -0.0, 5e-324, -1.5, -1.7e308], mantissas):
        aligned, k = Interpreter().align(x, n)
        assert 2 / 3 <= aligned / n <= 1.5 and -2048 <= k <= 2047
