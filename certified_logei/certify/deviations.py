"""The contract of the stage `deviations`. Its errors are the claims of a theorem, in steps.py."""

from flint import arb

from certified_logei.certify.execution import Execution
from certified_logei.certify.interval import ZERO, Interval, power, within
from certified_logei.certify.values import FLOAT32_GAP, Value, require, require_finite
from certified_logei.certify.verdict import PRECISIONS
from certified_logei_kernels import standardise
from certified_logei_kernels.graph import Program, body_of

# Errors of the high word and of both words, in units of 2**-53 or 2**-24 times max(z, FLOOR).
CLAIMS = {64: (2.01, 2.0**-45), 32: (2.01 * 2.0**-29, 2.01 * 2.0**-29)}
FLOOR = 2.0**-960
# Up to z = 2**NEAR_UP_TO the claims hold. From 2**REMOTE_FROM on, the high word is in
# this range, and the low word at most this share of it.
NEAR_UP_TO, REMOTE_FROM = 998.0, 570.0
REMOTE_HIGH, REMOTE_LOW = (power(569), power(1000)), power(-40)


def _within_float32(a: Value, std: Value, b: Value, gap: Interval) -> bool:
    narrow = any(x.range.greatest <= power(128) for x in (a, b))
    fits = narrow or gap.greatest <= FLOAT32_GAP
    return fits and std.range.inside(power(-149), power(128))


def deviations(run: Execution, stage: Program, a: Value, std: Value, b: Value) -> tuple[Value, ...]:
    if std.is_zero or a.is_special or b.is_special:
        return run.evaluate(stage, (a, std, b))
    require_finite(a, std, b)
    algebra, gap, bits = run.algebra, a.form - b.form, stage.format.bits
    proved = body_of(standardise.deviations, stage.format)
    require(stage.digest == proved.digest, "this is not the body that the theorem is about")
    rough, fine = (claim * power(-PRECISIONS[bits][0]) for claim in CLAIMS[bits])
    sign = gap.range().sign
    require(std.range.lower > 0 and (sign != 0 or not gap.terms), "a distance's sign is open")
    require(bits == 64 or _within_float32(a, std, b, gap.range()), "beyond float32")
    if not sign:
        return tuple(Value(gap, Interval(ZERO, ZERO)) for _ in range(2))
    z = algebra.named(gap * sign) * algebra.inverse(std.form)
    if z.range().lower >= 2 ** arb(REMOTE_FROM):
        high = algebra.atom(Interval(*REMOTE_HIGH))
        return tuple(Value(x, x.range()) for x in (high, high * within(REMOTE_LOW)))
    require(z.range().upper <= 2 ** arb(NEAR_UP_TO), "a distance may be remote")
    size = z + within(arb(FLOOR))  # holds max(z, floor)
    high = z + size * algebra.noise(rough)
    low = z - high + size * within(fine)
    return Value(high, Interval(ZERO, high.range().upper)), Value(low, low.range())
