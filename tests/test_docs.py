"""The manual's examples run as written, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
import tomllib

import pytest
from support import ROOT, require

from certified_logei.cli import _parser

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("proofs/*.md")])
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
IMPORTED = re.compile(
    r"^\s*(?:import|from) (?:certified_logei\.(?=torch|jax|botorch|optuna|smac))?(\w+)",
    re.MULTILINE,
)
# Installs, scripts, and the slow commands that `.ci/run` runs itself.
NOT_RUN = re.compile(r"pip install|^python|certified-logei certify|audit-baseline\.json")
# What the manual's commands call the reader's own code.
READERS_FILES = {
    "mypackage/acquisition.py": "from certified_logei import log_ei\n",
    "kernels.py": "from certified_logei.torch import log_h\n",
}


def label(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    """The Python blocks, padded so that a traceback gives the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(3)) + textwrap.dedent(block[3])
        for block in FENCED.finditer(text)
        if block[2] == "python"
    ]


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def shell_lines(page):
    blocks = FENCED.finditer(page.read_text(encoding="utf-8"))
    return [line for block in blocks if block[2] == "sh" for line in block[3].splitlines()]


def commands(page):
    """The words of each command, whether in a block or in a sentence."""
    inline = re.findall(r"`((?:certified-logei|python|pip|pytest) [^`]+)`", prose(page))
    for line in shell_lines(page) + inline:
        for command in re.split(r"&&|\|", line):
            yield shlex.split(command.replace(".venv/bin/", ""), comments=True)


def runnable(page):
    """The page's quick lines of shell, if they use our command."""
    lines = [line for line in shell_lines(page) if not NOT_RUN.search(line)]
    lines += re.findall(r"`(certified-logei table[^`]*)`", prose(page))
    return lines if "certified-logei" in "".join(lines) else []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in MANUAL if examples(page)], ids=label)
def test_examples_run(page, tmp_path, monkeypatch):
    blocks = examples(page)
    for module in IMPORTED.findall("\n".join(blocks)):
        require(module)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks:
        exec(compile(block, str(page), "exec"), namespace)


@pytest.mark.parametrize("page", [page for page in MANUAL if runnable(page)], ids=label)
def test_quick_commands_run(page, tmp_path):
    script = "\n".join(runnable(page))
    needs = {"score": "pyarrow", "torch": "torch", "botorch": "botorch"}
    for word, module in needs.items():
        if word in script:
            require(module)
    for name, source in READERS_FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    # A peer's audit must end with its verdict, which is that there are faults.
    status = 1 if page.name == "peers.md" else 0
    command = f'certified-logei() {{ "$PYTHON" -m certified_logei "$@"; }}\n{script}'
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", command],
        cwd=tmp_path,
        env=os.environ | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status and done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("page", [page for page in MANUAL if any(commands(page))], ids=label)
def test_commands_name_real_options_files_and_extras(page):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for program, *words in filter(None, commands(page)):
        if program == "certified-logei" and words[1:]:  # a bare subcommand is only a mention
            _parser(words[0]).parse_args(words)
        for word in words:
            if extras := re.fullmatch(r"\.\[(.*)\]", word):
                assert set(extras[1].split(",")) <= set(project["optional-dependencies"])
            if word.endswith(".py"):
                assert any(ROOT.glob(word)), word


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
