import math

import numba
import numpy as np
import pytest
from flint import arb
from support import DTYPES, cases, require, same_bits

import certified_logei as cl
from certified_logei.certify.family_probes import lognormal_inputs
from certified_logei.certify.interpreter import interpret
from certified_logei.certify.probes import any_float
from certified_logei.lognormal import rounded_log
from certified_logei.reference import problems
from certified_logei.reference.measure import errors, ulp_error
from certified_logei_kernels.catalog import FORMAT_BY_BITS
from certified_logei_kernels.graph import trace
from certified_logei_kernels.mills import mills_slope_from_zero
from certified_logei_kernels.tail import mills_slope

INF = math.inf


@pytest.mark.parametrize("row", cases("log_ei_lognormal"), ids=lambda row: row["why"])
def test_known_cases(row):
    keywords = {"log_best": row["log_best"], "maximize": row["maximize"]}
    value = cl.log_ei_lognormal(row["mean"], row["std"], **keywords)
    assert ulp_error(value, arb(row["exact"]), row["dtype"], floor=1.0) <= 8


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize("name", ["log_ei_lognormal", "ei_lognormal"])
def test_hard_inputs(name, maximize, dtype):
    tiny, huge = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
    grid = np.meshgrid(
        np.array([-huge, -1, 0, tiny, 1, huge], dtype),
        np.array([0, tiny, np.sqrt(tiny), 1, np.sqrt(huge), huge], dtype),
        [-1.7e308, -700, 0, 5e-324, 1, 700, 1e60, 1.7e308],
    )
    mean, std, log_best = map(np.append, lognormal_inputs(0, 300, dtype), grid)
    if name == "ei_lognormal":
        log_best = np.minimum(log_best, 2.0**14)
    with np.errstate(all="raise"):
        results = getattr(cl, name + "_grad")(mean, std, log_best=log_best, maximize=maximize)
        value = getattr(cl, name)(mean, std, log_best=log_best, maximize=maximize)
    assert value.dtype == dtype
    assert same_bits(value, results[0])
    for m, s, b, *row in zip(mean, std, log_best, *results, strict=True):
        found = errors(name + "_grad", row, m, s, log_best=b, maximize=maximize, dtype=dtype)
        assert found[0] <= 8, (m, s, b)
        assert max(found) <= 64, (m, s, b)


@pytest.mark.parametrize("maximize", [True, False])
def test_limits_at_zero_std(maximize):
    d, e = (1 if maximize else -1), math.exp
    keywords = {"log_best": 1.0, "maximize": maximize}
    gain = abs(e(1 + d) - e(1))
    log_form = np.transpose(cl.log_ei_lognormal_grad([1.0 + d, 1.0, 1.0 - d], 0.0, **keywords))
    none = [-INF, d * INF, INF]
    np.testing.assert_allclose(log_form, [[math.log(gain), d * e(1 + d) / gain, 0], none, none])
    plain = np.transpose(cl.ei_lognormal_grad([1.0 + d, 1.0, 1.0 - d], 0.0, **keywords))
    tie = [0, d * e(1) / 2, e(1) / math.sqrt(math.tau)]
    np.testing.assert_allclose(plain, [[gain, d * e(1 + d), 0], tie, [0, 0, 0]])


def test_directions_mirror_each_other():
    # Weighting by Y shifts the mean of log Y by std**2, and 1 / Y then swaps the direction.
    rng = np.random.default_rng(1)
    mean, std, log_best = rng.normal(0, 9, 500), rng.lognormal(size=500), rng.normal(size=500)
    up = cl.log_ei_lognormal(mean, std, log_best=log_best, maximize=True)
    down = cl.log_ei_lognormal(-mean - std**2, std, log_best=-log_best, maximize=False)
    np.testing.assert_allclose(up, down + log_best + mean + std**2 / 2, rtol=1e-13, atol=1e-12)


@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize("std", [1e-3, 1e-9, 1e-200])
def test_tends_to_log_ei(std, maximize):
    mean = np.linspace(-40, 8, 97) * (std if maximize else -std)
    value = cl.log_ei_lognormal(mean, std, best=1.0, maximize=maximize)
    plain = cl.log_ei(mean, std, 0.0, maximize=maximize)
    np.testing.assert_allclose(value, plain, rtol=2e-15, atol=5 * std)


