"""Baselines, the command line, its files, executors and the exhaustive sweep."""

import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import audit_targets as planted
import numba
import numpy as np
import pytest
from support import ROOT, require

import certified_logei as cl
from certified_logei import three_branch
from certified_logei.audit import BaselineError, audit, baseline, own, run
from certified_logei.audit.exhaustive import sweep
from certified_logei.cli import main
from certified_logei.reference.measure import errors
from certified_logei.testing import assert_no_regression

NEAR = {"dtype": "float64", "z_range": (-60, 10)}
TARGETS = ROOT / "tests/audit_targets.py"
VERSION_1 = ROOT / "tests/data/audit-baseline-v1.json"


def faulty(onset=-50.0, factor=1 + 1e-9, elsewhere=0.0):
    def log_h(z):
        values = np.where(z < onset, np.nan, planted.banded(-20, -19, factor)(z))
        return np.where(z > 2, values * (1 + elsewhere), values)

    return log_h


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    path = tmp_path_factory.mktemp("audit") / "baseline.json"
    report = audit(faulty(), **NEAR, baseline=path, update_baseline=True)
    assert report.passed
    assert len(report.findings) == 2
    return path


@pytest.mark.parametrize("target", [faulty(), planted.with_last_bits(faulty(), 1), planted.good])
def test_known_faults_last_bits_and_repairs_pass(accepted, target):
    before = accepted.read_bytes()
    assert assert_no_regression(target, accepted).passed
    assert accepted.read_bytes() == before


