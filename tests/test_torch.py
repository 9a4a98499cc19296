"""The PyTorch adapter: the NumPy functions' bits, right gradients, and every transform."""

import gc
import math
import weakref

import numpy as np
import pytest
from framework_cases import CASES, differences, stacked, weights
from support import require, same_bits

import certified_logei as cl
from certified_logei import reference
from certified_logei._elementwise import front_of

torch = require("torch")
clt = require("certified_logei.torch")
EVERY_FUNCTION = pytest.mark.parametrize(("call", "arrays"), CASES.values(), ids=CASES)


def leaves(arrays, dtype=torch.float64):
    return [torch.tensor(x, dtype=dtype, requires_grad=True) for x in arrays]


def value_and_gradients(function, arrays):
    tensors = leaves(arrays)
    value = function(*tensors)
    return value.detach(), *torch.autograd.grad(value, tensors, torch.tensor(weights(value.shape)))


@EVERY_FUNCTION
def test_values_and_gradients(call, arrays):
    value, *gradients = value_and_gradients(lambda *x: call(clt, *x), arrays)
    assert same_bits(value, call(cl, *arrays))
    for found, wanted in zip(gradients, differences(call, cl, arrays), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-8)


@EVERY_FUNCTION
def test_compiled(call, arrays):
    torch.compiler.reset()
    compiled = torch.compile(lambda *x: call(clt, *x), backend="aot_eager", fullgraph=True)
    wanted = value_and_gradients(lambda *x: call(clt, *x), arrays)
    torch.testing.assert_close(value_and_gradients(compiled, arrays), wanted, rtol=1e-14, atol=0)


@EVERY_FUNCTION
def test_vmap_inside_and_outside_grad(call, arrays):
    def total(*tensors):
        value = call(clt, *tensors)
        return (value * torch.tensor(weights(value.shape))).sum()

    every = tuple(range(len(arrays)))
    for mapped in ({0}, {len(arrays) - 1}):
        singles, both = stacked(arrays, mapped)
        wanted = [value_and_gradients(lambda *x: call(clt, *x), each)[1:] for each in singles]
        wanted = [torch.stack(pair, -1) for pair in zip(*wanted, strict=True)]
        dims, tensors = tuple(-1 if n in mapped else None for n in every), leaves(both)
        found = torch.vmap(torch.func.grad(total, every), dims, -1)(*tensors)
        torch.testing.assert_close(list(found), wanted, rtol=1e-13, atol=1e-15)
        torch.vmap(total, dims)(*tensors).sum().backward()
        summed = [d if n in mapped else d.sum(-1) for n, d in enumerate(wanted)]
        torch.testing.assert_close([x.grad for x in tensors], summed, rtol=1e-13, atol=1e-15)


def test_inductor_keeps_a_changing_best_in_float64():
    compiled = torch.compile(lambda *x: clt.log_ei(*x), fullgraph=True, dynamic=True)
    for count, best in [(3, 1000.1), (5, 1000.10001)]:
        mean, std = leaves([[1000.1] * count, [2.0**-16] * count], torch.float32)
        value = compiled(mean, std, best)
        found = value.detach(), *torch.autograd.grad(value.sum(), (mean, std))
        wanted = cl.log_ei_grad(mean.detach().numpy(), std.detach().numpy(), best)
        assert all(map(same_bits, found, wanted))


def test_types_follow_mean_and_std_and_nothing_is_rounded():
    mean = torch.tensor([1000.1])
    wanted = cl.log_ei(mean.numpy(), 2.0**-16, 1000.1)
    for best in (1000.1, np.float64(1000.1), torch.tensor(1000.1, dtype=torch.float64)):
        assert same_bits(clt.log_ei(mean, 2.0**-16, best), wanted)
        assert same_bits(torch.vmap(lambda x, b=best: clt.log_ei(x, 2.0**-16, b))(mean), wanted)
    half = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    assert clt.log_h(half).dtype == torch.float32
    assert clt.log_ei(0, 1, 0).item() == cl.log_ei(0, 1, 0)
    assert clt.q_log_ei(torch.empty(4, 2, 3, device="meta"), 0.0).shape == (2,)


def test_cpu_tensors_are_read_in_place(monkeypatch):
    mean = torch.zeros(8)[::2]
    clt.log_ei(mean, 1.0, 0.0)  # the first call replaces `call`
    seen, call = [], front_of("log_ei").call
    monkeypatch.setattr(front_of("log_ei"), "call", lambda *x: seen.append(x[0]) or call(*x))
    clt.log_ei(mean, 1.0, 0.0)
    assert seen[0].ctypes.data == mean.data_ptr()


def test_zero_upstream_gradient_gives_zero():
    def first(mean):
        return clt.log_ei(mean, torch.tensor([0.0, 0.0, -1.0]), 0.0, nan_policy="propagate")[0]

    (mean,) = leaves([[2.0, -1.0, 0.0]])
    compiled = torch.compile(first, backend="aot_eager")
    for gradient in (
        *torch.autograd.grad(first(mean), mean),
        *torch.autograd.grad(first(mean), mean, create_graph=True),
        *torch.autograd.grad(compiled(mean), mean),
        torch.func.grad(first)(mean),
    ):
        assert gradient.tolist() == [0.5, 0.0, 0.0]


