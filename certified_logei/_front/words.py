"""Python syntax for writing LLVM IR on 64-bit integers and addresses.

Numba would take seconds to infer the types of the same code on a first call.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from certified_logei_kernels.caching import cached_jit
from certified_logei_kernels.llvm import BYTES, INT64, Value

STACK_WORDS = 1024


def _operator(name: str) -> Callable[[Word, Word | int], Word]:
    return lambda a, b: Word(a.code, getattr(a.code.builder, name)(a.value, raw(b)))


def _comparison(symbol: str) -> Callable[[Word, Any], Word]:
    return lambda a, b: a.code.word(a.code.builder.icmp_signed(symbol, a.value, raw(b)))


class Word:
    """A signed integer. A comparison gives 0 or 1, and `address[i]` is the i-th word there."""

    def __init__(self, code: Code, value: Value) -> None:
        self.code, self._value = code, value

    @property
    def value(self) -> Value:
        return self._value

    __add__, __sub__, __mul__ = _operator("add"), _operator("sub"), _operator("mul")
    __floordiv__, __mod__ = _operator("udiv"), _operator("urem")
    __and__, __or__ = _operator("and_"), _operator("or_")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise TypeError("branch with Code.when")

    def __abs__(self) -> Word:
        return self.code.select(self < 0, self * -1, self)

    def at(self, index: Word | int) -> Word:
        return self + index * 8

    def pointer(self, kind: ir.Type) -> Value:
        return self.code.builder.inttoptr(self.value, kind.as_pointer())

    def load(self, kind: ir.Type) -> Value:
        return self.code.builder.load(self.pointer(kind), align=1)

    def store(self, value: Value) -> None:
        self.code.builder.store(value, self.pointer(value.type), align=1)

    def unsigned(self, bits: int) -> Word:
        """The narrower integer at this address."""
        return self.code.word(self.load(ir.IntType(bits)))

    def __getitem__(self, index: Word | int) -> Word:
        return Word(self.code, self.at(index).load(INT64))

    def __setitem__(self, index: Word | int, value: Word | int) -> None:
        self.at(index).store(raw(value))

    def call(self, *args: Any, returns: ir.Type = INT64) -> Any:
        """Call the C function at this address."""
        values = [raw(arg) for arg in args]
        signature = ir.FunctionType(returns, [value.type for value in values])
        result = self.code.builder.call(self.pointer(signature), values)
        return Word(self.code, result) if returns == INT64 else result


class Variable(Word):
    @property
    def value(self) -> Value:
        return self.code.builder.load(self._value)

    def set(self, value: Word | int) -> None:
        self.code.builder.store(raw(value), self._value)


def raw(x: Any) -> Value:
    return x.value if isinstance(x, Word) else INT64(int(x)) if isinstance(x, int) else x


class Code:
    """The body of a function that returns a word. It ends with `finish`."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder
        self._result, self._heap = self.variable(), self.variable()
        self._exit = builder.append_basic_block()

    def word(self, value: Value) -> Word:
        if isinstance(value.type, ir.PointerType):
            return Word(self, self.builder.ptrtoint(value, INT64))
        return Word(self, self.builder.zext(value, INT64))

    def variable(self, initial: Word | int = 0) -> Variable:
        return Variable(self, cgutils.alloca_once_value(self.builder, raw(initial)))

    def _truth(self, condition: Word) -> Value:
        return self.builder.icmp_signed("!=", condition.value, INT64(0))

    def select(self, condition: Word, yes: Word | int, no: Word | int) -> Word:
        return Word(self, self.builder.select(self._truth(condition), raw(yes), raw(no)))

    def smaller(self, a: Word, b: Word | int) -> Word:
        return self.select(a < b, a, b)

    def when(self, condition: Word) -> Any:
        return self.builder.if_then(self._truth(condition))

    def either(self, condition: Word) -> Any:
        """`with code.either(condition) as (then, otherwise)`, each a context in turn."""
        return self.builder.if_else(self._truth(condition))

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], Word]) -> Iterator[None]:
        test, body, end = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(self._truth(condition()), body, end)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test).set_metadata("llvm.loop", _Rolled(self.builder.module))
        self.builder.position_at_end(end)

    def range(self, stop: Word, start: Word | int = 0) -> Iterator[Word]:
        """A `for` over this runs its body once, to write the loop."""
        index = self.variable(start)
        with self.repeat(lambda: index < stop):
            yield index + 0
            index.set(index + 1)

    def stack(self, words: int) -> Word:
        with self.builder.goto_entry_block():
            memory = self.builder.alloca(INT64, words)
        return self.word(memory)

    def table(self, words: Sequence[Any]) -> Word:
        """These words, on the stack."""
        memory = self.stack(len(words))
        for i, each in enumerate(words):
            memory[i] = each
        return memory

    def _allocator(self, name: str, result: ir.Type, argument: Value) -> Value:
        signature = ir.FunctionType(result, [argument.type])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, [argument])

    def reserve(self, words: Word) -> Word:
        """The function's one piece of working memory, or 0 if there is none to be had."""
        with self.when(words > STACK_WORDS):
            self._heap.set(self.word(self._allocator("PyMem_RawMalloc", BYTES, raw(words * 8))))
        return self.select(words > STACK_WORDS, self._heap, self.stack(STACK_WORDS))

    def leave(self, result: Word | int) -> None:
        self._result.set(result)
        self.builder.branch(self._exit)

    def finish(self, result: Word | int) -> Value:
        self.leave(result)
        self.builder.position_at_end(self._exit)
        with self.when(self._heap):
            self._allocator("PyMem_RawFree", ir.VoidType(), self._heap.pointer(BYTES.pointee))
        return self._result.value


class _Rolled(ir.MDValue):  # type: ignore[misc]
    """Keeps a short loop from being unrolled or vectorised, which is slow to compile and to run."""

    __hash__ = object.__hash__  # it holds itself

    def __init__(self, module: ir.Module) -> None:
        option = module.add_metadata(["llvm.loop.disable_nonforced"])
        super().__init__(module, [self, option], name=str(len(module.metadata)))


@functools.cache
def _source_digest() -> str:
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    return hashlib.sha256(repr((sources, object.__basicsize__)).encode()).hexdigest()


def compile_words(function: Callable[..., int], key: object = None) -> Any:
    """Numba's compilation of a function of words, cached until this package's source changes."""
    signature = (types.int64,) * function.__code__.co_argcount
    dispatcher = cached_jit(function, (_source_digest(), key))
    dispatcher.compile(signature)
    return dispatcher.overloads[signature]


def address_of(compiled: Any) -> int:
    """Where C can call the result of `compile_words`, which must outlive the calls."""
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_cfunc_wrapper_name))
