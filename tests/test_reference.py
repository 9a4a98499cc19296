"""The reference against independent mathematics: integrals, mpmath and central differences."""

import itertools
import json
import math

import mpmath
import numpy as np
import pytest
from flint import acb, arb
from support import ROOT

from certified_logei import reference
from certified_logei.reference.precision import exact, working_precision

CASES = json.loads((ROOT / "tests/data/cases.json").read_text())
INF, TINY, HUGE = math.inf, 5e-324, 1.7976931348623157e308
DIRECTIONS = pytest.mark.parametrize("maximize", [True, False])


def agree(a, b, bits=70):
    with working_precision(1024):
        return abs(a - b) <= abs(b) * arb((1, -bits))


def call(name, mean, std, best, maximize, **keywords):
    incumbent = {"log_best" if "lognormal" in name else "best": best}
    return getattr(reference, name)(mean, std, maximize=maximize, **incumbent, **keywords)


def density(x):
    return (-x * x / 2).exp() / (2 * arb.pi()).sqrt()


def integral(integrand, start, stop):
    return acb.integral(lambda t, _: integrand(t), start, stop, abs_tol=2.0**-600).real


def tail_integral(weight, z, growth):
    """The integral of weight(t) phi(t - z) over t > 0, given 0 <= weight(t) <= exp(growth t)."""
    rate = z + growth
    stop = max(float(rate), 0) + 16 if rate > -16 else 128 / -float(rate)
    # Past `stop` the exponent rate t - t^2/2 lies below its tangent, which integrates exactly.
    dropped = (rate * stop - arb(stop) * stop / 2).exp() / (stop - rate)
    scaled = integral(lambda t: weight(t) * (z * t - t * t / 2).exp(), 0, stop)
    return density(z) * (scaled + arb(0).union(dropped))


@DIRECTIONS
@pytest.mark.parametrize("mean", [-1e6, -40.0, -11.0, -10.0, -1.0, 0.25, 0.9, 6.0])
@pytest.mark.parametrize("std", [0.7, 3.0])
def test_defining_integrals(mean, std, maximize):
    sign, best = 1 if maximize else -1, 0.25
    mean *= sign
    with working_precision(160):
        s = exact(std)
        z = sign * (exact(mean) - best) / s
        ei = s * tail_integral(lambda t: t, z, 1)
        lognormal = arb(best).exp() * tail_integral(lambda t: sign * (sign * s * t).expm1(), z, s)
        expected = {
            "ei": ei,
            "log_ei": ei.log(),
            "log_pi": tail_integral(lambda t: 1, z, 0).log(),
            "ei_lognormal": lognormal,
            "log_ei_lognormal": lognormal.log(),
        }
    for name, value in expected.items():
        result = call(name, mean, std, best, maximize)
        assert result.overlaps(value), name
        assert agree(result, value, 60), name


@pytest.mark.parametrize(
    ("lower", "upper"), [(-1, 2), (0, 1e-20), (-1e-300, 1e-300), (40, 40.001), (-31, -29)]
)
def test_interval_integral(lower, upper):
    with working_precision(160):
        width = exact(upper) - lower
        expected = (integral(lambda t: density((lower + width * t) / 2), 0, 1) * width / 2).log()
    assert agree(reference.log_prob_between(0.0, 2.0, lower, upper), expected)


def textbook(mean, std, best, sign):
    mean, std, best = map(mpmath.mpf, (mean, std, best))
    z, cdf = sign * (mean - best) / std, mpmath.ncdf
    ei = std * (mpmath.npdf(z) + z * cdf(z))
    expectation = mpmath.exp(mean + std**2 / 2)
    lognormal = sign * (expectation * cdf(z + sign * std) - mpmath.exp(best) * cdf(z))
    return {
        "ei": ei,
        "log_ei": mpmath.log(ei),
        "log_pi": mpmath.log1p(-cdf(-z)) if z > 0 else mpmath.log(cdf(z)),
        "ei_lognormal": lognormal,
        "log_ei_lognormal": mpmath.log(lognormal),
    }


