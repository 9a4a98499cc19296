"""A second opinion on the lemmas' rounding bounds, from Gappa. Users do not need it.

Every operation in a script is emitted from the traced stage, once rounded and once exact.
`python -m certified_logei.certify.gappa` checks every cell of every lemma.
"""

import itertools
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from certified_logei.certify import lemmas
from certified_logei.certify.interval import PRECISION, Interval
from certified_logei.certify.special import TAIL_EXCESS
from certified_logei.reference.precision import working_precision
from certified_logei_kernels import exp, log, tail
from certified_logei_kernels.coefficients import FORMATS
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Program, body_of, inlined, perform

# Gappa proves each lemma's rounding bound times this.
FACTOR = 1.1
_PIECES, _SECONDS = 12, 60


class Twin(NamedTuple):
    """Gappa's names for a computed number, and for the same expression without rounding."""

    computed: str
    ideal: str


class _Writer:
    """The machine that writes operations as Gappa definitions."""

    def __init__(self) -> None:
        self.lines = ["@rnd = float<ieee_64, ne>;"]

    def _operation(self, pattern: str, *args: Twin) -> Twin:
        name = len(self.lines)
        computed, ideal = (pattern.format(*side) for side in zip(*args, strict=True))
        self.lines.append(f"c{name} = rnd({computed}); i{name} = {ideal};")
        return Twin(f"c{name}", f"i{name}")

    def input(self, name: str) -> Twin:
        self.lines.append(f"{name} = rnd({name}_);")
        return Twin(name, name)

    def constant(self, value: float) -> Twin:
        return Twin(f"({value.hex()})", f"({value.hex()})")

    def neg(self, x: Twin) -> Twin:
        return Twin(f"-{x.computed}", f"-{x.ideal}")

    def add(self, a: Twin, b: Twin) -> Twin:
        # Gappa knows Sterbenz's lemma only for a difference.
        if b.computed.startswith("-"):
            return self._operation("{} - {}", a, Twin(b.computed[1:], b.ideal[1:]))
        return self._operation("{} + {}", a, b)

    def mul(self, a: Twin, b: Twin) -> Twin:
        return self._operation("{} * {}", a, b)

    def div(self, a: Twin, b: Twin) -> Twin:
        return self._operation("{} / {}", a, b)

    def fma(self, a: Twin, b: Twin, c: Twin) -> Twin:
        return self._operation("{} * {} + {}", a, b, c)

    def nearest_integer(self, a: Twin, b: Twin) -> tuple[Twin]:
        """The trusted rule. The exact twin goes on with the same integer."""
        name = f"k{len(self.lines)}"
        self.lines.append(f"{name} = int<ne>({a.computed} * {b.computed});")
        return (Twin(name, name),)


def emit(stage: Program) -> tuple[str, list[Twin]]:
    """The stage's definitions, and the names of its results."""
    writer, program = _Writer(), inlined(stage, keep={"nearest_integer"})
    names: dict[Any, Any] = {node: writer.input(node.detail) for node in program.inputs}
    for node in program.nodes[len(names) :]:
        args = [names[arg] for arg in node.args]
        is_rule = node.op == "call"
        names[node] = writer.nearest_integer(*args) if is_rule else perform(node, writer, args)
    return "\n".join(writer.lines), [names[node] for node in program.outputs]


class Question(NamedTuple):
    """Whether, on `domain`, |error| is at most the lemma's `bound`."""

    definitions: str
    domain: str
    error: str
    bound: float
    hints: str = ""

    def script(self, factor: float) -> str:
        goal = f"|{self.error}| <= {(self.bound * factor).hex()}"
        return f"{self.definitions}\n{{ {self.domain} -> {goal} }}\n{self.hints}\n"


Questions = Callable[[Format, int], Iterator[Question]]


def _between(name: str, low: float, high: float) -> str:
    return f"{name} in [{float(low).hex()}, {float(high).hex()}]"


def _cuts(name: str, low: float, high: float) -> str:
    """A hint to take the cell in pieces of equal ratio."""
    points = (low * (high / low) ** (i / _PIECES) for i in range(1, _PIECES))
    return f"$ {name} in ({', '.join(point.hex() for point in points)});"


