"""The trusted rules: error-free sums and exponent tricks. proofs/rounding-model.md argues each."""

from certified_logei.certify.execution import Execution, Summary
from certified_logei.certify.interval import ZERO, Interval, binade, power, within
from certified_logei.certify.values import (
    DIGITS,
    FINEST,
    LEAST_NORMAL,
    UNIT_ROUNDOFF,
    Value,
    powers_of_two,
    require,
    require_finite,
)
from certified_logei_kernels.graph import Program


def _sum_and_error(run: Execution, a: Value, b: Value) -> tuple[Value, Value]:
    require_finite(a, b)
    # Sums of multiples of 2**FINEST never underflow, so one relative error says it all.
    form = run.algebra.simplified(a.form + b.form)
    values = (a.range + b.range) & form.range()
    require(values.greatest < power(969), "an error-free sum may overflow on the way")
    grain = min(a.grain, b.grain)
    error = form * run.algebra.noise(UNIT_ROUNDOFF)
    ends = values * Interval.of(1 + within(UNIT_ROUNDOFF))
    low = Interval.of(within(values.greatest * UNIT_ROUNDOFF))
    return Value(form + error, ends, grain), Value(-error, low, grain)


def two_sum(run: Execution, stage: Program, a: Value, b: Value) -> tuple[Value, ...]:
    return _sum_and_error(run, a, b)


def fast_two_sum(run: Execution, stage: Program, a: Value, b: Value) -> tuple[Value, ...]:
    """Without Dekker's condition the operations are taken one by one."""
    top = b.range.greatest
    if b.is_zero or a.grain > binade(top) - DIGITS or a.range.least >= top:
        return _sum_and_error(run, a, b)
    return run.evaluate(stage, (a, b))


def nearest_integer(run: Execution, stage: Program, a: Value, b: Value) -> tuple[Value, ...]:
    require_finite(a, b)
    product = a.range * b.range
    require(product.greatest <= power(50), "a number is too large to round to an integer")
    if product.greatest < 0.5:
        return (run.constant(0.0),)
    half = Interval.of(-0.5, 0.5)
    return (Value(a.form * b.form + run.algebra.atom(half), product + half, 0),)


def scale(run: Execution, stage: Program, x: Value, k: Value) -> tuple[Value, ...]:
    require_finite(x, k)
    require(k.grain >= 0 and k.range.greatest < 2**20, "an exponent may not be an integer")
    if x.is_zero:
        return (x,)
    # The exponent is clamped, which changes nothing if the result is 0 or infinite either way.
    require(k.range.lower >= -2044 or x.range.greatest <= power(968), "a clamp may matter")
    require(k.range.upper <= 2046 or x.range.least >= LEAST_NORMAL, "a clamp may matter")
    form = x.form * run.algebra.exp2(k.form)
    values = (x.range * powers_of_two(k.range)) & form.range()
    if values.least >= LEAST_NORMAL:
        return (Value(form, values),)
    slack = within(power(FINEST))  # two roundings
    lower, upper = values + Interval.of(slack)
    signed = Interval(
        max(lower, ZERO) if values.lower >= 0 else lower,
        min(upper, ZERO) if values.upper <= 0 else upper,
    )
    return (Value(form + slack, signed),)


def _only_for(digest: str, rule: Summary) -> Summary:
    """A rule is trusted for one body, the one that tests/test_prover_rules.py runs exhaustively."""

    def checked(run: Execution, stage: Program, *args: Value) -> tuple[Value, ...]:
        require(stage.digest.startswith(digest), f"{stage.name} is not the body that is trusted")
        if any(x.is_special for x in args):
            return run.evaluate(stage, args)
        return rule(run, stage, *args)

    return checked


RULES = {
    "two_sum": _only_for("fe152f6f29489b48", two_sum),
    "fast_two_sum": _only_for("4c700e2d8cfb97aa", fast_two_sum),
    "nearest_integer": _only_for("10484590580af994", nearest_integer),
    "scale": _only_for("178eb2412774c4b8", scale),
}
