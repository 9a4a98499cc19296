import numpy as np
import pytest

from certified_logei import reference, three_branch
from certified_logei.certify import three_branch as theorems
from certified_logei.reference.measure import errors


def scores(dtype):
    seams = np.array([-1, three_branch.ASYMPTOTE_BELOW[dtype]], dtype)
    beside = [np.nextafter(seams, side) for side in np.array([-np.inf, np.inf], dtype)]
    spread = [np.linspace(-6, 6, 200), -np.logspace(0, 18, 400), np.logspace(0, 30, 20)]
    return np.concatenate([seams, *beside, *spread]).astype(dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_log_h_is_close_on_every_branch_and_seam(dtype):
    z = scores(dtype)
    with np.errstate(all="raise"):
        values = three_branch.log_h(z)
    assert values.dtype == dtype
    assert max(errors("log_h", v, x, dtype=dtype)[0] for v, x in zip(values, z, strict=True)) < 16


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("maximize", [True, False])
def test_log_ei_broadcasts_in_both_directions(dtype, maximize):
    mean, std = np.linspace(-30, 30, 9, dtype=dtype)[:, None], np.array([[0.01, 0.7, 5]], dtype)
    values = three_branch.log_ei(mean, std, 0.25, maximize=maximize)
    expected = reference.rounded("log_ei", mean, std, 0.25, maximize=maximize)
    assert values.dtype == dtype
    np.testing.assert_allclose(values, expected, rtol=64 * np.finfo(dtype).eps)


def test_scalars_give_scalars():
    assert isinstance(three_branch.log_h(-3), np.float64)
    assert isinstance(three_branch.log_ei(np.float32(0), 1.0, 0.0), np.float32)


def test_checks_hold():
    bounds = dict(theorems.checks())
    assert len(bounds) == 7
    assert 3e-12 < bounds["proved: truncation error for every z <= -1e+06, absolute"] < 3.001e-12
    assert 3e-6 < bounds["proved: truncation error for every z <= -1000, absolute"] < 3.001e-6


@pytest.mark.parametrize("name", ["_direct", "_through_erfcx", "_asymptote", "_series_term"])
def test_checks_fail_on_a_changed_formula(monkeypatch, name):
    original = getattr(theorems, name)
    monkeypatch.setattr(theorems, name, lambda *args: original(*args) * (1 + 2.0**-30))
    with pytest.raises(ArithmeticError):
        theorems.checks()


@pytest.mark.parametrize(("dtype", "threshold"), [("float64", -1e4), ("float32", -100.0)])
def test_checks_fail_on_a_moved_threshold(monkeypatch, dtype, threshold):
    monkeypatch.setitem(three_branch.ASYMPTOTE_BELOW, dtype, threshold)
    with pytest.raises(ArithmeticError, match="too early"):
        theorems.checks()
