"""A recipe from Python, a step at a time, so that each runs only at its own inputs' size."""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from certified_logei._arguments import Array
from certified_logei._front import Front
from certified_logei._front.capi import ONLY_FILL
from certified_logei._front.layout import STAGED_FROM, Kind
from certified_logei._front.recipes import Name, Recipe, Step
from certified_logei_kernels.graph import Program


@functools.cache
def _front_of(program: Program) -> Front:
    inputs, outputs = len(program.inputs), len(program.outputs)
    step = Step(program, range(inputs), range(inputs, inputs + outputs))

    def general(*args: Any) -> NoReturn:
        raise TypeError(f"{program.name} needs float arrays, and outputs of their common shape.")

    return Front((inputs, outputs), lambda *_: Recipe(program.format.bits, [step]), list, general)


def run_program(
    program: Program, inputs: Sequence[Any], outputs: Sequence[Array], workers: Any
) -> None:
    """Fill `outputs`, in the default floating-point mode. Values and overlap go unchecked."""
    if outputs[0].size:
        out = tuple(outputs) if len(outputs) > 1 else outputs[0]
        _front_of(program).call(*inputs, True, out, ONLY_FILL, workers)


def _unrepeated(x: Any) -> Any:
    return x[tuple(slice(None if step else 1) for step in x.strides)] if np.ndim(x) else x


def _shape(values: Sequence[Any]) -> tuple[int, ...]:
    shapes = [np.shape(x) for x in values if np.ndim(x)]
    return tuple(map(max, zip(*shapes, strict=True)))


def would_repeat(front: Front, values: Sequence[Any], size: int) -> bool:
    """`values` are floats, and float arrays that have all the result's axes or none."""
    return size >= STAGED_FROM and any(
        np.prod(_shape([_unrepeated(values[i]) for i in part])) < size for part in front.parts
    )


def run_recipe(
    front: Front, values: Sequence[Any], maximize: bool, outputs: Sequence[Array], workers: Any
) -> bool:
    """Fill `outputs` with the bits that `front` would give. Says whether all was valid."""
    kinds = [
        Kind.NUMBER if type(x) is float else Kind.ARRAY32 if x.itemsize == 4 else Kind.ARRAY64
        for x in values
    ]
    recipe = front.recipe(kinds, maximize)
    known: dict[Name, Any] = dict(enumerate(map(_unrepeated, values)))
    targets: dict[Name, Array] = dict(enumerate(outputs, len(values)))
    for program, reads, writes in recipe.steps:
        inputs = [known[name] for name in reads]
        shape = _shape(inputs)
        for name in writes:
            fits = name in targets and targets[name].shape == shape
            known[name] = targets[name] if fits else np.empty(shape, program.format.name)
        run_program(program, inputs, [known[name] for name in writes], workers)
    for name, target in targets.items():
        if known[name] is not target:
            target[...] = known[name]
    invalid = np.isnan(outputs[0])
    if not invalid.any():
        return True
    for target in outputs[1:] if recipe.spreads else ():
        target[invalid] = np.nan
    return False
