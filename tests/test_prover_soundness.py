"""Seeded properties: whatever the prover says of a number holds of the true one."""

import itertools
import math
import random
import sys
from collections import Counter
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, arb_poly
from prover_support import ball, provers_precision  # noqa: F401

from certified_logei.certify import verdict
from certified_logei.certify.algebra import Algebra, Positive
from certified_logei.certify.contracts import SUMMARIES
from certified_logei.certify.execution import Execution, each_path
from certified_logei.certify.forms import powers
from certified_logei.certify.interpreter import Interpreter
from certified_logei.certify.interval import Interval, Undecided, binade, float_above, power
from certified_logei.certify.special import EXPM1_RATIO, LOG1P_RATIO, TAIL_EXCESS
from certified_logei.certify.values import Value
from certified_logei.reference.measure import ulp_error
from certified_logei.reference.precision import working_precision
from certified_logei_kernels import primitives
from certified_logei_kernels.coefficients import FLOAT64
from certified_logei_kernels.graph import Node, Real, perform, real

LARGEST = sys.float_info.max
FINE = 400  # bits for true values, so that their own radii hide nothing


def holds(values, x):
    """The true value `x` is a ball far narrower than any slack of the prover."""
    return bool(x.is_finite() and not (x < values.lower or x > values.upper))


class Point:
    """Evaluates forms at one input. An atom that has a definition follows it."""

    def __init__(self, algebra, inputs):
        self.algebra = algebra
        self.atoms = {next(iter(form.terms))[0]: arb(x) for form, x in inputs}

    def _atom(self, atom):
        if atom not in self.atoms:
            algebra, values = self.algebra, self.algebra.range_of(atom)
            sums = [total for total, name in algebra._sums if name == atom]
            if sums:
                found = self(sums[0])
            elif atom in algebra._exponents:
                found = self(algebra._exponents[atom]).exp()
            elif atom in algebra._antilogs:
                found = self._atom(algebra._antilogs[atom]).log() / arb.const_log2()
            else:
                found = values.ball
            assert not (found < values.lower or found > values.upper)
            self.atoms[atom] = found
        return self.atoms[atom]

    def __call__(self, form):
        with working_precision(FINE):
            total = arb(0)
            for (monomial, noise), term in form.terms.items():
                for atom, n in powers(monomial):
                    x = self._atom(atom)
                    term = math.prod([x if n > 0 else 1 / x] * abs(n), start=term)
                total += term * arb(0, 1) if noise else term
            return total


# What is assumed of python-flint


def test_flint_converts_exactly_and_rounds_to_nearest():
    rng = random.Random(0)
    for _ in range(2000):
        mantissa = rng.getrandbits(53) | 2**52
        mantissa = (mantissa << 20) + 2**19 + rng.choice([0, 1, -1, rng.randrange(2**19)])
        mantissa, exponent = mantissa * rng.choice([1, -1]), rng.randrange(-1094, 951)
        with working_precision(10):
            x = arb((mantissa, exponent))
            assert x.is_exact() and arb(float(x)).is_exact() and arb(x).is_exact()
        assert float(x) == float(mantissa * Fraction(2) ** exponent)
        assert binade(x) == exponent + 72
        assert arb(float_above(x)) >= x > arb(math.nextafter(float_above(x), -math.inf))
    assert arb(5e-324).man_exp() == (1, -1074) and arb(12).man_exp() == (3, 2)
    assert float_above(arb.nan()) == float_above(power(1024)) == math.inf
    assert float_above(power(-1100)) == 5e-324


def test_flint_bounds_are_exact_and_outward():
    with working_precision(FINE):
        balls = [arb.pi(), -arb.pi(), arb(1, 3), arb(2**300 + 1), -arb(2**300 + 1)]
    for x in balls:
        ends = x.lower(), x.upper(), x.abs_lower(), x.abs_upper(), x.mid(), x.rad()
        with working_precision(FINE):
            assert all(end.is_exact() for end in ends)
            assert ends[0] <= x.lower() and x.upper() <= ends[1]
            assert ends[2] <= x.abs_lower() and x.abs_upper() <= ends[3]
            assert (ends[4] + arb(0, ends[5])).contains(x)


