"""Correct rounding, the error measure, bad input, threads and the floating-point environment."""

import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from flint import arb, ctx
from support import require

from certified_logei import reference
from certified_logei.reference import precision, rounded
from certified_logei.reference.formats import FLOAT32, FLOAT64
from certified_logei.reference.measure import errors, ulp_error
from certified_logei.reference.precision import exact, working_precision

INF, NAN, TINY, HUGE = math.inf, math.nan, 5e-324, sys.float_info.max
f32 = np.float32


@pytest.mark.parametrize(("target", "dtype"), [(FLOAT32, "f4"), (FLOAT64, "f8")])
def test_floats_convert_exactly_and_round_to_themselves(target, dtype):
    rng = np.random.default_rng(0)
    words = rng.integers(1, target.infinity_word, 500) >> rng.choice([0, 0, 12], 500)
    values = words.astype(dtype.replace("f", "u")).view(dtype)
    with working_precision(2):
        for word, value in zip(words.tolist(), values, strict=True):
            assert exact(value) == arb(float(value))
            assert target.word(exact(value)) == word
            assert target.word(exact(-value)) == word | 1 << (target.width - 1)
    assert target.largest == exact(np.finfo(dtype).max)


def test_rounding_matches_the_hardware():
    rng = np.random.default_rng(1)
    values = np.ldexp(rng.integers(-(2**26), 2**26, 4000), rng.integers(-185, 110, 4000))
    with np.errstate(all="ignore"):
        expected = values.astype(f32).view(np.uint32)
    assert [FLOAT32.word(exact(x)) for x in values] == expected.tolist()


def test_the_remainder_decides_a_midpoint():
    assert rounded("ei", 1.0, 0.0, -(2.0**-53)) == 1
    assert rounded("ei", 1.0, 1e-200, -(2.0**-53)) == 1 + 2.0**-52
    assert rounded("ei", f32(1), f32(1e-20), -(2.0**-24)) == f32(1 + 2.0**-23)
    assert rounded("ei", HUGE, 1.0, -(2.0**970)) == INF
    assert rounded("log_ei_grad", f32(0), f32(1), -(2.0**150))[1] == 0
    tie = 1 + 3 * 2.0**-24  # ties-to-even would go up; log EI is just below it
    value = rounded("log_ei_lognormal", f32(-1e30), f32(1), log_best=tie, maximize=False)
    assert value == f32(1 + 2.0**-23)


def test_float32_is_rounded_once():
    assert rounded("ei", f32(2.0**-80), f32(0), -1 - 2.0**-24) == f32(1 + 2.0**-23)


def test_range_edges():
    assert rounded("log_h", [-1e200, -HUGE]).tolist() == [-INF, -INF]
    assert rounded("ei", 0.0, [TINY, 2 * TINY, 7 * TINY], 0.0).tolist() == [0, TINY, 3 * TINY]
    assert not np.signbit(rounded("ei", -HUGE, TINY, HUGE))
    assert np.signbit(rounded("log_pi", 1e100, 1.0, 0.0))


def test_types_and_shapes():
    assert type(rounded("log_ei", 0, 1, 0)) is np.float64
    assert rounded("log_ei", f32([0]), 1.0, np.float64(0.1)).dtype == f32
    assert rounded("log_ei", f32([0]), np.ones(1), 0.0).dtype == np.float64
    assert rounded("log_ei", np.zeros((0, 2)), 1.0, 0.0).shape == (0, 2)
    outputs = rounded("log_ei_grad", [[0.0], [1.0]], [[1.0, 2.0, 3.0]], 0.5, maximize=False)
    expected = reference.log_ei_grad(1.0, 3.0, 0.5, maximize=False)
    assert [x[1, 2] for x in outputs] == [float(x) for x in expected]


