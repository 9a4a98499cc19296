"""A handler for XLA's foreign function interface that calls Python on views of XLA's buffers.

The positions below are those of xla/ffi/api/c_api.h, in 64-bit words. The header only ever adds
fields at the end of a struct, and XLA refuses to register a handler of a version that it lacks.
"""

import atexit
import ctypes
import functools
import hashlib
import os
import time
import traceback
from collections.abc import Callable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic

from certified_logei._front import capi
from certified_logei._front.words import Code, Word, address_of, compile_words
from certified_logei_kernels.float_mode import UNUSUAL_BITS, read_register, write_register
from certified_logei_kernels.llvm import INT32, INT64

MAJOR, MINOR = 0, 3
METADATA_EXTENSION, INTERNAL_ERROR, U32, SCALAR_ATTRIBUTE = 1, 13, 8, 3


class CallFrame(IntEnum):
    STRUCT_SIZE = 0
    EXTENSION_START = 1
    API = 2
    ARGS = 5
    RETS = 10
    ATTRS = 15


class Args(IntEnum):
    """The results have the same layout."""

    SIZE = 2
    ARGS = 4


class Attrs(IntEnum):
    SIZE = 2
    TYPES = 3
    ATTRS = 5


class Buffer(IntEnum):
    DTYPE = 2
    DATA = 3
    RANK = 4
    DIMS = 5


class Api(IntEnum):
    XLA_FFI_ERROR_CREATE = 6


class Metadata(IntEnum):
    API_VERSION = 1
    TRAITS = 4


_SYMBOL = "certified_logei_xla_table"
_NAMES = ("running", "closed", "callbacks", "describe", "refusal", *capi.INTERFACE)
_REFUSAL = ctypes.create_string_buffer(
    b"certified_logei cannot run this call: Python is exiting or out of memory, or another "
    b"process or version of JAX compiled it."
)
_table = np.zeros(len(_NAMES), np.int64)
_callbacks: dict[int, tuple[Any, ...]] = {}


def enrol(name: str, callback: Callable[..., None], dtypes: Sequence[np.dtype[Any]]) -> np.int64:
    """The attribute by which a call asks for `callback(*operands, *results)`, of these types.

    It follows from `name` alone, which must tell callbacks apart, so JAX's disk cache stays valid.
    A float64 operand may come as a last axis of two uint32. Subnormals are not flushed.
    """
    key = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
    _callbacks.setdefault(key, (callback, *dtypes))
    return np.int64(key)


def _describe(error: BaseException) -> bytes:
    return "".join(traceback.format_exception_only(error)).strip().encode(errors="replace")