def test_flint_leaves_doubtful_comparisons_false():
    for x in (arb(0, 1), arb.nan()):
        assert not (x < 0 or x <= 0 or x > 0 or x >= 0 or x == 0 or x != 0 or x.is_zero())


def test_flint_polynomials_are_not_truncated():
    p = arb_poly([1] * 40)
    assert (p * p).degree() == 78 and p(arb_poly([1, 1]))[39] == 1 and p[50] == 0


# Intervals and forms


def test_interval_operations_on_every_sign_pattern():
    ends = [arb(x) for x in (-3, -0.25, 0, 0.5, 7)] + [(arb(1) / 3).mid()]
    intervals = [
        Interval(*pair) for pair in itertools.combinations_with_replacement(sorted(ends), 2)
    ]
    for a, b in itertools.product(intervals, repeat=2):
        results = [a + b, a * b, -a, abs(a), a**2, a**3] + ([a**-1, a**-2] if a.sign else [])
        with working_precision(FINE):
            for x, y in itertools.product(ends, repeat=2):
                if holds(a, x) and holds(b, y):
                    true = x + y, x * y, -x, abs(x), x * x, x * x * x, 1 / x, 1 / (x * x)
                    assert all(map(holds, results, true))
                    assert a.least <= abs(x) <= a.greatest
    with pytest.raises(Undecided):
        Interval.of(0, 1) ** -1
    with pytest.raises(Undecided):
        Interval.of(arb.nan())


def tail_excess(a):
    mills = (a / arb(2).sqrt()).erfc() * (a * a / 2).exp() * (arb.pi() / 2).sqrt()
    return mills / (1 - a * mills) - a


def applied(function):
    return lambda algebra, x, y: algebra.apply(function, [x], [x.range()])


ALGEBRA = {
    "sum": (lambda _, x, y: x + y, lambda x, y: x + y),
    "difference": (lambda _, x, y: x - y, lambda x, y: x - y),
    "product": (lambda _, x, y: x * y, lambda x, y: x * y),
    "flat": (lambda _, x, y: x.flat(), lambda x, y: x),
    "named": (lambda algebra, x, y: algebra.named(x), lambda x, y: x),
    "simplified": (lambda algebra, x, y: algebra.simplified(x), lambda x, y: x),
    "unlogged": (lambda algebra, x, y: algebra.without_logs_of_exps(x), lambda x, y: x),
    "inverse": (lambda algebra, x, y: algebra.inverse(x), lambda x, y: 1 / x),
    "log": (lambda algebra, x, y: algebra.log(x), lambda x, y: x.log()),
    "exp": (lambda algebra, x, y: algebra.exp(x), lambda x, y: x.exp()),
    "exp2": (lambda algebra, x, y: algebra.exp2(x), lambda x, y: 2**x),
    "tail": (applied(TAIL_EXCESS), lambda x, y: tail_excess(x)),
    "expm1": (applied(EXPM1_RATIO), lambda x, y: x.expm1() / x if x != 0 else arb(1)),
    "log1p": (applied(LOG1P_RATIO), lambda x, y: x.log1p() / x if x != 0 else arb(1)),
}


def test_algebra_encloses_random_expressions():
    """Each step is taken twice, on perturbed operands, so that atoms are recognised and reused."""
    rng, done = random.Random(1), Counter()
    for _ in range(150):
        algebra, pool = Algebra(), []
        for _ in range(2):
            low = rng.uniform(-1, 3)
            high = low + rng.choice([0, 1e-9, 1e-3, 1])
            pool.append((algebra.atom(Interval.of(low, high)), arb(rng.choice([low, high]))))
        at = Point(algebra, pool)
        for _ in range(8):
            name, (x, y) = rng.choice(list(ALGEBRA)), rng.choices(pool, k=2)
            twins = []
            for _ in range(2):
                size, drift = 2.0 ** -rng.choice([2, 11, 12, 50, 70]), rng.choice([1, 1 + 2**-11])
                with working_precision(FINE):
                    true_x = x[1] * drift * (1 + arb(size) * rng.choice([-1, 1]))
                    true = ALGEBRA[name][1](true_x, y[1])
                with suppress(Undecided):
                    form = ALGEBRA[name][0](
                        algebra, x[0] * drift * (1 + algebra.noise(arb(size))), y[0]
                    )
                    if len(form.terms) < 30 and form.size() < 100 and true.rad() < power(-200):
                        assert holds(form.range(), true) and at(form).overlaps(true), name
                        twins.append((form, true))
                        done[name] += 1
            if len(twins) == 2:
                with working_precision(FINE):
                    difference = twins[0][1] - twins[1][1]
                assert at(twins[0][0] - twins[1][0]).overlaps(difference), name
            pool += twins
    assert min(done[name] for name in ALGEBRA) > 30


