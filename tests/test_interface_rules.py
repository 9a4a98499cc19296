"""The rules that every function follows, for calls from Python."""

import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from support import DTYPES, same_bits

import certified_logei as cl
from certified_logei.certify.probes import hard_inputs
from certified_logei_kernels.float_mode import UNUSUAL_BITS, exchange_mode

FUNCTIONS = (cl.log_ei, cl.log_ei_grad, cl.ei, cl.ei_grad, cl.log_pi, cl.log_pi_grad)
MEAN, STD = np.arange(-8.0, 4.0), np.arange(1.0, 13.0)
X86 = UNUSUAL_BITS == 0xE040
MODES = {
    "flush to zero": 0x8040 if X86 else 0x1000000,
    "down": 0x2000 if X86 else 0x800000,
    "up": 0x4000 if X86 else 0x400000,
    "towards zero": 0x6000 if X86 else 0xC00000,
}


def unaligned(x):
    packed = np.zeros(len(x), [("pad", "u1"), ("x", x.dtype)])
    packed["x"] = x
    return packed["x"]


LAYOUTS = {
    "list": np.ndarray.tolist,
    "tuple": tuple,
    "objects": lambda x: x.astype(object),
    "fractions": lambda x: [Fraction(each) for each in x],
    "int8": lambda x: x.astype(np.int8),
    "int64": lambda x: x.astype(np.int64),
    "long double": lambda x: x.astype(np.longdouble),
    "byte order": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "unaligned, contiguous": lambda x: np.frombuffer(b"\0" + x.tobytes(), offset=1),
    "strided": lambda x: x.repeat(3)[::3],
    "backwards": lambda x: x[::-1].copy()[::-1],
    "read-only": lambda x: np.frombuffer(x.tobytes()),
    "memoryview": memoryview,
    "Fortran": lambda x: np.asfortranarray(x.reshape(3, 4)),
    "3-D": lambda x: x.reshape(2, 3, 2),
    "matrix": lambda x: x.reshape(3, 4).view(np.matrix),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_bits_and_is_not_changed(layout):
    inputs = MEAN, STD, np.ones(12)
    given = [LAYOUTS[layout](x.copy()) for x in inputs]
    for result, expected in zip(cl.log_ei_grad(*given), cl.log_ei_grad(*inputs), strict=True):
        assert type(result) is np.ndarray
        assert same_bits(result, expected.reshape(np.shape(given[0])))
    assert (np.reshape(given, (3, 12)) == inputs).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("function", [*FUNCTIONS, cl.log_h, cl.log_h_grad])
def test_scalars_have_the_bits_of_any_position_in_an_array(function, dtype):
    inputs = hard_inputs(5, 300, dtype)[: 1 if "log_h" in function.__name__ else 3]
    with np.errstate(all="raise"):
        whole = np.array(function(*inputs))
        singles = np.transpose([function(*point) for point in zip(*inputs, strict=True)])
        part = function(*(x[7::3] for x in inputs))
    assert not np.isnan(whole).any()
    assert same_bits(singles, whole) and same_bits(part, whole[..., 7::3])


def test_broadcasting():
    table = cl.log_ei(MEAN[:, None], STD[None, :5], 0.5)
    assert table.tolist() == [[cl.log_ei(m, s, 0.5) for s in STD[:5]] for m in MEAN]
    assert same_bits(cl.log_ei(MEAN[:, None].repeat(5, 1), STD[:5], 0.5), table)
    assert cl.log_ei(np.array(-8.0), np.array(1.0), np.array(0.5)) == table[0, 0]
    assert cl.log_ei(1.0, 1.0, MEAN).shape == (12,)
    assert cl.log_ei([], [], 0).shape == (0,)
    assert cl.log_ei(np.ones((0, 3)), np.ones((0, 3)), 0.0).shape == (0, 3)
    with pytest.raises(ValueError, match=r"mean has shape \(12,\) and std .* \(12, 1\).*Squeeze"):
        cl.log_ei(MEAN, STD[:, None], 0.0)
    with pytest.raises(ValueError, match=r"mean \(12,\), std \(5,\)"):
        cl.log_ei(MEAN, STD[:5], 0.0)


@pytest.mark.parametrize(
    ("mean", "std", "dtype"),
    [
        (1, 1, np.float64),
        (True, 1.0, np.float64),
        (np.float32(1), 0.1, np.float32),
        (np.float32(1), 1e-300, np.float64),
        (1e300, np.float32(1), np.float64),
        (np.float32([1, 2]), 0.1, np.float32),
        (np.float32([1, 2]), math.nan, np.float32),
        (np.float32([1, 2]), math.inf, np.float32),
        (0.1, np.float32([1, 2]), np.float32),
        (np.float16([1, 2]), np.float16([1, 2]), np.float32),
        (np.float32([1, 2]), np.float64(1), np.float64),
        (np.float32([1, 2]), 1e-300, np.float64),
        (np.float32([1, 2]), 1e300, np.float64),
    ],
)
def test_the_type_follows_mean_and_std(mean, std, dtype):
    result = cl.log_ei(mean, std, np.float64(0.5), nan_policy="propagate")
    assert np.asarray(result).dtype == dtype


@pytest.mark.parametrize("wrap", [float, np.float64, np.array, lambda x: np.full(2, x)])
def test_best_is_not_rounded_to_float32(wrap):
    mean, std = np.full(2, 1000.1, np.float32), np.full(2, 2.0**-16, np.float32)
    assert cl.log_ei(mean, std, wrap(1000.1)) == pytest.approx([-14.85215056] * 2, rel=1e-7)


def test_a_python_mean_is_not_rounded_to_float32():
    std = np.full(2, 2.0**-16, np.float32)
    assert cl.log_ei(1000.1, std, 1000.1) == pytest.approx([-12.00929342] * 2, rel=1e-7)


ODD = 2**53 + 1


@pytest.mark.parametrize(
    "number",
    [
        *(ODD, -ODD, np.int64(ODD), np.uint64(2**64 - 1), np.array([0, ODD]), 2**70 + 1, 10**400),
        *([0, ODD], [0.5, ODD], [[0.5], [np.int64(ODD)]], [-1, 2**63 + 1], [2**70 + 1]),
        Fraction(1, 3),
    ],
    ids=lambda number: str(number)[:30],
)
def test_what_float64_cannot_hold_is_refused(number):
    for mean in (1.0, np.ones((2, 2))):
        with pytest.raises(ValueError, match=r"^best.*float64"):
            cl.log_ei(mean, mean, number)


def test_huge_integers_that_float64_holds_are_taken():
    assert cl.log_ei(2**70, 1, 0) == cl.log_ei([2**70], 1, 0)[0] == cl.log_ei(2.0**70, 1.0, 0.0)
    assert cl.log_ei([0.5, 2**60, 1e300], 1, 0)[1] == cl.log_ei(2.0**60, 1.0, 0.0)


@pytest.mark.parametrize(
    "bad", [None, "1.5", 1j, [1.0, None], np.timedelta64(1, "s"), {}, iter([1.0])]
)
def test_what_is_no_number_is_named(bad):
    with pytest.raises(TypeError, match="std must hold real numbers"):
        cl.log_ei(1.0, bad, 0.0)


def test_options_and_ragged_lists():
    with pytest.raises(ValueError, match="mean is not a regular array"):
        cl.log_ei([[1.0], [1.0, 2.0]], 1.0, 0.0)
    for maximize in (None, "False", -1, 2):
        with pytest.raises(TypeError, match="True or False"):
            cl.log_ei(1.0, 1.0, 0.0, maximize=maximize)
    with pytest.raises(ValueError, match="nan_policy is 'omit'"):
        cl.log_ei(1.0, 1.0, 0.0, nan_policy="omit")
    with pytest.raises(ValueError, match="workers is 0"):
        cl.log_ei(1.0, 1.0, 0.0, workers=0)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("name", "bad"),
    [(name, bad) for name in ("mean", "std", "best") for bad in (math.nan, math.inf, -math.inf)]
    + [("std", -1.0), ("std", -5e-324)],
)
def test_invalid_input(function, name, bad):
    with np.errstate(all="raise"):
        for std in (0.0, 1.0):
            point = {"mean": 1.0, "std": std, "best": 0.0}
            with pytest.raises(ValueError, match=f"^{name} is {bad};"):
                function(**point | {name: bad})
            arrays = {key: np.full((2, 3), value) for key, value in point.items()}
            arrays[name][1, 1:] = bad
            with pytest.raises(ValueError, match=rf"^{name}\[1, 1\] is {bad};"):
                function(**arrays)
            results = function(**arrays, nan_policy="propagate")
            assert (np.isnan(results) == (arrays[name] != point[name])).all()


