"""With no hints, the audit finds the faults of the installed peers."""

import contextlib
import io
import math

import pytest
from support import ROOT, require

from certified_logei.audit import audit


def findings(name, **options):
    return audit(f"{ROOT / 'benchmarks/peer_targets.py'}:{name}", **options).findings


def at(found, channel, kind, z):
    (finding,) = (
        f
        for f in found
        if (f.channel, f.kind) == (channel, kind) and f.region.z[0] <= z <= f.region.z[1]
    )
    return finding


def printed_by(finding):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(finding.witness.reproducer, {})
    return printed.getvalue()


def test_optuna():
    require("torch"), require("optuna")
    found = findings("optuna_log_h", framework="torch", dtype="float64", grad=True)
    nan = at(found, "gradient", "non-finite", -100)
    assert nan.region.z == (-math.inf, pytest.approx(-38.6, abs=0.05))
    assert "nan" in printed_by(nan)
    peak = at(found, "value", "error", -24)
    assert -25 <= peak.witness.z < -22
    assert peak.region.z[0] == pytest.approx(-25)
    assert "-inf" in at(found, "value", "non-finite", -1e9).summary
    assert len(found) == 4


def test_botorch():
    require("botorch")
    found = findings("botorch_log_h", framework="torch", dtype="float32", grad=True)
    finding = at(found, "gradient", "error", -500)
    assert finding.region.z[0] == pytest.approx(-1000)
    assert finding.error > 1e5


def test_jax_erfcx():
    jax = require("jax")
    before = jax.config.jax_enable_x64
    found = findings("jax_log_h", framework="jax", dtype="float64", grad=True)
    assert jax.config.jax_enable_x64 == before
    band = at(found, "value", "error", -37.6)
    assert -37.8 < band.region.z[0] < band.region.z[1] < -37.4
    try:
        assert band.witness.result in printed_by(band)
    finally:
        jax.config.update("jax_enable_x64", before)


def test_the_textbook_lognormal_formula():
    claim = {"function": "log_ei_lognormal", "maximize": False, "dtype": "float64"}
    found = findings("textbook_log_ei_lognormal", **claim)
    assert at([f for f in found if not f.region.std[0]], "value", "non-finite", -100)  # underflow
    lost = [f.region.std for f in found if f.kind == "non-finite" and f.region.std[0]]
    assert any(high < 0.5 for _, high in lost)  # cancellation
    assert any("large incumbent" in f.summary for f in found)  # underflow of exp(log_best)
    assert any(low > 2 for low, _ in lost)  # overflow of exp(std**2 / 2)