@DIRECTIONS
@pytest.mark.parametrize("digits", [80, 160])
def test_mpmath(digits, maximize):
    rng, bits = np.random.default_rng(0), 3 * (digits - 30)
    for _ in range(40):
        std, best = 10 ** rng.uniform(-4, 1.5), rng.normal()
        mean = best + std * rng.choice([-1, 1]) * 10 ** rng.uniform(-2, 4)
        with mpmath.workdps(digits):
            expected = textbook(mean, std, best, 1 if maximize else -1)
        for name, value in expected.items():
            negative, mantissa, exponent, _ = value._mpf_
            value = arb((-int(mantissa) if negative else int(mantissa), int(exponent)))
            assert agree(call(name, mean, std, best, maximize, bits=bits), value, bits - 2), name


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['function']}: {case['why']}")
def test_cases(case):
    name, _, part = case["function"].partition(".")
    keywords = {k: v for k, v in case.items() if k not in ("function", "dtype", "exact", "why")}
    result = getattr(reference, name)(**keywords)
    dtype = np.dtype(case["dtype"]).type
    keywords.update(mean=dtype(case["mean"]), std=dtype(case["std"]))
    rounded = reference.rounded(name, **keywords)
    if part:
        position = {"d_mean": 1, "d_std": 2}[part]
        result, rounded = result[position], rounded[position]
    with working_precision(128):
        assert abs(result - arb(case["exact"])) <= abs(arb(case["exact"])) * 1e-20 + TINY
    assert type(rounded) is dtype
    assert rounded == dtype(case["exact"])


def assert_derivatives(value_at, point, derivatives):
    step = arb((1, -150))
    for position, derivative in enumerate(derivatives):
        with working_precision(2048):
            above, below = (
                value_at(*point[:position], exact(point[position]) + h, *point[position + 1 :])
                for h in (step, -step)
            )
            assert agree(derivative, (above - below) / (2 * step)), (point, position)


@DIRECTIONS
@pytest.mark.parametrize("name", ["log_ei", "ei", "log_pi", "log_ei_lognormal", "ei_lognormal"])
def test_gradients_are_central_differences(name, maximize):
    for z, std in itertools.product([-1e4, -20, -2, -0.1, 0.3, 4, 17], [1e-6, 0.8, 9.0]):
        mean = 0.5 + z * std * (1 if maximize else -1)
        value, *derivatives = call(f"{name}_grad", mean, std, 0.5, maximize)
        assert agree(value, call(name, mean, std, 0.5, maximize))
        assert_derivatives(
            lambda m, s: call(name, m, s, 0.5, maximize, bits=800), (mean, std), derivatives
        )


@pytest.mark.parametrize("z", [-1e8, -3.0, 0.0, 2.0, 30.0])
def test_log_h_gradient(z):
    assert_derivatives(lambda x: reference.log_h(x, bits=400), (z,), reference.log_h_grad(z)[1:])


@pytest.mark.parametrize(
    "ends", [(-1, 2), (0, 1e-20), (50, 51), (-INF, -40), (-INF, 9), (0.3, INF), (-8, 9)]
)
def test_interval_gradient(ends):
    assert_derivatives(
        lambda m, s: reference.log_prob_between(m, s, *ends, bits=400),
        (0.1, 0.7),
        reference.log_prob_between_grad(0.1, 0.7, *ends)[1:],
    )


@DIRECTIONS
def test_composite_values_and_gradients(maximize):
    def constrained(m, s, m1, s1, m2, s2, function=reference.log_constrained_ei):
        constraints = [(m1, s1, -INF, 0.0), (m2, s2, 1.0, 2.0)]
        return function(m, s, 0.2, constraints, maximize=maximize, bits=400)

    def nei(m0, m1, m2, s0, s1, s2, function=reference.log_nei):
        return function([m0, m1, m2], [s0, s1, s2], [0.0, 1.0, -1.0], maximize=maximize, bits=400)

    point = (0.5, 1.5, 2.0, 0.3, 0.8, 4.0)
    value, d_mean, d_std, pairs = constrained(*point, reference.log_constrained_ei_grad)
    assert_derivatives(constrained, point, [d_mean, d_std, *pairs[0], *pairs[1]])
    with working_precision(128):
        parts = reference.log_prob_between(2.0, 0.3, -INF, 0) + reference.log_prob_between(
            0.8, 4.0, 1, 2
        )
        assert agree(value, parts + reference.log_ei(0.5, 1.5, 0.2, maximize=maximize))

    value, d_mean, d_std = nei(*point, reference.log_nei_grad)
    assert_derivatives(nei, point, [*d_mean, *d_std])
    with working_precision(128):
        terms = zip(point[:3], point[3:], [0, 1, -1], strict=True)
        assert agree(value, (sum(reference.ei(*t, maximize=maximize) for t in terms) / 3).log())


@pytest.mark.parametrize("a", [0.0, 0.5, 3.0, 15.0, 16.0, 1e4])
def test_cancellation_free_form(a):
    def v(x):
        value, cdf, _ = reference.ei_grad(-x, 1, 0, bits=400)
        return cdf / value - x

    with working_precision(1024):
        g1 = a + v(a)
        g2, slope = 1 + a * g1, g1 * v(a) - 2
        value, d_mean, d_std = reference.log_ei_grad(-a, 1, 0)
        assert agree(value, (density(arb(a)) / g2).log())
        assert agree(d_mean, g1)
        assert agree(d_std, g2)
        assert agree(reference.log_pi(-a, 1, 0), (density(arb(a)) * g1 / g2).log())
    assert -1 < slope < 0
    assert_derivatives(v, (a,), [slope])


