"""Whole programs, as two cells: each is diagnosed as its marks say, and runs exactly as it does unchecked."""

import case_files
import pytest
from case_files import FAULTY, MESSY, NAMES
from support import run_cells, trained_state

from inplace_magic import last_report

ROLES = ("mutation", "consumer")
# A tensor between two layers of a Sequential gets no label.
LABEL_GAPS = {"seed4_inplace_relu_then_inplace_dropout"}


@pytest.mark.parametrize("name", NAMES + MESSY)
def test_diagnosis_and_unchanged_results(shell, name):
    case = case_files.load(name)
    flags = case.header.get("flags", "")
    unchecked = run_cells(shell, case.setup, "pass" + case.check), trained_state(shell)
    checked = run_cells(shell, case.setup, f"%%autograd_check --text {flags}" + case.check), trained_state(shell)
    assert flags or checked == unchecked

    report = last_report().to_dict()
    assert (report["outcome"], report["notes"]) == (case.header["expect"], [])
    assert sorted(finding["kind"] for finding in report["findings"]) == sorted(case.kinds)
    if case.header.get("edit") == "none":
        assert [fix for finding in report["findings"] for fix in finding["fixes"] if fix["edits"]] == []
    if report["outcome"] != "clean":
        assert disagreements(case, 1, report["findings"][0]) == ["label"] * (name in LABEL_GAPS)
    for bug in range(2, len(case.kinds) + 1):
        assert [] in [disagreements(case, bug, finding) for finding in report["findings"]]


def disagreements(case, bug, finding):
    """The parts of a finding that differ from the marks of the n-th bug."""
    found = [role for role in ROLES if not is_marked(case, role, bug, finding[role]["site"])]
    if (node := case.wanted("node", bug)) and node.rpartition("::")[2] != finding["consumer"]["node"]:
        found.append("node")
    if (names := case.wanted("tensor", bug)) and not set(names.split("|")) & set(finding["tensor"]["names"]):
        found.append("tensor")
    if (labels := case.wanted("label", bug)) and finding["tensor"]["label"] not in labels.split("|"):
        found.append("label")
    return found


def is_marked(case, role, bug, site):
    """Whether the site is on a marked line. There must be no site where the case says that no line can be named."""
    if role in case.wanted("unnamed", bug).split("|"):
        return site is None
    marked = case.marked.get(role if bug == 1 else f"{role}:{bug}", [])
    return site is not None and (site["line"], site["code"]) in marked


def test_every_bug_names_its_tensor():
    for name in FAULTY:
        case = case_files.load(name)
        assert case.kinds, name
        for bug in range(1, len(case.kinds) + 1):
            assert case.wanted("tensor", bug) or case.wanted("label", bug), name


@pytest.mark.parametrize("name", FAULTY + MESSY)
def test_the_fixed_program_is_clean(shell, name):
    case = case_files.load(f"{name}.fixed")
    assert run_cells(shell, case.setup, "%%autograd_check --text" + case.check) is None
    assert last_report().to_dict()["outcome"] == "clean"
