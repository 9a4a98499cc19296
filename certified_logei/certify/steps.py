"""Theorems about steps that other bounds rely on: `deviations`, and parts of composed functions."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from certified_logei.certify import core_theorems
from certified_logei.certify.deviations import (
    FLOOR,
    NEAR_UP_TO,
    REMOTE_FROM,
    REMOTE_HIGH,
    REMOTE_LOW,
)
from certified_logei.certify.execution import Execution
from certified_logei.certify.forms import Form
from certified_logei.certify.search import Problem, ProofFailure, Region
from certified_logei.certify.theorem import require_same
from certified_logei.certify.values import FINEST, Value, require, require_finite
from certified_logei.certify.verdict import PRECISIONS, Exact
from certified_logei_kernels import catalog, standardise
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Node, Program, Real, body_of, trace
from certified_logei_kernels.primitives import Pair
from certified_logei_kernels.wide import exponential


def deviations_program(bits: int) -> Program:
    return body_of(standardise.deviations, catalog.FORMAT_BY_BITS[bits])


def _deviations(
    bits: int, sign: int, remote: bool, run: Execution, std: Form, a: Form | None = None
) -> Problem:
    a = a or std * 0
    first, second = core_theorems.with_gap(run, bits, sign, a * std)

    def judged(results: Sequence[Value]) -> Sequence[Value]:
        high, low = results
        require_finite(high, low)
        require(high.range.lower >= 0, "a distance may be negative")
        if not sign:
            require(high.is_zero and low.is_zero, "a tie may have a length")
            return [run.constant(0.0)] * 2
        if remote:
            require(high.range.inside(*REMOTE_HIGH), "a remote distance may look near")
            margins = (high.form * REMOTE_LOW + low.form * sign for sign in (1, -1))
            require(all(x.range().lower >= 0 for x in margins), "a low word may be large")
            return [run.constant(0.0)] * 2
        return high, Value(high.form + low.form, high.range + low.range)

    exact = Exact([a * (not remote)], FLOOR, relative=True)
    return Problem([first, run.given(std), second], [exact, exact], judged)


def deviations_regions(fmt: Format) -> list[Region]:
    """Up to 2**NEAR_UP_TO the two words are accurate; from 2**REMOTE_FROM on they are just huge."""
    std, limit = {"std": core_theorems.STD_RANGE[fmt.bits]}, core_theorems.LOG_Z_LIMIT
    pieces = [(0, False, std)]
    for sign in (1, -1):
        pieces.append((sign, False, {"a": (-limit, NEAR_UP_TO)} | std))
        pieces.append((sign, True, {"a": (REMOTE_FROM, limit)} | std))
    return [
        Region("all inputs", box, partial(_deviations, fmt.bits, sign, remote), ("deviations",))
        for sign, remote, box in pieces
    ]


def exp_of(fmt: Format, x: Real) -> Real:
    return exponential(fmt, Pair(x)).rounded(fmt)


@functools.cache
def exp_program(bits: int) -> Program:
    return trace(exp_of, catalog.FORMAT_BY_BITS[bits])


def _exp(bits: int, sign: int, run: Execution, a: Form | None = None) -> Problem:
    x = a * sign if a else run.algebra.constant(0)
    if x.range().lower >= 1000:
        return Problem([run.given(x)], [Exact(math.inf)])
    floor = 2.0 ** PRECISIONS[bits][1]
    return Problem([run.given(x)], [Exact([run.algebra.exp(x)], floor, relative=True)])


def _exp_of_infinity(bits: int, x: float, run: Execution) -> Problem:
    floor = 2.0 ** PRECISIONS[bits][1]
    exact = Exact(x) if x > 0 else Exact([run.algebra.constant(0)], floor, relative=True)
    return Problem([run.constant(x)], [exact])


def exp_regions(fmt: Format) -> list[Region]:
    boxes = [{"a": ends} for ends in ((float(FINEST), 10.0), (10.0, 1024.0))]
    problems = [(box, partial(_exp, fmt.bits, sign)) for box in boxes for sign in (1, -1)]
    problems += [({}, partial(_exp, fmt.bits, 0))]
    problems += [({}, partial(_exp_of_infinity, fmt.bits, x)) for x in (math.inf, -math.inf)]
    return [Region("all inputs", box, problem) for box, problem in problems]


def _unrounded(program: Program) -> Program:
    """A kernel's value, before its last rounding and its choice of NaN."""
    node: Node = program.outputs[0]
    choice = node.args[0] if node.op == "narrow" else node
    if choice.op != "select" or repr(choice.args[2].detail) != "nan":
        raise ProofFailure(f"{program.name} does not end in a choice between its value and NaN")
    return replace(program, outputs=(cast(Real, choice.args[1]),))


def exp_covers(proved: Program) -> None:
    """ei_lognormal and log_nei's weights apply this exponential, and to the right thing."""
    fmt = proved.format
    for maximize in (True, False):
        log = _unrounded(catalog.program("log_ei_lognormal", fmt.bits, maximize))
        expected = replace(log, outputs=(exp_of(fmt, log.outputs[0]),))
        for name in ("ei_lognormal", "ei_lognormal_grad"):
            require_same(expected, _unrounded(catalog.program(name, fmt.bits, maximize)))
    if fmt.compensated:
        weights = trace(lambda fmt, term, shift: exp_of(fmt, term - shift), fmt)
        require_same(weights, catalog.program("shifted_exp", fmt.bits))


def _log_mean(run: Execution, total: Form, count: Form) -> Problem:
    exact = run.algebra.log(total) - run.algebra.log(count)
    return Problem([run.given(total), run.given(count), run.constant(0.0)], [Exact([exact], 1.0)])


def log_mean_regions(fmt: Format) -> list[Region]:
    return [Region("all inputs", {"total": (-901.0, 901.0), "count": (0.0, 40.0)}, _log_mean)]
