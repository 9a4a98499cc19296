"""Calls on a real GPU, with real CuPy, PyTorch, BoTorch and numba-cuda. Skipped without one."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import DTYPES, same_bits

import certified_logei as cl
from certified_logei._cuda import driver, launch
from certified_logei.audit import own
from certified_logei_kernels import catalog

pytestmark = pytest.mark.skipif(not driver.device_count(), reason="needs a CUDA device")
RNG = np.random.default_rng(7)
MEAN, STD = RNG.normal(0, 9, launch.PACK_FROM + 3), RNG.lognormal(0, 1, launch.PACK_FROM + 3)
BUSY_CYCLES = 200_000_000


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")
    return torch


@pytest.mark.parametrize("name", catalog.KERNELS)
def test_every_kernel_has_the_cpus_bits(name):
    holding, broken = own._gpu_bits({name})
    assert holding and not broken


@pytest.mark.parametrize("nan_policy", ["raise", "propagate"])
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_call_waits_its_turn_on_a_busy_stream(torch, library, nan_policy):
    stream = torch.cuda.Stream()
    source, std = torch.tensor(MEAN).cuda(), torch.tensor(STD).cuda()
    mean = torch.full_like(source, np.nan)
    arrays, selected = (mean, std), torch.cuda.stream(stream)
    if library == "cupy":
        cupy = pytest.importorskip("cupy")
        selected = cupy.cuda.Stream(non_blocking=True)
        arrays, stream = [cupy.asarray(x) for x in arrays], torch.cuda.ExternalStream(selected.ptr)
    cl.log_ei(source, std, 0.3)  # a kernel's first use waits
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        mean.copy_(source)
    with selected:
        result = cl.log_ei(*arrays, 0.3, nan_policy=nan_policy)
    assert stream.query() == (nan_policy == "raise")
    stream.synchronize()
    assert same_bits(torch.as_tensor(result).cpu().numpy(), cl.log_ei(MEAN, STD, 0.3))


def test_threads_see_only_their_own_errors(torch):
    def refusals(sign):
        count = 0
        with torch.cuda.stream(torch.cuda.Stream()):
            mean, std = torch.tensor(MEAN).cuda(), torch.tensor(sign * STD).cuda()
            for _ in range(50):
                try:
                    cl.log_ei(mean, std, 0.3)
                except ValueError:
                    count += 1
        return count

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(refusals, [1, -1, 1, -1])) == [0, 50, 0, 50]


def test_more_elements_than_32_bits_count(torch):
    count = 2**32 + 5
    if torch.cuda.mem_get_info()[0] < 10 * count:
        pytest.skip("needs 40 GiB on the device")
    z = torch.zeros(count, device="cuda")
    z[-3:] = -7.0
    result = cl.log_h(z)
    ends = result[:2].tolist() + result[-4:].tolist()
    assert ends == cl.log_h(np.float32([0, 0, 0, -7, -7, -7])).tolist()
    del z, result
    torch.cuda.empty_cache()


def test_a_cuda_graph_refuses_to_wait():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        z = cupy.zeros(8)
        cl.log_h(z)
        stream.begin_capture()
        with pytest.raises(RuntimeError, match='pass nan_policy="propagate"'):
            cl.log_h(z)
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
            stream.end_capture()
        assert same_bits(cl.log_h(z).get(), cl.log_h(np.zeros(8)))


def test_a_cuda_graph_replays_a_call(torch):
    mean, std = torch.zeros(len(MEAN), dtype=torch.float64).cuda(), torch.tensor(STD).cuda()
    cl.log_ei(mean, std, 0.3)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = cl.log_ei(mean, std, 0.3, nan_policy="propagate")
    mean.copy_(torch.tensor(MEAN))
    graph.replay()
    assert same_bits(result.cpu().numpy(), cl.log_ei(MEAN, STD, 0.3))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("compiled", [False, True])
def test_autograd(torch, dtype, compiled):
    from certified_logei.torch import log_ei

    arrays = MEAN.astype(dtype), STD.astype(dtype)
    leaves = [torch.tensor(x, device="cuda", requires_grad=True) for x in arrays]
    function = torch.compile(log_ei, fullgraph=True, backend="aot_eager") if compiled else log_ei
    value = function(*leaves, 0.3)
    results = value.detach(), *torch.autograd.grad(value.sum(), leaves)
    for result, wanted in zip(results, cl.log_ei_grad(*arrays, 0.3), strict=True):
        assert result.is_cuda and np.array_equal(result.cpu().numpy(), wanted)


ACQUISITIONS = {
    "LogExpectedImprovement": lambda x: {"best_f": 0.9},
    "LogProbabilityOfImprovement": lambda x: {"best_f": 0.9},
    "LogExpectedImprovementLognormal": lambda x: {"best_f": 2.0, "maximize": True},
    "LogConstrainedExpectedImprovement": lambda x: {
        "best_f": 0.9,
        "objective_index": 0,
        "constraints": {1: (None, 0.5)},
    },
    "qLogExpectedImprovement": lambda x: {"best_f": 0.9},
    "qLogNoisyExpectedImprovement": lambda x: {"X_baseline": x, "prune_baseline": False},
}


@pytest.mark.parametrize("name", ACQUISITIONS)
def test_botorch_classes(torch, name):
    botorch = pytest.importorskip("botorch")
    import certified_logei.botorch as ours

    def value_and_gradient(device):
        x = torch.linspace(0, 1, 6, dtype=torch.float64, device=device)[:, None]
        y = torch.cat([(3 * x).sin(), x.cos()], 1)[:, : 1 + ("Constrained" in name)]
        options = ACQUISITIONS[name](x)
        if name.startswith("q"):
            options["sampler"] = botorch.sampling.SobolQMCNormalSampler(torch.Size([64]), seed=0)
        acquisition = getattr(ours, name)(botorch.models.SingleTaskGP(x, y), **options)
        points = (0.9 * x[:, None] + 0.03).requires_grad_()
        value = acquisition(points)
        return value, *torch.autograd.grad(value.sum(), points)

    for result, wanted in zip(value_and_gradient("cuda"), value_and_gradient("cpu"), strict=True):
        assert result.is_cuda
        torch.testing.assert_close(result.cpu(), wanted, rtol=1e-6, atol=1e-6)


USER = """
import numpy as np
import certified_logei as cl
from certified_logei.certify import probes
from numba import cuda

def score(mean, std, best, out):
    i = cuda.grid(1)
    if i < len(mean):
        out[0, i] = cl.log_ei(mean[i], std[i], best[i])
        out[1, i], out[2, i], out[3, i] = cl.log_pi_grad(mean[i], std[i], best[i], maximize=False)
        out[4, i] = cl.log_ei_lognormal(mean[i], std[i], best=2.5, maximize=False)

for dtype in map(np.dtype, "df"):
    mean, std, best = probes.hard_inputs(0, 4096, dtype)
    wanted = np.array([
        cl.log_ei(mean, std, best),
        *cl.log_pi_grad(mean, std, best, maximize=False),
        cl.log_ei_lognormal(mean, std, best=2.5, maximize=False),
    ])
    for fastmath in (False, True):
        out = cuda.device_array_like(wanted)
        cuda.jit(score, fastmath=fastmath)[32, 128](*map(cuda.to_device, (mean, std, best)), out)
        assert out.copy_to_host().tobytes() == wanted.tobytes(), (dtype, fastmath)
"""


def test_a_users_kernel_has_the_cpus_bits():
    pytest.importorskip("numba_cuda")
    done = subprocess.run([sys.executable, "-c", USER], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
