"""The manual's examples run as written, and its links lead somewhere."""

import re
import textwrap

import pytest
from support import ROOT, require

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("proofs/*.md")])
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
IMPORTED = re.compile(
    r"^\s*(?:import|from) (?:certified_logei\.(?=torch|jax|botorch|optuna|smac))?(\w+)",
    re.MULTILINE,
)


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


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_relative_links_resolve(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
