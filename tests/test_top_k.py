"""top_k against a full ranking in Arb, and the proof of its pruning pass."""

import functools
import itertools
import pickle
import subprocess
import sys
import tracemalloc
from fractions import Fraction

import numba
import numpy as np
import pytest
from flint import arb
from support import DTYPES, require, same_bits

import certified_logei as cl
from certified_logei import bounds, reference
from certified_logei.reference.precision import exact, working_precision
from certified_logei.selection import api, comparison, pool, pruning, scan, top_k
from certified_logei.selection.stream import Selection
from certified_logei_kernels.float_mode import UNUSUAL_BITS, exchange_mode

FORMS = list(itertools.product([False, True], [True, False]))  # (lognormal, maximize)


record = None  # compiled code can call a global, but not a closure


def select(mean, std, best, k, lognormal, maximize):
    incumbent = {"log_best" if lognormal else "best": best}
    return top_k(mean, std, k=k, lognormal=lognormal, maximize=maximize, **incumbent)


def arb_ranking(mean, std, best, lognormal=False, maximize=True):
    """Every row's position, best first, with no use of the kernel."""
    rows = list(zip(*(x.tolist() for x in np.broadcast_arrays(mean, std, best)), strict=True))

    @functools.cache
    def value(m, s, b, bits):
        if lognormal:
            return reference.log_ei_lognormal(m, s, log_best=b, maximize=maximize, bits=bits)
        return reference.log_ei(m, s, b, maximize=maximize, bits=bits)

    def order(i, j):
        (m, s, b), (n, t, c) = rows[i], rows[j]
        same_gap = not lognormal and Fraction(m) - Fraction(b) == Fraction(n) - Fraction(c)
        for bits in (200, 5000):
            x, y = value(m, s, b, bits), value(n, t, c, bits)
            if rows[i] == rows[j] or x == y == arb.neg_inf() or (same_gap and s == t):
                return i - j
            if x > y or x < y:
                return -1 if x > y else 1
            if same_gap:  # EI less the gap is the EI of the opposite gap
                x, y = (reference.log_ei(m, d, b, maximize=m < b, bits=bits) for d in (s, t))
                if x > y or x < y:
                    return -1 if x > y else 1
        raise AssertionError(f"undecided: {rows[i]}, {rows[j]}")

    return sorted(range(len(rows)), key=functools.cmp_to_key(order))


def ulps_around(x, steps, dtype):
    x = dtype(x)
    return (x + steps * np.spacing(x)).astype(dtype)