def test_composites():
    mean = np.arange(6.0).reshape(2, 3)
    value, d_mean, d_std = rounded("log_nei_grad", mean, 2.0, [[1.0], [2.0]])
    expected = reference.log_nei_grad(mean[:, 2], 2.0, [1.0, 2.0])
    assert value[2] == float(expected[0])
    assert d_mean[:, 2].tolist() == [float(x) for x in expected[1]]
    assert d_std[:, 2].tolist() == [float(x) for x in expected[2]]
    assert rounded("log_nei", mean.T, 2.0, [[1.0, 2.0]], axis=-1).tolist() == value.tolist()

    *objective, (pair,) = rounded("log_constrained_ei_grad", mean, 1, 0, [(mean, 2, -INF, 1)])
    *expected, (expected_pair,) = reference.log_constrained_ei_grad(5, 1, 0, [(5, 2, -INF, 1)])
    assert [x[1, 2] for x in (*objective, *pair)] == [float(x) for x in (*expected, *expected_pair)]


def test_best_stands_for_its_rounded_log():
    by_best = reference.ei_lognormal(math.log(3), 1e-20, best=3.0, maximize=True)
    by_log = reference.ei_lognormal(math.log(3), 1e-20, log_best=math.log(3), maximize=True)
    assert by_best.mid() == by_log.mid()


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "message"),
    [
        ("log_h", (INF,), {}, "z is inf"),
        ("log_ei", (NAN, 1, 0), {}, "mean is nan"),
        ("ei_grad", (0, -3e-9, 0), {}, "std is -3e-09; .* cannot be negative"),
        ("log_pi", (0, 1, -INF), {}, "best is -inf"),
        ("log_prob_between", (0, 1, 2, 1), {}, "lower is 2 but upper is 1"),
        ("log_prob_between", (0, 1, NAN, 1), {}, "lower is nan"),
        ("ei_lognormal", (0, 1), {"best": 0.0, "maximize": True}, "Shift the objective"),
        ("log_constrained_ei", (0, 1, 0, [(0, -1, 0, 1)]), {}, r"constraints\[0\].std is -1"),
        ("log_constrained_ei", (0, 1, 0, [(0, 1)]), {}, r"constraints\[0\] must be"),
        ("log_nei", ([0, 0], [1, -1], 0), {}, r"std\[1\] is -1"),
        ("log_nei", ([], 1, 0), {}, "at least one"),
    ],
)
def test_bad_input_is_named(name, arguments, keywords, message):
    with pytest.raises(ValueError, match=message):
        getattr(reference, name)(*arguments, **keywords)
    with pytest.raises(ValueError, match=message):
        rounded(name, *arguments, **keywords)


def test_bad_calls():
    with pytest.raises(ValueError, match=r"std\[1, 0\] is -1"):
        rounded("log_ei", np.zeros((2, 3)), [[1], [-1]], 0)
    with pytest.raises(ValueError, match=r"index \[1\], lower is 3"):
        rounded("log_prob_between", 0, 1, [0, 3], 2)
    with pytest.raises(ValueError, match="Squeeze"):
        rounded("log_ei", np.zeros(3), np.ones((3, 1)), 0)
    with pytest.raises(ValueError, match="wrong one"):
        rounded("log_nei", np.zeros((3, 3)), 1, np.zeros(3))
    with pytest.raises(ValueError, match="no reference"):
        rounded("q_log_ei", 0)
    with pytest.raises(TypeError, match="exactly one"):
        reference.log_ei_lognormal(0, 1, maximize=True)
    with pytest.raises(TypeError, match="mean: expected a float"):
        reference.log_ei("1", 1, 0)
    propagated = rounded("log_ei", [0, NAN, 0], [1, 1, -1], 0, nan_policy="propagate")
    assert np.isnan(propagated).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("computed", "value", "dtype", "floor", "expected"),
    [
        (1 - 2.0**-53, 1.0, "f8", 0, 0.5),
        (1.0, 1 - 2.0**-53, "f8", 0, 1),
        (2.0**-50, 0.0, "f8", 1, 4),
        (3 * TINY, 0.0, "f8", 0, 3),
        (0.0, 2.0**-140, "f4", 0, 512),
        (INF, HUGE - 2.0**972, "f8", 0, 2),
        (-INF, -1e39, "f4", 1, 0),
        (INF, -1e39, "f4", 1, INF),
        (-INF, -INF, "f8", 1, 0),
        (INF, -INF, "f8", 1, INF),
        (-HUGE, -INF, "f8", 1, INF),
        (NAN, 1.0, "f8", 1, INF),
        (HUGE, TINY, "f8", 0, INF),
    ],
)
def test_ulp_error(computed, value, dtype, floor, expected):
    assert ulp_error(computed, exact(value), dtype, floor) == expected