def test_invalid_z_and_invalid_scalars_beside_empty_arrays():
    with pytest.raises(ValueError, match=r"z\[1\] is -inf"):
        cl.log_h(np.array([0, -np.inf]))
    assert np.isnan(cl.log_h_grad(math.inf, nan_policy="propagate")).all()
    for empty in ([], np.empty(0)):
        with pytest.raises(ValueError, match="best is nan"):
            cl.log_ei(empty, empty, math.nan)


@pytest.mark.parametrize("size", [12, 20_000])
@pytest.mark.parametrize(
    "place", [np.s_[1:-1], np.s_[2:], np.s_[:-2], np.s_[-2:0:-1]], ids=["same", "+1", "-1", "back"]
)
def test_out_may_overlap_the_inputs(place, size):
    memory = np.linspace(-5, 5, size)
    inputs, out = (memory[1:-1], np.ones(size - 2), memory[3:4]), memory[place]
    expected = cl.log_ei(*inputs)
    assert cl.log_ei(*inputs, out=out) is out
    assert same_bits(out, expected)


def test_out_for_gradients():
    mean, std, best = MEAN.copy(), STD.copy(), np.ones(12)
    expected = cl.log_ei_grad(mean, std, best)
    for out in (tuple(np.empty((12, 3)).T), (unaligned(best), std, mean)):
        results = cl.log_ei_grad(mean, std, best, out=out)
        assert list(map(id, results)) == list(map(id, out)) and same_bits(out, expected)
    out = np.empty(())
    assert cl.log_ei(1.0, 1.0, 0.0, out=out) is out and out == cl.log_ei(1.0, 1.0, 0.0)


