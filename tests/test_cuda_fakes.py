"""A GPU for a machine that has none: a PTX interpreter, a driver, and a little of CuPy."""

import contextlib
import ctypes
import ctypes.util
import functools
import re
import sys
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.mixins import NDArrayOperatorsMixin

from certified_logei._cuda import driver, launch

_fma = ctypes.CDLL(ctypes.util.find_library("m")).fma
_fma.restype, _fma.argtypes = ctypes.c_double, [ctypes.c_double] * 3
ANY_NAN = np.uint64(2**63 - 1)  # PTX does not promise a NaN's payload, so this is not the CPU's


def floats(word):
    return word.view(np.float64)


def singles(word):
    return word.astype(np.uint32).view(np.float32)


def rounded(operation):
    def instruction(*words):
        result = np.asarray(operation(*map(floats, words)), np.float64)
        return np.where(np.isnan(result), ANY_NAN, result.view(np.uint64))

    return instruction


# Any other instruction is a KeyError. Every register is an array of uint64 or bool.
INSTRUCTIONS = {
    "add.rn.f64": rounded(np.add),
    "mul.rn.f64": rounded(np.multiply),
    "div.rn.f64": rounded(np.divide),
    "fma.rn.f64": rounded(np.frompyfunc(_fma, 3, 1)),
    "neg.f64": rounded(np.negative),
    "abs.f64": rounded(np.abs),
    "cvt.rn.f32.f64": lambda x: floats(x).astype(np.float32).view(np.uint32).astype(np.uint64),
    "cvt.f64.f32": lambda x: singles(x).astype(np.float64).view(np.uint64),
    "selp.f64": lambda a, b, condition: np.where(condition, a, b),
    "setp.lt.f64": lambda a, b: floats(a) < floats(b),
    "setp.le.f64": lambda a, b: floats(a) <= floats(b),
    "setp.nan.f64": lambda a, b: np.isnan(floats(a)) | np.isnan(floats(b)),
    "setp.nan.f32": lambda a, b: np.isnan(singles(a)) | np.isnan(singles(b)),
    "setp.ge.u64": np.greater_equal,
    "setp.ne.u64": np.not_equal,
    "and.pred": np.logical_and,
    "or.pred": np.logical_or,
    "not.pred": np.logical_not,
    "add.u64": np.add,
    "sub.u64": np.subtract,
    "shl.b64": np.left_shift,
    "shr.u64": np.right_shift,
    "or.b64": np.bitwise_or,
    "xor.b64": np.bitwise_xor,
    **dict.fromkeys(["mad.wide.u32", "mad.lo.s64"], lambda a, b, c: a * b + c),
    **dict.fromkeys(
        ["mov.f64", "mov.b64", "mov.u32", "cvt.u64.u32", "cvta.to.global.u64"], np.copy
    ),
    **dict.fromkeys(["ld.param.u64", "ld.const.f64"], np.copy),
}
CELLS = {"f32": ctypes.c_uint32, "f64": ctypes.c_uint64}


@functools.cache
def parsed(ptx):
    """(guard, instruction, operands) for each statement of a kernel's body."""
    body = ptx[ptx.index("\n{") + 2 : ptx.rindex("}")]
    statements = re.findall(r"^(?:@(\w+) )?([a-z][\w.]*) ?(.*);$", body, re.MULTILINE)
    assert len(statements) + body.count(".reg ") == body.count(";")
    return [(guard, op, re.findall(r"[%\w.+]+", rest)) for guard, op, rest in statements]


