"""The PTX of every kernel: its instructions, its bits, and NVIDIA's own tools on it."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
import test_cuda_fakes as fakes
from support import require

from certified_logei._cuda import devices, module, ptx, trial
from certified_logei_kernels import catalog
from certified_logei_kernels.graph import inlined

KERNELS = [
    (name, bits, maximize)
    for name in catalog.KERNELS
    for bits in (64, 32)
    for maximize in (True, False)[: 1 + catalog.has_direction(name)]
] + [("rounded_log", 64, True), ("add_term", 64, True)]
ROUNDED = {"add.rn.f64", "mul.rn.f64", "div.rn.f64", "fma.rn.f64", "cvt.rn.f32.f64"}
EXACT = (
    r"(mov|selp|neg|abs|setp\.(lt|le|nan)|ld\.const|(ld|st)\.global(\.nc|\.v[24])?)\.f(32|64)"
    r"|cvt\.f64\.f32"
)


def usual(name, bits, maximize, packed=False):
    program = catalog.program(name, bits, maximize)
    widths = (bits, bits, 64, 64)[: len(program.inputs)]
    return program, module.Layout(widths, (True, True, False, True)[: packed * len(widths)])


def assert_only_the_roundings_of(text, *programs):
    used = Counter(re.findall(r"\b[a-z][a-z0-9]*(?:\.\w+)*\.f(?:16|32|64)\b", text))
    assert not re.search(r"\.approx|\.ftz|\.full|\.sat", text)
    assert [op for op in used if op not in ROUNDED and not re.fullmatch(EXACT, op)] == []
    nodes = [node for program in programs for node in inlined(program).nodes]
    graph = Counter(node.op for node in nodes)
    graph["add"] -= sum(node.op == "add" and repr(node.args[1].detail) == "-0.0" for node in nodes)
    graph["add"] += graph["power_of_two"] + graph["align"]  # each has one exact addition
    graph["cvt"] = graph["narrow"]
    assert {op: used[op] for op in ROUNDED} == {op: graph[op[:3]] for op in ROUNDED}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_the_instructions_are_the_graph_and_give_its_bits(kernel, packed, monkeypatch):
    program, layout = usual(*kernel, packed)
    assert_only_the_roundings_of(module.text(program, layout), *[program] * layout.per_thread)
    assert_only_the_roundings_of(ptx.inline_assembly(program), program)
    cupy, driver = fakes.install(monkeypatch)
    trial.tried_kernel(devices.CuPy(cupy.cuda.Device(0)), program, layout)
    assert [each.words[1] for each in driver.launches] == [trial.SIZE, layout.per_thread]


@pytest.mark.parametrize(
    "change", [("add.rn", "add"), ("div.rn.f64", "div.approx.f32"), ("fma.rn", "fma.rz")]
)
def test_the_instruction_check_can_fail(change):
    program, layout = usual("log_ei", 64, True)
    with pytest.raises(AssertionError):
        assert_only_the_roundings_of(module.text(program, layout).replace(*change, 1), program)


def assemble(text, directory):
    ptxas = Path(next(iter(require("nvidia.cuda_nvcc").__path__))) / "bin" / "ptxas"
    (directory / "all.ptx").write_text(text)
    command = [ptxas, "-O0", "-arch=sm_90", "--warning-as-error", "all.ptx", "-o", "all.cubin"]
    subprocess.run(command, cwd=directory, check=True)
    return (directory / "all.cubin").read_bytes()


def test_ptxas_accepts_every_kernel(tmp_path):
    cases = [usual(*kernel) for kernel in KERNELS]
    cases += [usual("log_ei_grad", bits, True, packed=True) for bits in (64, 32)]
    bodies = [module.text(*case).removeprefix(module.HEADER) for case in cases]
    entries = [body.replace(module.ENTRY, f"kernel_{i}_") for i, body in enumerate(bodies)]
    cubin = assemble(module.HEADER + "".join(entries), tmp_path)
    assert all(f"kernel_{i}_".encode() in cubin for i in range(len(cases)))


USER = """
import types
import certified_logei as cl
import numba.cuda.dispatcher
from numba import cuda, float32, float64

# Compiling a device function asks the GPU for its architecture, and for nothing else.
numba.cuda.dispatcher.get_current_device = lambda: types.SimpleNamespace(compute_capability=(9, 0))

def wide(mean, std, best, out):
    i = cuda.grid(1)
    out[i] = cl.log_ei(mean[i], std[i], best[i])

def narrow(mean, std, best, out):
    out[0], out[1], out[2] = cl.log_ei_grad(mean[0], std[0], best[0], maximize=False)
    out[3] = cl.log_ei_lognormal(mean[1], std[1], best=best[1], maximize=False)

for kernel, kind, fast in (wide, float64, False), (narrow, float32, True):
    signature = kind[::1], kind[::1], float64[::1], kind[::1]
    print(cuda.compile_ptx(kernel, signature, cc=(9, 0), device=False, fastmath=fast)[0] + "\\f")
"""


def test_the_scalar_forms_in_a_users_kernel(tmp_path):
    require("numba_cuda")
    done = subprocess.run([sys.executable, "-c", USER], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    wide, narrow, _ = done.stdout.split("\f")
    assert_only_the_roundings_of(wide, catalog.program("log_ei", 64, True))
    called = [("log_ei_grad", 32, False), ("rounded_log", 64), ("log_ei_lognormal", 32, False)]
    assert_only_the_roundings_of(narrow, *(catalog.program(*each) for each in called))
    assert assemble(wide, tmp_path) and assemble(narrow, tmp_path)
