"""The compiled code is the proved program: the same bits, from the present source."""

import math
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from prover_support import hard_inputs
from support import ROOT

import certified_logei as cl
from certified_logei._front.recipes import step_function
from certified_logei.certify import probes
from certified_logei.certify.interpreter import Interpreter, interpret
from certified_logei_kernels import catalog, coefficients, compiled
from certified_logei_kernels.coefficients import FLOAT64
from certified_logei_kernels.graph import trace
from certified_logei_kernels.primitives import align, fma, power_of_two

COUNT = 301  # a whole block of the array loop, and a ragged one
FAST_MATH = re.compile(r"\b(fast|nnan|ninf|nsz|arcp|contract|afn|reassoc)\b")
OURS = re.compile(r"\b(fadd|fsub|fmul|fdiv|fneg|fcmp|select|fptrunc|fpext|llvm\.fma|llvm\.fabs)\b")


def bits_of(results):
    """Every NaN counts as the same."""
    results = np.asarray(results, np.float64)
    return np.where(np.isnan(results), np.nan, results).view(np.uint64)


def hard_columns(program):
    """Hard inputs, then any floats, then some that are not finite."""
    rng, columns = np.random.default_rng(5), hard_inputs(program, 5, COUNT)
    for column in columns:
        column[-60:] = probes.any_float(rng, 60, column.dtype)
        column[rng.integers(-20, 0, 3)] = math.nan, math.inf, -math.inf
    return columns


def interpreted(program, columns):
    return bits_of([interpret(program, row) for row in zip(*columns, strict=True)])


def by_step(program, columns, single):
    """Through the function that a call from Python runs: on all rows at once, or one by one."""
    step = step_function(program, tuple(x.itemsize * 8 for x in columns), single).entry_point
    outputs = [np.empty(len(columns[0]), program.format.name) for _ in program.outputs]
    table = np.array([(x.ctypes.data, x.strides[0]) for x in (*columns, *outputs)])
    for _ in range(len(columns[0]) if single else 1):
        step(1 if single else len(columns[0]), table.ctypes.data)
        table[:, 0] += table[:, 1]
    return bits_of(outputs).T


def by_array(program, columns):
    return by_step(program, columns, False)


def by_scalar(program, columns):
    return by_step(program, columns, True)


def _programs():
    """Each kernel in both forms. A function and its _grad share out the formats and directions."""
    for name in catalog.KERNELS:
        wide_form, narrow_form = (by_array, by_scalar)[:: 1 if name.endswith("_grad") else -1]
        yield pytest.param(name, 64, True, wide_form, id=f"{name}-64")
        yield pytest.param(name, 32, not catalog.has_direction(name), narrow_form, id=f"{name}-32")
    for name, form in (("log_ei", by_array), ("log_ei_lognormal", by_array)):
        yield pytest.param(name, 64, False, form, id=f"{name}-64-minimising")
    for name in catalog.STEPS:
        yield pytest.param(name, 64, True, by_scalar, id=name)


@pytest.mark.parametrize(("name", "bits", "maximize", "form"), list(_programs()))
def test_compiled_equals_interpreted(name, bits, maximize, form):
    program = catalog.program(name, bits, maximize)
    columns = hard_columns(program)
    np.testing.assert_array_equal(form(program, columns), interpreted(program, columns))


def test_primitives_on_any_bits():
    """Outside their domains too, where a kernel discards the result."""

    def primitives(fmt, a, b, c):
        return fma(a, b, c), fma(a, b, -(a * b)), a / b, power_of_two(a), *align(a, b)

    program, rng = trace(primitives, FLOAT64), np.random.default_rng(6)
    columns = [probes.any_float(rng, 3000, np.float64) for _ in range(3)]
    columns[0][:2046] = np.arange(-1022, 1024)
    np.testing.assert_array_equal(by_array(program, columns), interpreted(program, columns))
    assert Interpreter().fma(0.1, 10.0, -1.0) == 2.0**-54


def assert_strict(ir, operations):
    lines = [line for line in ir.splitlines() if OURS.search(line)]
    assert sum("llvm.fma" in line for line in lines) >= operations
    assert not [line for line in lines if FAST_MATH.search(line)]
    assert not re.search(r'fmuladd|frem|"(unsafe|no-\S+|approx-func)-fp-math"="true"', ir)
    # Any call that takes or gives a float is one of the two exact intrinsics, or boxes an argument.
    declared = re.findall(r"^declare .*\b(?:double|float)\b.*", ir, re.MULTILINE)
    assert all(re.search(r"@(llvm\.(fma|fabs|masked|assume)\.|Py)", line) for line in declared), (
        declared
    )