class _Handler(capi.Table):
    """(call frame) -> 0, or an error of XLA's making."""

    def __init__(self, builder: ir.IRBuilder, frame: Any) -> None:
        self.code = Code(builder)
        self.frame = Word(self.code, frame)
        super().__init__(self.code.word(ir.GlobalVariable(builder.module, INT64, _SYMBOL)), _NAMES)

    def add(self, name: str, amount: int) -> Word:
        """Atomically. Gives the value before."""
        place = self.place(name).pointer(INT64)
        return Word(self.code, self.code.builder.atomic_rmw("add", place, INT64(amount), "seq_cst"))

    def error(self, message: Word) -> Word:
        create = self.frame[CallFrame.API][Api.XLA_FFI_ERROR_CREATE]
        made: Word = create.call(self.code.table([32, 0, message, INTERNAL_ERROR]))
        return made

    def write(self) -> Any:
        code, frame = self.code, self.frame
        extension = frame[CallFrame.EXTENSION_START]
        with code.when(extension), code.when(extension.at(1).unsigned(32) == METADATA_EXTENSION):
            version = extension[3].at(Metadata.API_VERSION)
            version[0], version[1], version[2] = 24, 0, MINOR << 32 | MAJOR
            extension[3].at(Metadata.TRAITS).store(INT32(0))
            code.leave(0)
        attributes = frame.at(CallFrame.ATTRS)
        with code.when(frame[CallFrame.STRUCT_SIZE] < 8 * (CallFrame.ATTRS + Attrs.ATTRS + 1)):
            code.leave(self.error(self["refusal"]))
        with code.when(attributes[Attrs.SIZE] != 1):
            code.leave(self.error(self["refusal"]))
        with code.when(attributes[Attrs.TYPES].unsigned(32) != SCALAR_ATTRIBUTE):
            code.leave(self.error(self["refusal"]))

        done, error = code.variable(), code.variable()
        self.add("running", 1)
        with code.when(self.add("closed", 0) == 0):
            state = self["PyGILState_Ensure"].call(returns=INT32)
            done.set(self.run(attributes[Attrs.ATTRS][0][1][0]))
            with code.when(done == 0):
                error.set(self.raised())
            self.void("PyGILState_Release", state)
        self.add("running", -1)
        with code.when((done | error) == 0):
            error.set(self.error(self["refusal"]))
        return code.finish(error)

    def run(self, key: Word) -> Word:
        """Whether the callback ran to its end."""
        code, operands = self.code, self.frame.at(CallFrame.ARGS)
        results, inputs = self.frame.at(CallFrame.RETS), operands[Args.SIZE]
        count, entry, views = inputs + results[Args.SIZE], code.variable(), code.variable()
        number = self["PyLong_FromLongLong"].call(key)
        with code.when(number):
            entry.set(self["PyDict_GetItem"].call(self["callbacks"], number))
            self.void("Py_DecRef", number)
        with code.when(entry), code.when(self["PyTuple_Size"].call(entry) == count + 1):
            views.set(self["PyTuple_New"].call(count))
        fine = code.variable(views != 0)
        for i in code.range(count):
            with code.when(fine):
                place = code.select(
                    i < inputs, operands[Args.ARGS].at(i), results[Args.ARGS].at(i - inputs)
                )
                view = self.view(place[0], self["PyTuple_GetItem"].call(entry, i + 1), i >= inputs)
                self["PyTuple_SetItem"].call(views, i, view)
                fine.set(view != 0)
        with code.when(fine):
            answer = self["PyObject_Call"].call(self["PyTuple_GetItem"].call(entry, 0), views, 0)
            fine.set(answer != 0)
            self.void("Py_DecRef", answer)
        self.void("Py_DecRef", views)
        return fine

    def view(self, buffer: Word, dtype: Word, writeable: Word) -> Word:
        in_words = (buffer.at(Buffer.DTYPE).unsigned(32) == U32) & (dtype == self["dtype64"])
        shape = buffer[Buffer.RANK] - in_words, buffer[Buffer.DIMS]
        memory = 0, buffer[Buffer.DATA], writeable * capi.WRITEABLE
        self.void("Py_IncRef", dtype)  # the next call steals it
        view: Word = self["PyArray_NewFromDescr"].call(self["ndarray"], dtype, *shape, *memory, 0)
        return view

    def raised(self) -> Word:
        """Python's exception as XLA's error, or 0 if there is none or it cannot be described."""
        code, error = self.code, self.code.variable()
        parts = code.table([0, 0, 0])
        for name in "PyErr_Fetch", "PyErr_NormalizeException":
            self.void(name, parts, parts.at(1), parts.at(2))
        with code.when(parts[1]):
            text = self["PyObject_Vectorcall"].call(self["describe"], parts.at(1), 1, 0)
            with code.when(text):
                error.set(self.error(self["PyBytes_AsString"].call(text)))
            self.void("Py_DecRef", text)
            self.void("PyErr_Clear")
        for i in range(3):
            self.void("Py_DecRef", parts[i])
        return error


def _typed(typing_context: Any, frame: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        builder.function.attributes.add("noinline")  # or each of Numba's wrappers compiles a copy
        return _Handler(builder, values[0]).write()

    return types.int64(frame), generate


_handle = intrinsic(_typed)


class _Closer:
    """XLA may still be at work when Python exits, and a thread that then takes the GIL is killed.

    `atexit` lets go of this object after the last exit hook, which may itself use JAX.
    """

    def __init__(self) -> None:
        self.process = os.getpid()

    def __del__(self) -> None:
        _table[_NAMES.index("closed")] = 1
        while self.process == os.getpid():
            time.sleep(1e-4)
            if not _table[_NAMES.index("running")]:
                return


@functools.cache
def handler() -> int:
    """The address of the XLA_FFI_Handler."""

    def handle(frame: int) -> Any:
        mode = read_register()
        write_register(mode & ~UNUSUAL_BITS)
        error = _handle(frame)
        write_register(mode)
        return error

    words = capi.addresses() | {"callbacks": id(_callbacks), "describe": id(_describe)}
    words["refusal"] = ctypes.addressof(_REFUSAL)
    _table[2:] = [words[name] for name in _NAMES[2:]]
    binding.add_symbol(_SYMBOL, _table.ctypes.data)
    compiled = compile_words(handle, Path(__file__).read_bytes())
    # XLA's threads can outlive this module.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((compiled, _table, _REFUSAL)))
    atexit.register(id, _Closer())
    return address_of(compiled)