def test_nearby_arguments_keep_the_second_order_term():
    class EighthPower(Positive):
        slope = arb(4, 4)

        def range(self, x):
            return x**8

        def elasticities(self, x):
            return [arb(8)]

    algebra, function, step = Algebra(), EighthPower(), power(-24)
    x = algebra.atom(Interval.of(1, 2))
    at_x, nearby = (algebra.apply(function, [y]) for y in (x, x * (1 + step)))
    assert holds((nearby * algebra.inverse(at_x)).range(), (1 + step) ** 8)


# Arithmetic and the rules, against the interpreter

CONSTANTS = [0.0, -0.0, 1.0, -1.0, 0.5, 3.0, 0.1, 2.0**-64, 2.0**600, 5e-324, LARGEST, -1074.0]
CONSTANTS += [1100.0, math.inf, -math.inf, math.nan]
ARITY = {"add": 2, "mul": 2, "div": 2, "fma": 3, "neg": 1, "abs": 1, "power_of_two": 1, "align": 2}
ARITY |= {"less": 2, "less_equal": 2}
STAGES = ("two_sum", "fast_two_sum", "nearest_integer", "scale")
ARITY |= dict.fromkeys(STAGES, 2)


def random_range(rng):
    exponent = rng.choice([0, 0, 0, 0, 1, 5, 50, -53, -540, -1022, -1060, 511, 968, 1022])
    low = math.ldexp(rng.choice([1, 1.5, rng.uniform(1, 2)]), exponent)
    high = min(low * rng.choice([1, 1 + 2**-50, 1.001, 2, 1e6]), LARGEST)
    return rng.choice([(low, high)] * 4 + [(-high, -low)] * 2 + [(0.0, high), (-low, high)])


def random_node(rng, pool):
    op = rng.choice([*ARITY, "add", "add", "mul", "div", "fma"])
    args = [rng.choice(pool[-4:] if rng.random() < 0.5 else pool) for _ in range(ARITY[op])]
    if op not in STAGES:
        return op, Node(op, *args)
    results = getattr(primitives, op)(FLOAT64, *args)
    return op, (results[0] if isinstance(results, tuple) else results).args[0]


def assert_describes(value, x, at):
    if value.known is not None:
        assert repr(value.known) == repr(x)
    elif math.isinf(x):
        assert value.range.upper > LARGEST if x > 0 else value.range.lower < -LARGEST
    else:
        assert holds(value.range, arb(x)) and not at(value.form) != x  # noqa: SIM202
        assert x == 0 or arb(x).man_exp()[1] >= value.grain
        assert not (value.plus_zero and math.copysign(1, x) < 0)
        assert not value.is_power_of_two or abs(math.frexp(x)[0]) == 0.5
        if value.unrounded:
            assert not abs(at(value.unrounded) - x) > arb(math.ulp(x)) / 2


