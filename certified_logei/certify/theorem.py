"""A claim about a traced kernel, and the other kernels that it covers."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from certified_logei.certify.search import ProofFailure, Region
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Node, Program


@dataclass(frozen=True)
class Theorem:
    """In every region, each output of `program` is within its claim, in ulp."""

    family: str
    program: Callable[[int], Program]  # from the format's bits
    regions: Callable[[Format], Sequence[Region]]
    claims: Mapping[int, tuple[float, ...]]
    # Checks that the shipped programs compute the proved outputs. Raises ProofFailure if not.
    covers: Callable[[Program], None] = lambda program: None
    polish: int = 0
    outputs: tuple[str, ...] = ()  # names for the claims, if not those of the function's results


def expressions(program: Program, rename: Mapping[str, str] = {}) -> list[tuple[int, str]]:
    """For each output, a sign and a digest of every operation that leads to it."""
    found: dict[Node, tuple[int, str]] = {}
    for node in program.nodes:
        args, sign = [found[arg] for arg in node.args], 1
        if node.op == "neg":
            found[node] = -args[0][0], args[0][1]
            continue
        # A sign passes unchanged through the last rounding, and past the choice of NaN.
        if node.op == "narrow":
            sign, args[0] = args[0][0], (1, args[0][1])
        elif node.op == "select" and repr(node.args[2].detail) == "nan":
            sign, args[1] = args[1][0], (1, args[1][1])
        detail = node.detail.digest if node.op == "call" else node.detail
        text = repr((node.op, rename.get(detail, detail), args))
        found[node] = sign, hashlib.sha256(text.encode()).hexdigest()
    return [found[node] for node in program.outputs]


def require_same(proved: Program, other: Program, mirrored: bool = False) -> None:
    """`other` starts with the proved outputs; if `mirrored`, with mean and best exchanged."""
    ours = expressions(proved, {"mean": "best", "best": "mean"} if mirrored else {})
    if mirrored and len(ours) > 1:
        ours[1] = -ours[1][0], ours[1][1]  # the derivative in mean
    same_inputs = [x.detail for x in proved.inputs] == [x.detail for x in other.inputs]
    if not same_inputs or any(a != b for a, b in zip(ours, expressions(other), strict=False)):
        raise ProofFailure(f"{other.name} does not compute what was proved of {proved.name}")
