"""The C function behind every front: (*inputs, maximize, out, nan_policy, workers) -> result."""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from certified_logei._front.capi import ArrayField, Table, field, type_of
from certified_logei._front.jobs import operand
from certified_logei._front.layout import STAGED_FROM, Job, Mode, Operand, Plan, Status
from certified_logei._front.reading import Reader, rank_of
from certified_logei._front.words import Code, Word, compile_words
from certified_logei_kernels.float_mode import UNUSUAL_BITS, read_register
from certified_logei_kernels.llvm import DOUBLE

OPTIONS = 4
RELEASE_FROM = 512  # elements; on fewer, getting the GIL back can cost far more than the work


class _Call:
    def __init__(self, builder: ir.IRBuilder, owner: Any, args: Any, count: Any) -> None:
        self.code = code = Code(builder)
        self.table = Table(field(Word(code, owner), ArrayField.DATA))
        self.args, self.count = Word(code, args), Word(code, count)
        self.results = code.variable()  # a reference of ours, or 0
        self.declined, self.failed = builder.append_basic_block(), builder.append_basic_block()

    def _jumper(self, block: ir.Block) -> Callable[[Word], None]:
        def jump_if(condition: Word) -> None:
            with self.code.when(condition):
                self.code.builder.branch(block)

        return jump_if

    def write(self, mode_bits: Any) -> Any:
        code, table, args = self.code, self.table, self.args
        self.decline_if, self.fail_if = self._jumper(self.declined), self._jumper(self.failed)
        inputs, outputs = table["inputs"], table["outputs"]
        self.decline_if((self.count != inputs + OPTIONS) | Word(code, mode_bits))
        maximize, out, policy, workers = (args[inputs + i] for i in range(OPTIONS))
        raises, only_checks = policy == table["raise"], policy == table["only_check"]
        vetted = only_checks | (policy == table["only_fill"])
        self.decline_if((raises | vetted | (policy == table["propagate"])) == 0)
        self.decline_if((maximize != table["True"]) & (maximize != table["False"]))
        with code.when((workers != table["None"]) & (vetted == 0)):
            self.decline_if(type_of(workers) != table["int"])
            threads, exact = table.integer(workers)
            self.decline_if((exact == 0) | ((threads < 1) & (threads != -1)))

        rank = code.variable()
        for i in code.range(inputs):
            own = rank_of(table, args[i])
            rank.set(code.select(own > rank, own, rank))
        job_words = rank + Job.LENGTHS + (inputs + outputs) * (rank + Operand.STRIDES)
        self.job = job = code.reserve(job_words + rank + inputs + 1 + self.count + 2)
        with code.when(job == 0):
            code.leave(table["PyErr_NoMemory"].call())
        self.job_words, shape = job_words, job.at(job_words)
        self.key, self.spare = shape.at(rank), shape.at(rank + inputs + 1)
        reader = Reader(table, job, shape, rank, self.decline_if)
        reader.broadcast(args, vetted)
        reader.inputs(args, self.key.at(1), vetted)
        with code.when((job[Job.SIZE] >= STAGED_FROM) & (vetted == 0)):
            reader.decline_repeated_part()
        given = out != table["None"]
        with code.when(given):
            reader.outputs(out, vetted)
        plan = self._plan(code.select(maximize == table["True"], Mode.MAXIMIZE, Mode.MINIMIZE))
        width = plan[Plan.WIDTH]

        with code.either(given) as (then, otherwise):
            with then:
                for i in code.range(outputs):
                    self.decline_if(operand(job, inputs + i)[Operand.WIDTH] != width)
                with code.when(vetted == 0):
                    reader.decline_overlap(plan[Plan.IN_PLACE])
                with code.when(raises | only_checks):  # first, so that a refusal leaves `out` alone
                    invalid = self._run(self._plan(Mode.CHECK))
                    with code.when(only_checks):
                        code.leave(self._is_valid(invalid))
                    self.decline_if(invalid)
            with otherwise:
                for i in code.range(outputs):
                    place = operand(job, inputs + i)
                    place[Operand.ADDRESS], place[Operand.STRIDE] = 0, 0
                with code.when(rank):
                    self._collect(lambda place: self._new_array(place, width, shape, rank))
        invalid = self._run(plan)
        with code.when(given):
            with code.when(vetted):
                code.leave(self._is_valid(invalid))
            table.void("Py_IncRef", out)
            code.leave(out)
        self.decline_if(invalid & raises)
        with code.when(rank == 0):
            self._collect(lambda place: self._new_scalar(place, width))
        code.leave(self.results)

        code.builder.position_at_end(self.failed)
        table.void("Py_DecRef", self.results)
        code.leave(0)
        code.builder.position_at_end(self.declined)
        table.void("Py_DecRef", self.results)
        return code.finish(table["PyObject_Vectorcall"].call(table["general"], args, self.count, 0))

    def _plan(self, mode: Word | int) -> Word:
        """The plan for this key, from the front's list or else from Python."""
        code, table, key = self.code, self.table, self.key
        key[0], words = mode, table["inputs"] + 1
        plan, differs = code.variable(table["plans"]), code.variable(1)
        with code.repeat(lambda: (plan != 0) & (differs != 0)):
            differs.set(0)
            for i in code.range(words):
                differs.set(differs | (plan[i + Plan.KEY] - key[i]))
            plan.set(code.select(differs, plan[Plan.NEXT], plan))
        with code.when(plan == 0):
            plan.set(self._ask("prepare", key, words, 1))
        return plan

    def _ask(self, name: str, memory: Word, words: Word, count: Word | int) -> Word:
        """The integer that a callback gives for a copy of `memory` and what follows in `spare`."""
        table = self.table
        self.spare[0] = copy = table["PyBytes_FromStringAndSize"].call(memory, words * 8)
        self.fail_if(copy == 0)
        answer = table["PyObject_Vectorcall"].call(table[name], self.spare, count, 0)
        table.void("Py_DecRef", copy)
        self.fail_if(answer == 0)
        number: Word = table["PyLong_AsLongLong"].call(answer)
        table.void("Py_DecRef", answer)
        return number

    def _run(self, plan: Word) -> Word:
        """Whether a result is NaN."""
        code, table, job = self.code, self.table, self.job
        job[Job.PLAN], size = plan, job[Job.SIZE]
        status, thread = code.variable(), code.variable()
        with code.either(size < table["split_from"]) as (then, otherwise):
            with then:
                with code.when(size >= RELEASE_FROM):
                    thread.set(table["PyEval_SaveThread"].call())
                status.set(table["walk"].call(job, 0, size))
                with code.when(thread):
                    table.void("PyEval_RestoreThread", thread)
            with otherwise:  # the threads get the arrays too, to keep them alive
                self.spare[1] = code.select(self.results, self.results, table["None"])
                for i in code.range(self.count):
                    self.spare[i + 2] = self.args[i]
                status.set(self._ask("split", job, self.job_words, self.count + 2))
        with code.when(status == Status.FAILED):
            table["PyErr_NoMemory"].call()
            code.builder.branch(self.failed)
        return status

    def _is_valid(self, invalid: Word) -> Word:
        answer = self.code.select(invalid, self.table["False"], self.table["True"])
        self.table.void("Py_IncRef", answer)
        return answer

    def _collect(self, make: Callable[[Word], Word]) -> None:
        """Set `results` to the object that `make` gives for each output: one, or a tuple."""
        code, table = self.code, self.table
        several = table["outputs"] > 1
        with code.when(several):
            self.results.set(table["PyTuple_New"].call(table["outputs"]))
            self.fail_if(self.results == 0)
        for i in code.range(table["outputs"]):
            result = make(operand(self.job, table["inputs"] + i))
            self.fail_if(result == 0)
            with code.when(several):
                table["PyTuple_SetItem"].call(self.results, i, result)
            self.results.set(code.select(several, self.results, result))

    def _dtype(self, width: Word) -> Word:
        return self.code.select(width == 4, self.table["dtype32"], self.table["dtype64"])

    def _new_array(self, place: Word, width: Word, shape: Word, rank: Word) -> Word:
        table, dtype = self.table, self._dtype(width)
        table.void("Py_IncRef", dtype)  # the next call steals it
        new = table["PyArray_NewFromDescr"]
        array: Word = new.call(table["ndarray"], dtype, rank, shape, 0, 0, 0, 0)
        with self.code.when(array):
            place[Operand.ADDRESS], place[Operand.STRIDE] = field(array, ArrayField.DATA), width
        return array

    def _new_scalar(self, place: Word, width: Word) -> Word:
        table, cell, result = self.table, place.at(Operand.VALUE), self.code.variable()
        with self.code.either((width == 4) | table["numpy_scalars"]) as (then, otherwise):
            with then:
                result.set(table["PyArray_Scalar"].call(cell, self._dtype(width), 0))
            with otherwise:
                result.set(table["PyFloat_FromDouble"].call(cell.load(DOUBLE)))
        return result


def _typed(typing_context: Any, owner: Any, args: Any, count: Any, mode_bits: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        builder.function.attributes.add("noinline")  # or each of Numba's wrappers compiles a copy
        return _Call(builder, *values[:3]).write(values[3])

    return types.int64(owner, args, count, mode_bits), generate


_enter = intrinsic(_typed)


@functools.cache
def entry() -> Any:
    def enter(owner: int, args: int, count: int) -> Any:
        return _enter(owner, args, count, read_register() & UNUSUAL_BITS)

    return compile_words(enter)