def test_repeated_and_batched_upstream_gradients():
    (mean,) = leaves([[2.0, -1.0]])
    value = clt.log_ei(mean, 0.0, 0.0)
    for factor, wanted in [(0, [0.0, 0.0]), (2, [1.0, math.inf])]:
        (found,) = torch.autograd.grad(factor * value.sum(), mean, retain_graph=True)
        assert found.tolist() == wanted
    rows = torch.eye(2, dtype=torch.float64)
    (found,) = torch.autograd.grad(value, mean, rows, is_grads_batched=True)
    assert found.tolist() == [[0.5, 0.0], [0.0, math.inf]]


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # forward mode loads its own rules
def test_a_tangent_is_refused_and_not_dropped():
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(NotImplementedError):
        clt.log_h(forward_ad.make_dual(torch.ones(2), torch.ones(2)))


def test_second_derivative_raises():
    def f(x):
        return (clt.log_ei(x, 1.0, 0.0) + x**3).sum()

    x = torch.tensor([0.3], dtype=torch.float64)
    for second in (
        lambda: torch.autograd.functional.hessian(f, x),
        lambda: torch.func.jacrev(torch.func.grad(f))(x),
    ):
        with pytest.raises(NotImplementedError, match="first derivatives only"):
            second()
    with pytest.raises(NotImplementedError):
        torch.func.hessian(f)(x)
    # This one differentiates a backward pass at a zero upstream gradient, and is first order.
    _, tangent = torch.autograd.functional.jvp(clt.log_h, x, torch.ones_like(x))
    assert tangent.item() == cl.log_h_grad(0.3)[1]


@pytest.mark.parametrize("log_best", [-60.0, -3.0, 1.0, 1e4])
def test_lognormal_incumbent_derivative_does_not_cancel(log_best):
    from flint import arb

    from certified_logei.reference.precision import working_precision

    (x,) = leaves([log_best])
    clt.log_ei_lognormal(0.0, 1.0, log_best=x, maximize=True).backward()
    d_mean = reference.log_ei_lognormal_grad(0.0, 1.0, log_best=log_best, maximize=True, bits=300)[
        1
    ]
    with working_precision(300):
        assert x.grad.item() == pytest.approx(float(arb(1) - d_mean), rel=1e-13, abs=0)


def test_limit_derivatives_in_the_tail_and_at_the_edges():
    mean, std = [0.0] * 5, [1.0, 1.0, 0.0, 0.0, 1.0]
    lower, upper = leaves([[1e6, -math.inf, -1.0, 0.0, 2.0], [1e6 + 2**-20, -1e6, 1.0, 1.0, 2.0]])
    clt.log_prob_between(mean, std, lower, upper).sum().backward()
    drop = 2**-20 * (1e6 + 2**-21)
    near, hazard = (1e6 + 1e-6) / -math.expm1(-drop), 1e6 + 1e-6
    np.testing.assert_allclose(lower.grad, [-near, 0, 0, -math.inf, -math.inf], rtol=1e-11)
    np.testing.assert_allclose(
        upper.grad, [near * math.exp(-drop), hazard, 0, 0, math.inf], rtol=1e-11
    )


def test_refusals():
    ones = torch.ones(3)
    with pytest.raises(ValueError, match=r"std\[0\] is -1"):
        clt.log_ei(ones, -ones, 0.0)
    with pytest.raises(ValueError, match="Squeeze"):
        clt.log_ei(ones, ones[:, None], 0.0)
    with pytest.raises(ValueError, match="Squeeze"):
        torch.vmap(lambda x: clt.log_ei(x, x[:, None], 0.0))(torch.ones(2, 3))
    with pytest.raises(ValueError, match="pair with the wrong"):
        clt.q_log_ei(torch.ones(3, 3, 2), ones)
    with pytest.raises(NotImplementedError, match="no derivative in tau"):
        clt.q_log_ei(torch.ones(3, 2), 0.0, tau_max=torch.tensor(0.1, requires_grad=True))


def test_flush_to_zero_does_not_reach_the_kernels():
    mean = torch.tensor([-38.0], dtype=torch.float64)
    wanted = cl.ei(mean.numpy(), 1.0, 0.0)
    torch.set_flush_denormal(True)
    try:
        found = clt.ei(mean, 1.0, 0.0)
    finally:
        torch.set_flush_denormal(False)
    assert wanted[0] > 0 and same_bits(found, wanted)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@EVERY_FUNCTION
def test_on_another_device(call, arrays):
    def on_device(*tensors):
        value = call(clt, *(x.cuda() if x.ndim else x for x in tensors))
        assert value.is_cuda
        return value.cpu()

    wanted = value_and_gradients(lambda *x: call(clt, *x), arrays)
    torch.testing.assert_close(value_and_gradients(on_device, arrays), wanted, rtol=1e-13, atol=0)


def test_the_short_way_keeps_types_errors_and_no_cycle():
    mean = torch.tensor([0.0, 1.0], requires_grad=True)
    wanted = cl.log_ei(mean.detach().numpy(), 1e-60, 0.0).astype(np.float32)
    assert same_bits(clt.log_ei(mean, 1e-60, 0.0).detach(), wanted)
    with pytest.raises(ValueError, match="nan_policy is"):
        clt.log_ei(mean, 1.0, 0.0, nan_policy=["raise"])
    gc.disable()
    try:
        value = weakref.ref(clt.log_ei(mean, 1.0, 0.0))
        assert value() is None
    finally:
        gc.enable()
