"""Large arrays on several threads: the same bits, and safe beside forks, threads and Ctrl-C."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import DTYPES, same_bits

import certified_logei as cl
from certified_logei import _threads
from certified_logei_kernels.float_mode import UNUSUAL_BITS, exchange_mode

COUNT = 3 * _threads.SPLIT_FROM + 1234


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(_threads, "available_cores", lambda: 4)
    for name in _threads.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)


def predictions(dtype=np.float64):
    rng = np.random.default_rng(0)
    return rng.normal(0, 3, COUNT).astype(dtype), rng.lognormal(0, 1, COUNT).astype(dtype)


def in_small_calls(mean, std):
    mean, std = np.broadcast_arrays(mean, std)
    pieces = zip(np.array_split(mean.ravel(), 9), np.array_split(std.ravel(), 9), strict=True)
    return np.concatenate([cl.log_ei(m, s, 0.3) for m, s in pieces]).reshape(mean.shape)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("workers", [None, 1, 3, -1])
def test_same_bits_in_every_layout(dtype, workers):
    mean, std = predictions(dtype)
    for m, s in [
        (mean, std),
        (mean[::-2], std[::2]),
        (mean[:500, None], std[None, :501]),
        (mean[:300_000].reshape(-1, 4), std[:75_000, None]),
        (mean[:300_000].reshape(500, 600).T, std[:300_000].reshape(600, 500)),
    ]:
        expected = in_small_calls(m, s)
        assert same_bits(cl.log_ei(m, s, 0.3, workers=workers), expected)
        out = np.empty((*expected.shape, 2), dtype)[..., 0]
        assert cl.log_ei(m, s, 0.3, workers=workers, out=out) is out
        assert same_bits(out, expected)


@pytest.mark.parametrize("shift", [0, 1, 1000])
def test_out_may_overlap_an_input(shift):
    mean, std = predictions()
    inputs = mean[: COUNT - shift], std[shift:]
    expected = in_small_calls(*inputs)
    cl.log_ei(*inputs, 0.3, out=mean[shift:])
    assert same_bits(mean[shift:], expected)


@pytest.mark.parametrize("bad", [np.nan, -1.0, np.inf])
def test_the_first_invalid_element_is_named_and_out_is_spared(bad):
    mean, std = predictions()
    std[[200_000, COUNT - 1]] = bad
    out = np.zeros(COUNT)
    for options in ({}, {"out": out}):
        with pytest.raises(ValueError, match=r"std\[200000\]"):
            cl.log_ei(mean, std, 0.3, **options)
    assert not out.any()
    assert np.isnan(cl.log_ei(mean, std, 0.3, nan_policy="propagate")).sum() == 2


def test_thread_count(monkeypatch):
    assert [_threads.thread_count(w) for w in (None, -1, -4, 7)] == [4, 4, 1, 7]
    for text, count in [("2", 2), ("3,1", 3), ("64", 4), ("0", 4), ("many", 4)]:
        monkeypatch.setenv("OMP_NUM_THREADS", text)
        assert (_threads.thread_count(None), _threads.thread_count(-1)) == (count, 4)
    for workers, error in [(0, ValueError), (-5, ValueError), (1.5, TypeError)]:
        with pytest.raises(error, match="workers"):
            cl.log_ei(1.0, 1.0, 0.0, workers=workers)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity here")
def test_affinity_is_respected(monkeypatch):
    monkeypatch.undo()
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert _threads.thread_count(None) == 1
    finally:
        os.sched_setaffinity(0, cores)


def two_threads_meet():
    """Only two threads that run at once get past the barrier."""
    barrier = threading.Barrier(2, timeout=20)

    def task(start, stop):
        barrier.wait()
        return threading.get_ident(), exchange_mode(0)

    results = _threads.in_pieces(task, _threads.SPLIT_FROM, 2)
    assert len({thread for thread, _ in results}) == 2
    assert not any(mode for _, mode in results)


def test_threads_run_at_once_in_the_default_float_mode():
    _threads._new_pool()  # a new thread inherits its creator's mode
    previous = exchange_mode(UNUSUAL_BITS & ~3)
    try:
        two_threads_meet()
    finally:
        exchange_mode(previous)


def test_only_large_calls_use_threads(monkeypatch):
    mean, std = predictions()
    submitted, submit = [], _threads._pool.submit
    monkeypatch.setattr(_threads._pool, "submit", lambda *a: submitted.append(submit(*a)))
    cl.log_ei(mean[:10_000], std[:10_000], 0.3)
    cl.log_ei(mean, std, 0.3, workers=1)
    assert not submitted
    cl.log_ei(mean, std, 0.3)
    assert submitted


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_threads_of_its_own():
    mean, std = predictions()
    expected = cl.log_ei(mean, std, 0.3)

    def child():
        two_threads_meet()
        assert same_bits(cl.log_ei(mean, std, 0.3), expected)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(40)
    assert process.exitcode == 0


def test_many_callers_at_once():
    mean, std = predictions()
    with ThreadPoolExecutor(8) as callers:
        results = list(callers.map(lambda best: cl.log_ei(mean, std, best), range(16)))
    for best, result in enumerate(results):
        assert same_bits(result, cl.log_ei(mean, std, best, workers=1))


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_stops_every_thread(workers):
    started, finished = [], []

    def task(start, stop):
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        started.append(start)
        time.sleep(0.01)
        finished.append(start)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            _threads.in_pieces(task, 1000 * _threads.LARGEST_PIECE, workers)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(started) == len(finished) < 500
