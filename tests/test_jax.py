"""The JAX adapter: the NumPy functions' bits, right gradients, and every transform."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from framework_cases import CASES, differences, stacked, weights
from support import DTYPES, require, same_bits

import certified_logei as cl

jax = require("jax")
jnp, clj = require("jax.numpy"), require("certified_logei.jax")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(params=["ffi_call", "pure_callback"])
def either_callback(request, monkeypatch):
    if request.param == "pure_callback":
        monkeypatch.setattr(clj.jax_buffers, "_is_registered", lambda: False)
    elif [x.platform for x in jax.devices()] != ["cpu"]:
        pytest.skip("needs one CPU device")
    jax.clear_caches()
    assert request.param in str(jax.make_jaxpr(clj.log_h)(0.5))


@pytest.mark.parametrize(("call", "arrays"), CASES.values(), ids=CASES)
def test_values_and_gradients_under_jit_and_vmap(call, arrays, x64, either_callback):
    def both(*args):
        value, pull_back = jax.vjp(lambda *x: call(clj, *x), *args)
        return value, pull_back(jnp.asarray(weights(value.shape)))

    assert same_bits(call(clj, *arrays), call(cl, *arrays))
    singles, together = stacked(arrays, {len(arrays) - 1})
    axes = (*[None] * (len(arrays) - 1), -1)
    values, gradients = jax.jit(jax.vmap(both, axes))(*together)
    for n, single in enumerate(singles):
        assert same_bits(np.asarray(values)[n], call(cl, *single))
        for found, wanted in zip(gradients, differences(call, cl, single), strict=True):
            np.testing.assert_allclose(np.asarray(found)[n], wanted, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(("call", "arrays"), CASES.values(), ids=CASES)
def test_gradients_without_jit(call, arrays, x64):
    value, pull_back = jax.vjp(lambda *x: call(clj, *x), *map(jnp.asarray, arrays))
    gradients = pull_back(jnp.asarray(weights(value.shape)))
    for found, wanted in zip(gradients, differences(call, cl, arrays), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-8)


def test_nested_and_single_vmaps(either_callback):
    samples = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
    best = np.float32([0.0, 0.5, 1.0])
    found = jax.vmap(jax.vmap(clj.q_log_ei, (0, None)), (None, 0))(samples, best)
    assert same_bits(found, [[cl.q_log_ei(x, b) for x in samples] for b in best])
    assert same_bits(jax.vmap(clj.log_h)(best[:1]), cl.log_h(best[:1]))


@pytest.mark.parametrize("count", [1, 300_000])
@pytest.mark.parametrize("dtype", DTYPES)
def test_subnormals_survive_flush_to_zero(dtype, count, x64, either_callback):
    def run(mean, std, tiny):
        value, pull_back = jax.vjp(lambda *x: clj.ei(*x, 0.0), mean, std)
        return value, *pull_back(jnp.ones_like(value)), clj.log_ei(tiny, tiny, 0.0)

    mean = np.full(count, -38.0 if dtype is np.float64 else -13.3, dtype)
    std, tiny = np.ones_like(mean), np.full_like(mean, 3 * np.finfo(dtype).smallest_subnormal)
    wanted = *cl.ei_grad(mean, std, 0.0), cl.log_ei(tiny, tiny, 0.0)
    assert all(0 < x[0] < np.finfo(dtype).tiny for x in wanted[:2])
    assert all(map(same_bits, jax.jit(run)(mean, std, tiny), wanted))


def test_python_best_is_not_rounded_without_x64(either_callback):
    def score(mean):
        return clj.log_ei(mean, 2.0**-16, 1000.1)

    mean = np.float32([1000.1])
    for function in (score, jax.jit(score), jax.vmap(score)):
        assert same_bits(function(jnp.asarray(mean)), cl.log_ei(mean, 2.0**-16, 1000.1))


def test_zero_upstream_gradient_gives_zero():
    def first(mean):
        return clj.log_ei(mean, jnp.array([0.0, 0.0, -1.0]), 0.0, nan_policy="propagate")[0]

    assert jax.grad(first)(jnp.array([2.0, -1.0, 0.0])).tolist() == [0.5, 0.0, 0.0]


def test_second_derivative_raises():
    for second in (jax.grad(jax.grad(clj.log_h)), jax.hessian(clj.log_h)):
        with pytest.raises(NotImplementedError, match="first derivatives only"):
            second(0.5)
    # Differentiating a backward pass in its upstream gradient is first order.
    pull_back = jax.vjp(clj.log_h, jnp.float32(0.5))[1]
    assert jax.grad(lambda g: pull_back(g)[0])(0.0) == cl.log_h_grad(np.float32(0.5))[1]


def test_refusals(either_callback):
    ones = jnp.ones(3)
    with pytest.raises(ValueError, match=r"std\[0\] is -1"):
        clj.log_ei(ones, -ones, 0.0)
    with pytest.raises(Exception, match=r"std\[0\] is -1"):
        jax.jit(clj.log_ei)(ones, -ones, 0.0).block_until_ready()
    with pytest.raises(ValueError, match="Squeeze"):
        jax.vmap(lambda x: clj.log_ei(x, x[:, None], 0.0))(jnp.ones((2, 3)))


def test_empty_integer_and_transposed_operands(either_callback, x64):
    mean = np.arange(6).reshape(2, 3)
    assert same_bits(
        jax.jit(lambda x: clj.log_ei(x.T, 1.0, 0.1))(mean), cl.log_ei(mean.T, 1.0, 0.1)
    )
    assert jax.jit(jax.grad(lambda x: clj.log_h(x).sum()))(jnp.ones((0, 2))).shape == (0, 2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("call", "arrays"), CASES.values(), ids=CASES)
def test_each_gradient_alone_under_jit(call, arrays, dtype, x64):
    """Those that a kernel gives are written in place, and the others are copied."""
    arrays = [jnp.asarray(x, dtype) for x in arrays]

    def both(number, *args):
        def of_one(x):
            return call(clj, *args[:number], x, *args[number + 1 :])

        value, pull_back = jax.vjp(of_one, args[number])
        return value, *pull_back(jnp.ones_like(value))

    assert same_bits(jax.jit(lambda *x: call(clj, *x))(*arrays), call(clj, *arrays))
    for number in range(min(len(arrays), 5)):
        value, gradient = jax.jit(both, static_argnums=0)(number, *arrays)
        wanted_value, wanted = both(number, *arrays)
        assert same_bits(value, wanted_value)
        np.testing.assert_allclose(gradient, wanted, rtol=8 * np.finfo(dtype).eps)


IN_PLACE = {
    "log_ei": lambda m, x, **options: m.log_ei(x, 0.5, 0.1, **options),
    "lognormal": lambda m, x, **options: m.ei_lognormal(x, 0.5, best=2.0, maximize=True, **options),
    "constrained": lambda m, x, **options: m.log_constrained_ei(
        x, 0.5, 0.1, [(x, abs(x), 0.0, 1.0)], **options
    ),
    "log_nei": lambda m, x, **options: m.log_nei(x, 0.5, 0.1, **options),
    "q_log_ei": lambda m, x, **options: m.q_log_ei(x, 0.1, **options),
    "q_log_nei": lambda m, x, **options: m.q_log_nei(x, np.eye(4), **options),
}


@pytest.mark.parametrize("call", IN_PLACE.values(), ids=IN_PLACE)
def test_usual_calls_are_written_in_place(call, monkeypatch):
    if not clj.jax_buffers.is_available():
        pytest.skip("needs one CPU device")
    x = np.random.default_rng(0).normal(size=(4, 3, 2)).astype(np.float32)
    slope = jax.grad(lambda x: call(clj, x).sum())
    wanted = slope(x)
    bad = x.copy()
    bad[1, 2, 0] = np.nan
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"\[1, 2, 0\] is nan"):
        jax.jit(slope)(bad)
    monkeypatch.setattr(clj.direct, "evaluate", None)
    assert same_bits(jax.jit(slope)(x), wanted)
    found = jax.jit(lambda x: call(clj, x, nan_policy="propagate"))(bad)
    np.testing.assert_array_equal(found, call(cl, bad, nan_policy="propagate"))


def test_python_std_beyond_float32(either_callback):
    mean = np.float32([0.0, 1.0])
    found = jax.jit(lambda x: clj.log_ei(x, 1e-60, 0.0))(mean)
    assert same_bits(found, cl.log_ei(mean, 1e-60, 0.0).astype(np.float32))


def test_gradients_under_an_explicit_mesh(either_callback):
    check_mesh(1)


def test_gradients_on_two_devices():
    code = "from test_jax import *; jax.config.update('jax_num_cpu_devices', 2); check_mesh(2)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)


def check_mesh(count):
    explicit, rows = jax.sharding.AxisType.Explicit, jax.P("rows")
    mesh = jax.make_mesh((count,), ("rows",), (explicit,), devices=jax.devices("cpu")[:count])
    mean, std = np.linspace(-2, 2, 8, dtype=np.float32).reshape(4, 2), np.float32([0.5, 2.0])
    _, d_mean, d_std = cl.log_ei_grad(mean, std, 0.1)
    slopes = jax.grad(lambda *x: clj.log_ei(*x, 0.1).sum(), (0, 1))
    with jax.set_mesh(mesh):
        sharded = jax.device_put(mean, rows)
        by_shard = jax.shard_map(slopes, in_specs=(rows, jax.P()), out_specs=(rows, jax.P()))
        for function in slopes, jax.jit(slopes), jax.jit(by_shard):
            found = function(sharded, jnp.asarray(std))
            assert jax.typeof(found[0]) == jax.typeof(sharded)
            assert same_bits(found[0], d_mean)
            np.testing.assert_allclose(found[1], d_std.sum(0), rtol=1e-6)
        found = jax.jit(jax.grad(lambda x: clj.q_log_ei(x, 0.1, tau_relu=0.5)))(sharded)
        np.testing.assert_allclose(found, cl.q_log_ei_grad(mean, 0.1, tau_relu=0.5)[1], rtol=1e-6)
        if clj.jax_buffers.is_available():
            assert same_bits(jax.jit(jax.vmap(slopes, (0, None)))(sharded, std)[0], d_mean)
