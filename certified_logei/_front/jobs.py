"""Writing a job, which keeps only the axes whose length is not 1."""

from typing import NamedTuple

from certified_logei._front.layout import SCATTERED, Job, Operand
from certified_logei._front.words import Word


class Axes(NamedTuple):
    rank: Word
    lengths: Word
    strides: Word


def operand(job: Word, index: Word | int) -> Word:
    rank = job[Job.RANK]
    return job.at(rank + Job.LENGTHS + (rank + Operand.STRIDES) * index)


def set_shape(job: Word, shape: Word, rank: Word) -> None:
    job[Job.SIZE], job[Job.RANK] = 1, 0
    for axis in job.code.range(rank):
        job[Job.SIZE] = job[Job.SIZE] * shape[axis]
        with job.code.when(shape[axis] != 1):
            job[job[Job.RANK] + Job.LENGTHS] = shape[axis]
            job[Job.RANK] = job[Job.RANK] + 1


def set_strides(job: Word, place: Word, shape: Word, rank: Word, axes: Axes) -> Word:
    """Of an array that broadcasts to `shape`. Says whether its axes lie in memory in C order."""
    code = job.code
    kept, inner = code.variable(job[Job.RANK]), code.variable(1)
    step, flat = code.variable(), code.variable(1)
    widest, in_order = code.variable(), code.variable(1)
    for back in code.range(rank):
        axis, own = rank - 1 - back, axes.rank - 1 - back
        with code.when(shape[axis] != 1):
            stride = code.variable()
            with code.when(own >= 0):
                stride.set(code.select(axes.lengths[own] == 1, 0, axes.strides[own]))
            in_order.set(in_order & ((stride == 0) | (abs(stride) >= widest)))
            widest.set(code.select(stride, abs(stride), widest))
            step.set(code.select(inner == 1, stride, step))
            flat.set(flat & (stride == step * inner))
            inner.set(inner * shape[axis])
            kept.set(kept - 1)
            place[kept + Operand.STRIDES] = stride
    place[Operand.STRIDE] = code.select(flat, step, SCATTERED)
    return in_order
