"""Diagnoses for the tests of the explorer."""

from dataclasses import replace

import case_files

import inplace_magic
from inplace_magic._facts import Cell, Edit, Fix, Trial, serial

GAN = "seed0_gan_dataparallel_steps_critic_before_generator_backward"

# What would end an element, a script, a template literal, a DOT string or a DOT label, and what would start another.
HOSTILE = '</script><img src=x onerror="window.pwned=1"><!--<script>${window.pwned=1}\\"&lt;\\N\\'

BROKEN = """\
import torch
x = torch.ones(3, requires_grad=True)
y = x.exp()
y += 1
y.sum().backward()"""

LAYERS = """\
import torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 1)
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(12))
        self.stem = nn.Linear(4, 4)
    def forward(self, x):
        with torch.no_grad():
            x = self.stem(x)
        for layer in self.layers:
            x = x + layer(x)
        return self.head(x)
torch.manual_seed(0)
model = Net()
model.layers[5].requires_grad_(False)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
prediction = model(torch.ones(3, 4))
loss = prediction.square().mean()
loss.backward()
optimizer.step()"""


def of_cell(shell, source, flags=""):
    shell.run_cell(f"%%autograd_check --text {flags}\n{source}", store_history=True)
    return inplace_magic.last_report()._diagnosis


def of_case(shell, name):
    case = case_files.load(name)
    shell.run_cell(case.setup, store_history=True)
    return of_cell(shell, case.check, case.header.get("flags", ""))


def with_two_fixes(diagnosis):
    """The diagnosis of BROKEN, with one fix that is verified and one, over two cells, that is not."""
    (finding,) = diagnosis.findings
    where = finding.mutation.site.where
    setup = Edit("Cell In[0]", 1, "COPY = False", "COPY = True")
    fixes = (
        Fix("Make a new tensor.", "same", (Edit(where, 5, "y += 1", "y = y + 1"),), trial=Trial()),
        Fix("Write to a copy.", None, (setup, Edit(where, 5, "y += 1", "y = y.clone()\ny += 1\t# `${x}`"))),
    )
    cells = (Cell(setup.where, setup.old), Cell(where, "%%autograd_check\n" + BROKEN))
    return replace(diagnosis, findings=(replace(finding, fixes=fixes),), cells=cells)


def made_hostile(diagnosis):
    """As if loaded from a file in which every name and every line of source had been tampered with."""
    fixed_words = ("outcome", "kind", "status", "role", "route", "saved_view", "gradients", "grade")

    def tampered(value):
        if isinstance(value, dict):
            return {key: item if key in fixed_words else tampered(item) for key, item in value.items()}
        if isinstance(value, list):
            return [tampered(item) for item in value]
        return value + HOSTILE if isinstance(value, str) and value != "AccumulateGrad" else value

    return serial.from_data(tampered(serial.to_data(diagnosis)))