def execute(ptx, blocks, threads, parameters, is_allocated):
    """Run every thread in step, on this process's memory."""
    names = re.findall(r"\.param \.u64 (\w+)", ptx)
    count, index = blocks * threads, np.arange(blocks * threads, dtype=np.uint64)
    state = {"%ctaid.x": index // threads, "%tid.x": index % threads}
    for name, word in [("%ntid.x", threads), *zip(names, parameters, strict=True)]:
        state[name] = np.full(count, word, np.uint64)

    for table, literals in re.findall(r"\.const .* (\w+)\[\] = \{(.*)\};", ptx):
        for i, literal in enumerate(literals.split(", ")):
            state[f"{table}+{8 * i}"] = np.full(count, int(literal[2:], 16), np.uint64)

    def read(operand):
        if not operand[0].isdigit():
            return state[operand]
        return np.full(count, int(re.sub("^0[df]", "0x", operand), 0), np.uint64)

    def cells(op, address, registers, active):
        kind, (base, _, offset) = CELLS[op[-3:]], address.partition("+")
        size = ctypes.sizeof(kind)
        assert (f".v{len(registers)}." in op) == (len(registers) > 1)
        for i in np.flatnonzero(active):
            place = int(state[base][i]) + int(offset or 0)
            assert place % (size * len(registers)) == 0
            for lane, register in enumerate(registers):
                assert is_allocated(place + lane * size)
                yield register, i, kind.from_address(place + lane * size)

    for guard, op, operands in parsed(ptx):
        active = state[guard] if guard else np.ones(count, bool)
        if op == "ret":
            state = {name: value[~active] for name, value in state.items()}
            count -= active.sum()
        elif op.startswith("ld.global"):
            for register in operands[:-1]:
                state.setdefault(register, np.zeros(count, np.uint64))
            for register, i, cell in cells(op, operands[-1], operands[:-1], active):
                state[register][i] = cell.value
        elif op.startswith("st.global"):
            for register, i, cell in cells(op, operands[0], operands[1:], active):
                cell.value = int(read(register)[i])
        else:
            assert not guard
            state[operands[0]] = INSTRUCTIONS[op](*map(read, operands[1:]))


class Driver:
    """The functions of `cuda.bindings.driver` that the package calls."""

    def __init__(self):
        self.contexts, self.launches = [], []
        self.pinned, self.waits = {}, 0
        self.is_allocated = bool

    def cuInit(self, flags):
        return (0,)

    def cuDeviceGetCount(self):
        return 0, 1

    def cuDeviceGet(self, ordinal):
        return 0, ordinal

    def cuDevicePrimaryCtxRetain(self, device):
        return 0, device

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (0,)

    def cuCtxPopCurrent(self):
        return 0, self.contexts.pop()

    def cuModuleLoadData(self, image):
        assert image.endswith(b"\0")
        return 0, (self.contexts[-1], image[:-1].decode())

    def cuModuleGetFunction(self, module, name):
        assert f".entry {name.decode()}(" in module[1]
        return 0, module

    def cuMemHostAlloc(self, size, flags):
        assert self.contexts
        memory = ctypes.create_string_buffer(b"\xff" * size)
        self.pinned[ctypes.addressof(memory)] = memory
        return 0, ctypes.addressof(memory)

    def cuStreamSynchronize(self, stream):
        assert self.contexts and stream == self.launches[-1].stream
        self.waits += 1
        return (0,)

    def cuLaunchKernel(self, kernel, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra):
        context, ptx = kernel
        assert context == self.contexts[-1] and gx > 0 and gy == gz == by == bz == 1
        packed = (bytes(kind(value)) for value, kind in zip(*parameters, strict=True))
        words = [int.from_bytes(word, sys.byteorder) for word in packed]
        self.launches.append(SimpleNamespace(device=context, stream=stream, words=words))
        with np.errstate(all="ignore"):
            execute(ptx, gx, bx, words, lambda x: x in self.pinned or self.is_allocated(x))
        return (0,)


def fake_cupy():
    """Arrays that NumPy cannot read by accident. `downloads` has the size of each copy out."""
    cupy = SimpleNamespace(downloads=[], memory=[], current=[0], streams={0: 0, 1: 0})

    def lifted(function):
        def call(*args, **options):
            assert not any(type(x) is np.ndarray for x in args), "a host array on the device"
            return wrapped(function(*bare(args), **options))

        return call

    def bare(x):
        return type(x)(map(bare, x)) if isinstance(x, list | tuple) else getattr(x, "_held", x)

    def wrapped(x):
        if isinstance(x, tuple):
            return tuple(map(wrapped, x))
        return Array(np.asarray(x)) if isinstance(x, np.ndarray | np.generic) else x

    class Array(NDArrayOperatorsMixin):
        def __init__(self, held):
            self._held, self.device = held, SimpleNamespace(id=cupy.current[-1])
            self.shape, self.dtype, self.strides = held.shape, held.dtype, held.strides
            self.ndim, self.data = held.ndim, SimpleNamespace(ptr=held.ctypes.data)
            self.flags = held.flags
            cupy.memory.append((*byte_bounds(held), held))

        def __array__(self, *args, **options):
            raise TypeError("Implicit conversion to a NumPy array is not allowed.")

        def __array_ufunc__(self, ufunc, method, *args):
            return lifted(ufunc)(*args)

        @property
        def T(self):
            return Array(self._held.T)

        def get(self):
            cupy.downloads.append(self._held.size)
            return self._held.copy()

    methods = "reshape astype any all max item __getitem__ __setitem__ __len__ __bool__ __float__"
    for name in methods.split():
        setattr(Array, name, lifted(getattr(np.ndarray, name)))
    for name in ("empty", "broadcast_to", "isnan", "isfinite", "where", "partition", "stack"):
        setattr(cupy, name, lifted(getattr(np, name)))

    class Device(contextlib.AbstractContextManager):
        def __init__(self, ordinal):
            self.id = ordinal

        def __enter__(self):
            cupy.current.append(self.id)

        def __exit__(self, *error):
            cupy.current.pop()

    cupy.ndarray, cupy.asarray = Array, lambda x, blocking=False: Array(np.array(x))
    cupy.cuda = SimpleNamespace(
        Device=Device,
        runtime=SimpleNamespace(is_hip=False),
        get_current_stream=lambda: SimpleNamespace(ptr=cupy.streams[cupy.current[-1]]),
    )
    return cupy


def install(monkeypatch):
    """(cupy, driver), both in place for one test."""
    cupy, fake = fake_cupy(), Driver()
    fake.is_allocated = lambda place: any(a <= place < b for a, b, _ in reversed(cupy.memory))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(driver, "_bindings", lambda: fake)
    monkeypatch.setattr(driver, "_primary_context", driver._primary_context.__wrapped__)
    monkeypatch.setattr(driver, "_idle_flags", [])
    monkeypatch.setattr(launch, "_trusted", {})
    return cupy, fake