def _cells(
    table: lemmas.Table, stage: Program, step: int
) -> Iterator[tuple[float, float, lemmas.StageError]]:
    """(low, high, the lemma's bounds). Next to 0 only the lemma allows for underflow."""
    for low, high in itertools.islice(itertools.pairwise(table.grid), 0, None, step):
        if low * high > 0:
            yield low, high, table.worst(stage, Interval.of(low, high))


def _tail_excess(fmt: Format, step: int) -> Iterator[Question]:
    """The lemma's unit is g1 = a + v. Its bound is turned back into one relative to the fit."""
    stage = body_of(tail.tail_excess, fmt)
    text, ((y, ideal),) = emit(stage)
    for low, high, error in _cells(lemmas.TAIL, stage, step):
        excess = TAIL_EXCESS.range(Interval.of(low)).upper
        bound = float(error.evaluation / (excess / (low + excess) + error.fit))
        yield Question(
            text, _between("a", low, high), f"{y} -/ {ideal}", bound, _cuts("a", low, high)
        )


def _relative(function: Callable[..., Any], table: lemmas.Table) -> Questions:
    def questions(fmt: Format, step: int) -> Iterator[Question]:
        stage = body_of(function, fmt)
        (text, ((y, ideal),)), x = emit(stage), stage.inputs[0].detail
        for low, high, (bound, _) in _cells(table, stage, step):
            error = f"({y} - {ideal}) / {x}"
            yield Question(text, _between(x, low, high), error, bound, _cuts(x, low, high))

    return questions


def _log_near_one(fmt: Format, step: int) -> Iterator[Question]:
    stage = body_of(log.log_near_one, fmt)
    text, ((t, ideal_t), (e, ideal_e)) = emit(stage)
    error = f"2 * ({t} * (1 + {e}) - {ideal_t} * (1 + {ideal_e}))"
    operands = [_between(x, 2.0**-900, 2.0**900) for x in "nd"]
    for low, high, (bound, _) in _cells(lemmas.LOG_NEAR_ONE, stage, step):
        domain = [*operands, _between(ideal_t, low, high), "n -/ d in [-0.5, 1]"]
        yield Question(text, " /\\ ".join(domain), error, bound)


def _reduce_exp(fmt: Format, step: int) -> Iterator[Question]:
    """The remainder's range is taken from the lemma, and the stored log 2 stands for log 2."""
    stage = body_of(exp.reduce_exp, fmt)
    text, ((r, ideal), _) = emit(stage)
    limits = {"high": lemmas.EXP_HIGH, "low": lemmas.EXP_LOW, "shift": 1, r: lemmas.EXP_REMAINDER}
    domain = [_between(x, -float(limit), float(limit)) for x, limit in limits.items()]
    domain.append(f"@FIX(shift, {lemmas.EXP_SHIFT_GRAIN})")
    yield Question(
        text, " /\\ ".join(domain), f"{r} - {ideal}", lemmas.reduce_exp(stage).evaluation
    )


STAGES: dict[str, Questions] = {
    "tail_excess": _tail_excess,
    "expm1_small": _relative(exp.expm1_small, lemmas.EXPM1_SMALL),
    "log1p_small": _relative(log.log1p_small, lemmas.LOG1P_SMALL),
    "log_near_one": _log_near_one,
    "reduce_exp": _reduce_exp,
}


def questions(stage: str, fmt: Format, step: int = 1) -> list[Question]:
    """One for every `step`-th cell of the stage's lemma."""
    with working_precision(PRECISION):
        return list(STAGES[stage](fmt, step))


def confirms(question: Question, factor: float = FACTOR) -> bool:
    """Whether Gappa proves the bound times `factor`."""
    result = subprocess.run(
        ["gappa", "-Eno-auto-dichotomy", "-Echange-threshold=0.001"],
        input=question.script(factor),
        capture_output=True,
        text=True,
        timeout=_SECONDS,
        check=False,
    )
    if result.returncode and "not satisfied" not in result.stderr:
        raise RuntimeError(f"Gappa could not run a script: {result.stderr}")
    return result.returncode == 0


def main() -> int:
    """Prints how many cells Gappa confirms, and fails unless it is all of them."""
    doubts = 0
    for fmt, stage in itertools.product(FORMATS, STAGES):
        answers = [confirms(question) for question in questions(stage, fmt)]
        print(f"{stage}, {fmt.name}: {sum(answers)} of {len(answers)} cells", flush=True)
        doubts += answers.count(False)
    return int(doubts > 0)


if __name__ == "__main__":
    sys.exit(main())
