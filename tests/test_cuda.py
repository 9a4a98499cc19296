"""Calls on device arrays, through the interpreted GPU of test_cuda_fakes.py and any real one."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import test_cuda_fakes as fakes
from support import DTYPES, require, same_bits

import certified_logei as cl
from certified_logei import _containers
from certified_logei._cuda import driver, launch, trial
from certified_logei.audit import own

RNG = np.random.default_rng(7)
MEAN, STD = RNG.normal(0, 9, (6, 8)), RNG.lognormal(0, 1, (6, 8))


@pytest.fixture
def gpu(monkeypatch):
    cupy, fake = fakes.install(monkeypatch)
    return SimpleNamespace(cupy=cupy, driver=fake, put=cupy.asarray)


@pytest.fixture(params=["interpreted", "cupy", "torch"])
def any_gpu(request):
    if request.param == "interpreted":
        return request.getfixturevalue("gpu")
    if not driver.device_count():
        pytest.skip("needs a CUDA device")
    xp = pytest.importorskip(request.param)
    options = {"device": "cuda"} if request.param == "torch" else {}
    return SimpleNamespace(put=lambda x: xp.asarray(x.copy(), **options))


def fetched(x):
    assert _containers.on_gpu(x)
    return x.cpu().numpy() if hasattr(x, "is_cuda") else x.get()


def cast(x, name):
    return x.to(getattr(sys.modules["torch"], name)) if hasattr(x, "is_cuda") else x.astype(name)


def backwards(x):
    return x.flip(0) if hasattr(x, "is_cuda") else x[::-1]


def flat(results):
    if isinstance(results, tuple | list):
        return [leaf for each in results for leaf in flat(each)]
    return [results]


def assert_as_on_cpu(gpu, call, *arrays):
    expected, results = flat(call(*arrays)), flat(call(*map(gpu.put, arrays)))
    for result, wanted in zip(results, expected, strict=True):
        assert same_bits(fetched(result), wanted)


CALLS = {
    "log_h": lambda m, s: cl.log_h(m),
    "log_ei": lambda m, s: cl.log_ei(m, s, 1000.1, maximize=False),
    "log_ei_grad": lambda m, s: cl.log_ei_grad(m, s, m[0]),
    "scalar std": lambda m, s: cl.log_ei(m, 0.1, 2),
    "interval": lambda m, s: cl.log_prob_between(m, s, -np.inf, s),
    "lognormal": lambda m, s: cl.log_ei_lognormal(m, s, best=s, maximize=False),
    "constrained": lambda m, s: cl.log_constrained_ei_grad(m, s, 0.3, [(m[1], s[2], 0.1, 2.0)]),
}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CALLS)
def test_same_bits(any_gpu, name, dtype):
    assert_as_on_cpu(any_gpu, CALLS[name], MEAN.astype(dtype), STD.astype(dtype))


@pytest.mark.parametrize("name", CALLS)
def test_no_copy_to_the_host(gpu, name):
    arrays = MEAN, STD
    CALLS[name](*map(gpu.put, arrays))
    gpu.cupy.downloads.clear()
    CALLS[name](*map(gpu.put, arrays))
    assert gpu.cupy.downloads == []


@pytest.mark.parametrize("pack_from", [launch.PACK_FROM, 4])
@pytest.mark.parametrize(
    "view",
    [
        lambda m, s: (backwards(m[:, 2]), s[:, 3]),
        lambda m, s: (m.T, s.T),
        lambda m, s: (m[::2, 1:], s[:3, :7]),
        lambda m, s: (m[:, :1], s[:1]),
        lambda m, s: (m[2, 3, ...], s[1, 1, ...]),
        lambda m, s: (m[:0], s[:1]),
        lambda m, s: (m[0, :7], s[1, :7]),
        lambda m, s: (m[0, 1:], s[1, 1:]),
        lambda m, s: (cast(m, "float32")[0, :6], cast(s, "float32")[1, 2, ...]),
        lambda m, s: (cast(m, "float32")[0, :5], s[0, :5]),
        lambda m, s: (cast(m, "float32"), 1e-50),
        lambda m, s: (m, STD[0]),
        lambda m, s: ([m[0], m[1]], s[:2]),
        lambda m, s: (cast(m, "float16"), cast(s[:1, :1], "float32")),
        lambda m, s: (cast(m, "float32"), s),
        lambda m, s: (cast(m, "int64"), cast(s, "float32")),
    ],
)
def test_layouts_and_types(any_gpu, view, pack_from, monkeypatch):
    monkeypatch.setattr(launch, "PACK_FROM", pack_from)
    assert_as_on_cpu(any_gpu, lambda m, s: cl.log_ei(*view(m, s), 0.3), MEAN, STD)


def test_several_blocks_on_the_callers_device_and_stream(gpu):
    z = np.linspace(-50, 5, 2 * driver.THREADS + 1)
    gpu.cupy.streams[1] = 77
    with gpu.cupy.cuda.Device(1):
        there = gpu.put(z)
    result = cl.log_h(there)
    assert same_bits(result.get(), cl.log_h(z)) and result.device.id == 1
    assert {(each.device, each.stream) for each in gpu.driver.launches} == {(1, 77)}
    assert gpu.driver.contexts == [] and gpu.cupy.current == [0]
    with pytest.raises(ValueError, match="one device"):
        cl.log_ei(there, gpu.put(z), 0.0)


def spoilt(array, value):
    array = array.copy()
    array[4, 5] = value
    return array


@pytest.mark.parametrize(
    ("call", "mean", "std"),
    [
        (CALLS["log_ei"], spoilt(MEAN, np.nan), STD),
        (CALLS["log_ei"], MEAN, spoilt(STD, -1e-9)),
        (CALLS["log_ei"], MEAN[:0], -STD[:1]),
        (CALLS["log_ei"], MEAN[0], STD[0, :, None]),
        (CALLS["log_ei"], MEAN.astype(complex), STD),
        (CALLS["log_ei"], np.array([2**53 + 1]), STD),
        (CALLS["lognormal"], MEAN, spoilt(STD, 0.0)),
        (lambda m, s: cl.log_constrained_ei(m, 1.0, 0.0, [(m, s, 0, 1)]), MEAN, spoilt(STD, -1)),
        (lambda m, s: cl.log_prob_between(m, s, m, s), MEAN, STD),
        (lambda m, s: cl.log_ei(m, s, 0.0, nan_policy="omit"), MEAN, STD),
        (lambda m, s: cl.top_k(m, s, 0.0, 3), MEAN, spoilt(STD, np.inf)),
        (lambda m, s: cl.top_k(m, s, np.nan, 3, nan_policy="omit"), MEAN, STD),
    ],
)
def test_bad_input_gets_the_cpus_message(any_gpu, call, mean, std):
    with pytest.raises((ValueError, TypeError)) as on_cpu:
        call(mean, std)
    with pytest.raises(on_cpu.type) as on_gpu:
        call(any_gpu.put(mean), any_gpu.put(std))
    assert str(on_gpu.value) == str(on_cpu.value)


@pytest.mark.parametrize("dtype", DTYPES)
def test_packed_elements_and_the_rest_share_one_flag(any_gpu, dtype, monkeypatch):
    monkeypatch.setattr(launch, "PACK_FROM", 4)
    for index in range(7):
        z = np.arange(7, dtype=dtype)
        assert_as_on_cpu(any_gpu, cl.log_h_grad, z)
        z[index] = np.nan
        with pytest.raises(ValueError, match=rf"z\[{index}\] is nan"):
            cl.log_h_grad(any_gpu.put(z))
    if hasattr(any_gpu, "driver"):
        assert [each.words[1] for each in any_gpu.driver.launches[-2:]] == [4, 3]


def test_propagate_reads_no_flag(gpu):
    result = cl.log_ei(gpu.put(spoilt(MEAN, np.inf)), gpu.put(STD), 0.0, nan_policy="propagate")
    assert np.argwhere(np.isnan(result.get())).tolist() == [[4, 5]]
    assert gpu.driver.launches[-1].words[0] == 0
    waits = gpu.driver.waits
    cl.log_ei(gpu.put(MEAN), gpu.put(STD), 0.0, nan_policy="propagate")
    assert gpu.driver.waits == waits


def test_out(any_gpu):
    mean, std = any_gpu.put(MEAN), any_gpu.put(STD)
    for out in (np.empty_like(MEAN), mean[0], cast(mean, "float32"), (mean, std)):
        with pytest.raises((TypeError, ValueError), match="out"):
            cl.log_ei(mean, std, 0.0, out=out)
    with pytest.raises(ValueError, match="overlap"):
        cl.log_h_grad(mean, out=(mean, mean))
    with pytest.raises(ValueError, match="std"):
        cl.log_ei(mean, -std, 0.0, out=mean)
    assert cl.log_ei(mean, std, 0.0, out=mean) is mean
    assert same_bits(fetched(mean), cl.log_ei(MEAN, STD, 0.0))
    with pytest.raises(ValueError, match="overlap"):
        cl.log_h_grad(mean[0, 1:], out=(std[0, 1:], std[0, :-1]))


def test_other_functions_answer_on_the_device(any_gpu):
    assert_as_on_cpu(any_gpu, lambda m, s: cl.log_nei(m, s, 0.3), MEAN, STD)
    assert_as_on_cpu(any_gpu, lambda m, s: cl.log_ei_bounds(m, s, 0.3), MEAN, STD)
    with pytest.raises(TypeError, match="MaskedArray"):
        cl.log_ei(any_gpu.put(MEAN), np.ma.array(STD), 0.0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options",
    [
        {"best": 0.3},
        {"best": 0.3, "maximize": False, "nan_policy": "omit"},
        {"best": 2.0, "maximize": False, "lognormal": True},
    ],
)
def test_top_k_downloads_only_contenders(any_gpu, options, dtype):
    gpu = any_gpu
    mean, std = np.tile(MEAN, (2, 1)).astype(dtype), np.tile(STD, (2, 1)).astype(dtype)
    if "nan_policy" in options:
        mean[1] = np.nan
    expected = cl.top_k(mean, std, k=5, **options)
    top = cl.top_k(gpu.put(mean), gpu.put(std), k=5, **options)
    if hasattr(gpu, "cupy"):
        assert max(size for size in gpu.cupy.downloads if size != trial.SIZE) == 6
    assert same_bits(fetched(top.indices), expected.indices)
    assert same_bits(fetched(top.scores), expected.scores)


def test_top_k_keeps_rows_whose_rounded_scores_are_out_of_order(any_gpu):
    rng = np.random.default_rng(0)
    mean, std = -3 + 2.0**-51 * rng.integers(0, 4, 60), 1 + 2.0**-52 * rng.integers(0, 4, 60)
    scores, exact = cl.log_ei(mean, std, 0.1), cl.top_k(mean, std, 0.1, 60).indices
    assert (exact != np.argsort(-scores, kind="stable")).any()
    for k in (1, 7, 20, 33, 99):
        top = cl.top_k(any_gpu.put(mean), any_gpu.put(std), 0.1, k)
        assert fetched(top.indices).tolist() == exact[:k].tolist()


@pytest.mark.parametrize("call", [cl.q_log_ei, cl.q_log_ei_grad, cl.q_log_nei, cl.q_log_nei_grad])
def test_the_batch_forms_say_where_a_device_array_goes(any_gpu, call):
    with pytest.raises(TypeError, match=r"samples is on a GPU.*certified_logei\.torch"):
        call(any_gpu.put(MEAN), STD[:, 0])
    with pytest.raises(TypeError, match=r"(best|baseline) is on a GPU"):
        call(MEAN, any_gpu.put(STD))


def unfused(a, b, c):
    return a * b + c


def test_a_device_with_other_bits_is_refused_every_time(gpu, monkeypatch):
    monkeypatch.setitem(fakes.INSTRUCTIONS, "fma.rn.f64", fakes.rounded(unfused))
    for _ in range(2):
        with pytest.raises(RuntimeError, match="On GPU 0, log_ei in float64 gives"):
            cl.log_ei(gpu.put(MEAN), 1.0, 0.0)


@pytest.mark.parametrize("instruction", ["cvt.f64.f32", "cvt.rn.f32.f64"])
def test_a_device_that_flushes_subnormals_is_refused(gpu, monkeypatch, instruction):
    def flush(word):
        return np.where(word & 0x7F800000, word, word & 0x80000000)

    exact = fakes.INSTRUCTIONS[instruction]
    flushing = {
        "cvt.f64.f32": lambda x: exact(flush(x)),
        "cvt.rn.f32.f64": lambda x: flush(exact(x)),
    }
    monkeypatch.setitem(fakes.INSTRUCTIONS, instruction, flushing[instruction])
    with pytest.raises(trial.DifferentBits):
        cl.ei(gpu.put(MEAN.astype(np.float32)), gpu.put(STD.astype(np.float32)), 0.0)


def test_audit_compares_bits_on_a_gpu(gpu, monkeypatch):
    monkeypatch.setattr(own, "ON_GPU", 64)
    monkeypatch.setattr("importlib.import_module", lambda name: sys.modules[name])
    assert own._gpu_bits({"log_ei"}) == (["GPU 0 gives the CPU's bits (sampled)."], [])
    monkeypatch.setitem(fakes.INSTRUCTIONS, "fma.rn.f64", fakes.rounded(unfused))
    holding, broken = own._gpu_bits({"log_ei"})
    assert not holding and {finding.kind for finding in broken} == {"bits"}


def test_without_the_extra(gpu, monkeypatch):
    monkeypatch.setattr(driver, "_bindings", lambda: None)
    with pytest.raises(ImportError, match="the extra `cuda`"):
        cl.log_ei(gpu.put(MEAN), 1.0, 0.0)
    assert own._gpu_bits({"log_ei"}) == ([], [])


def test_the_fake_driver_has_the_real_functions():
    real = require("cuda.bindings.driver")
    for name, function in vars(fakes.Driver).items():
        if name.startswith("cu"):
            signature = getattr(real, name).__doc__.partition("\n")[0]
            count = signature.count(",") + (not signature.endswith("()"))
            assert count == function.__code__.co_argcount - 1, signature


def test_importing_loads_no_cuda_library():
    check = (
        "import sys, certified_logei; assert not {'cuda.bindings', 'numba.cuda'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


def test_top_k_takes_cpu_tensors_too():
    mean, std = (require("torch").tensor(x).float() for x in (MEAN, STD))
    expected = cl.top_k(mean.numpy(), std.numpy(), 0.3, 4)
    assert same_bits(cl.top_k(mean, std, 0.3, 4).scores, expected.scores)


@pytest.fixture
def torch(gpu, monkeypatch):
    """PyTorch, in which every tensor with an axis claims to be on a GPU."""
    torch = require("torch")
    require("certified_logei.torch")
    monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda x: x.ndim > 0), raising=False)
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda x: x.ndim == 0), raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 55, raising=False)
    gpu.driver.is_allocated = bool
    return torch


def test_tensors(gpu, torch):
    mean, std = torch.tensor(MEAN), torch.tensor(STD)
    result = cl.log_ei(mean.T, std[:, 1], 0.3)
    assert same_bits(result.numpy(), cl.log_ei(MEAN.T, STD[:, 1], 0.3))
    top = cl.top_k(mean, std, 0.3, 4, nan_policy="omit")
    assert top.indices.tolist() == cl.top_k(MEAN, STD, 0.3, 4).indices.tolist()
    assert cl.log_h(mean.bfloat16()).dtype == torch.float32
    assert {each.stream for each in gpu.driver.launches} == {55}
    with pytest.raises(TypeError, match=r"certified_logei\.torch"):
        cl.log_h(mean.requires_grad_())


@pytest.mark.parametrize(
    ("call", "on_device"),
    [
        (lambda f, m, s, b: f.log_ei(m, s[0], b, maximize=False), True),
        (lambda f, m, s, b: f.log_ei(m.float(), 0.1, b + s.float()), True),
        (lambda f, m, s, b: f.log_ei_lognormal(m, s, best=b.detach(), maximize=True) * b, True),
        (lambda f, m, s, b: f.log_constrained_ei(m, s, b, [(m[0], s[1], 0.1, 2.0)]), True),
        (lambda f, m, s, b: f.log_prob_between(m, s, -1.0, b), False),
        (lambda f, m, s, b: f.log_nei(m, s, b), False),
    ],
)
def test_autograd_matches_the_route_through_the_host(gpu, torch, monkeypatch, call, on_device):
    def value_and_gradients():
        leaves = [torch.tensor(np.array(x), requires_grad=True) for x in (MEAN, STD, 0.3)]
        value = call(sys.modules["certified_logei.torch"], *leaves)
        return [y.detach().numpy() for y in (value, *torch.autograd.grad(value.sum(), leaves))]

    results = value_and_gradients()
    assert bool(gpu.driver.launches) == on_device
    monkeypatch.setattr(driver, "_bindings", lambda: None)
    assert all(map(same_bits, results, value_and_gradients()))


def test_vmap_launches_on_the_device(gpu, torch):
    log_ei = sys.modules["certified_logei.torch"].log_ei
    slopes = torch.vmap(torch.func.grad(lambda mean: log_ei(mean, 0.5, 0.3)))(torch.tensor(MEAN[0]))
    assert same_bits(slopes.numpy(), cl.log_ei_grad(MEAN[0], 0.5, 0.3)[1])
    assert gpu.driver.launches[-1].words[1] == len(MEAN[0])
