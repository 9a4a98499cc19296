"""The handler for XLA's foreign function interface: its layouts, its failures and its lifetime."""

import mmap
import re
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from support import require

from certified_logei._autodiff import huge_pages, xla

jax, jax_buffers = require("jax"), require("certified_logei._autodiff.jax_buffers")
FLOAT32 = np.dtype(np.float32)


@pytest.fixture
def call():
    if not jax_buffers.is_available():
        pytest.skip("needs one CPU device")
    result = jax.ShapeDtypeStruct((3,), FLOAT32)
    target = jax.ffi.ffi_call("certified_logei", result)
    return lambda **attributes: np.asarray(target(np.ones(3, FLOAT32), **attributes))


def fields(header, struct):
    """Each field's position in words, and the struct's length."""
    body = re.search(rf"struct XLA_FFI_{struct} {{(.*?)}}", header, re.S)[1]
    body = re.sub(r"_XLA_FFI_API_STRUCT_FIELD\((\w+)\)", r"void* \1", body)
    places, at = {}, 0
    for kind, name in re.findall(r"([\w*]+) (\w+);", body):
        places[name.upper()] = at
        if f"struct {kind} {{" in header:
            at += fields(header, kind.removeprefix("XLA_FFI_"))[1]
        else:  # only the version has two narrow fields in a row
            at += name != "major_version"
    return places, at


def test_layouts_are_those_of_the_header():
    path = Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h"
    header = re.sub(r"//.*", "", path.read_text())
    for layout in xla.CallFrame, xla.Args, xla.Attrs, xla.Buffer, xla.Api, xla.Metadata:
        places = fields(header, layout.__name__)[0]
        assert {x.name: places[x.name] for x in layout} == {x.name: x.value for x in layout}
    rets = fields(header, "Rets")[0]
    assert (rets["SIZE"], rets["RETS"]) == (xla.Args.SIZE, xla.Args.ARGS)
    assert fields(header, "Metadata_Extension")[0]["METADATA"] == 3
    assert fields(header, "Extension_Base")[0]["TYPE"] == 1
    assert fields(header, "Scalar")[0]["VALUE"] == 1
    assert list(fields(header, "Error_Create_Args")[0])[2:] == ["MESSAGE", "ERRC"]
    assert fields(header, "Api_Version")[1] == 3
    constants = {
        "Extension_Metadata": xla.METADATA_EXTENSION,
        "Error_Code_INTERNAL": xla.INTERNAL_ERROR,
        "DataType_U32": xla.U32,
        "AttrType_SCALAR": xla.SCALAR_ATTRIBUTE,
    }
    for name, value in constants.items():
        assert f"XLA_FFI_{name} = {value}," in header
    assert f"#define XLA_FFI_API_MAJOR {xla.MAJOR}\n" in header


def test_only_results_are_writeable_and_no_view_is_kept(call):
    seen = []

    def double(x, y):
        seen.extend([x.flags.writeable, weakref.ref(x), weakref.ref(y)])
        y[...] = 2 * x

    assert call(callback=xla.enrol("double", double, [FLOAT32] * 2)).tolist() == [2.0] * 3
    assert (seen[0], seen[1](), seen[2]()) == (False, None, None)


def test_failures_become_errors(call):
    def interrupt(x, y):
        raise KeyboardInterrupt

    with pytest.raises(jax.errors.JaxRuntimeError, match="KeyboardInterrupt"):
        call(callback=xla.enrol("interrupt", interrupt, [FLOAT32] * 2))
    too_few = xla.enrol("too few", interrupt, [FLOAT32])
    for attributes in {}, {"callback": np.int64(0)}, {"callback": "text"}, {"callback": too_few}:
        with pytest.raises(jax.errors.JaxRuntimeError, match="cannot run this call"):
            call(**attributes)


def test_a_version_that_xla_lacks_is_refused():
    code = """
import jax, certified_logei.jax as clj
from certified_logei._autodiff import huge_pages, xla
xla.MAJOR, compile_words = 99, xla.compile_words
xla.compile_words = lambda function, key: compile_words(function, (key, 99))
print("pure_callback" in str(jax.make_jaxpr(clj.log_h)(0.0)), f"{jax.jit(clj.log_h)(0.0):.3f}")"""
    assert run(code) == "True -0.919"


def test_exit_with_calls_pending():
    """A call whose operand is not ready runs on a thread of XLA's, even from an exit hook."""
    code = """
import atexit
atexit.register(lambda: print(f"{late(300)[0, 0]:.3f}") or kept.extend(map(late, [1200] * 4)))
import jax, certified_logei.jax as clj
slow, score, kept = jax.jit(lambda x: x @ x), jax.jit(clj.log_h), []
late = lambda n: score(slow(jax.numpy.zeros((n, n))))
late(300), late(1200)"""
    assert run(code) == "-0.919"


def run(code):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, text=True, timeout=300).strip()


@pytest.mark.skipif(not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="Linux only")
@pytest.mark.parametrize("allowed", [True, False])
def test_huge_pages_are_asked_for_only_inside_a_result(allowed):
    memory = np.frombuffer(mmap.mmap(-1, 2 * huge_pages.FROM_BYTES, mmap.MAP_PRIVATE), np.uint8)
    result = memory[100 : -mmap.PAGESIZE - 100]
    before = np._core.multiarray._set_madvise_hugepage(allowed)
    try:
        huge_pages.advise([result])
    finally:
        np._core.multiarray._set_madvise_hugepage(before)
    regions = re.findall(
        r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text(), re.M | re.S
    )
    advised = [(int(a, 16), int(b, 16)) for a, b, flags in regions if "hg" in flags.split()]
    start = memory.ctypes.data
    inside = start + mmap.PAGESIZE, start + memory.nbytes - 2 * mmap.PAGESIZE
    assert [x for x in advised if start <= x[0] < start + memory.nbytes] == [inside] * allowed