def assert_limit(at_zero, nearby):
    for limit, value in zip(at_zero, nearby, strict=True):
        if limit.is_finite():
            assert abs(limit - value) < 1e-12
        else:
            assert value > 500 if limit == INF else (limit == -INF and value < -500)


@DIRECTIONS
@pytest.mark.parametrize("name", ["log_ei", "ei", "log_pi", "log_ei_lognormal", "ei_lognormal"])
@pytest.mark.parametrize("mean", [-1.0, 0.5, 3.0])
def test_zero_std_is_the_limit(name, mean, maximize):
    at_zero, nearby = (call(f"{name}_grad", mean, s, 0.5, maximize) for s in (0.0, 1e-300))
    assert agree(at_zero[0], call(name, mean, 0.0, 0.5, maximize)) or at_zero[0] == -INF
    if name == "log_pi" and mean == 0.5:  # a point mass on `best` is no improvement
        assert at_zero[0] == -INF
        at_zero, nearby = at_zero[1:], nearby[1:]
    assert_limit(at_zero, nearby)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((1, 0, 0, 2), (0, 0, 0)),
        ((0, 0, 0, 2), (0, INF, 0)),
        ((2, 0, 0, 2), (0, -INF, 0)),
        ((-1, 0, 0, INF), (-INF, INF, INF)),
        ((3, 0, -INF, 2), (-INF, -INF, INF)),
        ((1, 0, 1, 1), (0, 0, -INF)),
        ((0, 2, 4, 4), (-INF, 1, 1.5)),
        ((0, 2, INF, INF), (-INF, INF, INF)),
        ((5, 3, -INF, INF), (0, 0, 0)),
    ],
)
def test_degenerate_intervals(arguments, expected):
    assert reference.log_prob_between_grad(*arguments) == expected
    assert reference.log_prob_between(*arguments) == expected[0]
    mean, std, lower, upper = arguments
    if std == 0:
        nearby = reference.log_prob_between_grad(mean, 1e-300, lower, upper)
        assert_limit([exact(x) for x in expected[1:]], nearby[1:])


def test_exact_zeros_are_decided():
    assert reference.log_prob_between_grad(0.1, 0.3, 0.0, 0.2)[1].is_zero()
    assert reference.log_constrained_ei(2.0, 0.0, 0.0, [(1.0, 3.0, 1.0, INF)]).is_zero()
    assert reference.log_nei_grad([3, 0, -1], 0, 0)[0].is_zero()
    assert reference.log_nei_grad([2, 0, -1], 0, 0)[1:] == ((0.5, 0, 0), (0, 0, 0))
    assert reference.log_nei_grad([0, 1], 0, 0, maximize=False) == (-INF, (-INF,) * 2, (INF,) * 2)


def test_logs_of_almost_one_keep_their_accuracy():
    remainder = reference.ei(-1.0, TINY, 0.0)
    assert agree(reference.log_ei(1.0, TINY, 0.0), remainder)
    assert reference.log_nei([0.5, 1.5], TINY, 0.0) > 0
    assert reference.log_constrained_ei(2.0, TINY, 0.0, [(0.0, 1.0, 0.0, INF)]) > 0


def test_extreme_inputs_reach_full_accuracy():
    rng = np.random.default_rng(1)
    stds = [0.0, TINY, 1e-160, 1e-8, 1.0, 38.0, 1e160, HUGE]
    places = stds + [-x for x in stds]
    corners = [(-HUGE, TINY, HUGE, HUGE), (HUGE, TINY, -HUGE, -1e308), (0.0, HUGE, -TINY, 0.0)]
    draws = [(rng.choice(places), rng.choice(stds), *rng.choice(places, 2)) for _ in range(40)]
    for mean, std, best, other in corners + draws:
        outputs = list(reference.log_prob_between_grad(mean, std, *sorted([best, other])))
        for name in ["log_ei", "ei", "log_pi", "log_ei_lognormal", "ei_lognormal"]:
            for maximize in (True, False):
                outputs += call(f"{name}_grad", mean, std, best, maximize)
        assert all(x.is_exact() or x.rel_accuracy_bits() >= 80 for x in outputs)
        assert not any(x.is_nan() for x in outputs)


def test_largest_z_follows_the_asymptote():
    with working_precision(8192):
        a = 2 * exact(HUGE) / exact(TINY)
        expected = (exact(TINY) / (a * a * (2 * arb.pi()).sqrt())).log()
        for name, shift in [("log_ei", 0), ("log_ei_lognormal", HUGE)]:
            value = call(name, -HUGE, TINY, HUGE, True, bits=4400)
            assert agree(value + a * a / 2 - shift, expected)
