"""The values of log_h, log_ei, ei, log_pi and their gradients, against Arb and the mathematics."""

import math

import numpy as np
import pytest
from flint import arb
from support import DTYPES, cases, same_bits

import certified_logei as cl
from certified_logei import reference
from certified_logei.certify.probes import hard_inputs, hard_z
from certified_logei.reference.measure import errors, ulp_error
from certified_logei.reference.precision import exact, working_precision

NAMES = ("log_ei", "ei", "log_pi")
OUTPUTS = ("value", "d_mean", "d_std")
INF = math.inf


@pytest.mark.parametrize(
    "row", cases(*NAMES, *(name + "_grad" for name in NAMES)), ids=lambda row: row["why"]
)
def test_cases(row):
    name, _, output = row["function"].partition(".")
    dtype = np.dtype(row["dtype"]).type
    result = getattr(cl, name)(
        dtype(row["mean"]), dtype(row["std"]), row["best"], maximize=row["maximize"]
    )
    result = result[OUTPUTS.index(output)] if output else result
    assert np.asarray(result).dtype == dtype
    with working_precision(128):
        error = ulp_error(result, arb(row["exact"]), dtype, floor=float(name == "log_ei"))
    assert error <= cl.error_bound(name, dtype, output or None)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", [*NAMES, "log_h"])
def test_hard_inputs_are_within_the_bound(name, dtype):
    if name == "log_h":
        inputs, outputs = [hard_z(np.random.default_rng(1), 500, dtype)], ("value", "d_z")
    else:
        inputs, outputs = hard_inputs(1, 500, dtype), OUTPUTS
    grad = name + "_grad"
    with np.errstate(all="raise"):
        results = getattr(cl, grad)(*inputs)
        assert same_bits(results[0], getattr(cl, name)(*inputs))
    bounds = [cl.error_bound(grad, dtype, output) for output in outputs]
    for point, result in zip(zip(*inputs, strict=True), zip(*results, strict=True), strict=True):
        seen = errors(grad, result, *point, dtype=dtype)
        assert all(map(float.__le__, seen, bounds)), (point, seen)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("log_ei", [(math.log(2), 0.5, 0), (-INF, INF, INF), (-INF, INF, INF)]),
        ("ei", [(2, 1, 0), (0, 0.5, 1 / math.sqrt(math.tau)), (0, 0, 0)]),
        ("log_pi", [(0, 0, 0), (-INF, INF, 0), (-INF, INF, INF)]),
    ],
)
def test_limits_at_zero_std(name, limits, zero, dtype):
    inputs = np.array([3, 1, -1], dtype), np.full(3, zero, dtype), np.ones(3)
    results = getattr(cl, name + "_grad")(*inputs)
    np.testing.assert_allclose(np.transpose(results), limits, rtol=np.finfo(dtype).eps)
    assert same_bits(results[0], getattr(cl, name)(*inputs))


@pytest.mark.parametrize("maximize", [True, False])
@pytest.mark.parametrize("name", NAMES)
def test_gradients_are_central_differences_of_the_reference(name, maximize):
    mean, std, best = np.array([-20, -3, 0.1, 0.25, 2, 9]), np.full(6, 0.7), np.full(6, 0.25)
    _, *slopes = getattr(cl, name + "_grad")(mean, std, best, maximize=maximize)
    step = 2.0**-40
    for which, output in enumerate(OUTPUTS[1:]):
        for point, slope in zip(np.transpose([mean, std, best]), slopes[which], strict=True):
            move = np.eye(3)[which] * step
            above, below = (
                getattr(reference, name)(*x, maximize=maximize, bits=1200)
                for x in (point + move, point - move)
            )
            with working_precision(1200):
                difference = (above - below) / exact((point + move - (point - move))[which])
            assert ulp_error(slope, difference, np.float64) <= 0.01 + cl.error_bound(
                name + "_grad", np.float64, output
            )


@pytest.mark.parametrize("name", NAMES)
def test_minimising_mirrors_maximising(name):
    mean, std, best = hard_inputs(2, 2000, np.float64)
    grad = getattr(cl, name + "_grad")
    value, d_mean, d_std = grad(-mean, std, -best)
    np.testing.assert_array_equal(grad(mean, std, best, maximize=False), (value, -d_mean, d_std))


@pytest.mark.parametrize("scale", [2.0**-1000, 3.0, 5 * 2.0**900])
def test_affine_rescaling_moves_log_ei_by_a_constant(scale):
    rng = np.random.default_rng(3)  # short numbers, which the map does not round
    mean, std = rng.integers(-(2**16), 2**12, 500) / 2**10, rng.integers(1, 2**12, 500) / 2**10
    plain = mean, std, np.full(500, 0.5)
    mapped = scale * (mean + 7), scale * std, scale * (plain[2] + 7)
    before, after = cl.log_ei(*plain), cl.log_ei(*mapped)
    sizes = np.maximum(1, np.maximum(abs(before), abs(after)))
    slack = (2 * cl.error_bound("log_ei") + 3) * 2.0**-52 * sizes
    assert (abs(after - before - math.log(scale)) <= slack).all()
    assert (before.argsort() == after.argsort()).all()
    rtol = 2 * cl.error_bound("log_pi") * 2.0**-52
    np.testing.assert_allclose(cl.log_pi(*mapped), cl.log_pi(*plain), rtol=rtol, atol=1e-320)


@pytest.mark.parametrize("dtype", DTYPES)
def test_log_ei_bounds_enclose_tightly(dtype):
    inputs = hard_inputs(4, 1000, dtype)
    with np.errstate(all="raise"):
        lower, upper = cl.log_ei_bounds(*inputs)
    assert lower.dtype == upper.dtype == dtype
    for low, high, *point in zip(lower, upper, *inputs, strict=True):
        assert exact(low) <= reference.log_ei(*point) <= exact(high), point
    finite = np.isfinite(lower)
    width = (2 * cl.error_bound("log_ei", dtype) + 4) * float(np.finfo(dtype).eps)
    assert (upper[finite] - lower[finite] <= width * np.maximum(1, abs(lower[finite]))).all()
