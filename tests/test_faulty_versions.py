"""The audit and certify's samples notice a fault in either compiled version of a kernel."""

import dataclasses

import numpy as np
import pytest

import certified_logei as cl
from certified_logei import analytic
from certified_logei._elementwise import front_of
from certified_logei.audit import own
from certified_logei.audit.settings import Case, Settings
from certified_logei.certify import samples
from certified_logei_kernels import catalog, choice, element
from certified_logei_kernels.simplify import versions

WHOLE, SHORTER = 0, 1


def miscompile(monkeypatch, writer, version):
    """Give log_ei a new front, in which one version's results are off by about 2**-40."""
    real_program = catalog.program

    def renamed(*args):  # so that no cache mixes it up with the sound one
        program = real_program(*args)
        name = f"{program.name}_faulty_{writer.__name__.rpartition('.')[2]}_{version}"
        return dataclasses.replace(program, name=name) if program.name == "log_ei" else program

    def faulty(program):
        both = list(versions(program))
        if "_faulty_" in program.name:
            outputs = tuple(y * (1 + 2.0**-40) for y in both[version].outputs)
            both[version] = dataclasses.replace(both[version], outputs=outputs)
        return both

    monkeypatch.setattr(catalog, "program", renamed)
    monkeypatch.setattr(writer, "versions", faulty)
    monkeypatch.setattr(analytic, "_LOG_EI", front_of.__wrapped__("log_ei"))


@pytest.mark.parametrize("version", [WHOLE, SHORTER])
@pytest.mark.parametrize("writer", [choice, element], ids=["arrays", "scalars"])
@np.errstate(all="ignore")
def test_the_audit_finds_it(monkeypatch, writer, version):
    case = Case(Settings(function="log_ei"), "float64")
    assert not own._unproved_bits(case)
    miscompile(monkeypatch, writer, version)
    assert [finding.kind for finding in own._unproved_bits(case)] == ["bits"]


@pytest.mark.parametrize("version", [WHOLE, SHORTER])
def test_the_samples_show_it(monkeypatch, version):
    def worst():
        seen = samples.worst_seen("log_ei", 64)
        return max(each.ulps for (output, _), each in seen.items() if output == 0)

    monkeypatch.setattr(samples, "COUNT", 60)
    assert worst() <= cl.error_bound("log_ei")
    miscompile(monkeypatch, choice, version)
    assert worst() > 1000
