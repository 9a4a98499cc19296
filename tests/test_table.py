"""`certified-logei table`."""

from decimal import Decimal

import pytest
from support import cases

from certified_logei.cli import main


def table(capsys, *z):
    assert main(["table", *z]) == 0
    _, *lines = capsys.readouterr().out.translate(str.maketrans("", "", "[],")).splitlines()
    rows = [[float(cell) for cell in line.split()] for line in lines]
    return {z: rest for z, *rest in rows}


def test_the_default_is_the_published_table(capsys):
    rows = table(capsys)
    assert list(rows) == [1, 0, -1, -5, -10, -20, -40, -100]
    published = [row for row in cases("log_ei", "log_ei_grad") if row["why"] == "published table"]
    assert len(published) == 16
    for row in published:
        _, value, lower, upper, slope = rows[row["mean"]]
        if row["function"] == "log_ei":
            assert Decimal(lower) < Decimal(row["exact"]) < Decimal(upper)
            assert lower < value < upper
        else:
            assert slope == pytest.approx(float(row["exact"]), rel=4e-15)
    assert rows[0][0] == 0.398942 and rows[-20][0] > 0 and rows[-40][0] == 0


def test_extreme_z_are_not_options_and_give_no_nan(capsys):
    rows = table(capsys, "-1e6", "-.5", "-1.7e308", "1.7e308", "5e-324")
    assert list(rows) == [-1e6, -0.5, -1.7e308, 1.7e308, 5e-324]
    assert all(plain >= 0 and low <= value <= high for plain, value, low, high, _ in rows.values())


@pytest.mark.parametrize("z", ["nan", "inf", "-inf", "-Infinity", "1e999"])
def test_a_z_that_is_not_finite_is_refused(capsys, z):
    assert main(["table", "1", z]) == 2
    printed = capsys.readouterr()
    assert not printed.out and "must be finite" in printed.err
