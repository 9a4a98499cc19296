import math

import numba
import numpy as np
import pytest
from support import DTYPES, require, same_bits

import certified_logei as cl
from certified_logei.certify.probes import hard_inputs
from certified_logei.reference.measure import errors
from certified_logei_kernels import nei

INF = math.inf


def constrained_problem(seed, count, dtype):
    rng = np.random.default_rng(seed)
    mean, std = rng.normal(0, 5, (3, count)).astype(dtype), rng.lognormal(size=(3, count))
    constraints = (mean[1], std[1].astype(np.float32), -INF, 0.1), (mean[2], std[2], 0.3, 0.9)
    return mean[0], std[0].astype(dtype), 0.1, constraints


def flat(gradient):
    return [*gradient[:3], *(slope for pair in gradient[3] for slope in pair)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_constrained_against_the_reference(dtype):
    mean, std, best, constraints = constrained_problem(0, 60, dtype)
    results = flat(cl.log_constrained_ei_grad(mean, std, best, constraints, maximize=False))
    assert same_bits(
        results[0], cl.log_constrained_ei(mean, std, best, constraints, maximize=False)
    )
    assert {(each.dtype.type, each.shape) for each in results} == {(dtype, (60,))}
    for i, row in enumerate(np.transpose(results)):
        args = mean[i], std[i], best, [(m[i], s[i], *ends) for m, s, *ends in constraints]
        found = errors("log_constrained_ei_grad", row, *args, maximize=False, dtype=dtype)
        assert found[0] <= 8
        assert max(found) <= 64
        assert same_bits(cl.log_constrained_ei(*args, maximize=False), row[0])


def test_many_constraints_do_not_add_up_rounding_errors():
    constraints = [(0.0, 1.0, -INF, 7.7)] * 300 + [(np.float32(0), np.float32(1), -3.0, 4.0)]
    value = cl.log_constrained_ei(0.0, 1.0, 0.0, constraints)
    assert errors("log_constrained_ei", value, 0.0, 1.0, 0.0, constraints, dtype="f8")[0] <= 2


def test_constrained_edges():
    assert cl.log_constrained_ei(0.3, 1.0, 0.0, []) == cl.log_ei(0.3, 1.0, 0.0)
    found = cl.log_constrained_ei_grad(2.0, 0.0, 0.0, iter([(2, 0, 0, 1), (0, 0, -1, 1)]))
    assert found == (-INF, 0.5, 0, [(-INF, INF), (0, 0)])
    mean = np.array([0.0, 1.0])
    expected = cl.log_constrained_ei(mean, 1.0, 0.0, [(mean, 1.0, 0.0, INF)])
    assert cl.log_constrained_ei(mean, 1.0, 0.0, [(mean, 1.0, 0.0, INF)], out=mean) is mean
    assert same_bits(mean, expected)


def test_constrained_bad_arguments():
    good, bad = (0.0, 1.0, 0.0, 1.0), (0.0, [1.0, -1.0], 0.0, 1.0)
    for constraints, message in [
        ([good, bad], r"constraints\[1\].std\[1\] is -1.0"),
        (good, r"constraints\[0\] must be \(mean, std, lower, upper\)"),
        ([(np.zeros((2, 1)), 1.0, 0.0, 1.0)], "Squeeze"),
    ]:
        with pytest.raises(ValueError, match=message):
            cl.log_constrained_ei([0.0, 0.0], 1.0, 0.0, constraints)
    results = flat(cl.log_constrained_ei_grad(0.0, 1.0, 0.0, [bad], nan_policy="propagate"))
    assert np.isnan(results).tolist() == [[False, True]] * 5


@pytest.mark.parametrize(("dtype", "maximize"), [(np.float64, True), (np.float32, False)])
def test_nei_against_the_reference(dtype, maximize):
    rng = np.random.default_rng(1)
    centre = np.resize([0, 3, -20, -35, -36, -39, -300, -1e5], 40) * (1 if maximize else -1)
    std = rng.lognormal(size=40)
    close = (centre + rng.normal(size=(3, 40)) / (1 + abs(centre))) * std, std, 0 * std
    hard = [x.reshape(3, 40) for x in hard_inputs(1, 120, dtype)]
    mean, std, best = (
        np.hstack(np.broadcast_arrays(*each)) for each in zip(close, hard, strict=True)
    )
    mean, std = mean.astype(dtype), std.astype(dtype)
    value, d_mean, d_std = cl.log_nei_grad(mean, std, best, maximize=maximize)
    assert value.dtype == d_std.dtype == dtype
    assert same_bits(value, cl.log_nei(mean, std, best, maximize=maximize))
    for j in range(80):
        args, row = (mean[:, j], std[:, j], best[:, j]), (value[j], d_mean[:, j], d_std[:, j])
        found = errors("log_nei_grad", row, *args, maximize=maximize, dtype=dtype)
        assert found[0] <= 8, args
        assert max(found) <= 64, args


def test_nei_is_accurate_for_any_number_of_terms():
    count = 2**17
    assert cl.log_nei(np.full(count, 0.1), 1.0, 0.0) == pytest.approx(
        cl.log_ei(0.1, 1, 0), abs=5e-16
    )
    lone = np.zeros(count)
    lone[5] = count
    assert cl.log_nei(lone, 0.0, 0.0) == 0
    assert cl.log_nei([1.7e308] * 4, 0.0, -1.7e308) == pytest.approx(
        math.log(1.7e308) + math.log(2)
    )


def test_nei_has_the_same_bits_in_any_layout():
    rng = np.random.default_rng(2)
    mean = rng.normal(size=(70, 5, 400)) + rng.choice([0, -50], (70, 1, 400))
    best = rng.normal(size=(1, 5, 1))
    results = cl.log_nei_grad(mean, 1.0, best, axis=1, workers=2)
    turned = cl.log_nei_grad(
        mean.transpose(2, 0, 1), 1.0, best.reshape(1, 1, 5), axis=-1, workers=1
    )
    assert same_bits(results[0], turned[0].T)
    assert same_bits(results[2], turned[2].transpose(1, 2, 0))
    assert cl.log_nei(mean[69, :, 399], 1.0, best.ravel()) == results[0][69, 399]


def test_nei_limits_at_zero_std():
    value, d_mean, d_std = cl.log_nei_grad([[2.0, 0.0], [0.0, -1.0]], 0.0, 0.0)
    assert value.tolist() == [0, -INF]
    assert d_mean.tolist() == [[0.5, INF], [0, INF]]
    assert d_std.tolist() == [[0, INF], [0, INF]]


def test_nei_bad_arguments():
    mean = np.zeros((2, 2))
    for args, keywords, message in [
        ((mean, 1.0, [0.0, 1.0]), {}, "scalar or all 2 axes"),
        ((mean[:0], 1.0, 0.0), {}, "at least one term"),
        ((mean, 1.0, 0.0), {"axis": 2}, "out of bounds"),
        ((mean, [1.0, -1.0], 0.0), {}, r"std\[1\] is -1.0"),
        ((mean, 1.0, 0.0), {"out": np.empty(3)}, "out has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            cl.log_nei(*args, **keywords)
    results = cl.log_nei_grad(mean, [[1.0, -1.0], [1.0, 1.0]], 0.0, nan_policy="propagate")
    assert np.isnan(np.vstack(results)).tolist() == [[False, True]] * 5
    assert cl.log_nei(mean[:, :0], 1.0, 0.0).shape == (0,)


def test_labels_and_masks_are_kept():
    pd = require("pandas")
    mean = pd.DataFrame({"a": [0.0, 1.0], "b": [2.0, 3.0]})
    assert cl.log_nei(mean, 1.0, 0.0)["b"] == cl.log_nei([2.0, 3.0], 1.0, 0.0)
    masked = np.ma.masked_invalid([0.0, math.nan])
    assert cl.log_constrained_ei(0.0, 1.0, 0.0, [(masked, 1, 0, 1)]).mask.tolist() == [False, True]


def test_constrained_in_compiled_code():
    def score(mean, std, best, constraints):
        scalars = cl.log_constrained_ei_grad(0.0, 1.0, best, ((mean[0], std[0], 0.0, 1.0),))
        return cl.log_constrained_ei(mean, std, best, constraints), scalars

    mean, std, best, constraints = constrained_problem(3, 40, np.float32)
    args = mean, std, best, constraints[:1]
    found, expected = numba.njit(score)(*args), score(*args)
    assert same_bits(found[0], expected[0])
    assert flat(found[1]) == flat(expected[1])


def test_nei_in_compiled_code():
    def score(mean):
        return *cl.log_nei_grad(mean, 1.0, 0.1, axis=1), cl.log_nei(mean[0], 1.0, 0.1)

    mean = np.random.default_rng(4).normal(size=(4, 6))
    assert all(map(same_bits, numba.njit(score)(mean), score(mean)))


@pytest.mark.parametrize("maximize", [True, False])
def test_nei_keeps_slopes_whose_density_underflows(maximize):
    sign, z = 1 if maximize else -1, np.array([-37.0, -38.4, -39.0, -45.0, -51.0, -57.0])
    for size in (2.0**-897, 2.0**-500, 0.9, 1.1, 2.0**40, 2.0**899):
        mean, std = sign * np.append(z, 1.0) * size, np.full(7, size)
        found = cl.log_nei_grad(mean, std, 0.0, maximize=maximize)
        ulps = errors("log_nei_grad", found, mean, std, 0.0, maximize=maximize, dtype="f8")
        assert max(ulps) <= 16, size


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_column_of_nei_is_the_same_alone_in_rows_and_in_tiles(dtype):
    rng = np.random.default_rng(5)
    centre = np.append(np.full(300, -40.0), rng.choice([0, -35.3, -38, -1e3], 400))
    std = rng.uniform(0.98, 1.02, (2, 3, 700)).astype(dtype)
    mean = (centre + rng.normal(0, 0.2, std.shape)).astype(dtype)
    for best in (rng.normal(0, 0.1, (2, 3, 1)), rng.normal(0, 0.1, (1, 1, 700))):
        found = cl.log_nei_grad(mean, std, best, axis=1)
        assert same_bits(found[0], cl.log_nei(mean, std, best, axis=1))
        best = np.broadcast_to(best, mean.shape)
        for cut in (np.s_[::-1, :, ::-2], np.s_[:, :, 290:390], np.s_[:, :, 330:333]):
            part = cl.log_nei_grad(mean[cut], std[cut], best[cut], axis=1)
            assert all(map(same_bits, part, (found[0][cut[::2]], found[1][cut], found[2][cut])))
        for j in range(0, 700, 7):
            alone = cl.log_nei_grad(mean[1, :, j], std[1, :, j], best[1, :, j])
            assert all(map(same_bits, alone, (each[1, ..., j] for each in found)))


def test_remote_columns_are_outside_the_direct_range():
    largest = cl.log_ei(-nei.REMOTE * nei.REMOTE_STD, nei.REMOTE_STD, 0.0)
    assert largest + math.log(2**41) < -math.log(nei.DIRECT_RANGE)
