"""Runs a plan over a range of a job's elements, block by block. It needs no GIL."""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from certified_logei._front.jobs import operand
from certified_logei._front.layout import BLOCK, LONGEST_STEP, SCATTERED, Job, Operand, Plan, Status
from certified_logei._front.words import Code, Word, compile_words
from certified_logei_kernels.llvm import FLOATS

LONG_ROW = 16  # elements, from which memcpy pays


def _point_at(array: Word, start: Word, slot: Word) -> None:
    address, stride = array[Operand.ADDRESS], array[Operand.STRIDE]
    slot[0] = array.code.select(address, address + start * stride, array.at(Operand.VALUE))
    slot[1] = stride


def _copy_row(code: Code, ends: list[tuple[Word, Word]], count: Word, width: Word) -> None:
    (target, target_stride), (source, source_stride) = ends
    dense = (source_stride == width) & (target_stride == width) & (count >= LONG_ROW)
    with code.either(dense) as (then, otherwise):
        with then:
            pointers = (end.pointer(ir.IntType(8)) for end in (target, source))
            cgutils.raw_memcpy(code.builder, *pointers, (count * width).value, 1)
        with otherwise:
            for bits in FLOATS:
                for i in code.range(code.select(width == bits // 8, count, 0)):
                    element = (source + i * source_stride).load(ir.IntType(bits))
                    (target + i * target_stride).store(element)


def _copy_block(
    code: Code, job: Word, array: Word, buffer: Word, start: Word, count: Word, *, inwards: bool
) -> None:
    """Between a buffer and `count` elements of a scattered array, which has two axes or more."""
    last, lengths = job[Job.RANK] - 1, job.at(Job.LENGTHS)
    strides, width, done = array.at(Operand.STRIDES), array[Operand.WIDTH], code.variable()
    with code.repeat(lambda: done < count):
        rest, column = code.variable((start + done) // lengths[last]), code.variable()
        column.set((start + done) % lengths[last])
        rows = code.variable(lengths[last - 1] - rest % lengths[last - 1])
        row = code.variable(array[Operand.ADDRESS])
        for back in code.range(last):
            axis = last - 1 - back
            row.set(row + rest % lengths[axis] * strides[axis])
            rest.set(rest // lengths[axis])
        with code.repeat(lambda: (done < count) & (rows > 0)):
            run = code.smaller(lengths[last] - column, count - done)
            ends = [(buffer + done * width, width), (row + column * strides[last], strides[last])]
            _copy_row(code, ends if inwards else ends[::-1], run, width)
            done.set(done + run)
            row.set(row + strides[last - 1])
            rows.set(rows - 1)
            column.set(0)


def _spread_nans(code: Code, plan: Word, slots: Word, count: Word) -> None:
    outputs = slots.at(plan[Plan.INPUTS] * 2)
    for bits, kind in FLOATS.items():
        for i in code.range(code.select(plan[Plan.WIDTH] == bits // 8, count, 0)):
            value = (outputs[0] + i * outputs[1]).load(kind)
            with code.when(code.word(code.builder.fcmp_unordered("uno", value, value))):
                for k in code.range(plan[Plan.OUTPUTS], 1):
                    (outputs[k * 2] + i * outputs[k * 2 + 1]).store(value)


def _run_steps(code: Code, plan: Word, first: Word, slots: Word, count: Word) -> Word:
    step, saw_nan, table = code.variable(first), code.variable(), code.stack(2 * LONGEST_STEP)
    for _ in code.range(plan[Plan.STEPS]):
        for i in code.range(step[1]):
            slot = slots.at(step[i + 2] * 2)
            table[i * 2], table[i * 2 + 1] = slot[0], slot[1]
        saw_nan.set(saw_nan | step[0].call(count, table))
        step.set(step.at(step[1] + 2))
    with code.when(saw_nan & plan[Plan.SPREADS]):
        _spread_nans(code, plan, slots, count)
    return saw_nan


def _write(builder: ir.IRBuilder, *args: Any) -> Any:
    """(job, start, stop) -> a `Status`."""
    builder.function.attributes.add("noinline")  # or each of Numba's wrappers compiles a copy
    code = Code(builder)
    job, first, stop = (Word(code, arg) for arg in args)
    plan = job[Job.PLAN]
    inputs, temporaries = plan[Plan.INPUTS], plan[Plan.TEMPORARIES]
    operands, strides = inputs + plan[Plan.OUTPUTS], plan.at(inputs + Plan.KEY + 1)
    with code.when((job[Job.RANK] < 2) & plan[Plan.DIRECT]):
        table, place = code.stack(2 * LONGEST_STEP), code.variable(operand(job, 0))
        record = operand(job, 1) - place
        for i in code.range(operands):
            _point_at(place, first, table.at(i * 2))
            place.set(place + record)
        code.leave(strides[0].call(stop - first, table))
    buffers = code.variable(temporaries)
    for i in code.range(operands):
        buffers.set(buffers + (operand(job, i)[Operand.STRIDE] == SCATTERED))
    block = code.select(buffers, code.smaller(stop - first, BLOCK), stop - first)
    buffer_words = (block + 15) & -8  # whole cache lines, and not a multiple of a page
    slots = code.reserve((operands + temporaries) * 2 + 8 + buffers * buffer_words)
    with code.when(slots == 0):
        code.leave(Status.FAILED)
    memory = (slots.at((operands + temporaries) * 2) + 63) & -64
    for i in code.range(temporaries):
        slot = slots.at((operands + i) * 2)
        slot[0], slot[1] = memory.at(i * buffer_words), strides[i]

    start, saw_nan = code.variable(first), code.variable()
    with code.repeat(lambda: start < stop):
        count, used = code.smaller(stop - start, block), code.variable(temporaries)
        for i in code.range(operands):
            array, slot = operand(job, i), slots.at(i * 2)
            _point_at(array, start, slot)
            with code.when(slot[1] == SCATTERED):
                slot[0], slot[1] = memory.at(used * buffer_words), array[Operand.WIDTH]
                used.set(used + 1)
                with code.when(i < inputs):
                    _copy_block(code, job, array, slot[0], start, count, inwards=True)
        saw_nan.set(saw_nan | _run_steps(code, plan, strides.at(temporaries), slots, count))
        for i in code.range(operands, inputs):
            array = operand(job, i)
            with code.when(array[Operand.STRIDE] == SCATTERED):
                _copy_block(code, job, array, slots[i * 2], start, count, inwards=False)
        start.set(start + count)
    return code.finish(saw_nan)


def _typed(typing_context: Any, job: Any, start: Any, stop: Any) -> Any:
    return types.int64(job, start, stop), lambda _, builder, __, args: _write(builder, *args)


_walk = intrinsic(_typed)


@functools.cache
def walker() -> Any:
    def walk(job: int, start: int, stop: int) -> Any:
        return _walk(job, start, stop)

    return compile_words(walk)
