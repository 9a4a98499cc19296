"""log_constrained_ei and its gradient as a recipe, for calls from Python and from compiled code."""

import functools
from collections.abc import Sequence

from certified_logei._elementwise import kernel_step
from certified_logei._front.recipes import Name, Recipe, Step, result_bits
from certified_logei_kernels.catalog import FORMAT_BY_BITS
from certified_logei_kernels.formats import Format
from certified_logei_kernels.graph import Program, Real, real, trace
from certified_logei_kernels.sums import add_term


@functools.cache
def _addition(is_first: bool, final_bits: int | None) -> Program:
    """`add_term`, without a low word before the first addition or after the final one."""

    def add_next(fmt: Format, low: Real, high: Real, term: Real) -> tuple[Real, ...]:
        return add_term(FORMAT_BY_BITS[64], low, high, term)[: 1 if final_bits else 2]

    def add_first(fmt: Format, high: Real, term: Real) -> tuple[Real, ...]:
        return add_next(fmt, real(0.0), high, term)

    return trace(add_first if is_first else add_next, FORMAT_BY_BITS[final_bits or 64])


@functools.cache
def _narrowing() -> Program:
    def narrow_slopes(fmt: Format, d_mean: Real, d_std: Real) -> tuple[Real, ...]:
        return d_mean, d_std

    return trace(narrow_slopes, FORMAT_BY_BITS[32])


def output_count(suffix: str, inputs: int) -> int:
    return 3 + 2 * (inputs // 4) if suffix else 1


def constrained_recipe(suffix: str, kinds: Sequence[int], maximize: bool) -> Recipe:
    """The inputs are the objective's three and then four for each constraint."""
    bits, value, count = result_bits(kinds[:2]), len(kinds), len(kinds) // 4

    def slopes(term: int) -> list[Name]:
        return [value + 1 + 2 * term, value + 2 + 2 * term] if suffix else []

    writes = ["high" if count else value, *slopes(0)]
    steps = [kernel_step("log_ei" + suffix, bits, maximize, range(3), writes)]
    for k in range(1, count + 1):
        reads = range(4 * k - 1, 4 * k + 3)
        # A float32 constraint must not limit the accuracy of a float64 result.
        own_bits = max(bits, result_bits([kinds[i] for i in reads[:2]]))
        wide: list[Name] = ["d_mean", "d_std"] if suffix and own_bits > bits else []
        writes = ["term", *(wide or slopes(k))]
        steps.append(kernel_step("log_prob_between" + suffix, own_bits, True, reads, writes))
        if wide:
            steps.append(Step(_narrowing(), wide, slopes(k)))
        addition = _addition(k == 1, bits if k == count else None)
        terms = ["high", "term"] if k == 1 else ["low", "high", "term"]
        steps.append(Step(addition, terms, [value] if k == count else ["high", "low"]))
    return Recipe(bits, steps, spreads=bool(suffix))