def hard_rows(kind, dtype, sign, count=120):
    rng = np.random.default_rng(1)
    a, b = rng.integers(-6, 7, (2, count))
    if kind == "ulps":
        mean, std = ulps_around(-1.3, a, dtype), ulps_around(0.7, b, dtype)
    elif kind == "saturated":
        mean, std = ulps_around(5.1, a // 3, dtype), 10.0 ** rng.uniform(-30, -1, count) * (b > -5)
    elif kind == "no std":
        mean, std = a / 4, (b > 3) * 1e-3
    elif kind == "one float":
        mean, std = rng.normal(0, 1e-19, count), ulps_around(2.5, b // 4, dtype)
    elif kind == "level":  # a gain in std that nearly cancels a loss in mean
        std = ulps_around(1.0, np.arange(count), dtype)
        mean = (1.0 - std.astype(float)) * np.sqrt(2 / np.pi)
    elif kind == "far tail":
        mean, std = ulps_around(-1e30, a, dtype), ulps_around(1e-30, b, dtype)
    else:
        mean, std = rng.normal(0, 3, count), rng.lognormal(0, 1, count)
    return (sign * mean).astype(dtype), std.astype(dtype)


@pytest.mark.parametrize("lognormal, maximize", FORMS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "kind", ["ulps", "saturated", "no std", "one float", "level", "far tail", "ordinary"]
)
def test_order_is_that_of_arb(kind, dtype, lognormal, maximize):
    mean, std = hard_rows(kind, dtype, 1 if maximize else -1)
    expected = arb_ranking(mean, std, 0.0, lognormal, maximize)
    for k in (1, 7, 70, 1000):
        top = select(mean, std, 0.0, k, lognormal, maximize)
        assert top.indices.tolist() == expected[:k]
        assert top.exact
    if lognormal:
        scores = cl.log_ei_lognormal(mean, std, log_best=0.0, maximize=maximize)
    else:
        scores = cl.log_ei(mean, std, 0.0, maximize=maximize)
    assert same_bits(top.scores, scores[expected])


@pytest.mark.parametrize("maximize", [True, False])
def test_extreme_rows_with_an_incumbent_each(maximize):
    values = [0.0, 5e-324, 1e-200, 1.0, 1 + 2**-52, 1.7e308]
    grid = itertools.product(
        [*values, -1.0, -1.7e308], [-0.0, *values], [-1.7e308, -1.0, 0, 2**-53]
    )
    mean, std, best = np.random.default_rng(2).permutation(list(grid)).T
    expected = arb_ranking(mean, std, best, maximize=maximize)
    for k in (3, 40, 130, 224):
        top = top_k(mean, std, best, k, maximize=maximize)
        assert top.exact
        assert top.indices.tolist() == expected[:k]


def test_an_undecided_pair_is_reported():
    # Both have mean + std**2 / 2 = 1, and differ by about exp(-2**59).
    top = top_k(
        [1 - 2.0**-53, 1.0], [2.0**-26, 0.0], k=2, log_best=0, lognormal=True, maximize=True
    )
    assert (top.indices.tolist(), top.exact) == ([0, 1], False)


@pytest.mark.parametrize(
    "kind, lognormal, maximize",
    [
        *[(kind, False, True) for kind in ("identical", "zero", "grid", "saturated", "one float")],
        ("grid", True, False),
        ("saturated", True, False),
    ],
)
def test_a_million_near_ties_need_little_arb(kind, lognormal, maximize, monkeypatch):
    count, k = 10**6, 20
    steps = np.random.default_rng(3).permutation(count)
    mean, std = {
        "identical": lambda: (np.ones(count), np.ones(count)),
        "zero": lambda: (-1.0 * steps, np.zeros(count)),
        "grid": lambda: (1 + steps // 1000 * 2.0**-52, 1 + steps % 1000 * 2.0**-52),
        "saturated": lambda: (np.full(count, 5.0), steps * 1e-20),
        "one float": lambda: (steps * 1e-30, np.ones(count)),
    }[kind]()
    calls, compare = [], comparison.Referee.compare
    monkeypatch.setattr(comparison.Referee, "compare", lambda *a: calls.append(1) or compare(*a))
    mean = mean if maximize else -mean
    top = select(mean, std, 0.0, k, lognormal, maximize)
    assert top.exact
    assert len(calls) < 5000
    if kind == "grid":
        scores = (
            cl.log_ei_lognormal(mean, std, log_best=0.0, maximize=False)
            if lognormal
            else cl.log_ei(mean, std, 0.0)
        )
        near = np.sort(np.argsort(scores)[-1000:])
        expected = near[arb_ranking(mean[near], std[near], 0.0, lognormal, maximize)]
    elif kind in ("identical", "zero"):
        expected = np.arange(k)
    else:  # minimising a lognormal, a sure gain shrinks as std grows
        expected = np.argsort(steps if lognormal else -steps)
    assert top.indices.tolist() == expected[:k].tolist()


def test_pruning_constants():
    """The inequalities that proofs/selection.md needs, in Arb."""
    spare = 1 + 2.0**-20
    with working_precision(128):
        zero, near, far = pruning.KNOTS
        for height, slope, knots in [
            (pruning.NEAR_HEIGHT, pruning.NEAR_SLOPE, (zero, near)),
            (pruning.MIDDLE_HEIGHT, pruning.MIDDLE_SLOPE, (near, far)),
            (pruning.FAR_HEIGHT, 0.0, (far,)),
        ]:
            for a in knots:
                assert arb(height) - arb(slope) * a > reference.ei(-a, 1.0, 0.0) * spare
        assert zero == 0 and far**2 == pruning.TAIL_FROM
        edge = arb(far) - 2.0**-20
        assert reference.log_h(-edge) < -edge * edge / 2 - pruning.TAIL_OFFSET - 2.0**-20
        ln2 = arb(2).log()
        peak = ln2 - 1 - ln2.log()  # the most by which log(1 + f) exceeds f log 2
        for exponent in (-1022, 1024):  # the difference is linear in the exponent
            word = (exponent + 1023) * 2**20
            bound = arb(pruning.LOG_SLOPE) * (word - 1) + pruning.LOG_OFFSET
            assert bound > exponent * ln2 + peak + 2.0**-20


@pytest.mark.parametrize("dtype", DTYPES)
def test_pruning_keeps_every_row_that_reaches_the_threshold(dtype):
    rng = np.random.default_rng(4)
    count, reach = 3000, 300 if dtype is np.float64 else 30
    knots = rng.choice([0, 1, -1, 2.5, -2.5], count) + rng.normal(0, 1e-7, count)
    z = np.choose(
        np.arange(count) % 3, [knots, rng.normal(0, 3, count), -(10 ** rng.uniform(0, 7, count))]
    )
    std = 10.0 ** rng.uniform(-reach, reach, count)
    mean, std = (z * std).astype(dtype), std.astype(dtype)

    @numba.njit
    def marked(mean, std, threshold, attempt):
        verdicts, rows = np.empty(pruning.RUN, np.uint8), (mean, std, 0.0)
        bars = pruning.limits(threshold), (np.nan, np.nan, np.nan)
        pruning.judge(rows, 1.0, 0, len(mean), bars, attempt, verdicts)
        return pruning.append_marked(verdicts, 0, np.empty(pruning.RUN), 0)

    pruned, copies = 0, 77  # both the vector loop and its remainder
    for i, upper in enumerate(cl.log_ei_bounds(mean.astype(float), std, 0.0)[1].tolist()):
        rows = np.full(copies, mean[i]), np.full(copies, std[i])
        assert [marked(*rows, upper, attempt) for attempt in range(3)] == [copies] * 3
        pruned += marked(*rows, upper + 40 + abs(upper) / 1e6, 2) == 0
    assert pruned > count / 2


def all_rows(objective, mean, std, best):
    selection = Selection(objective, len(mean))
    selection.add(mean, std, best)
    return selection.summary().rows


@pytest.mark.parametrize("lognormal, maximize", FORMS)
def test_compiled_enclosures_are_those_of_bounds(lognormal, maximize):
    objective = comparison.Objective(maximize, lognormal)
    mean = objective.sign * np.array([0.3, -7.0, 900.0, -1e300, 0.0, -1.7e308])
    std = np.array([1.0, 2.0, 0.5, 1e-300, 0.1, 0.0])
    for best in (0.1, 50.0):
        rows = all_rows(objective, mean, std, best)
        scores = objective.scores(rows.mean, rows.std, rows.best)
        floor = max(best, 1.0) if lognormal else 1.0
        lower, upper = bounds.enclose(scores, cl.error_bound(objective.function), floor)
        assert same_bits(rows.lower, lower) and same_bits(rows.upper, upper)


def test_pool_steps_against_numpy():
    rng = np.random.default_rng(7)
    for count, k in itertools.product([0, 1, 2, 9, 100, 777], [1, 5, 100]):
        table = np.zeros((pool.FIELDS, count))
        values = np.append(rng.normal(0, 10.0 ** rng.integers(-300, 300, 40)), [-np.inf, 0, -0.0])
        table[pool.LOWER] = table[pool.UPPER] = lower = rng.choice(values, count)
        table[pool.POSITION] = position = rng.permutation(count)
        kept, threshold = pool.trim(table, count, k, -np.inf)
        assert kept == np.count_nonzero(lower >= threshold) >= min(k, count)
        assert np.count_nonzero(lower > threshold) <= k + k // 8
        pool.sort(table, kept)
        expected = position[np.lexsort((position, -lower))]
        assert table[pool.POSITION, :kept].tolist() == expected[:kept].tolist()


def test_exchange_rates_enclose_the_gradient():
    rng = np.random.default_rng(5)
    for lognormal, maximize in FORMS:
        objective = comparison.Objective(maximize, lognormal)
        for _ in range(40):
            mean = rng.normal(0, 8) + rng.normal(0, 0.01, 2)
            std = rng.lognormal() * rng.lognormal(0, 0.01, 2)
            rows = all_rows(objective, mean, std, 0.0)
            low, high = comparison.exchange_rates(objective, rows)
            for m, s in [*zip(mean, std, strict=True), (mean.mean(), std.mean())]:
                function = getattr(reference, objective.function + "_grad")
                incumbent = {"log_best" if lognormal else "best": 0.0}
                _, d_mean, d_std = function(m, s, maximize=maximize, **incumbent)
                with working_precision(128):
                    assert exact(low) < d_std / d_mean * objective.sign < exact(high)


def ordinary(count, dtype=np.float64):
    rng = np.random.default_rng(6)
    return rng.normal(-2, 1, count).astype(dtype), rng.lognormal(-1, 0.5, count).astype(dtype)


def by_scores(mean, std, best, k):
    scores = cl.log_ei(np.asarray(mean, float), std, best).ravel()
    return np.argsort(-scores, kind="stable")[:k].tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_large_arrays_in_every_layout(dtype):
    mean, std = ordinary(200_000, dtype)
    for m, s, best in [
        (mean, std, 0.3),
        (mean, std, 40.0),
        (np.sort(mean), 0.5, 0.3),
        (mean[::-2], std[::2], 0.3),
        (mean[:500, None], std[None, :400], 0.3),
        ((mean * 1000).astype(np.int32), std, 3000),
        (mean, std, std[::-1]),
    ]:
        expected = by_scores(m, s, best, 100_000)
        for k, workers in [(100, 1), (100, 3), (100_000, 2)]:
            assert top_k(m, s, best, k, workers=workers).indices.tolist() == expected[:k]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("count", [1, 10, 511, 513, 1025, 2048, 70_001])
def test_ordinary_input_is_one_compiled_call(count, dtype, monkeypatch):
    mean, std = ordinary(count, dtype)
    rising = np.argsort(cl.log_ei(mean, std, 0.3))
    repeated = np.arange(count) % 7
    monkeypatch.setattr(api, "_select", None)
    monkeypatch.setattr(api, "ranked", None)
    for m, s in [
        (mean, std),
        (mean[rising], std[rising]),
        (mean[rising][::-1], std[rising][::-1]),
        (mean[repeated], std[repeated]),
        (0 * mean, 0 * std + 1),
        (mean - 5, 0 * std),
        (mean - 1, 0 * std),
        (mean[:, None], std[:, None]),
    ]:
        expected, scores = by_scores(m, s, 0.3, 5000), cl.log_ei(m, s, 0.3).ravel()
        for k in (1, 100, 5000):
            top = top_k(m, s, 0.3, k)
            assert top.exact and top.indices.tolist() == expected[:k]
            assert same_bits(top.scores, scores[top.indices])
    assert same_bits(pickle.loads(pickle.dumps(top)).scores, top.scores)


def test_small_arrays_with_invalid_rows():
    mean, std = ordinary(3000)
    expected = by_scores(mean, std, 0.3, 3000)
    std[expected[:2900]] = -1.0
    with pytest.raises(ValueError, match=rf"std\[{min(expected[:2900])}\] is -1"):
        top_k(mean, std, 0.3, 5)
    for k in (5, 200, 10**30):
        assert top_k(mean, std, 0.3, k, nan_policy="omit").indices.tolist() == expected[2900:][:k]
    assert top_k(mean, -1 - 0 * std, 0.3, nan_policy="omit").indices.tolist() == []
    with pytest.raises(ValueError, match="best is nan"):
        top_k(mean, std, np.nan, nan_policy="omit")
    with pytest.raises(ValueError, match="std is -1"):
        top_k(mean, -1.0, 0.3, nan_policy="omit")


@pytest.mark.parametrize("lognormal, maximize", FORMS)
def test_copies_keep_their_order(lognormal, maximize):
    rng = np.random.default_rng(9)
    mean, std = np.array([-1.0, -2.0, 1.0, 2.0, 0.5, -0.5]), np.array([0, 0, 0, 0, 1.0, 0.3])
    order = np.array(arb_ranking(mean, std, 0.0, lognormal, maximize))
    rank = np.minimum(np.argsort(order), 4)  # the last two both have an EI of 0
    for count, rare in itertools.product([5000, 140_000], [0.0, 1e-3, 0.02, 0.25]):
        kinds = order[rng.choice(6, count, p=[rare] * 4 + [0.5 - 2 * rare] * 2)]
        expected = np.argsort(rank[kinds], kind="stable")
        for k in (1, 100, 1500):
            top = select(mean[kinds], std[kinds], 0.0, k, lognormal, maximize)
            assert top.exact and top.indices.tolist() == expected[:k].tolist()


def test_near_ties_that_fill_the_pool():
    steps = np.random.default_rng(8).permutation(20 * scan.RUN)
    top = top_k(np.full(len(steps), 5.0), steps * 1e-20, 0.0, 3)
    assert top.indices.tolist() == np.argsort(-steps)[:3].tolist()


def test_few_rows_are_scored_in_any_order(monkeypatch):
    held = []

    @numba.njit
    def counting_trim(table, count, k, threshold):
        with numba.objmode():
            record(count)
        return pool.trim(table, count, k, threshold)

    monkeypatch.setitem(globals(), "record", held.append)
    monkeypatch.setattr(scan, "trim", counting_trim)
    monkeypatch.setattr(scan, "cached_jit", lambda function, key: numba.njit(function))
    monkeypatch.setattr(scan, "compiled", functools.cache(scan.compiled.__wrapped__))
    mean, std = ordinary(120_000)
    for best in (0.3, 40.0):
        rising = np.argsort(cl.log_ei(mean, std, best))
        peaked = np.concatenate([rising[::2], rising[::-2]])
        for order in (np.arange(len(mean)), rising, rising[::-1], peaked):
            held.clear()
            top_k(mean[order], std[order], best, 100)
            assert 100 < sum(held) < len(mean) / 10
    held.clear()
    top_k(np.ones(len(mean)), 1.0, 0.3, 100)
    top_k(np.zeros(len(mean)), 0.0, 0.3, 100)
    assert sum(held) < len(mean) / 10


def test_an_unusual_float_mode_changes_nothing():
    mean, std = np.array([1e-310, 3e-310, 2e-310]), np.zeros(3)
    expected = top_k(mean, std, 0.0, 3)
    previous = exchange_mode(UNUSUAL_BITS)
    try:
        top = top_k(mean, std, 0.0, 3)
    finally:
        exchange_mode(previous)
    assert top.indices.tolist() == [1, 2, 0] and same_bits(top.scores, expected.scores)


def test_the_scan_visits_every_stretch():
    assert (
        len({step * scan.LEAP % scan.STRETCHES for step in range(scan.STRETCHES)}) == scan.STRETCHES
    )


def test_memory_does_not_grow_with_n():
    mean, std = ordinary(4_000_000, np.float32)
    top_k(mean, std, 0.3, 100)
    tracemalloc.start()
    top_k(mean, std, 0.3, 100, workers=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(mean)  # under a byte a row


@pytest.mark.parametrize(
    "column, bad", [(0, np.nan), (0, -np.inf), (0, np.inf), (1, np.nan), (1, np.inf), (1, -1e-300)]
)
def test_invalid_rows_are_never_pruned(column, bad):
    columns = ordinary(300_000)
    columns[0][[170_001, 299_999]] = -50
    expected = by_scores(*columns, 0.3, 5)
    columns[column][[170_001, 299_999]] = bad
    with pytest.raises(ValueError, match=rf"{('mean', 'std')[column]}\[170001\] is {bad}"):
        top_k(*columns, 0.3, 5, workers=3)
    assert top_k(*columns, 0.3, 5, nan_policy="omit").indices.tolist() == expected


def test_arguments():
    assert top_k([], [], 0.0, 3).indices.tolist() == []
    assert top_k(1.0, 1.0, 0.0, 3).indices.tolist() == [0]
    for options, error, message in [
        ({"k": 0}, ValueError, "at least 1"),
        ({"k": 2.0}, TypeError, "integer"),
        ({"best": np.nan, "nan_policy": "omit"}, ValueError, "best is nan"),
        ({"best": None}, TypeError, "needs best"),
        ({"lognormal": True}, TypeError, "maximize="),
        ({"lognormal": True, "maximize": True, "best": -1.0}, ValueError, "positive"),
        ({"std": [[1.0], [1.0]]}, ValueError, "Squeeze"),
        ({"mean": [[1, 2]], "std": [[1.0], [np.nan]]}, ValueError, r'std\[1, 0\].*"omit"'),
        ({"mean": ["1", "2"]}, TypeError, "real numbers"),
    ]:
        with pytest.raises(error, match=message):
            top_k(**{"mean": [1.0, 2.0], "std": 1.0, "best": 1.0} | options)
    mean, std = ordinary(50)
    top = top_k(mean, std, 0.3, 50, lognormal=True, maximize=False)
    assert same_bits(
        top.scores, cl.log_ei_lognormal(mean, std, best=0.3, maximize=False)[top.indices]
    )


def test_masked_entries_and_labels():
    pd = require("pandas")
    mean, std = ordinary(100_000)
    hidden = mean > -1
    expected = by_scores(np.where(hidden, -99, mean), std, 0.3, 9)
    masked = np.ma.array(mean, mask=hidden)
    assert top_k(masked, np.where(hidden, -1, std), 0.3, 9).indices.tolist() == expected
    assert top_k(masked, std, 0.3, 9).indices.tolist() == expected
    mean, std = pd.Series([1.0, 1.0, 1.0], list("abc")), pd.Series([3.0, 1.0, 2.0], list("cba"))
    assert top_k(mean, std, 0.0, 2).labels.tolist() == ["c", "a"]
    with pytest.raises(ValueError, match=r"std\.loc\['b'\]"):
        top_k(mean, std - 1.5, 0.0)


def test_dask_on_a_local_cluster():
    da, distributed = require("dask.array"), require("distributed")
    mean, std = ordinary(6000)
    mean[::50], std[::50] = hard_rows("saturated", np.float64, 1)
    expected = top_k(mean, std, 0.3, 150)
    lazy_mean, lazy_std = da.from_array(mean, 300), da.from_array(std, 1400)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        distributed.LocalCluster(host="127.0.0.1", **options) as cluster,
        distributed.Client(cluster),
    ):
        top = top_k(lazy_mean, lazy_std, 0.3, 150)
        scores = cl.log_ei(lazy_mean, lazy_std, 0.3).compute()
        with pytest.raises(ValueError, match=r"std\[4321\] is nan"):
            top_k(lazy_mean, da.where(da.arange(6000) == 4321, np.nan, lazy_std), 0.3, 5)
    assert top.exact
    assert same_bits(top.indices, expected.indices) and same_bits(top.scores, expected.scores)
    assert same_bits(scores, cl.log_ei(mean, std, 0.3))


def test_dask_layouts():
    da = require("dask.array")
    mean, std = ordinary(600, np.float32)
    lazy_mean, lazy_std = da.from_array(mean, 100), da.from_array(std, 100)
    for lazy, plain in [
        ((lazy_mean[lazy_std > 0.3], lazy_std[lazy_std > 0.3]), (mean[std > 0.3], std[std > 0.3])),
        ((lazy_mean[:, None], lazy_std[None]), (mean[:, None], std[None])),
        ((da.ma.masked_greater(lazy_mean, -1), std), (np.ma.masked_greater(mean, -1), std)),
        ((lazy_mean, 0.1), (mean, 0.1)),
    ]:
        top, expected = top_k(*lazy, 0.3, 20), top_k(*plain, 0.3, 20)
        assert same_bits(top.indices, expected.indices) and same_bits(top.scores, expected.scores)


def test_ordinary_selection_does_not_import_flint():
    script = (
        "import sys; from certified_logei.selection import top_k; top_k([1, 2, 2], 1.0, 0.0, 3); "
        "assert not {'flint', 'pandas', 'dask'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