def check_random_program(rng, done):
    """Follows the path of one input; the other inputs stay for as long as they take it too."""
    run = Execution(SUMMARIES, [])
    ranges = [random_range(rng) for _ in range(3)]
    forms = [run.algebra.atom(Interval.of(*ends)) for ends in ranges]
    values = {Real("input"): run.given(form) for form in forms}
    machines = []
    for _ in range(4):
        xs = [rng.choice([a, b, min(b, a + (b / 2 - a / 2) * rng.random())]) for a, b in ranges]
        xs = [x or rng.choice([0.0, -0.0]) for x in xs]
        machines.append(
            (dict(zip(values, xs, strict=True)), Point(run.algebra, zip(forms, xs, strict=True)))
        )
    for x in rng.sample(CONSTANTS, 3):
        values[node := real(x)] = run.constant(x)
        for machine, _ in machines:
            machine[node] = x

    for _ in range(14):
        op, node = random_node(rng, list(values))
        results = [perform(node, Interpreter(), [m[arg] for arg in node.args]) for m, _ in machines]
        run.choices[run.asked :] = [results[0]]
        asked, said = run.asked, None
        with suppress(Undecided):
            said = run._perform(node, values.get)
        if op in STAGES and run.asked > asked:
            return  # a comparison inside a stage, whose true answer is not known here
        if said is None:
            continue
        done[op] += 1
        if isinstance(said, bool):
            assert run.asked > asked or all(result == said for result in results)
            machines = [m for m, result in zip(machines, results, strict=True) if result == said]
            continue
        if isinstance(said, Value):
            said, results = [said], [[result] for result in results]
        if op.endswith("two_sum"):  # the words' errors cancel only under the rule's condition
            for (_, at), words in zip(machines, results, strict=True):
                if all(map(math.isfinite, words)):
                    assert at(said[0].form + said[1].form).overlaps(ball(sum(map(Fraction, words))))
        for index, value in enumerate(said):
            if len(value.form.terms) > 24:
                continue
            if rng.random() < 0.5:
                run.shared(value)
            other, output = rng.choice(list(values)), Real("input")
            for (machine, at), result in zip(machines, results, strict=True):
                x = machine[output] = result[index]
                assert_describes(value, x, at)
                assert_describes(values[other], machine[other], at)
                if math.isfinite(x) and math.isfinite(machine[other]):  # errors are correlated
                    gap = ball(Fraction(x) - Fraction(machine[other]))
                    assert not at(value.form - values[other].form) != gap  # noqa: SIM202
            values[output] = value


def test_arithmetic_encloses_random_programs():
    done = Counter()
    for seed in range(1000):
        check_random_program(random.Random(seed), done)
    assert min(done[op] for op in ARITY) > 20


def test_every_combination_of_open_comparisons_is_followed():
    def attempt(run):
        x = run.given(run.algebra.atom(Interval.of(0, 4)))
        return sum(run._less(run.constant(limit), x) for limit in (2.0, 1.0, 3.0))

    assert sorted(each_path(SUMMARIES, attempt)) == [0, 1, 2, 3]


@pytest.mark.parametrize("bits", [64, 32])
def test_verdict_covers_the_last_rounding(bits):
    """At the ends of binades, of the subnormals and of the format, with errors around 1 ulp."""
    info, rng, tight = np.finfo(f"float{bits}"), random.Random(2), 0
    for _ in range(1500):
        exponent = rng.choice([0, 1, -3, info.minexp, info.minexp - 5, info.maxexp])
        step = Fraction(2) ** (max(exponent - 1, info.minexp) - info.nmant)
        true = Fraction(2) ** exponent + step * Fraction(rng.randrange(-24, 8), 8)
        before = true + step * Fraction(rng.randrange(-24, 25), 8)
        run, floor = Execution(SUMMARIES, []), rng.choice([0.0, 1.0])
        form = run.algebra.constant(ball(before))
        computed = run.rounded(form, form.range(), -1075)
        exact = verdict.Exact([run.algebra.constant(ball(true))], floor)
        result = float(before) if before < 2**1024 - 2**970 else math.inf
        result = result if bits == 64 else Interpreter().narrow(result)
        seen = ulp_error(result, ball(true), info.dtype, floor)
        proved = verdict.bound(run.algebra, computed, exact, bits).ulps
        assert seen <= proved
        tight += seen > max(0.4, proved - 0.01)
    assert tight > 5


def test_verdict_measures_errors_in_every_power_of_an_atom():
    """The error is a multiple of x**m and the exact value one of x**n, over a wide cell."""
    for m, n, size in itertools.product(range(-2, 3), range(-2, 3), (1 / 64, 64)):
        run = Execution(SUMMARIES, [])
        ((x, _),) = run.algebra.atom(Interval.of(0.125, 8)).terms
        true = run.algebra.constant(size).shifted(n * x)
        form = true + run.algebra.noise(power(-50)).shifted(m * x)
        proved = verdict.bound(run.algebra, Value(form, form.range()), verdict.Exact([true]), 64)
        for at in (0.125, 1.0, 8.0):
            assert proved.ulps >= 2**-50 * at**m / math.ulp(size * at**n)
