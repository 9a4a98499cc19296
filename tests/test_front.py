"""The compiled front: its layouts, its refusals, and its handling of Python's objects."""

import gc
import itertools
import pickle
import re
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from support import DTYPES, same_bits

import certified_logei as cl
from certified_logei import _arguments, _threads, bounds
from certified_logei._front import Front
from certified_logei._front.layout import BLOCK
from certified_logei._front.recipes import Recipe, Step
from certified_logei.certify.probes import hard_inputs
from certified_logei.lognormal import rounded_log
from certified_logei_kernels import catalog

INF, NAN = np.inf, np.nan
LARGE = _threads.SPLIT_FROM + 77


def problem(shape, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(0, 9, shape).astype(dtype), rng.lognormal(size=shape).astype(dtype)


def flat(row):
    return [*row[:3], *itertools.chain(*row[3])]


def by_flat_copies(function, *args):
    arrays = np.broadcast_arrays(*args)
    results = function(*(x.flatten() for x in arrays))
    return [y.reshape(arrays[0].shape) for y in results]


def python_calls(call):
    """The Python functions that a warm `call()` enters, below itself."""
    call()
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names[1:]


def test_usual_arguments_enter_no_python_but_the_public_function():
    mean, std = problem((6, 4))
    narrow, out = np.float32(0.5), np.empty((6, 4))
    unpickled = pickle.loads(pickle.dumps(mean))  # its dtype is an object of its own
    for call in [
        lambda: cl.log_ei(0.1, 1, np.float64(0.3), maximize=False),
        lambda: cl.log_ei(narrow, narrow, np.array(0.3), nan_policy="propagate"),
        lambda: cl.log_ei(mean, std[:1], std[:, :1], workers=2),
        lambda: cl.log_ei(0.0, std[::-1, 0], 0.3),
        lambda: cl.log_ei(mean, std[0], std[0, :1]),
        lambda: cl.log_ei(unpickled, 1.0, 0.3, out=out),
        lambda: cl.log_ei(out, std, 0.3, out=out),
        lambda: cl.log_ei_bounds(mean, std, 0.3),
        lambda: cl.ei_lognormal(mean, std, best=2.0, maximize=True),
    ]:
        assert len(python_calls(call)) == 1
    constrained = python_calls(lambda: cl.log_constrained_ei(mean, std, 0, [(mean, std, 0, 1)] * 2))
    assert constrained == ["log_constrained_ei", "_flattened"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_layouts_and_broadcasts(dtype):
    rng = np.random.default_rng(3)

    def scrambled(shape, values):
        order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
        steps = rng.choice([1, 1, 1, -1, 2], len(shape))
        whole = np.empty([2 * shape[i] for i in order], dtype).transpose(np.argsort(order))
        view = whole[tuple(slice(None, None, step) for step in steps)][tuple(map(slice, shape))]
        view[...] = values
        return view

    for seed in range(150):
        shape = rng.choice([1, 2, 3, 17, 50], rng.integers(1, 4))
        shapes = [np.where(rng.random(len(shape)) < 0.3, 1, shape) for _ in range(3)]
        args = [scrambled(each, problem(each, dtype, seed)[1]) for each in shapes]
        expected = by_flat_copies(cl.log_ei_grad, *args)
        assert all(map(same_bits, cl.log_ei_grad(*args), expected))
        out = tuple(scrambled(expected[0].shape, 0) for _ in range(3))
        assert all(a is b for a, b in zip(cl.log_ei_grad(*args, out=out), out, strict=True))
        assert all(map(same_bits, out, expected))


def test_shapes_are_refused_and_broadcast_by_the_general_rule():
    shapes = [(), (1,), (3,), (2,), (1, 1), (3, 1), (1, 3), (2, 3), (3, 3), (2, 1, 3), (2, 3, 3)]
    arrays, refused = [np.asarray(problem(shape)[1]) for shape in shapes], 0
    for args in itertools.product(arrays, repeat=3):
        try:
            _arguments.broadcast_shape(dict(zip(("mean", "std", "best"), args, strict=True)))
        except ValueError as error:
            refused += 1
            with pytest.raises(ValueError, match=re.escape(str(error))):
                cl.log_ei_grad(*args)
        else:
            assert all(map(same_bits, cl.log_ei_grad(*args), by_flat_copies(cl.log_ei_grad, *args)))
    assert 0 < refused < len(shapes) ** 3


def test_a_large_broadcast_in_threads():
    mean, std = problem((3, 700, 67))
    args = mean[:, :, :1], std[:1], 0.3
    expected = by_flat_copies(cl.log_ei_grad, *args)
    assert all(map(same_bits, cl.log_ei_grad(*args, workers=3), expected))


def test_the_result_keeps_fortran_order():
    mean, std = map(np.asfortranarray, problem((5, 7, 3)))
    assert cl.log_ei(mean, std, 0.0).flags.f_contiguous


def test_unusual_arrays():
    class Tagged(np.ndarray):
        pass

    class Number(float):
        pass

    mean, std = problem(40)
    expected = cl.log_ei(mean, std, 0.5)

    def unaligned():
        array = np.zeros(8 * 40 + 1, np.uint8)[1:].view(np.float64)
        array[:] = mean
        assert not array.flags.aligned
        return array

    for given in mean.view(Tagged), mean.astype(">f8"), unaligned():
        found = cl.log_ei(given, std, Number(0.5))
        assert type(found) is np.ndarray
        assert same_bits(found, expected)
    for out in mean.copy().view(Tagged), unaligned():
        assert cl.log_ei(out, std, 0.5, out=out) is out
        assert same_bits(out, expected)
    with pytest.raises(TypeError, match="out has type >f8"):
        cl.log_ei(mean, std, 0.5, out=mean.astype(">f8"))
    assert same_bits(cl.log_ei(np.array(mean[0], ">f8"), np.array(std[0]), 0.5), expected[0])
    assert cl.log_ei(np.zeros((0, 3), np.float32), 1.0, 0.0).shape == (0, 3)
    with pytest.raises(ValueError, match="std is -1"):
        cl.log_ei(np.zeros(0), -1.0, 0.0)
    assert cl.log_ei(mean[:1].reshape((1,) * 32), std[0], 0.5).item() == expected[0]


def test_scalars_set_the_type_by_the_general_rule():
    edges = [2.0**-149, 2.0**128, 5e-324, 0.0, 1.0]
    numbers = [*edges, *(float(np.nextafter(x, 0)) for x in edges), INF, NAN, -1e300, 3, True]
    values = [*numbers, np.float32(1), np.float64(1), np.array(1, "f4"), np.ones(1, "f4")]
    for pair in itertools.product(values, repeat=2):
        found = cl.log_ei(*pair, 0.0, nan_policy="propagate")
        assert np.asarray(found).dtype == _arguments.result_dtype(*pair), pair
    assert cl.ei(-(2**53), 0, 2**53, maximize=False) == 2.0**54
    for integer in 2**53 + 1, -(2**53) - 1, 2**64 + 1:
        with pytest.raises(ValueError, match="cannot hold it"):
            cl.ei(integer, 0, 0)


@pytest.mark.parametrize(
    ("function", "valid"),
    [
        (cl.log_h, [0.0]),
        (cl.log_ei, [0.0, 1.0, 0.0]),
        (cl.log_prob_between, [0.0, 1.0, -2.0, 2.0]),
        (lambda m, s, b, **k: cl.ei_lognormal(m, s, log_best=b, maximize=True, **k), [0.0, 1, 0]),
        (lambda m, s, b, **k: cl.ei_lognormal(m, s, best=b, maximize=True, **k), [0.0, 1, 1]),
        (lambda *x, **k: cl.log_constrained_ei(*x[:3], [x[3:]], **k), [0.0, 1, 0, 0, 1, -2, 2]),
    ],
)
def test_out_is_refused_exactly_when_a_new_array_is_and_stays_unchanged(function, valid):
    refusals = 0
    for i, value in itertools.product(range(len(valid)), [NAN, INF, -INF, -1, -0.0, 3, 1e300]):
        args = [np.full(BLOCK + 5, x, np.float64) for x in valid]
        args[i][-1] = value
        out = np.full(BLOCK + 5, 7.0)
        try:
            expected = function(*args)
        except ValueError as error:
            refusals, expected = refusals + 1, out.copy()
            with pytest.raises(ValueError, match=f"^{re.escape(str(error))}$"):
                function(*args, out=out)
        else:
            function(*args, out=out)
        assert same_bits(out, expected)
    assert refusals >= 3


def test_outputs_may_overlap_the_inputs_in_any_way():
    size = 2 * BLOCK + 9
    mean, std = problem(size + 1)
    for into, source in [(np.s_[1:], np.s_[:-1]), (np.s_[::-1], np.s_[:]), (np.s_[:], np.s_[:1])]:
        memory = mean.copy()
        spread = std[: len(memory[into])]
        expected = cl.log_ei(memory[source], spread, 0.0)
        assert same_bits(cl.log_ei(memory[source], spread, 0.0, out=memory[into]), expected)
    args = mean, std, 0.0, [(mean, std, -1.0, 1.0)]
    expected = flat(cl.log_constrained_ei_grad(*args))
    out = np.empty_like(mean), mean, std, np.empty_like(mean), np.empty_like(mean)
    cl.log_constrained_ei_grad(*args, out=out)
    assert all(map(same_bits, out, expected))


def exercise(mean, std, bad, out):
    cl.log_ei(mean, std, 0.5)
    cl.log_ei_grad(mean, std, 0.5)
    cl.log_ei_grad(mean, std, 0.5, out=out)
    cl.log_ei(mean, std, 0.5, out=out[0].view(np.recarray))
    cl.log_ei_grad(np.float32(1), 1.0, 0.5)
    cl.log_ei_bounds(1.0, 1, 0.5)
    for options in {}, {"out": out}, {"workers": 0}:
        try:
            cl.log_ei_grad(mean, bad, 0.5, **options)
        except ValueError:
            continue
        raise AssertionError


@pytest.mark.parametrize(("size", "rounds"), [(3, 400), (LARGE, 10)])
def test_nothing_leaks(size, rounds):
    mean, std = problem(size)
    bad, out = -std, tuple(np.empty((3, size)))
    watched = mean, std, bad, out, out[0], mean.dtype, np.dtype("f4"), np.float32, np.float64

    def state():
        for _ in range(rounds):
            exercise(mean, std, bad, out)
        gc.collect()
        return [sys.getrefcount(x) for x in watched], tracemalloc.get_traced_memory()[0]

    exercise(mean, std, bad, out)
    tracemalloc.start()
    try:
        before, after = state(), state()
    finally:
        tracemalloc.stop()
    assert after[0] == before[0]
    assert after[1] - before[1] < 6000
    results, control = cl.log_ei_grad(mean, std, 0.5), (mean.copy(),)
    assert sys.getrefcount(results) == sys.getrefcount(control)
    assert sys.getrefcount(results[2]) == sys.getrefcount(control[0])


def test_a_result_too_large_for_memory():
    huge = np.broadcast_to(0.0, 2**57)
    for function in cl.log_ei, cl.log_ei_grad:
        with pytest.raises(MemoryError):
            function(huge, 1.0, 0.0)
    with pytest.raises(ValueError, match=r"too big|broadcast"):
        cl.log_ei(huge[:, None], huge[None], 0.0)


def test_an_error_in_making_a_plan_reaches_the_caller():
    def recipe(kinds, maximize):
        if maximize:
            raise KeyboardInterrupt
        return Recipe(64, [Step(catalog.program("log_h", 64, True), [0], [1])])

    front = Front((1, 1), recipe, list, lambda *args: "declined")
    with pytest.raises(KeyboardInterrupt):
        front.call(0.0, True, None, "raise", None)
    assert front.call(0.0, False, None, "raise", None) == cl.log_h(0.0)
    assert front.call(0.0) == "declined"


def test_calls_from_several_threads():
    problems = [problem(size, dtype) for size in (1, 700, 5000) for dtype in DTYPES]

    def score(index):
        mean, std = problems[index % 6]
        return cl.log_constrained_ei(mean, std, 0.0, [(mean, std, 0.0, 1.0)] * 5)

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(score, range(120)))
    assert all(same_bits(each, score(i)) for i, each in enumerate(found))


def enclosed_by_numpy(values, ulps, floor=1.0):
    """The margin's formula, with every operation in the values' own format."""
    info = np.finfo(values.dtype)
    finite = values.clip(-info.max, info.max)
    with np.errstate(all="ignore"):
        margin = np.maximum(abs(finite), max(floor, info.tiny))
        margin *= (ulps * (1 + 2**-10) + 1) * float(info.eps)
        return finite - margin, finite + margin


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("floor", [1.0, 700.0])
def test_enclose_has_the_bits_of_its_formula(dtype, floor):
    values = np.append(hard_inputs(2, 5000, dtype)[0], dtype([INF, -INF, NAN]))
    found, expected = bounds.enclose(values, 3.3, floor), enclosed_by_numpy(values, 3.3, floor)
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_bounds_have_the_bits_of_their_formula(dtype):
    mean, std, best = hard_inputs(2, 5000, dtype)
    args = mean.astype(dtype), std.astype(dtype), best
    args[1][:2] = 0, NAN
    ulps = cl.error_bound("log_ei", dtype)
    expected = enclosed_by_numpy(cl.log_ei(*args, nan_policy="propagate"), ulps)
    for ours, theirs in zip(cl.log_ei_bounds(*args, nan_policy="propagate"), expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    for mean in dtype(1), np.array(1, ">f8").astype(np.dtype(dtype).newbyteorder()):
        assert {type(end) for end in cl.log_ei_bounds(mean, 1.0, 0.0)} == {dtype}


def test_float32_bounds_for_every_significand():
    ulps = cl.error_bound("log_ei", np.float32)
    recipe = Recipe(32, [Step(bounds.enclosure(32, ulps, False), [0], [1, 2])])
    values = np.arange(0x40000000, 0x40800000, dtype=np.uint32).view(np.float32)
    found = Front((1, 2), lambda *_: recipe, list, print).call(values, True, None, "raise", None)
    assert all(map(same_bits, found, enclosed_by_numpy(values, ulps)))


def test_best_has_the_bits_of_its_rounded_log():
    mean, std = problem(BLOCK + 3, np.float32)
    for best in 2.5, 3, std, std.astype(np.float64) + 0.1:
        found = cl.log_ei_lognormal(mean, std, best=best, maximize=False)
        log_best = rounded_log(best)
        assert same_bits(found, cl.log_ei_lognormal(mean, std, log_best=log_best, maximize=False))


def summed_in_python(mean, std, constraints):
    """The gradient from the public kernels, with the compensated sum in NumPy."""
    parts = [cl.log_ei_grad(mean, std, 0.1, nan_policy="propagate")]
    for centre, *rest in constraints:
        centre = np.float64(centre) if mean.dtype == np.float64 else centre
        parts.append(cl.log_prob_between_grad(centre, *rest, nan_policy="propagate"))

    def two_sum(a, b):
        total = a + b
        return total, (a - (total - (total - a))) + (b - (total - a))

    high = low = np.zeros(mean.shape)
    for part in parts:
        rough, error = two_sum(high, np.float64(part[0]))
        high, low = two_sum(rough, error + low)
    slopes = [np.where(np.isnan(high), NAN, slope) for part in parts for slope in part[1:]]
    return [y.astype(mean.dtype) for y in (high, *slopes)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_constraints_of_every_kind_from_python_and_from_numba(dtype):
    mean, std = problem((70, 33), dtype)
    load, noise = problem((70, 33), np.float32, 1)
    noise[69, 5] = -1
    constraints = (
        (load, noise, -INF, 0.5),
        (0.25, 1.0, -1.0, 2.0),
        (np.arange(33), np.abs(load), 0, 30),
    )
    compiled = numba.njit(lambda m, s, each: cl.log_constrained_ei_grad(m, s, 0.1, each))
    expected = summed_in_python(mean, std, constraints)
    from_python = cl.log_constrained_ei_grad(mean, std, 0.1, constraints, nan_policy="propagate")
    for found in from_python, compiled(mean, std, constraints):
        np.testing.assert_array_equal(flat(found), expected, strict=True)


def test_hundreds_of_constraints_on_arrays():
    mean, std = problem((3, 5))
    constraints = [(mean[:1], std, -9.0, 9.0)] * 200
    found = flat(cl.log_constrained_ei_grad(mean, std, 0.1, constraints))
    assert all(map(same_bits, found, summed_in_python(mean, std, constraints)))


def test_composites_make_no_full_size_temporary():
    mean, std = problem(100_000)
    for call, results in [
        (lambda: cl.log_constrained_ei_grad(mean, std, 0.0, [(mean, std, 0.0, 1.0)] * 2), 7),
        (lambda: cl.log_ei_bounds(mean, std, 0.0), 2),
    ]:
        call()
        tracemalloc.start()
        try:
            call()
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert results < peak / mean.nbytes < results + 0.1


CACHED = """
import numba, numpy as np, certified_logei as cl

@numba.njit(cache=True)
def score(mean, upwards):
    return cl.log_constrained_ei(mean, 1.0, 0.0, ((mean, 2.0, 0.0, 1.0),), maximize=upwards)

mean = np.linspace(-3, 3, 9)
found = score(mean, False)
expected = cl.log_constrained_ei(mean, 1.0, 0.0, [(mean, 2.0, 0.0, 1.0)], maximize=False)
print((found == expected).all(), len(score.stats.cache_hits))
"""


def test_no_address_is_kept_in_a_disk_cache(tmp_path):
    script = tmp_path / "cached.py"
    script.write_text(CACHED)
    for hits in 0, 1:
        command = [sys.executable, "-W", "error::UserWarning", script]
        assert subprocess.check_output(command, text=True).split() == ["True", str(hits)]