def test_best_is_its_correctly_rounded_log():
    rng = np.random.default_rng(2)
    steps = np.arange(-200, 200)
    best = np.concatenate(
        [
            np.abs(any_float(rng, 1000, np.float64)),
            rng.uniform(0.5, 2, 1000),
            *(1 + steps * 2.0**-k for k in (53, 52, 45, 35, 30)),
        ]
    )
    best = best[best > 0]
    assert rounded_log(best).tolist() == [float(problems.rounded_log(x)) for x in best]
    for given in (best, best[0], np.float32(0.1), 3, [3]):
        log_best = rounded_log(np.asarray(given, np.float64))
        assert same_bits(
            cl.log_ei_lognormal(np.float32(0), 1.0, best=given, maximize=False),
            cl.log_ei_lognormal(np.float32(0), 1.0, log_best=log_best, maximize=False),
        )


@pytest.mark.parametrize("bits", [64, 32])
def test_slope_from_zero_has_the_general_bits(bits):
    both = trace(
        lambda fmt, y: (mills_slope_from_zero(fmt, y) - mills_slope(fmt, 0.0, y)) * 2.0**200,
        FORMAT_BY_BITS[bits],
    )
    for y in [0.0, *np.geomspace(1e-20, 1e24, 100)]:
        assert interpret(both, [y]) == (0.0,)


def test_bad_arguments():
    for best in (0.0, -1, [2.0, -0.5]):
        with pytest.raises(ValueError, match="Shift the objective, or use log_ei"):
            cl.log_ei_lognormal(0.0, 1.0, best=best, maximize=False)
    with pytest.raises(ValueError, match=r"^best\[1\] is inf"):
        cl.ei_lognormal(0.0, 1.0, best=[1.0, INF], maximize=False)
    with pytest.raises(ValueError, match=r"^log_best is nan"):
        cl.ei_lognormal(0.0, 1.0, log_best=math.nan, maximize=False)
    with pytest.raises(ValueError, match=r"and best has shape \(2, 1\)"):
        cl.ei_lognormal([0.0, 1.0], 1.0, best=[[1.0], [2.0]], maximize=False)
    for incumbents in ({}, {"best": 1.0, "log_best": 0.0}):
        with pytest.raises(TypeError, match="exactly one"):
            cl.log_ei_lognormal(0.0, 1.0, maximize=False, **incumbents)
    with pytest.raises(TypeError, match="maximize"):
        cl.log_ei_lognormal(0.0, 1.0, best=1.0)
    out = np.empty(2)
    cl.log_ei_lognormal(0.0, 1.0, best=[1.0, 0.0], maximize=False, out=out, nan_policy="propagate")
    assert np.isnan(out).tolist() == [False, True]


def test_best_keeps_its_labels():
    pd = require("pandas")
    mean, best = pd.Series({"a": 0.0, "b": 1.0}), pd.Series({"b": 2.0, "a": 3.0})
    value = cl.log_ei_lognormal(mean, 1.0, best=best, maximize=False)
    assert value["a"] == cl.log_ei_lognormal(0.0, 1.0, best=3.0, maximize=False)


def test_compiled_code():
    def score(mean, std, best):
        return (
            cl.log_ei_lognormal(mean, std, best=best, maximize=False),
            cl.ei_lognormal(mean[0], std[0], best=best[0], maximize=True),
            cl.log_ei_lognormal_grad(mean[1], std[1], log_best=0.1, maximize=True)[2],
        )

    rng = np.random.default_rng(3)
    args = [rng.lognormal(size=50).astype(np.float32) for _ in range(3)]
    compiled = numba.njit(score)
    for found, expected in zip(compiled(*args), score(*args), strict=True):
        assert same_bits(np.float32(found), expected)
    args[2][4] = 0
    assert np.flatnonzero(np.isnan(compiled(*args)[0])).tolist() == [4]
    with pytest.raises(Exception, match="maximize must be True or False"):
        numba.njit(lambda: cl.log_ei_lognormal(0.0, 1.0, log_best=0.0))()


@pytest.mark.parametrize("function", [cl.ei_lognormal, cl.ei_lognormal_grad])
def test_an_incumbent_too_large_for_an_accurate_exponential_is_refused(function):
    # EI is 5e-44 here, the exponential of a difference of two terms near 4e34.
    args = [0.0, 1.4982355138744064e18], 1.383964290398166e17
    keywords = {"log_best": [0.0, 3.830714314194599e34], "maximize": True}
    with pytest.raises(ValueError, match=r"log_best\[1\] is 3.8.*Use log_ei_lognormal"):
        function(*args, **keywords)
    assert np.isnan(function(*args, **keywords, nan_policy="propagate"))[..., 1].all()
    with pytest.raises(ValueError, match="accurate up to 16384"):
        function(0.0, 1.0, log_best=16385.0, maximize=False)
