"""The panel's kernel side, on whichever ipywidgets is installed."""

import re

import ipywidgets
from IPython.utils.capture import capture_output
from render.samples import BROKEN, GAN, LAYERS, of_case, of_cell

from inplace_magic import Report
from inplace_magic._render import widget

LOOP = BROKEN.replace("y += 1", "for _ in range(50):\n    y = y.sin()")


class Panel:
    def __init__(self, diagnosis):
        controls, self.output = Report(diagnosis).widget().children
        self.finding, self.view, self.filter, self.unfold, self.refold, self.status = controls.children

    @property
    def html(self):
        (output,) = self.output.outputs
        return output["data"]["text/html"]

    @property
    def nodes(self):
        return re.findall("<title>(.*?)</title>", self.html)

    def open(self, name):
        self.unfold.label = name


def test_choosing_a_finding(shell):
    diagnosis = of_case(shell, "two_bugs_residual_add_and_attention_mask")
    panel = Panel(diagnosis)
    for number, finding in enumerate(diagnosis.findings):
        panel.finding.index = number
        assert finding.mutation.site.expression in panel.nodes
    assert number == 1


def test_unfolding_a_run_and_folding_it_again(shell):
    panel = Panel(of_case(shell, GAN))
    before = panel.nodes
    panel.open("2 ops: neg, softplus")
    assert set(panel.nodes) - set(before) == {"-self.critic(restored)", "F.softplus(-self.critic(restored))"}
    assert panel.unfold.label == "Unfold…"
    panel.refold.click()
    assert panel.nodes == before
    assert panel.refold.disabled


def test_folds_with_the_same_name_are_told_apart(shell):
    source = """import torch
model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(9)))
model(model(torch.ones(2)).sin()).cos().sum().backward()"""
    panel = Panel(of_cell(shell, source))
    panel.view.label = "Whole step"
    (_, (first, first_key), (second, second_key)) = panel.unfold.options
    assert (first.endswith("(1 of 2)"), second.endswith("(2 of 2)")) == (True, True)
    panel.unfold.index = 2
    keys = [key for _, key in panel.unfold.options]
    assert (first_key in keys, second_key in keys) == (True, False)


def test_a_clean_step_unfolds_pass_by_pass_up_to_a_limit(shell, monkeypatch):
    panel = Panel(of_cell(shell, LOOP))
    panel.view.label = "Whole step"
    panel.open("sin × 49")
    assert "sin × 48" in panel.nodes
    monkeypatch.setattr(widget, "_MOST_PIECES", 5)
    panel.open("sin × 48")
    assert "sin × 48" in panel.nodes
    assert "over 5 nodes" in panel.status.value


def test_the_filter_shows_the_matches_and_keeps_the_cause(shell):
    panel = Panel(of_case(shell, GAN))
    panel.filter.value = "RESTORER.module.layers.0.bias"
    assert panel.status.value == "1 op matches."
    assert {"layers.0", "model.critic_opt.step()"} <= set(panel.nodes)
    assert "restored" not in panel.nodes
    panel.filter.value = "restorer.module.layers[0].bias"
    assert panel.status.value == "1 op matches."
    panel.filter.value = "no such name"
    assert panel.status.value == "0 ops match."


def test_a_clean_model_opens_on_its_layers_and_the_filter_finds_each(shell):
    panel = Panel(of_cell(shell, LAYERS))
    assert (panel.view.label, len(panel.nodes)) == ("Layers", 14)
    panel.filter.value = "layers[1]"
    assert panel.nodes == ["model.layers.1"]
    panel.view.label = "Whole step"
    assert panel.status.value == "1 op matches."
    panel.filter.value = "stem.weight"  # it has no op
    assert panel.nodes == ["model.stem"]


def test_a_saved_notebook_keeps_something_readable(shell):
    of_cell(shell, BROKEN)
    with capture_output() as captured:
        shell.run_line_magic("autograd_explore", "")
    view, stand_in = (output.data for output in captured.outputs)
    assert "needs a running kernel" in view["text/plain"]
    assert all("y += 1" in stand_in[kind] for kind in ("text/html", "text/plain"))


def test_a_finding_without_a_graph_keeps_its_message(shell):
    panel = Panel(of_case(shell, "leaf_updated_in_place_outside_no_grad"))
    assert 'class="headline"' in panel.html
    assert panel.filter.disabled


def test_nothing_to_explore_is_said(shell):
    shown = Report(of_cell(shell, "1 + 1")).widget()
    assert isinstance(shown, ipywidgets.HTML)
    assert "autograd_check: " in shown.value
