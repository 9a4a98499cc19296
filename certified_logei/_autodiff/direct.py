"""Calls that need nothing but a kernel, with every choice made before the arrays arrive."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from certified_logei import _batch_scores as batch
from certified_logei import feasibility, lognormal, noisy
from certified_logei._arguments import FLOAT32, FLOAT64, Array, adapts
from certified_logei._autodiff import huge_pages
from certified_logei._autodiff.operation import Operation, padded
from certified_logei._autodiff.partials import evaluate
from certified_logei._batch_arguments import ETA
from certified_logei._elementwise import front_of
from certified_logei._front import Front
from certified_logei._front.capi import ONLY_FILL

# (operands, results) -> whether it has filled them. If not, the general way refuses or fills.
Fill = Callable[[Sequence[Any], tuple[Array, ...]], bool]


def _kernel_slopes(operation: Operation, count: int) -> tuple[bool, ...]:
    """For each of `count` operands, whether the gradient's kernel writes its derivative."""
    of_constraints = operation.name == "log_constrained_ei"
    return tuple(
        i < operation.typed_operands or (of_constraints and i % 4 in (3, 0)) for i in range(count)
    )


def widened(operation: Operation, wanted: Sequence[bool]) -> tuple[bool, ...] | None:
    """The derivatives that a kernel gives along with those wanted, or None if it lacks one."""
    slopes = _kernel_slopes(operation, len(wanted))
    if any(want and not has for want, has in zip(wanted, slopes, strict=True)):
        return None
    return slopes if any(wanted) else tuple(wanted)


@functools.lru_cache(maxsize=256)
def front_for(operation: Operation, wanted: tuple[bool, ...]) -> tuple[Front, list[bool]] | None:
    """The front that gives the value and the wanted derivatives, and which results they are."""
    given, gradient = widened(operation, wanted), any(wanted)
    if operation.axis or given is None:
        return None
    name = operation.name + "_grad" * gradient
    if operation.name == "log_constrained_ei":
        front = (feasibility._GRADIENT if gradient else feasibility._VALUE)[len(wanted)]
    elif operation.variant == "best":
        front = getattr(lognormal, "_" + name.upper())[1]
    else:
        front = front_of(name)
    return front, [True, *(want for want, has in zip(wanted, given, strict=True) if has)]


def _filler(operation: Operation, wanted: tuple[bool, ...]) -> Fill | None:
    """What writes the value and the wanted derivatives in place, if a kernel gives just those.

    It takes aligned float arrays of checked shapes, whose types give that of the results, and
    contiguous results that are not empty. The caller sets the default floating-point mode.
    """
    name, maximize, nan_policy, variant, axis = operation
    if widened(operation, wanted) != wanted or nan_policy not in ("raise", "propagate"):
        return None
    propagates, gradient = nan_policy == "propagate", any(wanted)

    if found := front_for(operation, wanted):
        front = found[0]

        def elementwise(args: Sequence[Any], out: tuple[Array, ...]) -> bool:
            where = out if gradient else out[0]
            return front.call(*args, maximize, where, ONLY_FILL, None) or propagates

        return elementwise

    def of_terms(args: Sequence[Any], out: tuple[Array, ...]) -> bool:
        return noisy.fill(axis, maximize, args, out) or propagates

    def of_draws(args: Sequence[Any], out: tuple[Array, ...]) -> bool:
        samples, best, tau_relu, tau_max = args
        if samples.ndim + axis:  # vmap's axes come before the draws
            return False
        if name == "q_log_nei":
            baseline, best = best, np.empty(best.shape[:-1])
            if not (baseline.size and batch.fill_best(baseline, 1.0 if maximize else -1.0, best)):
                return False
        elif best.ndim:
            best = best[..., 0]
        smoothing = variant == "fat", tau_relu.item(), tau_max.item(), ETA
        plan = batch.remembered_plan(
            samples.shape, best.shape, samples.itemsize, 0, maximize, nan_policy, smoothing
        )
        return batch.fill(plan, samples, best, {}, *out)[0] or propagates

    return of_terms if name == "log_nei" else of_draws if len(wanted) == 4 else None


def aligned(arrays: Sequence[Array], ranks: Sequence[int]) -> Sequence[Array]:
    """Ready to broadcast. Each vmap has put an axis in front of every operand."""
    if not (mapped := arrays[0].ndim - ranks[0]):
        return arrays
    return [
        x.reshape(() if x.size == 1 and not rank else padded(x.shape, mapped, max(ranks)))
        for x, rank in zip(arrays, ranks, strict=True)
    ]


def in_place(
    operation: Operation,
    bits: int,
    ranks: tuple[int, ...],
    dtypes: tuple[np.dtype[Any], ...],
    wanted: tuple[bool, ...],
) -> Callable[..., None]:
    """The callback on XLA's own buffers: first the operands, then the results."""
    count, first_rank, typed = len(ranks), ranks[0], range(operation.typed_operands)[: len(ranks)]
    # A Python number that had to be wrapped still adapts.
    numbers = [i for i in typed if bits == 32 and dtypes[i] == FLOAT64 and not ranks[i]]
    width = max((dtypes[i].itemsize for i in typed if i not in numbers), default=0)
    is_plain = {*dtypes} <= {FLOAT32, FLOAT64} and 8 * width == bits
    fill = _filler(operation, wanted) if is_plain else None

    def callback(*arrays: Array) -> None:
        operands: Sequence[Any] = arrays[:count]
        results, smallest = arrays[count:], 1
        if results[-1].nbytes >= huge_pages.FROM_BYTES:
            huge_pages.advise(results)
        if arrays[0].ndim != first_rank:
            operands, smallest = aligned(operands, ranks), 2  # one element may have lost its axes
        args, fits = operands, results[0].size >= smallest
        for i in numbers:
            args = [*args[:i], args[i] if args[i].ndim else args[i].item(), *args[i + 1 :]]
            fits = fits and adapts(args[i])
        if not (fill and fits and fill(args, results)):
            for target, x in zip(results, evaluate(operation, bits, operands, wanted), strict=True):
                target[...] = x.reshape(target.shape)

    return callback
