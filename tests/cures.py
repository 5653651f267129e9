"""Applies a program's first fixes, and judges what it then learns with nothing but torch."""

import contextlib
from dataclasses import dataclass

import torch
from support import applied, run_cells
from torch.optim.optimizer import register_optimizer_step_pre_hook

from inplace_magic import last_report

MOST_ROUNDS = 4


@dataclass(frozen=True)
class Program:
    setup: str
    check: str  # starts with a newline, so that the magic can go in front
    flags: str = ""

    @classmethod
    def of(cls, case):
        return cls(case.setup, case.check, case.header.get("flags", ""))


def report_of(shell, program, flags=""):
    run_cells(shell, program.setup, f"%%autograd_check --text {flags} {program.flags}{program.check}")
    return last_report().to_dict()


def with_fix(shell, program, fix):
    """For a fix from the program's latest report."""
    checked_cell = f"Cell In[{shell.execution_count - 1}]"
    setup = applied([edit for edit in fix["edits"] if edit["where"] != checked_cell], program.setup)
    check = applied([edit for edit in fix["edits"] if edit["where"] == checked_cell], program.check)
    return Program(setup, check, program.flags)


def cured(shell, program, flags=""):
    """The program once it checks clean, and the first fix of each round."""
    fixes = []
    for _ in range(MOST_ROUNDS + 1):
        report = report_of(shell, program, flags)
        if not report["findings"]:
            break
        finding = report["findings"][0]
        assert finding["fixes"], f"no edit is offered: {finding['declined']}"
        fixes.append(finding["fixes"][0])
        program = with_fix(shell, program, fixes[-1])
    assert fixes
    assert (report["outcome"], report["notes"]) == ("clean", []), program
    return program, fixes


def learned(shell, program, saving=contextlib.nullcontext):
    """The weights that a program ends with, and the gradients that it used; None if it fails."""
    used = {}

    def note(optimizer, *_):
        for parameter in (each for group in optimizer.param_groups for each in group["params"]):
            used.setdefault(parameter, []).extend([] if parameter.grad is None else [parameter.grad.clone()])

    with register_optimizer_step_pre_hook(note), saving():
        if run_cells(shell, program.setup, program.check):
            return None
    variables = [value for name, value in sorted(shell.user_ns.items()) if not name.startswith("_")]
    parameters = [each for value in variables if isinstance(value, torch.nn.Module) for each in value.parameters()]
    parameters += [value for value in variables if torch.is_tensor(value) and value.is_leaf and value.requires_grad]
    # Where optimizers step, a gradient that none of them used teaches nothing.
    gradients = [used.get(each, [] if used else [each.grad]) for each in parameters]
    parts = [part for each, own in zip(parameters, gradients, strict=True) for part in (each, *own) if part is not None]
    return torch.cat([part.detach().flatten() for part in parts])


def keeping_copies():
    return torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().clone(), torch.clone)


def same(ours, theirs):
    return theirs is not None and ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-4, atol=1e-6)


def verdict(shell, fixed, original):
    """Beside a run of the original in which every backward sees what its forward saw; None if that gives no numbers."""
    reference = learned(shell, original, keeping_copies)
    if reference is None or reference.isnan().any():
        return None
    return "same" if same(learned(shell, fixed), reference) else "different"


def assert_sound(shell, fixed, original, known_good):
    """It learns what the original was written to learn, or what the correct program learns."""
    assert verdict(shell, fixed, original) == "same" or same(learned(shell, fixed), learned(shell, known_good)), fixed
