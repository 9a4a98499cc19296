"""The shipped certificate, and the command that proves it again."""

import dataclasses
import json

import numpy as np
import pytest
from support import DTYPES, require

import certified_logei as cl
from certified_logei import bounds
from certified_logei.certify import certificate, search, theorems
from certified_logei.cli import main

QUICK = ["certify", "--function", "log_h", "--dtype", "float32", "--jobs", "1"]
PROMISED = {
    "log_h": 4,
    "log_ei": 4,
    "log_h_grad": 16,
    "log_ei_grad": 16,
    "ei_grad": 16,
    "log_pi_grad": 16,
    "log_ei_lognormal": 32,
    "log_prob_between": 32,
    "ei_lognormal": 64,
    "log_constrained_ei": 64,
    "log_nei": 64,
}


def test_it_is_that_of_this_source():
    assert bounds.is_current(), f"renew it: certified-logei certify --json {bounds.CERTIFICATE}"


def test_it_holds_the_claims_of_the_theorems():
    for theorem in theorems.THEOREMS:
        for bits, claims in theorem.claims.items():
            entries = bounds.certificate()["functions"][theorem.family][f"float{bits}"]
            proved = [entry["bound"] for entry in entries.values() if entry["kind"] == "proved"]
            assert proved == list(claims)


@pytest.mark.parametrize("dtype", DTYPES)
def test_bounds_keep_their_promises(dtype):
    for name, limit in PROMISED.items():
        assert 0.5 <= cl.error_bound(name, dtype) <= limit


def test_what_is_not_proved_has_no_bound():
    assert cl.error_bound("log_nei_grad", output="value") == cl.error_bound("log_nei")
    for arguments, cause in [
        (("log_nei_grad",), "only sampled"),
        (("q_log_ei",), "No bound is proved for 'q_log_ei'"),
        (("log_ei", np.float16), "not float16"),
        (("log_ei", np.float64, "d_mean"), "no output 'd_mean'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            cl.error_bound(*arguments)


def test_a_stale_certificate_gives_no_bound_and_fails_certify(monkeypatch, capsys):
    monkeypatch.setattr(bounds, "source_digest", lambda: "edited")
    monkeypatch.setattr(bounds, "_BOUNDS", bounds._new_front())
    with pytest.raises(RuntimeError, match="Prove them again"):
        cl.log_ei_bounds(0.0, 1.0, 0.0)
    assert main(QUICK) == 1
    assert "differs in the kernel source" in capsys.readouterr().out


def test_certify_prints_each_branch_and_writes_the_shipped_figures(tmp_path, capsys):
    assert main([*QUICK, "--json", str(tmp_path / "out.json")]) == 0
    printed = capsys.readouterr()
    assert "proving" in printed.err
    written = json.loads((tmp_path / "out.json").read_text())["functions"]["log_h"]["float32"]
    assert written["value"]["bound"] == cl.error_bound("log_h", np.float32)
    for branch, row in written["value"]["branches"].items():
        assert branch in printed.out
        assert row["seen"]["ulps"] <= row["bound"] + 0.005


def test_a_claim_that_is_too_strong_fails_and_writes_nothing(tmp_path, monkeypatch, capsys):
    too_strong = dataclasses.replace(theorems.THEOREMS[0], claims={32: (0.4, 1)})
    monkeypatch.setattr(search, "MAX_CELLS", 20)
    monkeypatch.setattr(certificate, "THEOREMS", [too_strong])
    assert main([*QUICK, "--json", str(tmp_path / "out.json")]) == 1
    assert "NOT PROVED: log_h_grad, float32" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_certify_refuses_bad_arguments_before_it_starts(tmp_path):
    assert main([*QUICK, "--json", str(tmp_path / "missing" / "out.json")]) == 2
    assert main([*QUICK, "--json", str(bounds.CERTIFICATE)]) == 2
    assert main([*QUICK[:-1], "0"]) == 2


def test_certify_runs_on_a_dask_cluster():
    distributed = require("distributed")
    options = {"n_workers": 1, "threads_per_worker": 2, "processes": False}
    with distributed.Client(**options, dashboard_address=None) as client:
        found = certificate.certify(["log_h"], ["float32"], executor=client.get_executor())
    assert found == certificate.certify(["log_h"], ["float32"])
