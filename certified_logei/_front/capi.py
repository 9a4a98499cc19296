"""The C interfaces of CPython and NumPy. Every address is looked up when the process runs."""

import ctypes
import functools
import importlib
import sys
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from llvmlite import ir

from certified_logei._front.words import Word

HEADER = object.__basicsize__  # PyObject, whose last word is the type
FLOAT_NUMBER, DOUBLE_NUMBER = np.dtype(np.float32).num, np.dtype(np.float64).num
WRITEABLE, WARN_ON_WRITE = 0x400, 1 << 31
# As nan_policy: the general path has vetted the arguments, and asks only whether all was valid.
ONLY_CHECK, ONLY_FILL = object(), object()

LARGEST_INTEGER = 2**53
_METH_FASTCALL = 0x80
_PYTHON = (
    "PyBytes_AsString",
    "PyBytes_FromStringAndSize",
    "PyDict_GetItem",
    "PyErr_Clear",
    "PyErr_Fetch",
    "PyErr_NoMemory",
    "PyErr_NormalizeException",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyFloat_AsDouble",
    "PyFloat_FromDouble",
    "PyGILState_Ensure",
    "PyGILState_Release",
    "PyLong_AsLongLong",
    "PyLong_AsLongLongAndOverflow",
    "PyLong_FromLongLong",
    "PyObject_Call",
    "PyObject_Vectorcall",
    "PyTuple_GetItem",
    "PyTuple_New",
    "PyTuple_SetItem",
    "PyTuple_Size",
    "Py_DecRef",
    "Py_IncRef",
)
_NUMPY = {"PyArray_Scalar": 60, "PyArray_NewFromDescr": 94}  # places in NumPy's table
_OBJECTS = {
    "None": None,
    "True": True,
    "False": False,
    "raise": sys.intern("raise"),
    "propagate": sys.intern("propagate"),
    "only_check": ONLY_CHECK,
    "only_fill": ONLY_FILL,
    "int": int,
    "float": float,
    "tuple": tuple,
    "ndarray": np.ndarray,
    "float32": np.float32,
    "float64": np.float64,
    "dtype32": np.dtype(np.float32),
    "dtype64": np.dtype(np.float64),
}
INTERFACE = (*_PYTHON, *_NUMPY, *_OBJECTS)  # what `addresses` finds
_OWN = ("plans", "inputs", "outputs", "numpy_scalars", "split_from", "parts")
_CALLBACKS = ("walk", "general", "prepare", "split")
# What a front's table holds, in order.
NAMES = (*_OWN, *_CALLBACKS, *INTERFACE)


class Table:
    """Words in memory, by name."""

    def __init__(self, address: Word, names: Sequence[str] = NAMES) -> None:
        self.address, self.names = address, names

    def place(self, name: str) -> Word:
        return self.address.at(self.names.index(name))

    def __getitem__(self, name: str) -> Word:
        return self.place(name)[0]

    def void(self, name: str, *args: Any) -> None:
        self[name].call(*args, returns=ir.VoidType())

    def integer(self, value: Word) -> tuple[Word, Word]:
        """The value of an exact int, and whether float64 is sure to hold it."""
        overflow = value.code.stack(1)
        number = self["PyLong_AsLongLongAndOverflow"].call(value, overflow)
        small = (number >= -LARGEST_INTEGER) & (number <= LARGEST_INTEGER)
        return number, small & (overflow.unsigned(32) == 0)


class ArrayField(IntEnum):
    """The words of PyArrayObject after its header. RANK and FLAGS are 32 bits wide."""

    DATA = 0
    RANK = 1
    LENGTHS = 2
    STRIDES = 3
    DTYPE = 5
    FLAGS = 6


def type_of(value: Word) -> Word:
    return (value + HEADER)[-1]


def field(array: Word, name: ArrayField) -> Word:
    place = (array + HEADER).at(name)
    return place.unsigned(32) if name in (ArrayField.RANK, ArrayField.FLAGS) else place[0]


def float_width(array: Word) -> Word:
    """4 or 8 for a native float32 or float64 array, else 0."""
    dtype = field(array, ArrayField.DTYPE) + HEADER  # typeobj, kind, type, byteorder, -, type_num
    number, native = (dtype + 12).unsigned(32), (dtype + 10).unsigned(8) != ord(">")
    return ((number == FLOAT_NUMBER) * 4 + (number == DOUBLE_NUMBER) * 8) * native


def _python_function(name: str, result: Any, *args: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *args)((name, ctypes.pythonapi))


@functools.cache
def addresses() -> dict[str, Any]:
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    unwrap = _python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    return (
        {name: ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _PYTHON}
        | {name: unwrap(capsule, None)[index] for name, index in _NUMPY.items()}
        | {name: id(value) for name, value in _OBJECTS.items()}
    )


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def builtin(address: int, table: Any, *needed: Any) -> Any:
    """The C function (table, args, count) as a Python one. What it needs is never freed."""
    definition = _MethodDef(b"front", address, _METH_FASTCALL, None)
    _python_function("Py_IncRef", None, ctypes.py_object)((definition, needed, _OBJECTS))
    kinds = ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
    new = _python_function("PyCFunction_NewEx", ctypes.py_object, *kinds)
    return new(ctypes.addressof(definition), table, None)
