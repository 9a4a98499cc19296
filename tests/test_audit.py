"""What the hunt finds, and how it names it."""

import contextlib
import io
import math

import audit_targets as planted
import numba
import numpy as np
import pytest

import certified_logei as cl
from certified_logei import three_branch
from certified_logei.audit import audit, own
from certified_logei.audit.claims import CLAIMS
from certified_logei_kernels.float_mode import exchange_mode

NEAR = {"dtype": "float64", "z_range": (-40, 10)}
ORDINARY = {"z_range": (-40, 40), "std_range": (1e-3, 1e3)}


def only(report):
    (finding,) = report.findings
    return finding


def test_a_good_kernel_has_no_finding():
    report = audit(cl.log_ei_grad, dtype="float32")
    assert report.passed
    assert report.findings == []
    assert [channel.name for channel in report.cases[0].channels] == ["value", "gradient"]
    assert all(0.4 < channel.worst < 1 for channel in report.cases[0].channels)


def test_the_three_branch_formula_passes_on_ordinary_inputs():
    report = audit(three_branch.log_ei, **ORDINARY)
    assert report.passed
    assert (only(report).kind, only(report).case) == ("incumbent", "log_ei float32")


def test_a_band_at_an_unnamed_seam_is_found_by_bisection():
    report = audit(planted.hidden_seam, **NEAR)
    low, high = only(report).region.z
    assert (low, high) == pytest.approx((-7.31372 - 1e-9, -7.31372), abs=1e-13)
    assert report.cases[0].seams == pytest.approx([-7.31372], abs=1e-8)
    assert "order inversion" in only(report).summary


@pytest.mark.parametrize("band", [(-11.2345679, -11.2345678), (-33.302, -33.3)])
def test_a_band_between_the_targets_own_constants_is_one_finding(band):
    assert only(audit(planted.banded(*band), **NEAR)).region.z == pytest.approx(band, abs=1e-12)


def test_a_band_with_no_seam_and_no_constant_is_found_by_the_dense_screen():
    def target(z):
        return planted.banded(float("-21.7771"), float("-21.7745"))(z)

    assert only(audit(target, **NEAR)).region.z == pytest.approx((-21.7771, -21.7745))


def test_a_clamp_is_named():
    finding = only(audit(planted.clamped, dtype="float32"))
    assert finding.kind == "clamp"
    assert finding.region.z == (-math.inf, pytest.approx(-70, abs=1e-3))


def test_a_truncated_series_is_worst_at_its_seam():
    finding = only(audit(planted.truncated_series, dtype="float64", z_range=(-1e6, 10)))
    assert finding.kind == "error"
    assert finding.witness.z == pytest.approx(-17, abs=1e-3)


def test_a_clamp_on_std_is_named_and_located():
    def target(mean, std, best):
        return cl.log_ei(mean, np.maximum(std, 3e-7), best)

    findings = {f.kind: f for f in audit(target, dtype="float32").findings}
    assert {"clamp", "zero-std"} <= set(findings)
    assert "std" in findings["clamp"].summary
    assert findings["clamp"].region.std[1] == pytest.approx(3e-7, rel=1e-3)


@pytest.mark.parametrize(
    ("target", "kind", "words"),
    [
        (lambda m, s, b: cl.log_ei(m, s, b, maximize=False), "wrong-direction", "minimises"),
        (lambda m, s, b: cl.ei(m, s, b), "wrong-formula", "exponential"),
        (lambda m, s, b: cl.log_pi(m, s, b), "wrong-formula", "log_pi"),
        (lambda m, s, b: cl.log_h((m - b) / s), "wrong-formula", "leaves out log std"),
        (lambda m, v, b: cl.log_ei(m, np.sqrt(v), b), "wrong-formula", "takes a variance"),
        (lambda m, s, b: cl.log_ei(m, s, b)[:, None], "shape", "(32, 1)"),
        (lambda m, s, b: None, "shape", "NoneType"),
        (lambda m, s, b: exit(3), "raises", "SystemExit"),
    ],
)
def test_a_mistake_is_named_once(target, kind, words):
    report = audit(target, dtype="float64")
    assert not report.passed
    assert only(report).kind == kind
    assert words in only(report).summary


def test_a_derivative_of_the_wrong_sign_is_named():
    def target(mean, std, best):
        value, d_mean, d_std = cl.log_ei_grad(mean, std, best)
        return value, -d_mean, d_std

    assert "d_mean has the opposite sign" in only(audit(target, grad=True, **NEAR)).summary