def test_array_loop_is_strict_and_calls_no_libm():
    key = compiled.register(catalog.program("log_ei", 64))
    fresh = numba.njit(lambda operands: compiled.evaluate_arrays(key, operands))
    fresh((np.ones(1),) * 4)  # Numba keeps no IR of what it loads from its cache
    assert_strict(fresh.inspect_llvm(fresh.signatures[0]), 40)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_callers_fastmath_does_not_reach_the_kernel(dtype):
    @numba.njit(fastmath=True)
    def score(mean, std, best, out):
        for i in range(len(out)):
            out[i] = cl.log_ei(mean[i], std[i], best[i])

    program = catalog.program("log_ei", np.finfo(dtype).bits)
    columns, out = probes.hard_inputs(8, COUNT, dtype), np.empty(COUNT, dtype)
    score(*columns, out)
    np.testing.assert_array_equal(bits_of(out), interpreted(program, columns)[:, 0])
    assert_strict(score.inspect_llvm(score.signatures[0]), 20)


def test_the_ir_check_sees_flags_and_libm():
    for function in (
        numba.njit(fastmath=True)(lambda x: x * x + x),
        numba.njit(lambda x: math.erf(x)),
    ):
        function(1.0)
        with pytest.raises(AssertionError):
            assert_strict(function.inspect_llvm(function.signatures[0]), 0)


SCORE = """
import numba.core.event, numpy, certified_logei, certified_logei_kernels
with numba.core.event.install_recorder("numba:compile") as compilations:
    value = float(certified_logei.log_h(numpy.float32(-3)))
print(certified_logei_kernels.__file__, value, len(compilations.buffer), sep="\\n")
"""


@pytest.fixture
def package(tmp_path):
    """The kernels, in a copy of both packages."""
    ignore = shutil.ignore_patterns("__pycache__")
    for folder in (Path(module.__file__).parent for module in (cl, catalog)):
        shutil.copytree(folder, tmp_path / folder.name, ignore=ignore)
    return tmp_path / "certified_logei_kernels"


def score_with(package, **variables):
    """(log_h(-3), whether it came from the cache), in a new process on a copy of the kernels."""
    environment = {k: x for k, x in os.environ.items() if not k.startswith("NUMBA_")} | variables
    command = [sys.executable, "-B", "-W", "error", "-c", SCORE]
    output = subprocess.check_output(command, cwd=package.parent, env=environment, text=True)
    source, value, compilations = output.splitlines()
    assert Path(source).parent == package
    return float(value), compilations == "0"


def test_an_edit_is_never_served_from_the_cache(package):
    (right,) = interpret(catalog.program("log_h", 32), [-3.0])
    assert score_with(package) == (right, False)
    assert score_with(package) == (right, True)
    # This changes neither the traced graph, nor the file of the cached function, nor any time.
    emitter = package / "llvm.py"
    before, source = emitter.stat(), emitter.read_text()
    assert source.count("builder.fdiv") == 1
    emitter.write_text(source.replace("builder.fdiv", "builder.fmul"))
    os.utime(emitter, ns=(before.st_atime_ns, before.st_mtime_ns))
    value, cached = score_with(package)
    assert value != right and not cached


def test_a_warm_call_loads_no_more_of_numba_than_it_needs():
    script = "import sys, certified_logei as cl; cl.log_ei([0.0], 1.0, 0.0); print(*sys.modules)"
    for _ in range(2):
        modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "numba" in modules and "scipy.linalg" not in modules


def test_no_writable_cache_directory(package):
    # A file in a directory's place stops root too, which permissions would not.
    for source in package.parent.rglob("__init__.py"):
        blocked = source.with_name("__pycache__")
        blocked.touch()
    value, _ = score_with(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked))
    assert (value,) == interpret(catalog.program("log_h", 32), [-3.0])
    assert not list(package.parent.rglob("*.nbi"))


def test_a_user_may_turn_off_numbas_compiler(package):
    value, cached = score_with(package, NUMBA_DISABLE_JIT="1")
    assert (value,) == interpret(catalog.program("log_h", 32), [-3.0]) and not cached


def test_coefficients_are_the_generators():
    generator = runpy.run_path(str(ROOT / "kernels" / "generate_coefficients.py"))
    assert generator["source"]() == Path(coefficients.__file__).read_text()
