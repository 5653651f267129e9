"""The examples in the manual run, and say what it claims."""

import re
import typing
from pathlib import Path

import pytest
from support import run_cells

from inplace_magic import last_report
from inplace_magic._facts import Kind

ROOT = Path(__file__).parents[2]
IMPORTS = "import torch\nfrom torch import nn"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def words(text):
    """Cell numbers depend on what ran before."""
    return re.sub(r"In\[\d+\]", "In[]", " ".join(text.split()))


@pytest.mark.parametrize("kind", typing.get_args(Kind))
def test_each_kind_has_a_page_with_a_broken_and_a_repaired_example(shell, kind):
    page = ROOT / "docs" / "findings" / f"{kind.replace('_', '-')}.md"
    (broken, repaired), (headline,) = blocks(page, "python"), blocks(page, "text")
    assert run_cells(shell, IMPORTS, broken)
    assert [finding["kind"] for finding in last_report().to_dict()["findings"]] == [kind]
    assert words(headline) in words(str(last_report()))
    assert f"[{page.stem}]" in headline

    assert run_cells(shell, IMPORTS, repaired) is None
    assert last_report().to_dict()["outcome"] == "clean"


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/notes/*.md")), ids=lambda page: page.stem)
def test_the_page_of_a_note_has_a_broken_and_a_repaired_example(shell, page):
    (broken, repaired), (headline,) = blocks(page, "python"), blocks(page, "text")
    assert run_cells(shell, IMPORTS, broken) is None
    assert words(headline) in words(str(last_report()))

    assert run_cells(shell, IMPORTS, repaired) is None
    assert last_report().to_dict()["notes"] == []


def test_the_sample_report_is_current(shell):
    page = ROOT / "docs" / "reports.md"
    run_cells(shell, IMPORTS, blocks(page, "python")[0])
    # Torch's own message names the node differently from one release to the next.
    assert words(blocks(page, "text")[0]) == words(str(last_report())).replace("`AsStridedBackward0`", "`AsStrided`")


def test_the_readmes_report_is_current(shell):
    page = ROOT / "README.md"
    run_cells(shell, IMPORTS, blocks(page, "python")[0])
    for part in blocks(page, "text")[0].split("…"):
        assert words(part) in words(str(last_report()))


@pytest.mark.parametrize("name", ["notes.md", "training.md"])
def test_the_sample_of_a_run_without_an_error_is_current(shell, name):
    page = ROOT / "docs" / name
    assert run_cells(shell, IMPORTS, blocks(page, "python")[0]) is None
    assert words(blocks(page, "text")[0]) in words(str(last_report()))


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), flags=re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
