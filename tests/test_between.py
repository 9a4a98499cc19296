import itertools
import math

import numba
import numpy as np
import pytest
from flint import arb
from support import DTYPES, cases, same_bits

import certified_logei as cl
from certified_logei.certify.family_probes import interval_inputs
from certified_logei.reference.measure import errors, ulp_error

INF = math.inf


def check(inputs, dtype):
    with np.errstate(all="raise"):
        results, value = cl.log_prob_between_grad(*inputs), cl.log_prob_between(*inputs)
    assert value.dtype == dtype
    assert same_bits(value, results[0])
    assert (value <= 0).all()
    for row in zip(*inputs, *results, strict=True):
        found = errors("log_prob_between_grad", row[4:], *row[:4], dtype=dtype)
        assert found[0] <= 8, row
        assert max(found) <= 64, row


@pytest.mark.parametrize("row", cases("log_prob_between"), ids=lambda row: row["why"])
def test_known_cases(row):
    value = cl.log_prob_between(row["mean"], row["std"], row["lower"], row["upper"])
    assert ulp_error(value, arb(row["exact"]), row["dtype"], floor=1.0) <= 8


@pytest.mark.parametrize("dtype", DTYPES)
def test_hard_inputs(dtype):
    check(interval_inputs(0, 600, dtype), dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_extremes_and_point_masses(dtype):
    tiny, huge = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
    ends = itertools.combinations_with_replacement(
        [-INF, -1.7e308, -1, 0, 5e-324, 1, 1e308, INF], 2
    )
    rows = itertools.product([-huge, 0, 1], [0, tiny, 1, huge], ends)
    mean, std, lower, upper = np.transpose([(m, s, *pair) for m, s, pair in rows])
    check((mean.astype(dtype), std.astype(dtype), lower, upper), dtype)


def test_limits_at_zero_std():
    found = np.transpose(cl.log_prob_between_grad([-1, 0, 0.5, 1, 2], 0.0, 0.0, 1.0)).tolist()
    assert found == [[-INF, INF, INF], [0, INF, 0], [0, 0, 0], [0, -INF, 0], [-INF, -INF, INF]]
    assert cl.log_prob_between_grad(1.0, 0.0, 1.0, 1.0) == (0, 0, -INF)
    assert cl.log_prob_between_grad(1.0, 2.0, 7.0, 7.0) == (-INF, 1.5, 4.0)
    assert cl.log_prob_between_grad(1.0, 2.0, -INF, INF) == (0, 0, 0)


def test_a_near_certainty_keeps_relative_accuracy():
    rng = np.random.default_rng(1)
    for below, above, std in zip(
        *rng.uniform(0, 30, (2, 100)), rng.lognormal(size=100), strict=True
    ):
        args = 0.1, std, 0.1 - below * std, 0.1 + above * std
        assert (
            ulp_error(cl.log_prob_between(*args), cl.reference.log_prob_between(*args), "f8") <= 16
        )


def test_symmetry_and_half_lines():
    rng = np.random.default_rng(2)
    mean, std = rng.normal(0, 9, 500), rng.lognormal(size=500)
    value, d_mean, d_std = cl.log_prob_between_grad(mean, std, -0.5, 2.0)
    mirrored = cl.log_prob_between_grad(-mean, std, -2.0, 0.5)
    np.testing.assert_allclose(mirrored, [value, -d_mean, d_std], rtol=1e-14)
    half_line = cl.log_prob_between_grad(mean, std, 0.3, INF)
    np.testing.assert_allclose(half_line, cl.log_pi_grad(mean, std, 0.3), rtol=1e-14, atol=1e-300)


def test_bad_arguments():
    for args, message in [
        ((0.0, 1.0, [0.0, 2.0], 1.0), r"lower\[1\] is 2.0; it is above upper"),
        ((0.0, 1.0, 0.0, math.nan), "upper is nan"),
        ((INF, 1.0, 0.0, INF), "mean is inf"),
        ((0.0, -1.0, 0.0, 1.0), "std is -1.0"),
    ]:
        with pytest.raises(ValueError, match=message):
            cl.log_prob_between(*args)
        assert np.isnan(cl.log_prob_between_grad(*args, nan_policy="propagate")).any()


def test_compiled_code():
    def score(mean, std, lower, upper):
        slopes = cl.log_prob_between_grad(mean[0], std[0], -1.0, np.inf)
        return cl.log_prob_between(mean, std, lower, upper), slopes

    inputs = interval_inputs(3, 100, np.float64)
    assert all(map(same_bits, numba.njit(score)(*inputs), score(*inputs)))
