"""Gappa's second opinion on a spread of each lemma's cells. The module's own command takes all."""

import os
import shutil

import pytest

from certified_logei.certify import gappa
from certified_logei_kernels.coefficients import FORMATS

pytestmark = pytest.mark.skipif(
    not (shutil.which("gappa") or os.environ.get("CI")), reason="gappa is not installed"
)


@pytest.mark.parametrize("fmt", FORMATS, ids=lambda fmt: fmt.name)
@pytest.mark.parametrize("stage", gappa.STAGES)
def test_gappa_confirms_the_rounding_bound(stage, fmt):
    questions = gappa.questions(stage, fmt, step=29)
    assert all(map(gappa.confirms, questions))
    # With contradictory hypotheses it would confirm anything.
    assert not gappa.confirms(questions[len(questions) // 2], factor=0.25)


def test_a_script_that_gappa_cannot_read_is_an_error():
    with pytest.raises(RuntimeError, match="could not run"):
        gappa.confirms(gappa.Question("x = ;", "x in [0, 1]", "x", 1.0))
