"""What the subcommands share: help, the version, and early refusal of an output."""

import os
import tomllib

import pytest
from support import ROOT

from certified_logei.cli import COMMANDS, main
from certified_logei.cli.outputs import check_writable


def test_no_arguments_list_the_commands(capsys):
    with pytest.raises(SystemExit) as stop:
        main([])
    printed = capsys.readouterr()
    assert stop.value.code == 2 and not printed.out
    assert all(name in printed.err for name in COMMANDS)


def test_version(capsys):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    with pytest.raises(SystemExit) as stop:
        main(["--version"])
    assert stop.value.code == 0
    assert capsys.readouterr().out == f"certified-logei {project['version']}\n"


def test_certify_refuses_a_directory_before_it_proves(tmp_path, capsys):
    assert main(["certify", "--function", "log_h", "--json", str(tmp_path)]) == 2
    printed = capsys.readouterr()
    assert not printed.out and "it is a directory" in printed.err


@pytest.mark.parametrize(
    "command",
    [
        "certify --function log_h --json",
        "audit math:sqrt --html",
        "audit math:sqrt --update-baseline --baseline",
    ],
)
def test_a_read_only_directory_is_refused_before_the_work(command, tmp_path, capsys, monkeypatch):
    access = os.access  # permissions would not stop root
    monkeypatch.setattr(os, "access", lambda path, mode: path != tmp_path and access(path, mode))
    assert main([*command.split(), str(tmp_path / "out")]) == 2
    printed = capsys.readouterr()
    assert not printed.out and "read-only" in printed.err


def test_a_device_needs_no_writable_directory(monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    check_writable(os.devnull)
    with pytest.raises(ValueError, match="read-only"):
        check_writable("out.json")
