"""The rules that every function follows, inside a user's compiled code."""

import math
import re

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from support import DTYPES, same_bits

import certified_logei as cl
from certified_logei.certify.probes import hard_inputs
from certified_logei_kernels.float_mode import UNUSUAL_BITS, default_float_mode, exchange_mode


def vector_calls(dispatcher, signature):
    """The kernels whose vector variants the user's own function calls."""
    bodies = re.split(r"^define ", dispatcher.inspect_llvm(signature), flags=re.MULTILINE)
    own = "".join(body for body in bodies if dispatcher.__name__ in body.partition("\n")[0])
    return set(re.findall(r"call \{ <\d+ x i\d+>[^@]*@(\w+)_[0-9a-f]{16}_", own))


@numba.njit(fastmath=True)
def users_loop(mean, std, best):
    out = np.empty_like(mean)
    for i in range(mean.size):
        out[i] = cl.log_ei(mean[i], std[i], best[i])
    return out


@numba.njit
def on_arrays(mean, std, best):
    return cl.log_ei(mean, std, best)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_fastmath_loop_vectorises_and_keeps_the_bits(dtype):
    inputs = hard_inputs(8, 2001, dtype)
    assert same_bits(users_loop(*inputs), cl.log_ei(*inputs))
    assert "log_ei" in vector_calls(users_loop, tuple(map(numba.typeof, inputs)))


def test_a_loop_with_constraints_vectorises():
    @numba.njit
    def constrained(mean, load):
        out = np.empty_like(mean)
        for i in range(mean.size):
            out[i] = cl.log_constrained_ei(mean[i], 1.0, 0.0, ((load[i], 1.0, -1.0, 2.0),))
        return out

    mean = np.linspace(-9, 9, 50)
    expected = cl.log_constrained_ei(mean, 1.0, 0.0, [(-mean, 1.0, -1.0, 2.0)])
    assert same_bits(constrained(mean, -mean), expected)
    assert {"log_ei", "log_prob_between"} <= vector_calls(constrained, constrained.signatures[0])


def test_compiled_code_runs_in_the_callers_mode_unless_it_is_reset():
    inputs = hard_inputs(8, 2001, np.float64)
    expected = users_loop(*inputs)
    exchange_mode(UNUSUAL_BITS & 0xC06000)  # towards zero
    try:
        exposed = users_loop(*inputs)
        with default_float_mode():
            protected = users_loop(*inputs)
    finally:
        exchange_mode(0)
    assert same_bits(protected, expected) and not same_bits(exposed, expected)


def test_every_function_on_scalars():
    @numba.njit(fastmath=True)
    def everything(mean, std, best):
        return (
            (cl.log_h(mean), cl.log_ei(mean, std, best), cl.ei(mean, std, best)),
            (cl.log_pi(mean, std, best), *cl.log_h_grad(mean)),
            cl.log_ei_grad(mean, std, best),
            cl.ei_grad(mean=mean, std=std, best=best),
            cl.log_pi_grad(mean, std, best, maximize=False),
        )

    for point in zip(*hard_inputs(9, 200, np.float64), strict=True):
        assert same_bits(everything(*point), everything.py_func(*point))


def test_types_and_a_direction_known_at_run_time():
    @numba.njit
    def both(mean, std, maximize):
        return cl.log_ei(mean, std, 1000.1, maximize=maximize), cl.log_ei(mean, 1.0, 1000)

    mean, std = np.float32(1000.1), np.float32(2.0**-16)
    for maximize in (True, False):
        narrow, wide = both(mean, std, maximize)
        assert narrow == cl.log_ei(mean, std, 1000.1, maximize=maximize)
        assert wide == cl.log_ei(float(mean), 1.0, 1000.0)
    assert tuple(both.nopython_signatures[0].return_type) == (numba.float32, numba.float64)


def test_invalid_input_gives_nan():
    mean = np.array([math.nan, math.inf, 0, 0, 0, 0])
    std, best = np.array([1, 1, -1, math.inf, 1, -0.0]), np.array([0, 0, 0, 0, -math.inf, -1])
    for function in (users_loop, on_arrays):
        np.testing.assert_array_equal(function(mean, std, best), [math.nan] * 5 + [0])


def test_array_forms_broadcast():
    mean, std, best = hard_inputs(10, 300, np.float64)
    for inputs in [(mean, std, best), (mean, std[:1], best), (mean[:0], std[:0], best[:0])]:
        assert same_bits(on_arrays(*inputs), cl.log_ei(*inputs))
    with pytest.raises(ValueError, match="broadcast"):
        on_arrays(mean, std[:7], best)
    inputs = mean.reshape(30, 10)[:, ::2], np.arange(10)[::-2], np.array(0.5)
    assert same_bits(on_arrays(*inputs), cl.log_ei(*inputs))
    with pytest.raises(ValueError, match="squeeze"):
        on_arrays(inputs[0][:, :1], *inputs[1:])


def test_out():
    @numba.njit
    def into(mean, std, value, d_mean, d_std):
        return cl.log_ei_grad(mean, std, 0.5, out=(value, d_mean, d_std))

    mean, std, _ = hard_inputs(11, 40, np.float64)
    before, spare = (mean.copy(), std.copy()), np.zeros(80)[::2]
    with pytest.raises(ValueError, match="shape"):
        into(mean, std, mean, std, spare[:5])
    with pytest.raises(ValueError, match="overlap"):
        into(mean, std, mean, mean, spare)
    assert same_bits((mean, std), before)
    into(mean, std, std, mean, spare)
    assert same_bits((std, mean, spare), cl.log_ei_grad(*before, 0.5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cl.log_ei([1.0], 1.0, 0.0), "takes real numbers and arrays"),
        (lambda: cl.log_ei((1.0, 2.0), 1.0, 0.0), "takes real numbers and arrays"),
        (lambda: cl.log_ei(1j, 1.0, 0.0), "takes real numbers and arrays"),
        (lambda: cl.log_ei(1.0, 1.0, 0.0, maximize=None), "True or False"),
        (lambda: cl.log_ei(1.0, 1.0, 0.0, out=np.empty(1)), "needs an array"),
    ],
)
def test_wrong_types_are_named(call, message):
    with pytest.raises((TypeError, TypingError), match=message):
        numba.njit(call)()


def test_a_users_own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def score(mean):
        return cl.log_ei(mean, 1.0, 0.0)

    first, second = numba.njit(score, cache=True), numba.njit(score, cache=True)
    assert first(-40.0) == second(-40.0) == score(-40.0)
    assert second.stats.cache_hits