def test_variance_and_minimising_are_claims_that_can_hold():
    def target(mean, var, best):
        std = np.sqrt(var.astype(float))
        value, d_mean, d_std = cl.log_ei_grad(mean, std, best, maximize=False)
        return value, d_mean, d_std / (2 * std)

    claim = {"variance": True, "maximize": False, "grad": True, "dtype": "float32"}
    assert audit(target, **claim).findings == []


def test_a_rounded_incumbent_and_a_changed_input_are_named():
    def target(mean, std, best):
        result = cl.log_ei(mean, std, np.float32(best))
        std *= 2
        return result

    findings = {f.kind: f for f in audit(target, **NEAR, std_range=(1, 1)).findings}
    assert findings["incumbent"].fails
    assert "argument std" in findings["changed-input"].summary


def test_dependence_on_position():
    def target(z):
        values = planted.good(z)
        values[len(z) // 8 * 8 :] *= 1 + 1e-7 * (len(z) < 20)
        return values

    assert "position" in {finding.kind for finding in audit(target, **NEAR).blocking}


def test_an_inversion_within_the_limit_is_a_warning():
    report = audit(planted.banded(-9, -8.5, 1 + 2**-47), **NEAR)
    assert report.passed
    assert only(report).kind == "order"


def test_a_scalar_target_and_the_onset_of_its_exception():
    report = audit(planted.scalar_textbook, dtype="float64", z_range=(-50, 10))
    assert report.cases[0].called_with == "scalars"
    (raised,) = (finding for finding in report.findings if finding.kind == "raises")
    assert -38.7 < raised.region.z[1] < -38.2
    assert "raises ValueError" in raised.summary


def test_a_numba_target():
    report = audit(numba.njit(planted.scalar_textbook), dtype="float64", z_range=(-1, 3))
    assert report.cases[0].called_with == "scalars"
    assert report.passed


def test_a_target_that_wants_an_array_of_incumbents():
    def target(mean, std, best):
        return cl.log_ei(mean, std, best[: len(mean)])

    assert audit(target, dtype="float32", z_range=(0, 1), std_range=(1, 1)).passed


def test_the_evidence_is_exact_and_the_reproducer_runs():
    shown = only(audit("audit_targets:truncated_series", **NEAR)).witness
    decimal, hexadecimal = shown.inputs["z"]
    assert float(decimal) == float.fromhex(hexadecimal) == shown.z
    assert float(shown.enclosure.strip("[").split()[0]) == pytest.approx(cl.log_h(shown.z), 1e-15)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(shown.reproducer, {})
    assert float(printed.getvalue().strip("[]\n")) == float(shown.result)


def test_a_target_that_flushes_subnormals_does_not_disturb_the_reference():
    def target(z):
        exchange_mode(0x8040 if np.finfo(np.longdouble).nmant == 63 else 1 << 24)
        return planted.good(z)

    assert audit(target, dtype="float32", z_range=(-1e-38, 1e-38)).findings == []
    assert exchange_mode(0) == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"function": "nope"}, "choose from"),
        ({"function": "log_ei"}, "called with"),
        ({"function": "ei_lognormal"}, "no default direction"),
        ({"z_range": (1, -1)}, "z_range"),
        ({"z_range": (1e50, 1e60), "dtype": "float32"}, "No float32 input"),
        ({"max_ulp": math.nan}, "max_ulp"),
        ({"dtype": "float16"}, "float32 or float64"),
        ({"variance": True}, "takes no std"),
        ({"exhaustive": True, "dtype": "float64"}, "float32 log_h"),
        ({"update_baseline": True}, "no baseline"),
    ],
)
def test_a_claim_that_cannot_be_audited_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        audit(planted.good, **options)


def test_every_public_function_can_be_claimed():
    assert set(CLAIMS) == {n.removesuffix("_grad") for n in cl.__all__ if n.endswith("_grad")}


OWN = {"function": "log_h", "dtype": "float32", "z_range": (-2, 2)}


def test_our_own_audit_passes():
    report = audit(**OWN)
    assert report.passed
    assert len(report.checks) == 3


@pytest.mark.parametrize(
    ("owner", "name", "stand_in", "kind"),
    [
        (own.bounds, "is_current", lambda: False, "certificate"),
        (own, "interpret", lambda program, inputs: (0.5,), "bits"),
        (cl, "error_bound", lambda *arguments: 0.25, "error"),
    ],
)
def test_no_baseline_accepts_a_broken_promise(monkeypatch, tmp_path, owner, name, stand_in, kind):
    monkeypatch.setattr(owner, name, stand_in)
    report = audit(**OWN, baseline=tmp_path / "b.json", update_baseline=True)
    assert kind in {finding.kind for finding in report.blocking}
    assert not (tmp_path / "b.json").exists()