def test_ulp_error_counts_the_radius():
    assert 4 <= ulp_error(1.5, arb(1.5, 2.0**-50), "f8") < 4.001
    assert ulp_error(1.0, arb.nan(), "f8") == INF


@pytest.mark.parametrize("dtype", [np.float64, f32])
def test_rounded_values_are_within_half_an_ulp(dtype):
    rng = np.random.default_rng(2)
    for _ in range(50):
        mean, std = dtype(20 * rng.normal()), dtype(rng.lognormal(0, 2))
        for name, rest, keywords in [
            *[(f"{name}_grad", (0.1,), {}) for name in ("log_ei", "ei", "log_pi")],
            ("log_prob_between_grad", (0.1, 0.2), {}),
            ("log_ei_lognormal_grad", (), {"best": 9.0, "maximize": False}),
            ("ei_lognormal_grad", (), {"log_best": 2.0, "maximize": True}),
            ("log_constrained_ei", (0.1, [(0.0, 1.0, 2.0, 3.0)]), {}),
        ]:
            computed = rounded(name, mean, std, *rest, **keywords)
            assert max(errors(name, computed, mean, std, *rest, dtype=dtype, **keywords)) < 0.5001


def test_each_function_has_its_own_scale():
    step = 2.0**-52
    assert errors("log_ei_grad", (step, 1 + step, TINY), 1, 0, 0, dtype="f8") == (1, 1, 1)
    assert errors("log_pi", TINY, 1, 0, 0, dtype="f8") == (1,)
    keywords = {"dtype": "f8", "log_best": 1024.0, "maximize": False}
    (error,) = errors("log_ei_lognormal", -1e-3, 1070.0, 1.0, **keywords)
    value = float(reference.log_ei_lognormal(1070.0, 1.0, log_best=1024.0, maximize=False))
    assert error == pytest.approx(abs(value + 1e-3) / (1024 * step))
    assert errors("ei_lognormal", 0.0, 1e20, 1.0, dtype="f8", log_best=0, maximize=True)[0] > 1e15


def test_threads_keep_their_own_precision():
    def job(k):
        bits = 80 + 150 * (k % 5)
        value = reference.log_ei(-0.1 * k, 1.0, 0.0, bits=bits)
        with working_precision(bits):
            for _ in range(50):
                with working_precision(20):
                    assert ctx.prec == 20
                assert ctx.prec == bits
        return value.mid().man_exp()

    before, interval = ctx.prec, sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(job, range(200))) == [job(k) for k in range(200)]
    finally:
        sys.setswitchinterval(interval)
    assert ctx.prec == before


def test_refinement_stops_at_its_cap(monkeypatch):
    monkeypatch.setattr(precision, "MAX_EXTRA_BITS", 200)
    before = ctx.prec
    with pytest.raises(reference.PrecisionError, match=r"log_prob_between .* cap of 328 bits"):
        reference.log_prob_between(0.0, 1.0, 0.0, 1e-300)
    with pytest.raises(reference.PrecisionError):
        rounded("log_prob_between", 0.0, 1.0, 0.0, 1e-300)
    assert ctx.prec == before


FLUSHED = """
import numpy as np, torch
from certified_logei import reference
from certified_logei.reference.measure import errors

tiny, negative, narrow = 7e-322, -3e-320, np.float32([1e-42])

def results():
    value = reference.rounded("ei", 0.0, tiny, 0.0)
    return (
        reference.log_ei(negative, tiny, 0.0).mid().man_exp(),
        value.tobytes(),
        reference.rounded("ei", narrow, narrow, 0.0).tobytes(),
        reference.rounded("ei", 0.0, negative, 0.0, nan_policy="propagate").tobytes(),
        errors("ei", value, 0.0, tiny, 0.0, dtype="f8"),
    )

expected = results()
assert torch.set_flush_denormal(True) and tiny * 1.5 == 0
assert results() == expected
"""


def test_flush_to_zero_changes_nothing():
    require("torch")
    subprocess.run([sys.executable, "-c", FLUSHED], check=True, timeout=120)