@pytest.mark.parametrize(
    ("target", "words"),
    [
        (faulty(onset=-48.5), "returns NaN"),
        (faulty(factor=1 + 3e-9), "ulp at most"),
        (faulty(factor=math.nan), "returns NaN"),
        (faulty(elsewhere=2**-48), "ulp at most"),  # far below max_ulp, but worse
        (lambda z: planted.good(-z), "wrong direction"),
        (lambda z: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_new_or_worse_fails(accepted, target, words):
    with pytest.raises(AssertionError, match=words) as raised:
        assert_no_regression(target, accepted)
    assert "reproducer" in str(raised.value)


def test_another_libm_passes_where_cancellation_magnifies_its_last_bits(tmp_path, monkeypatch):
    path = tmp_path / "baseline.json"
    audit(three_branch.log_ei, dtype="float32", baseline=path, update_baseline=True)
    for name in ("erfcx", "ndtr"):
        moved = planted.with_last_bits(getattr(three_branch, name), 1)
        monkeypatch.setattr(three_branch, name, moved)
    assert assert_no_regression(three_branch.log_ei, path).passed


def test_a_clamp_on_std_that_grows_fails(tmp_path):
    def clamped(least):
        return lambda mean, std, best: cl.log_ei(mean, np.maximum(std, least), best)

    path = tmp_path / "baseline.json"
    audit(clamped(1e-9), dtype="float32", z_range=(-5, 5), baseline=path, update_baseline=True)
    with pytest.raises(AssertionError, match="std"):
        assert_no_regression(clamped(1e-7), path)


def test_the_worst_inputs_are_replayed(accepted, tmp_path):
    needle = "-31.123456789"
    document = json.loads(accepted.read_text())
    document["faults"][0]["probe"] = f"{needle} 1.0 0.0 0.0"
    (tmp_path / "b.json").write_text(json.dumps(document))
    with pytest.raises(AssertionError, match=needle):
        assert_no_regression(lambda z: faulty()(z) + (z == float(needle)), tmp_path / "b.json")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: "[]",
        lambda text: text[: len(text) // 2],
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda text: text.replace('"cells"', '"sells"'),
        lambda text: text.replace('"log_h"', '"os:system"'),
        lambda text: text.replace('"probe": "', '"probe": "nan '),
        lambda text: text.replace("log_h float64", "log_h float32"),
    ],
)
def test_a_damaged_baseline_is_status_2(accepted, tmp_path, capsys, damage):
    path = tmp_path / "b.json"
    path.write_text(damage(accepted.read_text()))
    assert main(["audit", f"{TARGETS}:good", "--baseline", str(path)]) == 2
    assert "baseline" in capsys.readouterr().err


def test_a_missing_or_mismatched_baseline_never_passes(accepted, tmp_path):
    with pytest.raises(BaselineError, match="no baseline"):
        assert_no_regression(planted.good, tmp_path / "none.json")
    assert not list(tmp_path.iterdir())
    assert main(["audit", "--baseline", str(accepted)]) == 2  # the target was forgotten
    for options in ({"dtype": "float32"}, {"z_range": (0, 1)}, {"max_ulp": 1e30}):
        with pytest.raises(BaselineError, match="was recorded with"):
            assert_no_regression(planted.good, accepted, **options)


def test_no_other_file_is_overwritten(accepted, tmp_path):
    notes, copy = tmp_path / "notes.json", shutil.copy(accepted, tmp_path)
    notes.write_text("{}")
    target = f"{TARGETS}:good"
    assert main(["audit", target, "--baseline", str(notes), "--update-baseline"]) == 2
    assert main(["audit", target, "--baseline", copy, "--json", copy]) == 2
    assert notes.read_text() == "{}"
    assert baseline.read(copy) == baseline.read(accepted)


def test_a_version_1_baseline_opens_whole():
    opened, stored = baseline.read(VERSION_1), json.loads(VERSION_1.read_text())
    assert stored["version"] == 1
    assert all(stored[key] for key in ("behaviours", "faults", "cells"))
    assert json.loads(baseline.dumps(opened)) == stored


def test_our_own_baseline_covers_every_case():
    opened = baseline.read(ROOT / "audit-baseline.json")
    assert list(opened.records) == [case.label for case in own.cases(opened.settings)]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_the_command_reports_and_keeps_a_targets_words_as_text(tmp_path, capsys):
    page, data = tmp_path / "r.html", tmp_path / "r.json"
    claim = ["--dtype", "float32", "--z-range", "-31", "1e1", "--jobs", "1"]
    files = ["--html", str(page), "--json", str(data)]
    assert main(["audit", f"{TARGETS}:rude", *claim, *files]) == 1
    printed = capsys.readouterr()
    assert "[bold]x[/oops]" in printed.out
    assert "sampled" in printed.out
    assert "\x1b" not in printed.out
    assert "chatter" not in printed.out
    assert "audit: 1/1" in printed.err
    (finding,) = json.loads(data.read_text(), parse_constant=pytest.fail)["findings"]
    assert finding["region"]["z"] == [-31, pytest.approx(-30)]
    parsed = Page(page.read_text())
    assert "<script>alert(1)</script>" in parsed.text
    assert "svg" in parsed.tags
    assert "script" not in parsed.tags
    assert not {"src", "href"} & parsed.attributes
    assert main(["audit", "audit_targets:good", *claim]) == 0


@pytest.mark.parametrize("spec", ["nocolon", "no_such_module:f", "none.py:f", "math:pi", "math:no"])
def test_a_target_that_cannot_be_loaded_is_status_2(spec, capsys):
    assert main(["audit", spec]) == 2
    assert spec in capsys.readouterr().err


def test_the_same_seed_gives_the_same_report_on_any_executor():
    distributed = require("dask.distributed")
    target, claim = faulty(), {"dtype": "float32", "z_range": (-60, 10)}
    alone = audit(target, **claim).to_json()
    assert audit(target, **claim, jobs=2).to_json() == alone
    cluster = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**cluster) as local, distributed.Client(local) as client:
        assert audit(target, **claim, executor=client.get_executor()).to_json() == alone
        swept = sweep(f"{TARGETS}:good", start=0, stop=100, executor=client.get_executor())
    assert swept.count == 100
    assert (
        json.loads(audit(target, **claim, seed=1).to_json())["cases"] != json.loads(alone)["cases"]
    )


def word(z):
    return int(np.float32(z).view(np.uint32))


def test_the_sweep_agrees_with_arb_on_every_input():
    z = np.arange(word(-3), word(-3) + 2000, dtype=np.uint32).view(np.float32)
    pairs = zip(three_branch.log_h(z), z, strict=True)
    exact = [errors("log_h", y, x, dtype="float32")[0] for y, x in pairs]
    result = sweep(three_branch.log_h, start=word(-3), stop=word(-3) + 2000)
    assert (result.count, result.worst_z) == (2000, z[np.argmax(exact)])
    assert max(exact) == result.worst_error <= result.bound < max(exact) + 1e-6


def test_the_sweep_skips_nan_accepts_overflow_and_finds_one_bad_input():
    with ThreadPoolExecutor(2) as pool:
        edges = sweep(cl.log_h, start=0x7F800000 - 10, stop=0x80000000 + 10, executor=pool)
    assert (edges.count, edges.without_number) == (20, 0)
    overflow = word(-2.6087635e19)
    assert sweep(cl.log_h, start=overflow - 99, stop=overflow + 99).bound < 1
    needle = np.float32(-3.01)
    bad = sweep(lambda z: planted.good(z) / (z != needle), start=word(-3), stop=word(-3.1))
    assert (bad.without_number, bad.worst_z, bad.worst_error) == (1, needle, math.inf)


def test_the_sweep_takes_scalar_targets_and_finds_where_one_raises():
    span = {"start": word(-1), "stop": word(-1) + 500}
    for target in (planted.scalar_textbook, numba.njit(planted.scalar_textbook)):
        assert 0 < sweep(target, **span).worst_error < 8
    raised = sweep(planted.rude, start=word(-29.99), stop=word(-30.01))
    assert raised.worst_z == np.nextafter(np.float32(-30), np.float32(-31))


def test_an_exhaustive_audit_reports_what_sampling_misses(monkeypatch):
    needle = "-3.0123458"

    def target(z):
        return planted.good(z) + (z == np.float32(needle))

    def part(*arguments, **options):
        return sweep(*arguments, **options, start=word(-3), stop=word(-3.1))

    monkeypatch.setattr(run, "sweep", part)
    (finding,) = audit(target, dtype="float32", z_range=(-60, 0), exhaustive=True).findings
    assert finding.witness.z == np.float32(needle)


@pytest.mark.parametrize("text", ['{"name": "my data"}', "[1, 2]"])
def test_another_kind_of_file_is_named_and_left_alone(tmp_path, capsys, text):
    path = tmp_path / "data.json"
    path.write_text(text)
    command = ["audit", f"{TARGETS}:good", "--baseline", str(path)]
    assert main(command) == main([*command, "--update-baseline"]) == 2
    assert "is not an audit baseline" in capsys.readouterr().err
    assert path.read_text() == text
