"""On every faulty case, the first fixes lead to a clean program that learns what a correct one learns."""

import contextlib

import case_files
import pytest
import torch
from support import run_cells
from torch.optim.optimizer import register_optimizer_step_pre_hook

from inplace_magic import last_report

FAULTY = [name for name in case_files.NAMES if case_files.load(name).header["expect"] != "clean"]


def learned(shell, setup, check, saving=contextlib.nullcontext):
    """The weights that a program ends with, and the gradients that it used; None if it fails."""
    used = {}

    def note(optimizer, *_):
        for parameter in (each for group in optimizer.param_groups for each in group["params"]):
            used.setdefault(parameter, []).extend([] if parameter.grad is None else [parameter.grad.clone()])

    with register_optimizer_step_pre_hook(note), saving():
        if run_cells(shell, setup, check):
            return None
    variables = [value for name, value in sorted(shell.user_ns.items()) if not name.startswith("_")]
    parameters = [each for value in variables if isinstance(value, torch.nn.Module) for each in value.parameters()]
    parameters += [value for value in variables if torch.is_tensor(value) and value.is_leaf and value.requires_grad]
    parts = [part for each in parameters for part in (each, *used.get(each, [each.grad])) if part is not None]
    return torch.cat([part.detach().flatten() for part in parts])


def keeping_copies():
    return torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), torch.clone)


def same(ours, theirs):
    return theirs is not None and ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def applied(edits, cell):
    lines = cell.split("\n")
    for edit in sorted(edits, key=lambda edit: -edit["line"]):
        old, start = edit["old"].split("\n"), edit["line"] - 1
        if lines[start : start + len(old)] == old:
            lines[start : start + len(old)] = edit["new"].split("\n")
    return "\n".join(lines)


@pytest.mark.parametrize("name", FAULTY)
def test_first_fixes(shell, name):
    case, fixed = case_files.load(name), case_files.load(f"{name}.fixed")
    setup, check, verdicts = case.setup, case.check, []
    while len(verdicts) < 4:
        run_cells(shell, setup, f"%%autograd_check --text --verify {case.header.get('flags', '')}{check}")
        findings = last_report().to_dict()["findings"]
        if not findings:
            break
        fix = findings[0]["fixes"][0]
        assert fix["trial"], fix["unverified"]
        # A difference that was measured together with other fixes may be theirs.
        is_shared = fix["gradients"] == "different" and fix["trial"]["with_later_fixes"]
        verdicts.append(None if is_shared else fix["gradients"])
        setup, check = applied(fix["edits"], setup), applied(fix["edits"], check)
    assert last_report().to_dict()["outcome"] == "clean"

    ours = learned(shell, setup, check)
    matches_reference = same(ours, learned(shell, case.setup, case.check, keeping_copies))
    assert matches_reference == (set(verdicts) == {"same"}) or None in verdicts
    assert matches_reference or same(ours, learned(shell, fixed.setup, fixed.check))
