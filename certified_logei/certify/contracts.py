"""What a caller may take from each stage: the exact function, and the error from its lemma."""

from flint import arb

from certified_logei.certify import lemmas, slope_lemma
from certified_logei.certify.deviations import deviations
from certified_logei.certify.execution import Execution, Summary
from certified_logei.certify.forms import Form
from certified_logei.certify.interval import Interval, within
from certified_logei.certify.normal import far_slope
from certified_logei.certify.rules import RULES
from certified_logei.certify.special import EXPM1_RATIO, LOG1P_RATIO, MILLS_SLOPE, TAIL_EXCESS
from certified_logei.certify.values import Value, require, require_finite
from certified_logei_kernels.graph import Program
from certified_logei_kernels.tail import TAIL_CAP


def tail_excess(run: Execution, stage: Program, a: Value) -> tuple[Value, ...]:
    require_finite(a)
    error = lemmas.TAIL.worst(stage, a.range).total
    v, values = run.algebra.apply(TAIL_EXCESS, [a.form], [a.range]), TAIL_EXCESS.range(a.range)
    form = v + (a.form + v) * run.algebra.noise(error, "tail")
    return (Value(form, values + (a.range + values) * Interval.of(within(error))),)


def reduce_exp(
    run: Execution, stage: Program, high: Value, low: Value, shift: Value
) -> tuple[Value, ...]:
    require_finite(high, low, shift)
    sizes = (high, lemmas.EXP_HIGH), (low, lemmas.EXP_LOW), (shift, 1)
    require(all(x.range.greatest <= limit for x, limit in sizes), "exp is out of range")
    require(shift.grain >= lemmas.EXP_SHIFT_GRAIN, "exp's shift has too many bits")
    algebra, error = run.algebra, lemmas.reduce_exp(stage).total
    reach, ln2 = lemmas.EXP_REMAINDER + error, arb.const_log2()
    x = high.form + low.form + shift.form
    span, remainder = x.range() & (high.range + low.range + shift.range), Interval.of(within(reach))
    lowest, highest = (span + remainder) * Interval.of(1 / ln2)
    integers = Interval(lowest.ceil(), highest.floor())
    remainder &= span + integers * Interval.of(-ln2)
    # The mantissa exp(x - k log 2) is exact by definition; the error is in r.
    log_mantissa = algebra.log2(algebra.atom(Interval.of(*(end.exp() for end in remainder))))
    r = log_mantissa * ln2 + algebra.noise(error, "exp")
    k = algebra.log2(algebra.exp(x)) - log_mantissa
    return Value(r, remainder + Interval.of(within(error))), Value(k, integers, 0)


def _times_ratio(run: Execution, x: Value, ratio: Form, error: arb, source: str) -> Value:
    factor = ratio * (1 + run.algebra.noise(error / ratio.range().lower, source))
    slack = within(lemmas.UNDERFLOW_SLACK)
    return Value(x.form * factor + slack, x.range * factor.range() + Interval.of(slack))


def expm1_small(run: Execution, stage: Program, r: Value) -> tuple[Value, ...]:
    """After `reduce_exp` as exp(r) - 1; otherwise as a multiple of r, for its relative accuracy."""
    require_finite(r)
    if run.algebra.has_logs(r.form):
        error = lemmas.EXPM1_AGAINST_EXP.worst(stage, r.range).total + 2 * lemmas.UNDERFLOW_SLACK
        form = run.algebra.exp(r.form) * (1 + run.algebra.noise(error, "exp")) - 1
        return (Value(form, form.range()),)
    error = lemmas.EXPM1_SMALL.worst(stage, r.range).total
    ratio = run.algebra.apply(EXPM1_RATIO, [r.form], [r.range])
    return (_times_ratio(run, r, ratio, error, "exp"),)


def log1p_small(run: Execution, stage: Program, x: Value) -> tuple[Value, ...]:
    require_finite(x)
    if x.is_zero:
        return run.evaluate(stage, [x])
    error = lemmas.LOG1P_SMALL.worst(stage, x.range).total
    ratio = run.algebra.apply(LOG1P_RATIO, [x.form], [x.range])
    return (_times_ratio(run, x, ratio, error, "log"),)


def log_near_one(run: Execution, stage: Program, n: Value, d: Value) -> tuple[Value, ...]:
    algebra = run.algebra
    require((n.range + d.range).inside(*(2 * x for x in lemmas.LOG_OPERANDS)), "log's operands")
    ratio = algebra.named(run.as_product(n) * algebra.inverse(run.as_product(d)))
    values = ratio.range()
    require(values.lower > 0, "a logarithm's argument may be negative")
    t = Interval.of(*((x - 1) / (x + 1) for x in values))
    error = lemmas.LOG_NEAR_ONE.worst(stage, t).total
    log = algebra.log(ratio) + algebra.noise(error, "log")
    # With w = 1 / (2 + e) as an atom, 2 t + t e cancels to the logarithm.
    excess = Interval.of(-lemmas.LOG_EXCESS, lemmas.LOG_EXCESS)
    w = algebra.atom((Interval.of(2) + excess) ** -1)
    lead = log * w
    return Value(lead, lead.range()), Value(algebra.inverse(w) - 2, excess)


def _slope(run: Execution, stage: Program, x: Value, y: Value) -> tuple[Value, ...]:
    require_finite(x, y)
    ordered = x.range.upper <= max(y.range.lower, slope_lemma.GRID[1])
    if not ordered:
        step = run.algebra.simplified(y.form - x.form)
        ordered = (step + y.form * (slope_lemma.ORDER - 1)).range().lower >= 0
    require(ordered, "a slope's points may be out of order")
    algebra, error = run.algebra, slope_lemma.relative_error(stage, x.range, y.range)
    # Beyond the kernels' cap, only this form lets a capped y meet the true one.
    start = x.form if x.form.range().lower >= 0 else algebra.atom(x.range)
    slope = far_slope(algebra, start, y.form) if y.range.lower > TAIL_CAP / 2 else None
    slope = slope or algebra.apply(MILLS_SLOPE, [x.form, y.form], [x.range, y.range])
    values = MILLS_SLOPE.range(x.range, y.range) * Interval.of(1 + within(error))
    return (Value(slope * (1 + algebra.noise(error, "tail")), values),)


def mills_slope(run: Execution, stage: Program, x: Value, y: Value) -> tuple[Value, ...]:
    return _slope(run, stage, x, y)


def mills_slope_from_zero(run: Execution, stage: Program, y: Value) -> tuple[Value, ...]:
    return _slope(run, stage, run.constant(0.0), y)


CONTRACTS = (
    tail_excess,
    reduce_exp,
    expm1_small,
    log1p_small,
    log_near_one,
    mills_slope,
    mills_slope_from_zero,
    deviations,
)
SUMMARIES: dict[str, Summary] = RULES | {contract.__name__: contract for contract in CONTRACTS}
