"""Whole programs, as two cells: each is diagnosed as its marks say, and runs exactly as it does unchecked."""

import case_files
import pytest
from support import run_cells, trained_state

from inplace_magic import last_report

FAULTY = [name for name in case_files.NAMES if case_files.load(name).header["expect"] != "clean"]
LABELLED = [name for name in FAULTY if "label" in case_files.load(name).header]
LABEL_GAPS = {
    "seed4_inplace_relu_then_inplace_dropout": "a tensor between two layers of a Sequential gets no label",
}


@pytest.mark.parametrize("name", case_files.NAMES)
def test_diagnosis_and_unchanged_results(shell, name):
    case = case_files.load(name)
    flags = case.header.get("flags", "")
    unchecked = run_cells(shell, case.setup, "pass" + case.check), trained_state(shell)
    checked = run_cells(shell, case.setup, f"%%autograd_check --text {flags}" + case.check), trained_state(shell)
    assert flags or checked == unchecked

    report = last_report().to_dict()
    assert (report["outcome"], report["notes"]) == (case.header["expect"], [])
    assert sorted(finding["kind"] for finding in report["findings"]) == sorted(case.kinds)
    if report["outcome"] != "clean":
        assert disagreements(case, 1, report["findings"][0]) == []
    for bug in range(2, len(case.kinds) + 1):
        assert [] in [disagreements(case, bug, finding) for finding in report["findings"]]


@pytest.mark.parametrize("name", FAULTY)
def test_every_bug_names_its_tensor(name):
    case = case_files.load(name)
    assert case.kinds
    for bug in range(1, len(case.kinds) + 1):
        assert case.wanted("tensor", bug) or case.wanted("label", bug)


def with_known_gap(name):
    if name not in LABEL_GAPS:
        return name
    return pytest.param(name, marks=pytest.mark.xfail(reason=LABEL_GAPS[name], raises=AssertionError, strict=True))


@pytest.mark.parametrize("name", [with_known_gap(name) for name in LABELLED])
def test_the_tensor_has_the_marked_label(shell, name):
    case = case_files.load(name)
    run_cells(shell, case.setup, f"%%autograd_check --text {case.header.get('flags', '')}" + case.check)
    findings = last_report().to_dict()["findings"]
    for bug in range(1, len(case.kinds) + 1):
        if labels := case.wanted("label", bug):
            (finding,) = [finding for finding in findings if not disagreements(case, bug, finding)]
            assert finding["tensor"]["label"] in labels.split("|")


def disagreements(case, bug, finding):
    """The parts of a finding that differ from the marks of the n-th bug."""
    found = [role for role in ("mutation", "consumer") if not is_marked(case, role, bug, finding[role]["site"])]
    if (node := case.wanted("node", bug)) and node.rpartition("::")[2] != finding["consumer"]["node"]:
        found.append("node")
    if (names := case.wanted("tensor", bug)) and not set(names.split("|")) & set(finding["tensor"]["names"]):
        found.append("tensor")
    return found


def is_marked(case, role, bug, site):
    marked = case.marked.get(role if bug == 1 else f"{role}:{bug}")
    return marked is None or (site is not None and (site["line"], site["code"]) in marked)


@pytest.mark.parametrize(
    "name", [name for name in case_files.NAMES if (case_files.FOLDER / f"{name}.fixed.py").exists()]
)
def test_the_fixed_program_is_clean(shell, name):
    case = case_files.load(f"{name}.fixed")
    assert run_cells(shell, case.setup, "%%autograd_check --text" + case.check) is None
    assert last_report().to_dict()["outcome"] == "clean"