def test_nothing_is_written_when_an_error_is_raised():
    mean, std, spare = MEAN.copy(), STD.copy(), np.zeros(12)
    for last, error, message in [
        (spare[:5], ValueError, "out has shape"),
        (spare.astype(np.float32), TypeError, "out has type"),
        (np.frombuffer(spare.tobytes()), ValueError, "read-only"),
        (mean[::-1], ValueError, "overlap"),
        (None, TypeError, "tuple of 3"),
    ]:
        with pytest.raises(error, match=message):
            cl.log_ei_grad(mean, std, 0.0, out=(mean, std, last))
    with pytest.raises(ValueError, match=r"best\[11\]"):
        cl.log_ei_grad(mean, std, [0.0] * 11 + [math.nan], out=(mean, std, spare))
    assert same_bits(mean, MEAN) and same_bits(std, STD) and not spare.any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("mode", MODES)
def test_the_callers_float_mode_changes_nothing(mode, dtype):
    mean, std, best = hard_inputs(6, 400, dtype)
    tiny = np.finfo(dtype).smallest_subnormal
    mean[:2], std[:2], best[:2] = -30 * tiny, 7 * tiny, 0
    routes = [
        lambda: cl.log_ei(mean, std, 0.0),
        lambda: cl.log_ei_grad(mean, std, best),
        lambda: cl.ei(mean, std, best, out=np.empty_like(mean)),
        lambda: cl.log_h_grad(mean),
        lambda: cl.log_ei(list(mean), list(std), list(best)),
        lambda: cl.log_ei([mean[0], 1.0], [std[0], 1.0], 0),
        lambda: cl.log_ei(mean, std[0], mean[0]),
        lambda: cl.log_ei(mean, 5e-324, 0.0),
        lambda: cl.log_ei(mean[0], 5e-324, 0.0),
        lambda: cl.log_ei(np.ma.array(mean), std, best).data,
        lambda: cl.log_ei_bounds(mean, std, best),
        lambda: cl.log_ei_bounds(mean[0], std[0], 0.0),
        lambda: [cl.ei(*point) for point in zip(mean[:30], std, best, strict=False)],
        lambda: cl.log_ei_grad(-3e-320, 7e-322, 0),
    ]
    negative = -std[:2]
    exchange_mode(MODES[mode])
    try:
        results = [route() for route in routes]
        with pytest.raises(ValueError, match="negative"):
            cl.log_ei(mean[:2], negative, 0.0)
    finally:
        restored = exchange_mode(0)
    assert restored == MODES[mode]
    wrong = [i for i, route in enumerate(routes) if not same_bits(results[i], route())]
    assert not wrong


FIRST_CALLS = """
import sys
{before}
import numpy as np
from certified_logei_kernels.float_mode import exchange_mode
exchange_mode({mode})
import certified_logei as cl
exchange_mode(0)
from certified_logei.certify.probes import hard_inputs
mean, std, best = hard_inputs(7, 500, np.float64)
exchange_mode({mode})
values = cl.log_ei_grad(mean, std, best, maximize=1), cl.ei(mean[0], std[0], best[0])
exchange_mode(0)
print(np.array(values[0]).tobytes().hex(), values[1].hex())
assert "flint" not in sys.modules or sys.modules["flint"] is None
assert "scipy.special" not in sys.modules and "torch" not in sys.modules
"""


@pytest.mark.parametrize("before", ["", "sys.modules['scipy'] = sys.modules['flint'] = None"])
def test_first_calls_need_no_scipy_or_flint_and_no_default_mode(before):
    """Numba itself imports scipy and scipy.linalg where they are installed."""
    script = FIRST_CALLS.format(before=before, mode=MODES["flush to zero"] | MODES["up"])
    printed = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    inputs = hard_inputs(7, 500, np.float64)
    assert printed[0] == np.array(cl.log_ei_grad(*inputs)).tobytes().hex()
    assert printed[1] == cl.ei(*(x[0] for x in inputs)).hex()
