"""The examples beside each rule: it makes that edit and the edit cures, or it declines for that reason."""

import importlib
import pkgutil
import re
import textwrap

import pytest
from support import IMPORTS, applied, run_cells

from inplace_magic import last_report
from inplace_magic._fix import attach, proposals, ranking, rules
from inplace_magic._fix.rules import Rule
from inplace_magic._fix.workspace import NoEdit

SETUP = """
w, x = torch.randn(4, 4, requires_grad=True), torch.randn(4, 4)
G, D, net = (nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)) for _ in range(3))
opt_g, opt_d, opt = (torch.optim.SGD(model.parameters(), lr=0.1) for model in (G, D, net))
"""
MODULES = [importlib.import_module(f"{rules.__name__}.{each.name}") for each in pkgutil.iter_modules(rules.__path__)]
RULES = {name: value for module in MODULES for name, value in vars(module).items() if isinstance(value, Rule)}
EXAMPLES = [
    pytest.param(rule, example, id=f"{name}-{number}")
    for name, rule in RULES.items()
    for number, example in enumerate(rule.examples)
]


@pytest.fixture
def requests(monkeypatch):
    """What the rules were asked, for each finding."""
    asked, propose = [], proposals.propose
    monkeypatch.setattr(attach, "propose", lambda request, errors: asked.append(request) or propose(request, errors))
    return asked


def sides_of(example):
    """The example's cell before its fix, and after it."""

    def side(kept, dropped):
        lines = [line for line in example.diff.split("\n") if not line.lstrip().startswith(dropped)]
        unmarked = [line.replace(kept, "  ", 1) if line.lstrip().startswith(kept) else line for line in lines]
        return f"%%autograd_check --text {example.flags}\n" + textwrap.dedent("\n".join(unmarked)).strip()

    return side(kept="- ", dropped="+ "), side(kept="+ ", dropped="- ")


def test_every_rule_has_an_example_of_its_edit():
    assert [name for name, rule in RULES.items() if all(example.declines for example in rule.examples)] == []


@pytest.mark.parametrize(("rule", "example"), EXAMPLES)
def test_an_example(shell, requests, request, rule, example):
    if "DistributedDataParallel" in example.diff:
        request.getfixturevalue("process_group")
    cell, expected = sides_of(example)
    assert (expected != cell) != bool(example.declines), "an example expects either an edit or a refusal"
    run_cells(shell, IMPORTS + SETUP, cell)
    request = requests[0]
    if example.declines:
        with pytest.raises(NoEdit, match=re.escape(example.declines)):
            proposals.apply(rule, request)
        return
    fix = proposals.apply(rule, request).as_fix(request.workspace)
    assert (fix.grade == "keeps") or fix.effect or fix.restores, "it must say how it changes the training"
    assert applied([vars(edit) for edit in fix.edits], cell).strip() == expected
    assert run_cells(shell, IMPORTS + SETUP, expected) is None
    assert last_report().to_dict()["outcome"] == "clean"


def test_a_rule_that_crashes_costs_only_its_own_fix(shell, monkeypatch):
    broken = Rule(lambda request: 1 / 0, ())
    monkeypatch.setattr(ranking, "_AT_THE_WRITE", (broken, *ranking._AT_THE_WRITE))
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError"):
        run_cells(shell, IMPORTS + SETUP, "%%autograd_check --text\ny = w.exp()\ny += 1\ny.sum().backward()")
    report = last_report().to_dict()
    assert report["incomplete"]
    assert report["findings"][0]["fixes"][0]["edits"][0]["new"] == "y = y + 1"


def test_the_advice_gives_the_reason_for_declining(findings_of):
    cell = "losses = [net(x).sum(), net(x).mean()]\nfor loss in losses:\n    loss.backward()\n    opt.step()"
    (finding,) = findings_of(cell, SETUP, flags="")
    assert finding["fixes"] == []
    assert f"No edit is offered, since {finding['declined']}." in " ".join(str(last_report()).split())
